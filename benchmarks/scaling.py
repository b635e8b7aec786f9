"""Measure time and memory on an input, and on one 10 times as large. Needs 25 GB of disk."""

import argparse
import shlex
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.captures import ensure_capture
from benchmarks.harness import (
    IDSKIT_COMMAND,
    PERFORMANCE_PAGE,
    WORK_DIRECTORY,
    format_markdown_table,
    measure_command,
    update_docs_section,
)
from benchmarks.meter import build_profile_command
from benchmarks.netflow_dataset import ensure_netflow_csv, train_netflow_bundle
from tests.traffic import write_large_conn_log

SCALES = (1, 10)
LOG_SHAPES = ("office", "spoofed_flood")
CommandBuilder = Callable[[int], list[object]]  # takes one of SCALES, and creates the input


def list_commands(row_count: int, model: Path) -> dict[str, CommandBuilder]:
    """Return the builder of each command, by its title."""
    score = [*IDSKIT_COMMAND, "score"]
    score_with_model = [*score, "--model", str(model), "--out", str(model.with_name("a.csv"))]

    def score_pipe(scale: int) -> list[object]:
        path = shlex.quote(str(ensure_netflow_csv(scale * row_count, seed=0)))
        return ["sh", "-c", f"cat {path} | {shlex.join(score_with_model)} -"]

    def score_flood(scale: int) -> list[object]:
        return [*score_with_model, ensure_netflow_csv(scale * row_count, seed=0, is_flood=True)]

    def score_log(shape: str, scale: int) -> list[object]:
        if not (path := WORK_DIRECTORY / f"{shape}-{scale * row_count}.log").exists():
            write_large_conn_log(path.with_suffix(".part"), shape, scale * row_count).rename(path)
        return [*score, path]

    def meter_capture(scale: int) -> list[object]:
        capture, _ = ensure_capture("mixed", scale)
        return build_profile_command(capture, "cicflowmeter", "corrected")

    return {
        "`score --model`, NetFlow rows from a pipe": score_pipe,
        "`score --model`, only attacks": score_flood,
        **{
            f"`score`, {shape.replace('_', ' ')} log": partial(score_log, shape)
            for shape in LOG_SHAPES
        },
        "`score`, mixed capture": lambda scale: [*score, ensure_capture("mixed", scale)[0]],
        "The `corrected` profile, mixed capture": meter_capture,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    row_count, table_rows = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as directory:
        model = train_netflow_bundle(Path(directory))
        for title, build_command in list_commands(row_count, model).items():
            small, large = runs = [measure_command(build_command(scale), 1) for scale in SCALES]
            table_rows.append(
                (
                    title,
                    *(f"{run.seconds:.1f} s, {run.peak_megabytes:,.0f} MB" for run in runs),
                    f"{large.seconds / small.seconds:.1f}",
                    f"{large.peak_megabytes / small.peak_megabytes:.2f}",
                )
            )
            print(*table_rows[-1], sep=" | ", flush=True)
    header = ("Work", "Input", f"{SCALES[-1]} times the input", "Time ratio", "Memory ratio")
    update_docs_section(PERFORMANCE_PAGE, "scaling", format_markdown_table(header, table_rows))


if __name__ == "__main__":
    main()
