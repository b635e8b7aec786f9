"""What the evidence held and which analyzers covered it, with warnings about its limits."""

from dataclasses import dataclass
from ipaddress import ip_network

from idskit.analysis.networks import InternalNetworks
from idskit.analysis.selection import AnalyzerCoverage
from idskit.analysis.store import EvidenceSummary
from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import format_name_list
from idskit.flows.inputs.read_stats import FileReadStats

MIN_FLOW_COUNT = 20  # fewer flows cannot show a scan, a beacon or guessing


@dataclass(frozen=True)
class AnalysisReport:
    """What the analyzers had to work with. The field names are keys of `--json`."""

    analyzers: list[AnalyzerCoverage]
    is_sufficient: bool  # false if the evidence is too little to show that nothing happened
    span_seconds: float  # from the first to the last start time
    records: dict[str, int]  # read, by table
    directions: dict[str, int]  # analyzed flows: outbound, inbound, internal and external
    excluded: dict[str, int]  # other flows, by cause
    internal_networks: InternalNetworks  # besides private ranges
    baseline_files: list[FileReadStats]


def build_analysis_report(
    summary: EvidenceSummary,
    coverage: list[AnalyzerCoverage],
    baseline_files: list[FileReadStats],
    is_complete: bool,
) -> AnalysisReport:
    return AnalysisReport(
        analyzers=coverage,
        is_sufficient=is_complete
        and summary.direction_counts.total() >= MIN_FLOW_COUNT
        and all(item.status not in ("limited", "failed") for item in coverage),
        span_seconds=summary.span_seconds,
        records=summary.row_counts,
        directions=dict(summary.direction_counts),
        excluded=dict(sorted(summary.excluded_counts.items())),
        internal_networks=summary.internal_networks,
        baseline_files=baseline_files,
    )


def collect_warnings(summary: EvidenceSummary, report: AnalysisReport) -> list[str]:
    warnings = [item.reason for item in report.analyzers if item.status == "failed"]
    if hint := get_catalog().get_failure_hint():
        warnings.append(f"Some analyzers or formats may be missing.{hint}")
    flow_count = summary.direction_counts.total()
    if flow_count and summary.direction_counts["external"] > flow_count / 2:
        warnings.append(
            "Most flows have no internal address, so outbound traffic was not recognized. "
            "Give the network's own ranges with --internal."
        )
    inferred = summary.internal_networks.inferred
    if hosts := [network for network in inferred if ip_network(network).num_addresses == 1]:
        warnings.append(
            f"{format_name_list(hosts)} was inferred to be internal. If the sensor is outside a "
            "NAT gateway or proxy, that address stands for many hosts."
        )
    if not summary.has_replies:
        warnings.append(
            "The sensor saw only one direction of most connections. "
            "Uploads, ping sweeps, UDP scans and UDP floods cannot be detected."
        )
    if summary.split_hosts:
        warnings.append(
            f"{format_name_list(summary.split_hosts, 3)} had too many flows for one partition, and "
            "was analyzed by destination. If it is a proxy or NAT gateway, "
            "it stands for many hosts."
        )
    return warnings
