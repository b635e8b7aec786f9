"""The extract workflow: files > (incidents >) selected flows or packets > one output file."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from idskit.alerts.incidents.display_filter import build_host_filter
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.row_output import RowOutput
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.extraction.flows import FlowExtractor
from idskit.workflows.extraction.incident_lookup import find_incident
from idskit.workflows.extraction.packets import describe_filter_limits, write_packets
from idskit.workflows.extraction.request import CAPTURE_EXTENSIONS, ExtractionReport, ExtractRequest
from idskit.workflows.extraction.sources import SearchedSources
from idskit.workflows.output_files import check_output_path

if TYPE_CHECKING:
    from idskit.workflows.models.loading import LoadedModel


def extract_traffic(
    loaded_model: LoadedModel | None,
    request: ExtractRequest,
    progress: ProgressCallback = ignore_progress,
) -> ExtractionReport:
    """Write the requested flows or packets atomically. Raise an error if there are none."""
    scoring, path = request.scoring, request.output_path
    inputs = InputCollection([*scoring.paths, *scoring.baseline_paths], scoring.options)
    model_paths = loaded_model.storage_paths if loaded_model else ()
    option_paths = [*scoring.indicator_paths, *filter(None, [scoring.allowlist_path])]
    check_output_path(path, [*inputs.get_paths(), *model_paths, *option_paths])
    is_capture = request.extension in CAPTURE_EXTENSIONS
    # Finding an incident is a pass of its own.
    with make_pipes_replayable(scoring.paths, is_needed=not request.address) as paths:
        request = replace(request, scoring=replace(scoring, paths=paths))
        sources = SearchedSources(request.scoring, progress)
        display_filter, output_format = None, request.extension.removeprefix(".")
        if is_capture:
            with open_atomic_file(path) as output:
                incident, display_filter = _build_filter(loaded_model, request, progress)
                sources.notes += describe_filter_limits(incident) if incident else []
                output_format = write_packets(
                    sources, scoring.options, display_filter, output, path
                )
        else:
            incident = _write_flows(loaded_model, request, sources, progress)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return ExtractionReport(
        out=str(path),
        format=output_format,
        sha256=sha256,
        bytes=path.stat().st_size,
        incident=incident.id if incident else None,
        description=incident.description if incident else None,
        host=request.address,
        filter=display_filter,
        packets=sources.counts.total() if is_capture else None,
        flows=None if is_capture else sources.counts.total(),
        files=sources.list_sources(),
        notes=request.describe_ignored_arguments(bool(loaded_model))
        + list(dict.fromkeys(sources.notes)),
    )


def _build_filter(
    loaded_model: LoadedModel | None, request: ExtractRequest, progress: ProgressCallback
) -> tuple[Incident | None, str | None]:
    """Return the requested incident, if any, and the display filter of the requested packets."""
    if request.address:
        time_range = request.scoring.time_range
        return None, build_host_filter(request.address, time_range.since, time_range.until)
    incident = find_incident(loaded_model, request, None, progress)
    return incident, incident.filter


def _write_flows(
    loaded_model: LoadedModel | None,
    request: ExtractRequest,
    sources: SearchedSources,
    progress: ProgressCallback,
) -> Incident | None:
    """Write the requested flows, and return the requested incident, if any."""
    options = request.scoring.options
    with ExitStack() as stack:
        extractor = FlowExtractor(sources, RowOutput(request.output_path, stack))
        if request.address:
            extractor.write_host_flows(request.address, request.scoring.time_range, options)
            return None
        incident = find_incident(loaded_model, request, extractor, progress)
        if loaded_model and not incident.analyzer:
            from idskit.scoring.compatibility import resolve_read_options

            options = resolve_read_options(loaded_model.detector.manifest.inputs, options)
        extractor.write_indexed_flows(options, merges_biflows=bool(incident.analyzer))
    return incident
