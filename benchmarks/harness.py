"""Shared benchmark utilities: paths, process timing, result caching and Markdown tables."""

import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROJECT_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("IDSKIT_TEST_DATA", PROJECT_ROOT.parent / "shared" / "data"))
WORK_DIRECTORY = Path(
    os.environ.get("IDSKIT_BENCH_DIR", Path(tempfile.gettempdir()) / "idskit-bench")
)
WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
ZEEK_LOG_PATH = DATA_DIRECTORY / "zeek-labelled" / "strato-011-mixed.conn.log.labeled.gz"
BASELINES_DIRECTORY = Path(__file__).with_name("baselines")
PERFORMANCE_PAGE = PROJECT_ROOT / "docs" / "performance.md"
IDSKIT_COMMAND = [str(Path(sys.executable).with_name("idskit"))]

# A child process inherits its parent's peak memory, so commands start from a small launcher.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


@dataclass(frozen=True)
class Measurement:
    """The time, memory and output of a command."""

    seconds: float  # median wall time
    peak_megabytes: float  # max resident memory over all runs
    stdout: str


def measure_command(
    argv: Sequence[object], repeat_count: int = 3, env: Mapping[str, str] | None = None
) -> Measurement:
    """Run `argv` as a process `repeat_count` times, and return its measurement."""
    command = [sys.executable, "-IS", "-c", _LAUNCHER_SCRIPT, *map(str, argv)]
    seconds, peak_kilobytes = [], []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            # An installed package has cached bytecode, as the alternatives' libraries do.
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})},
            cwd=PROJECT_ROOT,
        )
        seconds.append(time.perf_counter() - start_time)
        if process.returncode:
            raise SystemExit(f"{' '.join(command[4:])} failed:\n{process.stderr}")
        peak_kilobytes.append(int(process.stderr.split()[-1]))
    return Measurement(statistics.median(seconds), max(peak_kilobytes) * 1024 / 1e6, process.stdout)


def measure_interleaved(
    commands: Mapping[Any, Sequence[object]],
    repeat_count: int,
    env: Mapping[str, str] | None = None,
) -> dict[Any, Measurement]:
    """Measure `commands` round-robin, so that changes in machine load affect all equally."""
    rounds = [
        [measure_command(argv, 1, env) for argv in commands.values()] for _ in range(repeat_count)
    ]
    return {
        name: Measurement(
            statistics.median(run.seconds for run in runs),
            max(run.peak_megabytes for run in runs),
            runs[0].stdout,
        )
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    }


def ensure_baseline_python(name: str, *requirements: str) -> str:
    """Return the interpreter of a virtual environment with only `requirements` installed."""
    directory = WORK_DIRECTORY / f"venv-{name}"
    python, ready_marker = directory / "bin" / "python", directory / "ready"
    if not ready_marker.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        ready_marker.touch()
    return str(python)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `header` and `rows` as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def get_or_compute_result(directory: Path, key: object, compute: Callable[[], Any]) -> Any:
    """Return the JSON result cached in `directory` under `key`. On a miss, call `compute`."""
    path = directory / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_suffix(".part")
        partial_path.write_text(json.dumps(compute()))
        partial_path.replace(path)
    return json.loads(path.read_text())


def update_docs_section(page: Path, name: str, text: str) -> None:
    """Print `text`, and write it between the markers `name` and `end` in `page`."""
    start_marker, end_marker = f"<!-- {name} -->", "<!-- end -->"
    section_pattern = re.compile(f"{start_marker}.*?{end_marker}", re.DOTALL)
    updated_text, match_count = section_pattern.subn(
        lambda _: f"{start_marker}\n{text}\n\n{end_marker}", page.read_text("utf-8")
    )
    if match_count != 1:
        raise SystemExit(f"{page} must have one section between {start_marker} and {end_marker}.")
    page.write_text(updated_text, encoding="utf-8")
    print(f"{name}\n\n{text}\n", flush=True)
