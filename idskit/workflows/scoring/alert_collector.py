"""The path of a model's alerts: to an analyzer's activity, to a group, or suppressed."""

from typing import TYPE_CHECKING

import polars as pl

from idskit.alerts.allowlist import AllowlistUsage
from idskit.alerts.incidents.aggregator import IncidentAggregator
from idskit.alerts.incidents.incident import compute_group_id
from idskit.alerts.rules.syntax import FIELD_TITLES, MODEL_KINDS
from idskit.alerts.schema import INCIDENT_ID
from idskit.alerts.writer import AlertWriter
from idskit.analysis.spool import SpillDirectory
from idskit.utils.prefetch import overlapped
from idskit.workflows.scoring.alert_suppressor import AlertSuppressor
from idskit.workflows.scoring.deferred_output import DeferredOutput
from idskit.workflows.scoring.grouped_alerts import GroupedAlerts
from idskit.workflows.scoring.job import BatchResult, ScoringJob, ScoringTotals

if TYPE_CHECKING:
    from idskit.analysis.result import Analysis


class AlertCollector:
    """Call `add_batch` in input order, and then `finalize_groups`."""

    def __init__(
        self,
        job: ScoringJob,
        analysis: Analysis | None,
        write_rows: AlertWriter | None,
        directory: SpillDirectory,
        keeps_alerts: bool = False,  # fill `grouped_alerts`, even if no rule needs them
    ) -> None:
        self._job, self._analysis, self._write_rows = job, analysis, write_rows
        self._suppressor = None
        if job.allowlist and job.allowlist.has_incident_rules:
            self._suppressor = AlertSuppressor(job.allowlist, job.flow_names)
        self.grouped_alerts, self._output = GroupedAlerts(directory), DeferredOutput(directory)
        self.aggregator = IncidentAggregator(
            self.grouped_alerts.add_alerts
            if keeps_alerts or write_rows or self._suppressor
            else None
        )
        self.alert_count = 0
        self._null_fields = set(FIELD_TITLES)  # in every alert so far

    def add_batch(self, batch_result: BatchResult) -> None:
        """Assign the batch's alerts, and defer its output rows."""
        alerts, suppressor = batch_result.alerts, self._suppressor
        self.alert_count += len(alerts)
        self._null_fields = {name for name in self._null_fields if not alerts[name].count()}
        if self._write_rows:
            assert batch_result.output_rows is not None
            self._output.add_rows(batch_result.output_rows)
        if self._analysis:
            claimed, alerts = self._analysis.claim_alerts(alerts)
            self.aggregator.host_counter.add_alerts(claimed)
            if self._write_rows:
                self._output.assign_incidents(claimed, claimed[INCIDENT_ID])
            if suppressor:
                rules = self._analysis.match_suppressed_alerts(alerts)
                alerts = suppressor.suppress_alerts(alerts, rules)
        self.aggregator.add_alerts(alerts)

    def finalize_groups(self, totals: ScoringTotals) -> AllowlistUsage:
        """Complete and filter the groups, write the output, and return what the allow list did."""
        self.aggregator.finalize_groups()
        missing_fields = {
            name: f"the alerts have no {title}"
            for name, title in FIELD_TITLES.items()
            if self.alert_count and name in self._null_fields
        }
        if (names := self._job.flow_names) and names.missing_cause:
            missing_fields["domain"] = names.missing_cause
        usage = AllowlistUsage(totals.suppressed_counts, set(), set(MODEL_KINDS), missing_fields)
        if suppressor := self._suppressor:
            suppressor.suppress_groups(self.aggregator, self.grouped_alerts)
            suppressor.update_timeline(totals.timeline)
            self.alert_count -= suppressor.counts.total()
            usage.counts += suppressor.counts
            usage.partial_rules = suppressor.partial_rules
        if self._write_rows:
            self._write_output(self._write_rows)
        return usage

    def _write_output(self, write_rows: AlertWriter) -> None:
        groups = self.aggregator.groups
        incident_ids = pl.Series(list(map(compute_group_id, groups)), dtype=pl.String)
        for alerts in self.grouped_alerts.read_alerts(groups):
            self._output.assign_incidents(alerts, incident_ids[alerts["group"]])
        chunks = self._output.read_rows()
        chunks = self._suppressor.filter_rows(chunks) if self._suppressor else chunks
        for _ in overlapped(write_rows, chunks):
            pass
