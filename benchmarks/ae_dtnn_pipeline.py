"""Time the `ae-dtnn` recipe and a reference script of the same pipeline, as whole processes.

Both get the same training and test files: a random split of the pooled NSL-KDD files.
"""

import argparse
import gzip
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import (
    DATA_DIRECTORY,
    IDSKIT_COMMAND,
    WORK_DIRECTORY,
    Measurement,
    format_markdown_table,
    measure_command,
)

TEST_FRACTION = 0.2


def write_train_test_files(directory: Path, max_row_count: int | None) -> tuple[Path, Path]:
    """Write a random split of NSL-KDD to `directory`, and return the training and test paths."""
    pooled_lines = []
    for name in ("KDDTrain+.txt.gz", "KDDTest+.txt.gz"):
        pooled_lines += (
            gzip.decompress((DATA_DIRECTORY / "nsl-kdd" / name).read_bytes()).decode().splitlines()
        )
    # Keep one line per distinct feature vector, so that no test row is also a training row.
    lines = list({line.rsplit(",", 2)[0]: line + "\n" for line in pooled_lines}.values())
    random.Random(0).shuffle(lines)
    lines = lines[:max_row_count]
    test_row_count = round(TEST_FRACTION * len(lines))
    train_path, test_path = directory / "train.txt", directory / "test.txt"
    train_path.write_text("".join(lines[test_row_count:]))
    test_path.write_text("".join(lines[:test_row_count]))
    return train_path, test_path


def parse_accuracy_percent(measurement: Measurement) -> float:
    """Return the test accuracy, in percent, from a run's JSON output."""
    return 100 * json.loads(measurement.stdout)["metrics"]["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=("multiclass", "binary"), default="multiclass")
    parser.add_argument("--epochs", type=int, default=3, help="epochs per stage")
    parser.add_argument("--rows", type=int, help="use only this many of the pooled rows")
    parser.add_argument("--seeds", type=int, default=1, help="average over this many runs")
    parser.add_argument("--outliers", action="store_true", help="enable z-outliers and lof")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        train_path, test_path = write_train_test_files(Path(directory), options.rows)
        script = Path(__file__).with_name("baselines") / "ae_dtnn_script.py"
        commands = {
            "Reference script": [sys.executable, script, "--epochs", options.epochs],
            "idskit": [
                *(*IDSKIT_COMMAND, "train", "--recipe", "ae-dtnn", "--name", "ae-dtnn", "--json"),
                *("--device", "cpu", "--set", f"model.epochs={options.epochs}"),
                *("--set", f"model.pretrain_epochs={options.epochs}"),
            ],
        }
        if options.outliers:
            commands["Reference script"].append("--outliers")
            commands["idskit"] += ["--set", "z-outliers.enabled=true", "--set", "lof.enabled=true"]
        shared_arguments = [train_path, "--test", test_path, "--task", options.task]
        env = {"IDSKIT_HOME": directory, "CUDA_VISIBLE_DEVICES": ""}
        runs = {
            name: [
                measure_command([*argv, *shared_arguments, "--seed", seed], 1, env)
                for seed in range(options.seeds)
            ]
            for name, argv in reversed(commands.items())  # idskit first, so that it fails early
        }

    seconds = {name: statistics.mean(run.seconds for run in runs[name]) for name in commands}
    rows = [
        (
            name,
            f"{seconds[name]:.1f} s",
            f"{seconds['Reference script'] / seconds[name]:.1f}",
            f"{max(run.peak_megabytes for run in runs[name]):,.0f} MB",
            f"{statistics.mean(map(parse_accuracy_percent, runs[name])):.2f}%",
        )
        for name in commands
    ]
    description = f"{options.rows:,} rows" if options.rows else "all rows"
    description += ", outliers dropped" if options.outliers else ""
    print(
        f"NSL-KDD, {description}, {options.task}; "
        f"epochs: {options.epochs}; seeds: {options.seeds}\n"
    )
    print(
        format_markdown_table(
            ("Pipeline", "Time", "Relative speed", "Peak memory", "Test accuracy"), rows
        )
    )


if __name__ == "__main__":
    main()
