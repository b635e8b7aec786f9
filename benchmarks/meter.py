"""Compare the meter's profiles with NFStream, as whole processes on large captures."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.captures import EXCLUDED_CAPTURES_BY_WORKLOAD, ensure_capture
from benchmarks.harness import (
    PERFORMANCE_PAGE,
    ensure_baseline_python,
    format_markdown_table,
    measure_command,
    measure_interleaved,
    update_docs_section,
)

NFSTREAM_SCRIPT = """
import json, sys
from nfstream import NFStreamer
flows = packets = 0
for flow in NFStreamer(source=sys.argv[1], n_dissections=0, statistical_analysis=True):
    flows += 1
    packets += flow.bidirectional_packets
print(json.dumps({"flows": flows, "packets": packets}))
"""
# Reads a capture as `idskit score` does for a model: all features, and the flows' identities.
PROFILE_SCRIPT = """
import json, sys
from idskit.cli.process import configure_process
configure_process()
from idskit.contracts.loader import Profile, ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.common import IDENTITY_FIELDS
from idskit.flows.records.labels import LabelNormalizer
for file in InputCollection(sys.argv[1:2], ReadOptions(profile=Profile(*sys.argv[2:]))):
    assert file.profile
    names = [column.name for column in file.table.columns if column.is_feature]
    batches = file.read_batches("native", names, LabelNormalizer(()), IDENTITY_FIELDS)
    flows = sum(len(batch.frame) for batch in batches)
    print(json.dumps({"flows": flows, "packets": file.table.tallies["packets"]}))
"""
CIC_BUILDS = ("cicids2017", "cse-cic-ids2018", "v4", "corrected")
PROFILES = (*(("cicflowmeter", build) for build in CIC_BUILDS), ("netflow",))
REPEAT_COUNT = 3
HEADER = ("Capture", "Meter", "Flows", "Seconds", "Packets/s", "Peak MB", "Speedup")


def build_profile_command(capture: Path, *profile: str) -> list[object]:
    """Return the command that meters `capture` in `profile`, and writes no file."""
    return [sys.executable, "-c", PROFILE_SCRIPT, capture, *profile]


def compare_profiles(workload: str) -> Iterator[tuple[str, ...]]:
    """Yield a table row for each profile, and one for NFStream, which runs once."""
    capture, packet_count = ensure_capture(workload)
    commands = {
        f"`{profile[-1]}`": build_profile_command(capture, *profile) for profile in PROFILES
    }
    runs = measure_interleaved(commands, REPEAT_COUNT)
    python = ensure_baseline_python("nfstream", "nfstream==6.6.0")
    runs["NFStream 6.6"] = baseline = measure_command([python, "-c", NFSTREAM_SCRIPT, capture], 1)
    for name, run in runs.items():
        counts = json.loads(run.stdout)
        if counts["packets"] != packet_count:
            raise SystemExit(
                f"{name} metered {counts['packets']:,} packets, expected {packet_count:,}."
            )
        yield (
            workload,
            name,
            f"{counts['flows']:,}",
            f"{run.seconds:.2f}",
            f"{packet_count / run.seconds:,.0f}",
            f"{run.peak_megabytes:,.0f}",
            f"{baseline.seconds / run.seconds:.1f}",
        )


def main() -> None:
    rows = [row for name in EXCLUDED_CAPTURES_BY_WORKLOAD for row in compare_profiles(name)]
    update_docs_section(PERFORMANCE_PAGE, "meter profiles", format_markdown_table(HEADER, rows))


if __name__ == "__main__":
    main()
