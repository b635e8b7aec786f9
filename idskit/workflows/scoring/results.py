"""The report of `idskit score`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from idskit.alerts.host_counts import HostAlertCount
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.timeline import TimelineBucket
from idskit.contracts.errors import InputError
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import OUTSIDE_TIME_RANGE_CAUSE
from idskit.utils.public_fields import RENDERING_ONLY
from idskit.workflows.scoring.invocation import Invocation

if TYPE_CHECKING:
    from idskit.analysis.indicators.files import IndicatorFile
    from idskit.evaluation.metrics import Metrics
    from idskit.scoring.drift import DriftFinding
    from idskit.scoring.score_histogram import ScoreBin
    from idskit.workflows.scoring.analysis_report import AnalysisReport


@dataclass(frozen=True)
class FalseAlarmEstimate:
    """Expected false alarms, if every scored flow were benign and distributed like `basis`."""

    rate: float
    expected: float
    at_most: float  # upper bound of the 95% confidence interval
    basis: str  # the rows behind `rate`: "test", "validation" or "calibration"


@dataclass(frozen=True)
class AllowListSummary:
    """The allowlist file, and the number of alerts that it suppressed."""

    path: str
    sha256: str
    suppressed: dict[str, int]  # by rule


@dataclass(frozen=True, kw_only=True)
class ScoreReport:
    """The result of `score_inputs`. Its field names are the keys of `--json`.

    Fields that need a model are None or empty without one.
    """

    model: str | None = None
    model_sha256: str | None = None
    idskit: str  # package version
    command: str
    invocation: Invocation = field(metadata=RENDERING_ONLY)
    title: str | None = None
    analyst_notes: str | None = None
    leaks: tuple[str, ...] = ()
    threshold: float | None = None
    test_detection_rate: float | None = None  # from training; None at a non-default threshold
    test_false_alarm_rate: float | None = None
    since: datetime | None
    until: datetime | None
    rows_read: int
    rows_scored: int
    rows_skipped: int
    rows_outside_period: int  # included in `rows_skipped`
    alerts: int  # excludes `suppressed`; without a model, the rows in leads
    suppressed: int
    allow: AllowListSummary | None
    iocs: list[IndicatorFile] = field(default_factory=list)
    false_alarms: FalseAlarmEstimate | None = None
    incidents: list[Incident]
    sources: list[HostAlertCount]
    targets: list[HostAlertCount]
    timeline: list[TimelineBucket]
    scores: list[ScoreBin] = field(default_factory=list)
    drift: list[DriftFinding] = field(default_factory=list)
    has_heavy_drift: bool = False  # then `false_alarms` is None, and no confidence is printed
    files: list[FileReadStats]
    passed_over: dict[str, str]  # description of each ignored file in a directory, by path
    notes: list[str]
    out: str | None
    html: str | None
    exports: list[str] = field(default_factory=list)
    seconds: float
    metrics: Metrics | None = None  # if the files have labels
    analysis: AnalysisReport | None = None  # if analyzers ran

    @property
    def leads(self) -> list[Incident]:
        """The incidents of medium or high severity."""
        return [incident for incident in self.incidents if incident.severity != "low"]


def check_rows_scored(read_stats: Sequence[FileReadStats], filters_records: bool = False) -> None:
    """Raise InputError with the cause if no file in `read_stats` had a row to score.

    `filters_records` is true if a time range removed all application records that were read.
    """
    if any(stats.rows for stats in read_stats):
        return
    outside_count, noun = count_rows_outside_time_range(read_stats), "flows"
    if filters_records and not outside_count:
        outside_count, noun = sum(stats.record_count for stats in read_stats), "records"
    if outside_count:
        raise InputError(
            f"Nothing was scored: all {outside_count:,} {noun} are {OUTSIDE_TIME_RANGE_CAUSE}. "
            "idskit inspect shows their time range."
        )
    raise InputError(
        f"Nothing was scored: {read_stats[0].describe_empty_cause()}. Check the export."
    )


def count_rows_outside_time_range(read_stats: Sequence[FileReadStats]) -> int:
    return sum(
        stats.skipped_by_cause[OUTSIDE_TIME_RANGE_CAUSE].count
        for stats in read_stats
        if OUTSIDE_TIME_RANGE_CAUSE in stats.skipped_by_cause
    )
