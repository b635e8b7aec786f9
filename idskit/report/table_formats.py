"""Formatting a `ResultTable` as CSV, Markdown and LaTeX. Text from input files stays text."""

import re
from collections.abc import Callable

import polars as pl

from idskit.evaluation.repeated_runs import Estimate
from idskit.report.experiment_tables import CLAIM_PREFIX, GAP_PREFIX, ResultTable, flatten_rows
from idskit.report.terminal import escape_line
from idskit.utils.escaping import escape_csv_cells

PERCENT_COLUMNS = {"accuracy", "detection_rate", "false_alarm_rate", "unseen_recall"}
COLUMN_TITLES = {
    "macro_f1": "Macro-F1",
    "weighted_f1": "Weighted F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "p_value": "p",
    "adjusted_p_value": "Adjusted p",
    "training_us_per_row": "Training, µs/row",
    "scoring_us_per_row": "Scoring, µs/row",
    "prepare_cpu_seconds": "Steps, CPU s",
    "fit_cpu_seconds": "Fit, CPU s",
    "bundle_kb": "Bundle, kB",
    "graph_kb": "Graphs, kB",
    "batch_kb": "Tensors per 128 rows, kB",
}
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "µ": r"\textmu{}"}
    # A row that starts with either would be read as an argument of the preceding line break.
    | {"[": "{[}", "*": "{*}"}
)
# What could start markup, HTML or an automatic link. An underscore inside a word cannot.
MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def format_column_title(name: str) -> str:
    """Return the heading of the column `name`, with its unit."""
    title = COLUMN_TITLES.get(name) or name.replace("_", " ").capitalize()
    return f"{title}, %" if _is_percent_column(name) else title


def format_cells(table: ResultTable) -> tuple[list[str], list[list[str]], list[bool]]:
    """Return the header, the formatted rows, and whether each column is text."""
    columns = table.list_columns()
    rows = [[_format_cell(name, row.get(name)) for name in columns] for row in table.rows]
    is_text = [any(isinstance(row.get(name), str) for row in table.rows) for name in columns]
    return list(map(format_column_title, columns)), rows, is_text


def format_csv(table: ResultTable) -> str:
    """Return the table with unrounded fractions, and interval bounds as separate columns."""
    return escape_csv_cells(pl.DataFrame(flatten_rows(table), infer_schema_length=None)).write_csv()


def format_markdown(table: ResultTable) -> str:
    """Return the table in GitHub's Markdown, followed by its footnotes."""

    def escape(text: str) -> str:
        return MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_line(text))

    header, rows, is_text = format_cells(table)
    alignments = ["---" if flag else "---:" for flag in is_text]
    lines = (map(escape, header), alignments, *(map(escape, row) for row in rows))
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n\n".join([body, *map(escape, table.footnotes)]) + "\n"


def format_latex(table: ResultTable) -> str:
    """Return a `tabular` environment that needs no package, with the footnotes as comments."""
    header, rows, is_text = format_cells(table)
    header_line, *row_lines = (
        " & ".join(escape_line(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"
        for cells in (header, *rows)
    )
    alignments = "".join("l" if flag else "r" for flag in is_text)
    lines = [f"% {escape_line(text)}" for text in table.footnotes]
    lines += [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header_line, r"\hline"]
    return "\n".join([*lines, *row_lines, r"\hline", r"\end{tabular}"]) + "\n"


FORMATTERS_BY_SUFFIX: dict[str, Callable[[ResultTable], str]] = {
    ".csv": format_csv,
    ".md": format_markdown,
    ".tex": format_latex,
}


def _is_percent_column(name: str) -> bool:
    return name.removeprefix(CLAIM_PREFIX).removeprefix(GAP_PREFIX) in PERCENT_COLUMNS


def _format_cell(column: str, value: object) -> str:
    if isinstance(value, Estimate):
        mean, low, high = (_format_cell(column, part) for part in vars(value).values())
        return f"{mean} ({low} to {high})" if low else mean
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if column.endswith("p_value"):
        return f"{value:.3f}" if value >= 0.001 else "<0.001"
    sign = "+" if column == "difference" or column.startswith(GAP_PREFIX) else ""
    if column.endswith("_loss"):
        return f"{value:{sign}.2e}"
    if _is_percent_column(column):
        return f"{100 * value:{sign}.2f}"
    return f"{value:{sign}.4f}" if abs(value) <= 1 else f"{value:,.1f}"
