"""The host workflow: one address's role, names, services, peers, volumes and incidents."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.schema import INCIDENT_ID
from idskit.analysis.host.names import HostName
from idskit.analysis.host.profiler import MAX_SUGGESTION_COUNT, HostProfiler, classify_role
from idskit.analysis.host.traffic import HostTraffic
from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.spool import SpillDirectory
from idskit.analysis.store import open_evidence_store
from idskit.contracts.errors import InputError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import ScoreReport
from idskit.workflows.scoring.score import score_inputs
from idskit.workflows.validation import parse_host_address

if TYPE_CHECKING:
    from idskit.workflows.models.loading import LoadedModel

MAX_PEERS_PER_LEAD = 3  # the peers of a wider lead, such as a sweep, are ranked like any others


@dataclass(frozen=True, kw_only=True)
class HostIncident(Incident):
    """An incident of `score`, with the host's part in it."""

    host_role: Literal["source", "target", "both"]
    host_flows: int  # of `flows`


@dataclass(frozen=True, kw_only=True)
class HostReport(HostTraffic):
    """The result of `profile_host`. The field names are keys of `--json`."""

    address: str  # in canonical form
    role: str
    is_internal: bool | None  # None if the host has no flows
    names: list[HostName]
    name_counts: dict[str, int]  # "own" and "requested"
    user_agents: dict[str, int]  # HTTP requests
    incidents: list[HostIncident]  # in rank order
    excluded: dict[str, int]  # by cause: flows that count here, but that no analyzer saw
    files: list[FileReadStats]
    passed_over: dict[str, str]
    notes: list[str]


def profile_host(
    loaded_model: LoadedModel | None,
    request: ScoreRequest,
    address_text: str,
    progress: ProgressCallback = ignore_progress,
) -> HostReport:
    """Return the profile of an address. Raise `InputError` if the evidence does not have it."""
    address = parse_host_address("address", address_text)
    with SpillDirectory() as directory:
        profiler = HostProfiler(address, directory)
        report = _score_evidence(loaded_model, request, profiler, progress)
        incidents = [
            _add_host_role(incident, counts)
            for incident in report.incidents
            if (counts := profiler.incident_counts.get(incident.id))
        ]
        lead_peers = {
            host
            for incident in incidents
            if incident.severity != "low"
            for hosts in (incident.sources, incident.targets)
            if len(hosts) <= MAX_PEERS_PER_LEAD
            for host in hosts
        }
        traffic = profiler.traffic.build_traffic(lead_peers)
    names, name_counts = profiler.names.list_names()
    if not (traffic.flows or names or profiler.names.record_count):
        raise InputError(_describe_absence(address, report, profiler.busiest_sources))
    return HostReport(
        **vars(traffic),
        address=address,
        role=classify_role(traffic),
        is_internal=profiler.is_internal,
        names=names,
        name_counts=name_counts,
        user_agents=profiler.names.count_user_agents(),
        incidents=incidents,
        excluded=dict(sorted(profiler.excluded_counts.items())),
        files=report.files,
        passed_over=report.passed_over,
        notes=report.notes,
    )


def _score_evidence(
    loaded_model: LoadedModel | None,
    request: ScoreRequest,
    profiler: HostProfiler,
    progress: ProgressCallback,
) -> ScoreReport:
    """Return the report of `score`, after `profiler` has seen the evidence and the incidents."""
    score = partial(
        score_inputs,
        loaded_model,
        on_partition=profiler.add_partition,
        on_analysis=profiler.add_analysis,
        on_rows=partial(profiler.add_alerts, id_column=INCIDENT_ID) if loaded_model else None,
        progress=progress,
    )
    if request.needs_analysis(bool(loaded_model)):
        return score(request)
    # A model alone needs no evidence store, so the profile takes a pass of its own.
    with (
        make_pipes_replayable(request.paths) as paths,
        open_evidence_store(profiler.add_partition) as store,
    ):
        report = score(replace(request, paths=paths))
        EvidenceReader(store, request.time_range).read_inputs(paths, request.options, progress)
        store.finalize_tables([], None)
        for index, _ in enumerate(store.enrich_partitions(), 1):
            progress("Profiling", index, store.partition_count)
    return report


def _add_host_role(incident: Incident, counts: Counter[bool]) -> HostIncident:
    return HostIncident(
        **vars(incident),
        host_role="both" if len(counts) > 1 else "source" if counts[True] else "target",
        host_flows=counts.total(),
    )


def _describe_absence(address: str, report: ScoreReport, sources: Counter[str]) -> str:
    sentences = [
        f"{address} is not in the evidence: no flow, and no DNS, HTTP or TLS record, has it. "
        f"Flows read: {report.rows_scored:,}."
    ]
    if report.since or report.until:
        sentences.append(f"--since and --until exclude {report.rows_outside_period:,} other flows.")
    if busiest := [source for source, _ in sources.most_common(MAX_SUGGESTION_COUNT)]:
        sentences.append(f"The busiest sources are {', '.join(busiest)}.")
    return " ".join([*sentences, *report.notes])
