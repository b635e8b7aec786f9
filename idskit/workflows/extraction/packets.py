"""Extraction of the packets that a display filter selects."""

from pathlib import Path
from typing import IO

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT
from idskit.analysis.spool import SpillDirectory
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.loader import ReadOptions
from idskit.workflows.extraction.capture_writer import CaptureWriter
from idskit.workflows.extraction.sources import SearchedSources


def write_packets(
    sources: SearchedSources,
    options: ReadOptions,
    display_filter: str | None,
    output: IO[bytes],
    output_path: Path,
) -> str:
    """Write the selected packets of all captures to `output`, and return its file format."""
    with SpillDirectory() as directory:
        writer, other_names = CaptureWriter(directory), []
        sources.open_inputs(options)
        for name, file in sources.iterate_files():
            if file.table.read_packets and display_filter:
                batches = sources.track_batches(file, file.table.read_packets(display_filter))
                sources.counts[name] += writer.add_packets(batches)
            else:
                other_names.append(name)
        if not sources.list_sources():
            raise InputError(
                f"There are no packets in {format_name_list(other_names, 3)}. Add a capture to "
                "the files, or extract flows to a .csv, .jsonl or .parquet file."
            )
        if other_names:
            sources.notes.append(f"Not searched (no capture): {format_name_list(other_names, 3)}.")
        sources.check_not_empty("packet", f"matches the filter {display_filter}")
        is_pcapng_path = output_path.suffix.lower() == ".pcapng"
        if writer.needs_pcapng and not is_pcapng_path:
            sources.notes.append(
                "A pcap file cannot hold these packets' link types or times, so the output is "
                "pcapng. Wireshark opens it under any name."
            )
        as_pcapng = is_pcapng_path or writer.needs_pcapng
        writer.write_capture(output, as_pcapng)
    return "pcapng" if as_pcapng else "pcap"


def describe_filter_limits(incident: Incident) -> list[str]:
    """Return a note if the filter of `incident` is wider than its lists of hosts and ports."""
    counts = {
        "sources": incident.source_count,
        "targets": incident.target_count,
        "ports": incident.port_count,
    }
    if unlisted := [name for name, count in counts.items() if count > MAX_LISTED_VALUE_COUNT]:
        return [
            f"The incident has too many {' and '.join(unlisted)} for the filter to list, so the "
            "output may also hold similar traffic of the same period."
        ]
    return []
