"""An analysis as fields of a `ScoreReport`, alone or merged with a model's."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from idskit.alerts.allowlist import AllowlistUsage
from idskit.alerts.host_counts import HostCounter
from idskit.alerts.incidents.incident import Incident, get_severity
from idskit.alerts.schema import ALERT_SCHEMA, ALLOWED_BY, INCIDENT_ID
from idskit.alerts.writer import AlertWriter
from idskit.analysis.flow_names import NO_NAMES_CAUSE
from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.result import Analysis
from idskit.contracts.behavior import HIGH_SCORE
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.workflows.scoring.analysis_report import AnalysisReport, collect_warnings
from idskit.workflows.scoring.request import ScoreRequest

if TYPE_CHECKING:
    from idskit.analysis.indicators.files import IndicatorFile


@dataclass
class AnalysisRun:
    """An analysis whose store is still open, with the inputs of its report."""

    analysis: Analysis
    reader: EvidenceReader
    report: AnalysisReport
    request: ScoreRequest
    indicator_files: list[IndicatorFile]

    def build_report_fields(
        self, write_rows: AlertWriter | None, verdict_names: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Write the rows of the leads, and return fields of `ScoreReport` as `run_model` does."""
        host_counter, timeline, alert_counts = HostCounter(), self.reader.timeline, [0]
        include_all_flows = self.request.include_all_flows
        has_allowed_by = include_all_flows and self.request.allowlist_path

        def count_lead_rows(rows: pl.DataFrame) -> None:
            alert_counts.append(len(rows))
            host_counter.add_alerts(rows)
            timeline.add_alerts(rows["start"].drop_nulls().dt.epoch("s").to_numpy())

        def write_output(rows: pl.DataFrame) -> None:
            assert write_rows
            if has_allowed_by and ALLOWED_BY not in rows:
                rows = rows.with_columns(pl.lit(None, pl.String).alias(ALLOWED_BY))
            write_rows(
                rows.select(*ALERT_SCHEMA, *[ALLOWED_BY] * bool(has_allowed_by), INCIDENT_ID)
            )

        incidents = self.analysis.build_incidents(
            count_lead_rows, write_output if write_rows else None, include_all_flows, verdict_names
        )
        summary = self.analysis.store.summary
        return {
            "alerts": sum(alert_counts),
            "allowlist_usage": self._get_allowlist_usage(),
            "domains_by_id": self.analysis.list_incident_domains(),
            "incidents": incidents,
            "host_counter": host_counter,
            "timeline": timeline.list_buckets(),
            "files": self.reader.read_stats,
            "passed_over": self.reader.ignored_files,
            "notes": [
                *self.reader.read_errors,
                *collect_warnings(summary, self.report),
                *self.reader.notes,
                *(
                    f"Some entries of {file.path} are not used. {file.describe_ignored_entries()}."
                    for file in self.indicator_files
                    if file.ignored
                ),
            ],
            "iocs": self.indicator_files,
            "analysis": self.report,
        }

    def _get_allowlist_usage(self) -> AllowlistUsage:
        store, suppression = self.analysis.store, self.analysis.suppression
        return AllowlistUsage(
            store.summary.suppressed_counts + (suppression.counts if suppression else Counter()),
            suppression.partial_rules if suppression else set(),
            {analyzer.behavior.kind for analyzer in self.analysis.analyzers.values()},
            {} if store.has_names else {"domain": NO_NAMES_CAUSE},
        )

    def merge_model_fields(
        self,
        model_fields: dict[str, Any],
        verdict_names: Sequence[str],
        write_rows: AlertWriter | None,
    ) -> dict[str, Any]:
        """Return a model's report fields with the analyzers' incidents, in one rank order.

        Under `--all`, the model has written every flow already.
        """
        fields = self.build_report_fields(
            None if self.request.include_all_flows else write_rows, verdict_names
        )
        # Alerts that no analyzer confirms rank below any lead of high severity.
        max_score = HIGH_SCORE - 1 if self.request.analyzers else math.inf
        unconfirmed = [_limit_score(incident, max_score) for incident in model_fields["incidents"]]
        model_notes = (note for note in model_fields["notes"] if not note.startswith("Ignored"))
        model_fields["allowlist_usage"].merge_analyzer_usage(fields["allowlist_usage"])
        return model_fields | {
            "incidents": sorted(
                [*fields["incidents"], *unconfirmed], key=lambda incident: -incident.score
            ),
            "notes": list(dict.fromkeys([*model_notes, *fields["notes"]])),
            "files": _merge_read_stats(fields["files"], model_fields["files"]),
            **{name: fields[name] for name in ("passed_over", "analysis", "iocs", "domains_by_id")},
        }


def _merge_read_stats(
    analyzer_files: Sequence[FileReadStats], model_files: Sequence[FileReadStats]
) -> list[FileReadStats]:
    """Return the analyzers' statistics of each file, with the notes of the model's pass.

    A profile divides a capture into other flows, so the model's row counts are kept there.
    """
    model_stats_by_path = {stats.path: stats for stats in model_files}
    merged = []
    for stats in analyzer_files:
        model_stats = model_stats_by_path.get(stats.path, stats)
        merged.append(
            replace(
                model_stats if model_stats.profile else stats,
                notes=list(dict.fromkeys([*stats.notes, *model_stats.notes])),
                tallies=stats.tallies | model_stats.tallies
                if model_stats.profile
                else stats.tallies,
            )
        )
    return merged


def _limit_score(incident: Incident, max_score: float) -> Incident:
    score = min(incident.score, max_score)
    return replace(incident, score=score, severity=get_severity(score))
