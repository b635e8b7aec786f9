"""Captures and Zeek logs, against other programs and against idskit's own `inspect`."""

import gzip
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.captures import EXCLUDED_CAPTURES_BY_WORKLOAD, ensure_capture
from benchmarks.comparisons.comparison import REPEAT_COUNT, Comparison
from benchmarks.harness import (
    IDSKIT_COMMAND,
    ZEEK_LOG_PATH,
    measure_command,
    measure_interleaved,
)
from tests.traffic import write_large_conn_log

SMALL_FILE_COUNT, ROWS_PER_SMALL_FILE = 5000, 100
HEADER_LINE_COUNT = 8
# Each program's title, and its arguments to read the capture $1 and write into the directory $2.
PEER_PROGRAMS = {
    "suricata": ("Suricata", '-r "$1" -l "$2" -S /dev/null -k none --set unix-command.enabled=no'),
    "argus": ("Argus", '-X -r "$1" -w "$2/flows"'),
    "nfpcapd": ("nfpcapd", '-r "$1" -w "$2"'),
}


def write_small_files(directory: Path, joined_path: Path) -> None:
    """Write SMALL_FILE_COUNT Zeek logs of a real log's rows, and all rows to `joined_path`."""
    directory.mkdir()
    lines = gzip.decompress(ZEEK_LOG_PATH.read_bytes()).splitlines(keepends=True)
    header, records = b"".join(lines[:HEADER_LINE_COUNT]), lines[HEADER_LINE_COUNT:-1]
    bodies = []
    for index in range(SMALL_FILE_COUNT):
        start = index * ROWS_PER_SMALL_FILE % (len(records) - ROWS_PER_SMALL_FILE)
        # Another day for each file, so that no flow is a duplicate.
        bodies.append(
            b"".join(
                b"%d%s" % (int(line[:10]) + 86_400 * index, line[10:])
                for line in records[start : start + ROWS_PER_SMALL_FILE]
            )
        )
        (directory / f"conn.{index:04}.log").write_bytes(header + bodies[-1])
    joined_path.write_bytes(header + b"".join(bodies))


def compare_small_files(directory: Path, _row_count: int) -> Iterator[Comparison]:
    """Compare each command on many small logs with the same rows in one file."""
    paths = directory / "logs", directory / "conn.log"
    write_small_files(*paths)
    measure_command([*IDSKIT_COMMAND, "train", ZEEK_LOG_PATH, "--name", "m"], 1)
    for arguments in (["score"], ["score", "--model", "m"], ["inspect"]):
        commands = {path: [*IDSKIT_COMMAND, *arguments, path] for path in paths}
        run, joined_run = measure_interleaved(commands, REPEAT_COUNT).values()
        work = f"`{' '.join(arguments[:2])}`, {SMALL_FILE_COUNT:,} files"
        yield Comparison(work, run, "One file", joined_run, max_time_ratio=3)


def compare_capture_tools(directory: Path, _row_count: int) -> Iterator[Comparison]:
    """Compare `score` with Suricata, and `convert` with the flow meters that are installed."""
    programs = [name for name in PEER_PROGRAMS if shutil.which(name)]
    if missing := PEER_PROGRAMS.keys() - programs:
        print(f"Not installed, so not compared: {', '.join(sorted(missing))}.")
    for workload in EXCLUDED_CAPTURES_BY_WORKLOAD:
        capture, _ = ensure_capture(workload)
        output_options = "--to", "common", "--out", directory / "flows.parquet"
        commands = {
            "score": [*IDSKIT_COMMAND, "score", capture],
            "convert": [*IDSKIT_COMMAND, "convert", capture, *output_options],
        }
        for name in programs:  # each run gets a new directory, because the programs append
            script = f'set -- "$1" "$(mktemp -d -p "$2")"; exec {name} {PEER_PROGRAMS[name][1]}'
            commands[name] = ["sh", "-c", script, name, capture, directory]
        runs = measure_interleaved(commands, REPEAT_COUNT)
        for name in programs:
            command, goal = ("score", 2) if name == "suricata" else ("convert", 1)
            work, title = f"`{command}`, {workload} capture", PEER_PROGRAMS[name][0]
            yield Comparison(work, runs[command], title, runs[name], goal)


def compare_pivots(directory: Path, row_count: int) -> Iterator[Comparison]:
    """Compare `host`, `extract` and `convert` with `inspect`, for the first incident's target."""
    inputs = (
        ("mixed capture", ensure_capture("mixed")[0], directory / "x.pcap"),
        (
            "office log",
            write_large_conn_log(directory / "conn.log", "office", row_count),
            directory / "x.csv",
        ),
    )
    for title, path, output_path in inputs:
        report = json.loads(measure_command([*IDSKIT_COMMAND, "score", path, "--json"], 1).stdout)
        incident_id, (target, *_) = (report["incidents"][0][key] for key in ("id", "targets"))
        extract = ["extract", path, "--out", output_path]
        arguments_by_command = {
            "inspect": ["inspect", path],
            "convert": ["convert", path, "--to", "common", "--out", directory / "flows.csv"],
            "extract --host": [*extract, "--host", target],
            "extract --incident": [*extract, "--incident", incident_id],
            "host": ["host", target, path],
        }
        runs = measure_interleaved(
            {name: [*IDSKIT_COMMAND, *value] for name, value in arguments_by_command.items()},
            REPEAT_COUNT,
        )
        inspect_run = runs.pop("inspect")
        for command, run in runs.items():
            yield Comparison(
                f"`{command}`, {title}", run, "`inspect`", inspect_run, max_time_ratio=2
            )
