"""Compare detection quality with baseline models, and rewrite the tables in docs/detection.md.

The result of each run is cached, so an interrupted benchmark resumes.
"""

import argparse
import contextlib
import gzip
import io
import json
import os
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

import idskit
from benchmarks import baseline_models
from benchmarks.harness import (
    DATA_DIRECTORY,
    PROJECT_ROOT,
    WORK_DIRECTORY,
    format_markdown_table,
    get_or_compute_result,
    update_docs_section,
)
from idskit.cli.app import run_app
from idskit.report.table_formats import format_column_title

RESULTS_DIRECTORY = WORK_DIRECTORY / "detection"
DETECTION_PAGE = PROJECT_ROOT / "docs" / "detection.md"
SEEDS = (0, 1, 2)

JsonResult = dict[str, Any]


@dataclass(frozen=True)
class DatasetSplit:
    """Globs under DATA_DIRECTORY. Without `test_pattern`, test rows come from a random split."""

    training_patterns: tuple[str, ...]
    test_pattern: str = ""

    def list_training_files(self) -> list[Path]:
        """Return the paths that match `training_patterns`."""
        return [
            path
            for pattern in self.training_patterns
            for path in sorted(DATA_DIRECTORY.glob(pattern))
        ]

    def list_test_files(self) -> list[Path]:
        """Return the paths that match `test_pattern`."""
        return sorted(DATA_DIRECTORY.glob(self.test_pattern)) if self.test_pattern else []


OFFICIAL_KDD_SPLIT = DatasetSplit(("nsl-kdd/KDDTrain+.txt.gz",), "nsl-kdd/KDDTest+.txt.gz")
STRATO_SPLIT = DatasetSplit(
    ("zeek-labelled/strato-008*", "zeek-labelled/strato-010*"), "zeek-labelled/strato-011*"
)
NETFLOW_SPLITS = {
    "NF-BoT-IoT-v2": DatasetSplit(("netflow-v2/nf-bot-iot-v2.csv.gz",)),
    "NF-UNSW-NB15-v2": DatasetSplit(("netflow-v2/nf-unsw-nb15-v2.parquet",)),
    "NF-ToN-IoT-v2": DatasetSplit(("netflow-v2/nf-ton-iot-v2.parquet",)),
}
OTHER_NETWORK_PATTERNS = {"CTU-SME-11": "zeek-labelled/ctu-sme*", "IoT-23": "zeek-labelled/iot23*"}


def run_cached_command(*arguments: object) -> JsonResult:
    """Return an idskit command's JSON output. It runs in-process, to import libraries once."""
    argv = [*map(str, arguments), "--json"]

    def run_command() -> JsonResult:
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            try:
                run_app(argv)
            except SystemExit as exit_error:
                if exit_error.code:
                    raise
        return json.loads(stdout.getvalue())

    return get_or_compute_result(RESULTS_DIRECTORY / "idskit", argv, run_command)


def train_model(split: DatasetSplit, seed: int, *options: str) -> JsonResult:
    """Return the JSON output of `idskit train` on `split`."""
    test_arguments = [argument for path in split.list_test_files() for argument in ("--test", path)]
    return run_cached_command(
        "train",
        *split.list_training_files(),
        *test_arguments,
        "--name",
        "m",
        "--seed",
        seed,
        *options,
    )


def evaluate_idskit(
    split: DatasetSplit, *options: str, seeds: tuple[int, ...] = SEEDS
) -> list[JsonResult]:
    """Return idskit's test metrics on `split`, one result per seed."""
    return [train_model(split, seed, *options)["metrics"] for seed in seeds]


def evaluate_isolation_forest(split: DatasetSplit) -> list[JsonResult]:
    """Return the baseline's test metrics on `split`, one result per seed."""

    def evaluate_seed(seed: int) -> JsonResult:
        arrays = baseline_models.load_train_test_arrays(
            split.list_training_files(), split.list_test_files(), seed
        )
        return baseline_models.evaluate_isolation_forest(arrays, seed)

    return [
        get_or_compute_result(
            RESULTS_DIRECTORY / "baselines", [repr(split), seed], partial(evaluate_seed, seed)
        )
        for seed in SEEDS
    ]


@cache
def run_plan(name: str) -> Path:
    """Complete the experiment `plans/NAME.toml`, and return the directory of its tables."""
    result = idskit.experiment(
        PROJECT_ROOT / "plans" / f"{name}.toml", DATA_DIRECTORY, RESULTS_DIRECTORY / name
    )
    if result.report.failures:
        raise SystemExit(f"Some runs of {name}.toml failed.")
    return result.out / "tables"


def read_plan_table(plan_name: str, table_name: str) -> str:
    """Return an experiment's table, with each metric's mean and standard deviation over seeds."""
    runs = pl.read_csv(run_plan(plan_name) / f"{table_name}.runs.csv")
    metrics = runs.drop("data", "task", "model", "seed", "test_rows", "bundle").columns
    rows = [
        [*key, *(format_metric(group.to_dicts(), metric) for metric in metrics)]
        for key, group in runs.group_by("data", "model", maintain_order=True)
    ]
    return format_markdown_table(["Data", "Model", *map(format_column_title, metrics)], rows)


def compute_metric_mean(results: list[JsonResult], metric: str) -> float:
    """Return the mean of `metric` over `results`."""
    return statistics.mean(result[metric] for result in results)


def format_metric(results: list[JsonResult], metric: str) -> str:
    """Return `metric` as mean ± standard deviation. Rates are in percent."""
    scale, digits = (1, 3) if metric in ("macro_f1", "roc_auc") else (100, 2)
    if not (
        values := [scale * result[metric] for result in results if result.get(metric) is not None]
    ):
        return ""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if values[1:] else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def write_log_halves(name: str, pattern: str) -> Iterator[Path]:
    """Yield two logs: the first half of the benign flows, then the rest with all attacks."""
    lines = gzip.decompress(next(DATA_DIRECTORY.glob(pattern)).read_bytes()).splitlines(
        keepends=True
    )
    header = [line for line in lines if line.startswith(b"#fields")]
    benign, attacks = (
        [line for line in lines if label in line] for label in (b"Benign", b"Malicious")
    )
    middle = len(benign) // 2
    for half_number, records in enumerate((benign[:middle], benign[middle:] + attacks), 1):
        (path := RESULTS_DIRECTORY / f"{name}-{half_number}.log").write_bytes(
            b"".join(header + records)
        )
        yield path


def build_calibration_table() -> str:
    """Return the table of results on other networks, before and after `calibrate`."""
    rows = []
    for name, pattern in OTHER_NETWORK_PATTERNS.items():
        calibration_log, test_log = write_log_halves(name, pattern)
        for rate in (None, 0.05, 0.01):
            results = []
            for seed in SEEDS:
                model = train_model(STRATO_SPLIT, seed, "--recipe", "default")["model"]
                if rate:
                    model = run_cached_command(
                        "calibrate", calibration_log, "--model", model, "--false-alarms", rate
                    )["model"]
                results.append(run_cached_command("score", test_log, "--model", model)["metrics"])
            target_rate = f"{100 * rate:g}" if rate else "not calibrated"
            rows.append(
                [
                    name,
                    target_rate,
                    format_metric(results, "false_alarm_rate"),
                    format_metric(results, "detection_rate") or "no attacks",
                ]
            )
    return format_markdown_table(["Network", "Target rate", "False alarms", "Detected"], rows)


def build_anomaly_table() -> str:
    """Return the table of ROC AUC for `--task anomaly`."""
    splits = {"NSL-KDD, official split": OFFICIAL_KDD_SPLIT, "`strato-011`": STRATO_SPLIT}
    splits["IoT-23, 80/20"] = DatasetSplit((OTHER_NETWORK_PATTERNS["IoT-23"],))
    rows = []
    for title, split in splits.items():
        results = [
            evaluate_idskit(split, "--task", "anomaly", "--recipe", recipe)
            for recipe in ("default", "anomaly-autoencoder")
        ]
        results.append(evaluate_isolation_forest(split))
        rows.append(
            [title, *(format_metric(model_results, "roc_auc") for model_results in results)]
        )
    return format_markdown_table(
        ["Data", "`default`", "`anomaly-autoencoder`", "Isolation forest"], rows
    )


def build_cross_dataset_table() -> str:
    """Return the table of each NetFlow model's results on each NetFlow dataset."""
    dataset_arguments = [
        argument
        for split in NETFLOW_SPLITS.values()
        for argument in ("--on", *split.list_training_files())
    ]
    rows = []
    for title, split in NETFLOW_SPLITS.items():
        training_results = [train_model(split, seed, "--task", "binary") for seed in SEEDS]
        matrix = run_cached_command(
            "compare", *(run["model"] for run in training_results), *dataset_arguments
        )["matrix"]
        cells = []
        for test_split in NETFLOW_SPLITS.values():
            results = [
                row[str(test_split.list_training_files()[0])]["metrics"] for row in matrix.values()
            ]
            results = (
                [run["metrics"] for run in training_results] if test_split is split else results
            )
            rates = (
                100 * compute_metric_mean(results, metric)
                for metric in ("detection_rate", "false_alarm_rate")
            )
            cells.append(" / ".join(f"{rate:.1f}" for rate in rates))
        rows.append([title, *cells])
    return format_markdown_table(["Trained on", *NETFLOW_SPLITS], rows)


def build_tabm_table() -> str:
    """Return the table that compares `tabm` with `default`."""
    splits = {
        "NSL-KDD, official split": OFFICIAL_KDD_SPLIT,
        "NF-ToN-IoT-v2": NETFLOW_SPLITS["NF-ToN-IoT-v2"],
    }
    rows = [
        [title, f"`{name}`", format_metric(results, "accuracy"), format_metric(results, "macro_f1")]
        for title, split in splits.items()
        for name in ("tabm", "default")
        for results in [evaluate_idskit(split, "--recipe", name, seeds=(0,))]
    ]
    return format_markdown_table(["Data", "Recipe", "Accuracy", "Macro-F1"], rows)


# Keyed by the table's marker in docs/detection.md.
TABLE_BUILDERS = {
    "official": partial(read_plan_table, "test-files", "official"),
    "official at 2%": partial(read_plan_table, "test-files", "official-at-2-percent"),
    "samples": partial(read_plan_table, "samples", "samples"),
    "site": partial(read_plan_table, "test-files", "site"),
    "selection": partial(read_plan_table, "selection", "selection"),
    "unseen attacks": partial(read_plan_table, "unseen-attacks", "unseen-attacks"),
    "calibration": build_calibration_table,
    "anomaly": build_anomaly_table,
    "cross-dataset": build_cross_dataset_table,
    "tabm": build_tabm_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLE_BUILDERS, help="default: all")
    parser.add_argument("--fresh", action="store_true", help="delete cached results first")
    options = parser.parse_args()
    if options.fresh:
        shutil.rmtree(RESULTS_DIRECTORY, ignore_errors=True)
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    os.environ["IDSKIT_HOME"] = str(RESULTS_DIRECTORY / "idskit")
    for name in options.tables or TABLE_BUILDERS:
        update_docs_section(DETECTION_PAGE, name, TABLE_BUILDERS[name]())


if __name__ == "__main__":
    main()
