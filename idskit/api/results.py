"""API result types. Each has the workflow's result as `report`, and tables derived from it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.schema import ALLOWED_BY
from idskit.alerts.timeline import TimelineBucket
from idskit.api import dataframes
from idskit.api.display import DisplayedResult, ReportResult
from idskit.contracts.errors import SettingError
from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES, Metrics
from idskit.flows.records.labels import RESERVED_CLASS_NAME
from idskit.scoring.drift import DriftFinding
from idskit.workflows.inspect import InspectedFile, InspectionReport
from idskit.workflows.scoring.results import ScoreReport

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.training.record import TrainingRecord
    from idskit.workflows.scoring.compare import ComparisonReport


class VersionReference:
    """An object that functions accept as a model, because it identifies a version."""

    model: str
    home: Path  # the directory of the registry that stores `model`


@dataclass(frozen=True)
class _MetricsResult(DisplayedResult):
    model: str
    metrics: Metrics | None = field(repr=False)  # None without labeled rows

    @cached_property
    def per_class(self) -> "DataFrame":
        """The metrics of each class, indexed by class name."""
        metrics_by_class = self.metrics.per_class if self.metrics else {}
        return dataframes.convert_named_rows(
            {name: vars(metrics) for name, metrics in metrics_by_class.items()}, "class"
        )

    @cached_property
    def confusion(self) -> "DataFrame":
        """The confusion matrix: one row per true class, and one column per verdict."""
        return dataframes.convert_named_rows(
            self.metrics.confusion if self.metrics else {}, "class"
        )


@dataclass(frozen=True)
class ModelResult(_MetricsResult, VersionReference):
    """A model's test metrics and feature importance."""

    home: Path = field(repr=False)

    @cached_property
    def importance(self) -> "DataFrame":
        """Each feature's fraction of the total importance, in the column `share`."""
        fractions = self._get_record().importance
        return dataframes.convert_named_rows(
            {name: {"share": fractions[name]} for name in fractions}, "feature"
        )

    def _get_record(self) -> "TrainingRecord":
        raise NotImplementedError


@dataclass(frozen=True)
class VersionResult[Report](ReportResult[Report], VersionReference):
    """A report whose `model` is a version that was registered in `home`."""

    home: Path = field(repr=False)


@dataclass(frozen=True)
class ScoreResult(_MetricsResult):
    """The result of `score`."""

    model: str | None  # type: ignore[assignment]  # None if only analyzers ran
    rows_read: int
    rows_scored: int
    rows_skipped: int
    report: ScoreReport = field(repr=False)
    _rows: pl.DataFrame | None = field(repr=False)
    _has_all_flows: bool = field(repr=False)

    @cached_property
    def alerts(self) -> "DataFrame":
        """The unsuppressed alerts and the rows in leads, with the columns of an alert file."""
        if self._rows is None:
            raise SettingError(
                "The alerts were not retained. Read them from `out`, or pass keep=True."
            )
        alerts = self._rows.filter(~pl.col("verdict").is_in(["benign", RESERVED_CLASS_NAME]))
        if ALLOWED_BY in alerts:
            alerts = alerts.filter(pl.col(ALLOWED_BY).is_null()).drop(ALLOWED_BY)
        return dataframes.convert_polars_frame(alerts)

    @cached_property
    def flows(self) -> "DataFrame":
        """Every flow, including benign and skipped ones. Requires `all=True`."""
        if self._rows is None or not self._has_all_flows:
            raise SettingError("Not every flow was retained. Score with all=True and keep=True.")
        return dataframes.convert_polars_frame(self._rows)

    @cached_property
    def incidents(self) -> "DataFrame":
        """One row per incident, in rank order."""
        return dataframes.convert_dataclasses(self.report.incidents, Incident)

    @cached_property
    def leads(self) -> "DataFrame":
        """The rows of `incidents` with medium or high severity."""
        return dataframes.convert_dataclasses(self.report.leads, Incident)

    @cached_property
    def drift(self) -> "DataFrame":
        """One row per drift finding."""
        return dataframes.convert_dataclasses(self.report.drift, DriftFinding)

    @cached_property
    def timeline(self) -> "DataFrame":
        """The flow and alert counts of each time bucket."""
        return dataframes.convert_dataclasses(self.report.timeline, TimelineBucket)

    def __rich__(self) -> "RenderableType":
        from idskit.report.scoring import render_score_report

        return render_score_report(self.report)


@dataclass(frozen=True)
class CompareResult(DisplayedResult):
    """The result of `compare`."""

    best: str | None  # None if no model could be ranked
    report: "ComparisonReport" = field(repr=False)

    @cached_property
    def models(self) -> "DataFrame":
        """The ranked models, best first, followed by the unranked ones with their `reason`."""
        rows = {
            entry.model: {"recipe": entry.recipe, "task": entry.task}
            | {name: getattr(entry.metrics, name) for name in PRIMARY_METRIC_NAMES}
            | {"bytes": entry.bytes, "rows_per_second": entry.rows_per_second}
            | {"reason": entry.reason}
            for entry in (*self.report.models, *self.report.unranked)
        }
        return dataframes.convert_named_rows(rows, "model")

    def __rich__(self) -> "RenderableType":
        from idskit.report.comparison import render_comparison_report

        return render_comparison_report(self.report)


@dataclass(frozen=True)
class InspectResult(DisplayedResult):
    """The result of `inspect`."""

    rows: int
    skipped: int
    report: "InspectionReport" = field(repr=False)

    @cached_property
    def files(self) -> "DataFrame":
        """One row per input file or DataFrame."""
        return dataframes.convert_dataclasses(self.report.files, InspectedFile)

    def __rich__(self) -> "RenderableType":
        from idskit.report.inspection import render_inspection_report

        return render_inspection_report(self.report)
