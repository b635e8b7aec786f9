"""An experiment's results as tables, independent of any output format."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from idskit.evaluation.repeated_runs import Estimate
from idskit.workflows.experiment.experiment import ExperimentReport
from idskit.workflows.experiment.runs import FinishedRun
from idskit.workflows.experiment.summary import ResultGroup, VariantResult

Row = dict[str, Any]  # by column name: None, text, a number or an `Estimate`
CLAIM_PREFIX, GAP_PREFIX = "claimed_", "gap_"


@dataclass(frozen=True)
class ResultTable:
    """Rows of unformatted values. `name` is the stem of its files."""

    name: str
    rows: list[Row]
    footnotes: list[str] = field(default_factory=list)

    def list_columns(self) -> list[str]:
        """Return the columns that have a value in some row."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]


def build_result_tables(report: ExperimentReport) -> Iterator[ResultTable]:
    """Yield each table of the plan, followed by its tests, classes and costs."""
    for name in dict.fromkeys(group.table for group in report.groups):
        groups = [group for group in report.groups if group.table == name]
        yield build_metric_table(groups, report.evaluated_on)
        if (tests := build_test_table(groups)).rows:
            yield tests
        yield ResultTable(f"{name}.classes", _collect_rows(groups, _list_class_rows))
        yield ResultTable(f"{name}.costs", _collect_rows(groups, _list_cost_rows))
        yield ResultTable(f"{name}.runs", _collect_rows(groups, _list_run_rows))


def build_metric_table(groups: Sequence[ResultGroup], evaluated_on: str) -> ResultTable:
    """Return the mean metrics of the `groups` of one table."""
    footnotes = [f"Means over runs on the {evaluated_on} rows, with 95% confidence intervals."]
    if leaks := {leak: None for group in groups for item in group.results for leak in item.leaks}:
        footnotes.append(f"Data leakage: {'; '.join(leaks)}.")
    return ResultTable(groups[0].table, _collect_rows(groups, _list_metric_rows), footnotes)


def build_test_table(groups: Sequence[ResultGroup]) -> ResultTable:
    """Return the paired tests of the `groups` of one table."""
    rows = [
        {"data": group.data, "task": group.task}
        | {name: getattr(comparison, name) for name in ("model", "reference", "metric")}
        | {
            "difference": comparison.difference,
            "p_value": comparison.p_value,
            "adjusted_p_value": comparison.adjusted_p_value,
            "significant": comparison.is_significant,
            "test": comparison.method,
        }
        for group in groups
        for comparison in group.comparisons
    ]
    footnote = "The model minus the reference. Holm's method adjusts within a dataset and task."
    return ResultTable(f"{groups[0].table}.tests", rows, [footnote])


def _collect_rows(
    groups: Sequence[ResultGroup], list_rows: Callable[[VariantResult], list[Row]]
) -> list[Row]:
    return [
        {"data": group.data, "task": group.task, "model": result.model} | row
        for group in groups
        for result in group.results
        for row in list_rows(result)
    ]


def _list_metric_rows(result: VariantResult) -> list[Row]:
    row: Row = {"runs": result.run_count}
    row.update(result.metrics.items())
    for name, claim in result.claims.items():
        row[CLAIM_PREFIX + name] = claim
        row[GAP_PREFIX + name] = result.metrics[name].mean - claim if name in row else None
    return [row | {"data_leakage": bool(result.leaks) or None}]


def _list_class_rows(result: VariantResult) -> list[Row]:
    """Return each class's metrics, averaged over the runs whose test rows have that class."""
    rows = []
    for name in dict.fromkeys(name for run in result.runs for name in run.metrics.per_class):
        per_run = (run.metrics.per_class.get(name) for run in result.runs)
        if scores := [vars(item) for item in per_run if item and item.support]:
            means = {key: statistics.fmean(item[key] for item in scores) for key in scores[0]}
            rows.append({"class": name} | means | {"support": round(means["support"])})
    return rows


def _list_cost_rows(result: VariantResult) -> list[Row]:
    costs = list(map(_measure_costs, result.runs))
    names = dict.fromkeys(name for item in costs for name in item)
    return [{key: statistics.median(item[key] for item in costs if key in item) for key in names}]


def _measure_costs(run: FinishedRun) -> dict[str, float]:
    stages = run.record.history
    # The last stage with epochs, or with boosting rounds. A forest's whole fit is one epoch.
    stage = next((stage for stage in reversed(stages) if stage.loss), stages[0] if stages else None)
    epoch_seconds = stage.seconds / (len(stage.loss) or 1) if stage else run.record.timings["fit"]
    costs = {
        "fit_seconds": run.record.timings["fit"],
        **{f"{phase}_cpu_seconds": seconds for phase, seconds in run.record.cpu_seconds.items()},
        "epoch_seconds": epoch_seconds,
        "training_us_per_row": 1e6 * epoch_seconds / (stage.rows if stage else 1),
        "scoring_us_per_row": 1e6 / run.record.scoring_rows_per_second,
        "bundle_kb": run.bundle_bytes / 1000,
    }
    if memory := run.record.memory:
        costs |= {"graph_kb": memory.graph_bytes / 1000, "batch_kb": memory.batch_bytes / 1000}
    return costs


def _list_run_rows(result: VariantResult) -> list[Row]:
    return [
        {"seed": run.record.seed, "fold": run.record.settings["split"].get("fold")}
        | {name: run.get_metric(name) for name in result.metrics}
        | {"test_rows": run.metrics.rows, "bundle": run.path.name}
        for run in result.runs
    ]


def flatten_rows(table: ResultTable) -> list[Row]:
    """Return the rows with the same keys, and each `Estimate` as a mean, `_low` and `_high`."""
    columns = table.list_columns()
    estimated = {
        name for row in table.rows for name, value in row.items() if isinstance(value, Estimate)
    }
    suffixes = {"": "mean", "_low": "low", "_high": "high"}
    return [
        {
            name + suffix: row.get(name) and getattr(row[name], part)
            if name in estimated
            else row.get(name)
            for name in columns
            for suffix, part in (suffixes if name in estimated else {"": ""}).items()
        }
        for row in table.rows
    ]
