"""The profile of one host, collected while the evidence store enriches its partitions."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import polars as pl

from idskit.analysis import summary
from idskit.analysis.enrichment import EXCLUDED_TABLE
from idskit.analysis.host.names import NameAccumulator
from idskit.analysis.host.selection import HostSelector
from idskit.analysis.host.traffic import HostTraffic, TrafficAccumulator
from idskit.analysis.spool import SpillDirectory

if TYPE_CHECKING:
    from idskit.analysis.result import Analysis

MIN_ROLE_FRACTION = 0.1  # of a host's flows; a workstation also answers a few, and a server asks
MAX_SUGGESTION_COUNT = 3


class HostProfiler:
    """Pass `add_partition` to the store. Analyzers' and models' rows then give the incidents."""

    def __init__(self, address: str, directory: SpillDirectory) -> None:
        self._selector = HostSelector(address)
        self.traffic = TrafficAccumulator(directory)
        self.names = NameAccumulator(self._selector)
        self.is_internal: bool | None = None  # None without a flow
        self.excluded_counts: Counter[str] = Counter()  # flows that no analyzer saw, by cause
        self.busiest_sources: Counter[str] = Counter()  # of the whole evidence
        # By incident id: the rows of which the host is the source (true) or the target (false).
        self.incident_counts: dict[str, Counter[bool]] = {}
        self._activity_ids: set[str] = set()

    def add_partition(
        self, tables: Mapping[str, pl.DataFrame], enriched: Mapping[str, pl.DataFrame]
    ) -> None:
        """Add one partition's `tables`, as they were read and as they are `enriched`."""
        self.names.add_records(tables["dns"], tables["http"], tables["tls"])
        excluded = self._selector.select_rows(enriched[EXCLUDED_TABLE])
        self.excluded_counts.update(dict(excluded["cause"].value_counts().rows()))
        flows = self._selector.select_rows(enriched["flows"])
        flows = pl.concat([flows, excluded], how="diagonal_relaxed")
        self.traffic.add_flows(flows)
        if len(flows):
            is_internal = pl.when("is_source").then("is_src_internal").otherwise("is_dst_internal")
            self.is_internal = self.is_internal or flows.select(is_internal.any()).item()
        sources = enriched["flows"].group_by("src").len()
        self.busiest_sources.update(
            dict(sources.top_k(MAX_SUGGESTION_COUNT, by=["len", "src"]).rows())
        )

    def add_analysis(self, analysis: Analysis) -> None:
        """Count the host's rows in each activity. An incident itself lists only some hosts."""
        self._activity_ids = {activity.id for activity in analysis.activities}
        scores = [activity.score for activity in analysis.activities]
        for (table,), findings in analysis.findings.group_by("table"):
            for rows in map(self._selector.select_rows, analysis.store.read_partitions(table)):
                matches = summary.assign_rows(rows, findings, scores)
                is_source = rows["is_source"][matches["index"]] != matches["is_reversed"]
                counts = matches.group_by("incident", is_source=is_source).len()
                for index, is_host_source, count in counts.rows():
                    self._count_rows(analysis.activities[index].id, is_host_source, count)

    def add_alerts(self, alerts: pl.DataFrame, id_column: str) -> None:
        """Count the host's rows in each incident of a model, whose id is in `id_column`."""
        counts = self._selector.select_rows(alerts).group_by(id_column, "is_source").len()
        for incident_id, is_source, count in counts.drop_nulls().rows():
            if incident_id not in self._activity_ids:
                self._count_rows(incident_id, is_source, count)

    def _count_rows(self, incident_id: str, is_source: bool, count: int) -> None:
        self.incident_counts.setdefault(incident_id, Counter())[is_source] += count


def classify_role(traffic: HostTraffic) -> str:
    """Return "client", "server", "client and server", "unresponsive", or "unknown"."""
    answered_count = sum(
        service.flows - service.failed_flows
        for service in traffic.services
        if service.direction == "inbound" and service.port != 0  # any host answers a ping
    )
    counts = {"client": traffic.outbound_flows, "server": answered_count}
    min_count = max(1, MIN_ROLE_FRACTION * sum(counts.values()))
    if roles := [role for role, count in counts.items() if count >= min_count]:
        return " and ".join(roles)
    is_silent = not traffic.bytes_sent and not traffic.service_counts["answered"]
    return "unresponsive" if traffic.flows and is_silent else "unknown"
