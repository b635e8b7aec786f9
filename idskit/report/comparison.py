"""The report of `compare`. Its tables are shared by the terminal and HTML renderers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Group, RenderableType

from idskit.contracts.errors import format_name_list
from idskit.evaluation.predictions import PairedTestResult
from idskit.evaluation.seed_spread import MIN_SEED_COUNT
from idskit.flows.records.labels import get_label_key
from idskit.report.metrics import (
    PRIMARY_METRIC_TITLES,
    format_confidence_intervals,
    format_primary_metrics,
)
from idskit.report.plots import CURVE_MARKERS, render_threshold_curves
from idskit.report.terminal import (
    escape_text,
    format_count,
    format_percent,
    render_section,
    render_table,
    render_warnings,
)
from idskit.workflows.scoring.compare import ComparisonEntry, ComparisonReport
from idskit.workflows.scoring.compare_evaluation import ComparisonCell


@dataclass(frozen=True)
class ComparisonTable:
    """One titled table of formatted cells."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # leading columns that are left-aligned
    footnotes: list[str] = field(default_factory=list)
    # Columns after the first that an 80-character terminal can show at once; 0 for no limit.
    max_data_columns: int = 0


def render_comparison_report(comparison: ComparisonReport) -> RenderableType:
    """Return the warnings, tables and curves of `comparison` for the terminal."""
    table_sections = [
        render_section(
            table.title, *_render_split_tables(table), *map(escape_text, table.footnotes)
        )
        for table in build_comparison_tables(comparison)
    ]
    curves = {
        index: entry.curve
        for index, entry in enumerate(comparison.models[: len(CURVE_MARKERS)])
        if entry.curve
    }
    plot_sections = (
        [render_section("Curves (digits are model ranks)", render_threshold_curves(curves))]
        if curves
        else []
    )
    return Group(
        render_section("Warnings", *render_warnings(comparison.notes)),
        *table_sections,
        *plot_sections,
    )


def _render_split_tables(table: ComparisonTable) -> Iterator[RenderableType]:
    """Yield `table` in slices of `max_data_columns` columns, repeating the first column in each."""
    column_count = table.max_data_columns or len(table.header)
    for start in range(1, len(table.header), column_count):
        header, *rows = (
            [row[0], *row[start : start + column_count]] for row in (table.header, *table.rows)
        )
        yield render_table(header, rows, table.text_column_count)


def build_comparison_tables(comparison: ComparisonReport) -> Iterator[ComparisonTable]:
    """Yield the tables of `comparison` in display order, omitting empty ones."""
    if ranked := comparison.models:
        source = (
            format_name_list(comparison.tested_on, 3)
            if comparison.tested_on
            else "the shared test set"
        )
        title = f"Ranked by macro-F1 on {format_count(ranked[0].metrics.rows, 'row')} of {source}"
        significance_notes = [_describe_paired_test(comparison.margin)] if comparison.margin else []
        rows = [
            (str(rank), *_format_leaderboard_row(entry)) for rank, entry in enumerate(ranked, 1)
        ]
        yield ComparisonTable(
            title,
            ("", "Model", *PRIMARY_METRIC_TITLES),
            rows,
            text_column_count=2,
            footnotes=["Ranges are 95% confidence intervals.", *significance_notes],
        )
    if unranked := comparison.unranked:
        reasons = [f"{entry.model} {entry.reason}." for entry in unranked]
        yield ComparisonTable(
            "Not ranked",
            ("Model", *PRIMARY_METRIC_TITLES),
            list(map(_format_leaderboard_row, unranked)),
            footnotes=reasons,
        )
    if comparison.matrix:
        yield _build_dataset_table(comparison.matrix)
    if ranked:
        yield from _build_detail_tables(ranked)
    if differences := comparison.differences:
        refs = list(dict.fromkeys(ref for values in differences.values() for ref in values))
        rows = [
            (name, *(str(values.get(ref, "-")) for ref in refs))
            for name, values in differences.items()
        ]
        yield ComparisonTable(
            "Settings that differ", ("Setting", *refs), rows, 1 + len(refs), max_data_columns=4
        )


def _format_leaderboard_row(entry: ComparisonEntry) -> tuple[str, ...]:
    values_with_intervals = zip(
        format_primary_metrics(entry.metrics),
        format_confidence_intervals(entry.metrics),
        strict=True,
    )
    return f"{entry.model}\n{entry.recipe}", *(
        f"{value}\n{interval}" for value, interval in values_with_intervals
    )


def _describe_paired_test(result: PairedTestResult) -> str:
    if not result.margin:
        return f"{result.leader} and {result.runner_up} are tied."
    low, high = result.interval
    if low <= 0:
        significance = "not significant"
    elif result.is_real:
        significance = "significant on these rows"
    else:
        significance = "within the spread between seeds"
    spread_source = (
        "measured"
        if result.is_spread_measured
        else f"assumed; train each with --seeds {MIN_SEED_COUNT} to measure it"
    )
    return (
        f"{result.leader} leads {result.runner_up} by {result.margin:.3f} macro-F1, which is "
        f"{significance} (95% CI {low:+.3f} to {high:+.3f}; paired bootstrap, "
        f"p = {result.p_value:.2g}). The seed alone can cause {result.seed_spread:.3f} "
        f"({spread_source})."
    )


def _build_detail_tables(ranked: list[ComparisonEntry]) -> Iterator[ComparisonTable]:
    refs = [entry.model for entry in ranked]
    recalls_by_model = [
        {get_label_key(name): metrics.recall for name, metrics in entry.metrics.per_class.items()}
        for entry in ranked
    ]
    recall_rows = [
        (
            name,
            f"{metrics.support:,}",
            *(format_percent(recalls.get(get_label_key(name))) for recalls in recalls_by_model),
        )
        for name, metrics in ranked[0].metrics.per_class.items()
        if metrics.support
    ]
    yield ComparisonTable(
        "Recall by class", ("Class", "Rows", *refs), recall_rows, max_data_columns=5
    )
    rows = [
        (
            entry.model,
            *(
                "-" if auc is None else f"{auc:.4f}"
                for auc in (entry.metrics.roc_auc, entry.metrics.pr_auc)
            ),
            format_percent(entry.metrics.detection_at["0.01"]),
            format_percent(entry.metrics.unseen_recall),
            f"{entry.bytes / 1000:,.0f} kB",
            f"{entry.rows_per_second:,.0f}",
        )
        for entry in ranked
    ]
    header = ("Model", "ROC AUC", "PR AUC", "DR at 1%", "DR unseen", "Size", "Rows/s")
    legend = (
        "DR is the detection rate: at a 1% false alarm rate, "
        "and on attack types not seen in training."
    )
    yield ComparisonTable("Detection quality, size and speed", header, rows, footnotes=[legend])


def _build_dataset_table(matrix: dict[str, dict[str, ComparisonCell]]) -> ComparisonTable:
    paths = list(next(iter(matrix.values())))
    names = [Path(path).name for path in paths]
    rows = [(ref, *map(_format_dataset_cell, cells.values())) for ref, cells in matrix.items()]
    legend = [
        "Each cell shows macro-F1, then detection rate / false alarm rate.",
        "* The model was trained on this dataset.",
    ]
    return ComparisonTable(
        "Metrics by dataset",
        ("Model", *(names if len(set(names)) == len(names) else paths)),
        rows,
        footnotes=legend,
        max_data_columns=3,
    )


def _format_dataset_cell(cell: ComparisonCell) -> str:
    if (metrics := cell.metrics) is None:
        return "incompatible"
    rates = f"{format_percent(metrics.detection_rate)} / {format_percent(metrics.false_alarm_rate)}"
    return f"{metrics.macro_f1:.3f}{' *' * cell.trained_on}\n{rates}"
