"""The output of `experiment`: its files, and the terminal report."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import matplotlib
from rich.console import Group, RenderableType

from idskit.contracts.errors import IdskitError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.report.experiment_figures import FIGURE_STYLE, draw_group_figures
from idskit.report.experiment_tables import (
    ResultTable,
    build_metric_table,
    build_result_tables,
    build_test_table,
)
from idskit.report.table_formats import FORMATTERS_BY_SUFFIX, format_cells
from idskit.report.terminal import (
    escape_text,
    format_count,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.experiment.experiment import ExperimentReport

FIGURE_DPI = 150
# Without a date, the same results give the same bytes.
FIGURE_METADATA = {"png": {}, "pdf": {"CreationDate": None}}
MAX_SLUG_LENGTH = 60
TERMINAL_METRIC_COLUMN_COUNT = 3  # what an 80-character terminal fits beside the model


def write_experiment_files(
    report: ExperimentReport, progress: ProgressCallback = ignore_progress
) -> None:
    """Write the tables and figures of `report` in its output directory, and list them in it."""
    tables_directory, figures_directory = (Path(report.out, name) for name in ("tables", "figures"))
    try:
        tables_directory.mkdir(exist_ok=True)
        figures_directory.mkdir(exist_ok=True)
    except OSError as error:
        raise IdskitError(f"Cannot create {error.filename}: {error.strerror}.") from error
    for table in build_result_tables(report):
        for suffix, format_table in FORMATTERS_BY_SUFFIX.items():
            with open_atomic_file(path := tables_directory / f"{table.name}{suffix}") as file:
                file.write(format_table(table).encode())
            report.files.append(str(path))

    # Matplotlib warns of each character that its font lacks, and draws a box.
    with matplotlib.rc_context(FIGURE_STYLE), warnings.catch_warnings(action="ignore"):
        for index, stem in enumerate(_list_figure_stems(report)):
            progress("Drawing the figures", index, len(report.groups))
            for kind, figure in draw_group_figures(report.groups[index], report.compared_by):
                for format, metadata in FIGURE_METADATA.items():
                    path = figures_directory / f"{stem}.{kind}.{format}"
                    with open_atomic_file(path) as file:
                        figure.savefig(file, format=format, dpi=FIGURE_DPI, metadata=metadata)
                    figure.set_layout_engine("none")  # the layout is slow, and is now done
                    report.files.append(str(path))


def _list_figure_stems(report: ExperimentReport) -> list[str]:
    """Return a distinct, portable file name stem for each group."""
    stems: list[str] = []
    for group in report.groups:
        slug = re.sub(r"\W+", "-", group.data.lower()).strip("-")[:MAX_SLUG_LENGTH]
        stem = f"{group.table}.{slug}.{group.task}"
        stems.append(f"{stem}-{len(stems) + 1}" if stem in stems else stem)
    return stems


def render_experiment_report(report: ExperimentReport) -> RenderableType:
    """Return the metrics and tests of each group, then the failures and the output directory."""
    sections = []
    for group in report.groups:
        metrics, tests = build_metric_table([group], report.evaluated_on), build_test_table([group])
        omitted = {"data", "task", "reference", "metric", "p_value"}
        body = [*_render_sliced_table(metrics, omitted), *map(escape_text, metrics.footnotes[1:])]
        if group.comparisons:
            reference = group.comparisons[0].reference
            body += [escape_text(f" \nDifference in {report.compared_by} from {reference}")]
            body += _render_sliced_table(tests, omitted, 4)
        sections.append(render_section(f"{group.table}: {group.data}, {group.task}", *body))
    failures = [
        ", ".join(
            [failure.model, failure.data]
            + [
                f"{key} {value}"
                for key in ("seed", "fold")
                if (value := vars(failure)[key]) is not None
            ]
        )
        + f": {failure.error}"
        for failure in report.failures
    ]
    runs = f"{report.trained:,} trained, {report.reused:,} reused, {len(report.failures):,} failed"
    summary = render_key_values(
        [
            ("Plan", report.plan),
            ("Runs", runs),
            ("Metrics", f"means on the {report.evaluated_on} rows, with 95% confidence intervals"),
            ("Output", f"{format_count(len(report.files), 'file')} in {report.out}"),
        ]
    )
    return Group(
        *sections,
        render_section("Failed runs, which a rerun repeats", *render_warnings(failures)),
        render_section("Experiment", summary, *render_warnings(report.notes)),
    )


def _render_sliced_table(
    table: ResultTable, omitted: set[str], column_count: int = TERMINAL_METRIC_COLUMN_COUNT
) -> Iterator[RenderableType]:
    """Yield `table` a few columns at a time, with each interval under its mean."""
    rows = [{key: value for key, value in row.items() if key not in omitted} for row in table.rows]
    header, cells, _ = format_cells(replace(table, rows=rows))
    for start in range(1, len(header), column_count):
        sliced_header, *sliced_rows = (
            [row[0], *(cell.replace(" (", "\n(") for cell in row[start : start + column_count])]
            for row in (header, *cells)
        )
        yield render_table(sliced_header, sliced_rows)
