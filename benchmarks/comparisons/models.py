"""Scoring and training on NetFlow rows, against scripts that do the same work."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.comparisons.comparison import REPEAT_COUNT, Comparison
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    IDSKIT_COMMAND,
    Measurement,
    ensure_baseline_python,
    measure_command,
    measure_interleaved,
)
from benchmarks.netflow_dataset import (
    DEFAULT_SAMPLE,
    SAMPLE_PATHS,
    SHORT_TRAINING_OPTIONS,
    ensure_netflow_csv,
    ensure_training_csv,
    train_netflow_bundle,
)

TARGETS_BY_TASK = {"binary": "Label", "multiclass": "Attack"}
MIN_SPEEDUPS_BY_TASK = {"binary": 1.5, "multiclass": 3}


def check_row_count(run: Measurement, row_count: int) -> None:
    """Exit unless idskit's report, or a script's output, shows `row_count` scored rows."""
    if not re.search(rf"(\A|Scored +){row_count}\b", run.stdout.replace(",", "")):
        raise SystemExit(f"Expected {row_count:,} scored rows in this output:\n{run.stdout}")


def build_score_command(path: Path, model: Path) -> list[object]:
    return [*IDSKIT_COMMAND, "score", path, "--model", model, "--out", model.with_name("a.csv")]


def compare_scoring(directory: Path, row_count: int) -> Iterator[Comparison]:
    """Compare `default` with the XGBoost script, and a flood of alerts with ordinary rows."""
    script = [
        ensure_baseline_python("xgboost", "polars", "xgboost-cpu"),
        BASELINES_DIRECTORY / "xgboost_script.py",
    ]
    for task, sample in [("binary", DEFAULT_SAMPLE), *(("multiclass", s) for s in SAMPLE_PATHS)]:
        path, target = ensure_netflow_csv(row_count, seed=0, sample=sample), TARGETS_BY_TASK[task]
        model = train_netflow_bundle(directory, "--task", task, sample=sample)
        measure_command([*script, "train", ensure_training_csv(sample), directory, target], 1)
        commands = {
            "idskit": build_score_command(path, model),
            "script": [*script, "score", path, directory, target],
        }
        if (task, sample) == ("multiclass", DEFAULT_SAMPLE):
            flood_path = ensure_netflow_csv(row_count, seed=0, is_flood=True)
            commands["flood"] = build_score_command(flood_path, model)
        runs = measure_interleaved(commands, REPEAT_COUNT)
        for run in runs.values():
            check_row_count(run, row_count)
        work, goal = f"Scoring {sample}, {task}", MIN_SPEEDUPS_BY_TASK[task]
        yield Comparison(work, runs["idskit"], "XGBoost script", runs["script"], goal)
        if flood_run := runs.get("flood"):
            work = f"Scoring {sample}, only attacks"
            yield Comparison(work, flood_run, "The row above", runs["idskit"], max_time_ratio=1.5)


def compare_network(directory: Path, row_count: int) -> Iterator[Comparison]:
    """Compare `ae-dtnn` with its notebook, which runs once."""
    path = ensure_netflow_csv(row_count, seed=0)
    model = train_netflow_bundle(directory, "--recipe", "ae-dtnn", *SHORT_TRAINING_OPTIONS)
    notebook = [sys.executable, BASELINES_DIRECTORY / "keras_notebook.py"]
    measure_command([*notebook, "train", ensure_training_csv(), directory], 1)
    notebook_run = measure_command([*notebook, "score", path, directory], 1)
    run = measure_command(build_score_command(path, model), REPEAT_COUNT)
    check_row_count(run, row_count)
    check_row_count(notebook_run, row_count)
    yield Comparison(f"Scoring {DEFAULT_SAMPLE}, `ae-dtnn`", run, "Notebook", notebook_run, 20)


def build_stage_parameters(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return LightGBM parameters that match each stage in `record`, including its round count."""
    model = record["settings"]["model"]
    shared_parameters = {
        "learning_rate": model["learning_rate"],
        "num_leaves": model["leaves"],
        "min_data_in_leaf": model["min_leaf_rows"],
        "min_gain_to_split": model["min_gain"],
        "lambda_l2": model["l2"],
        "max_delta_step": model["max_step"],
        "verbose": -1,
    }
    binary_parameters = {"objective": "binary", "feature_fraction": model["column_share"]}
    stage_parameters = binary_parameters, {"objective": "multiclass"}
    round_counts = filter(None, (len(stage["validation_loss"]) for stage in record["history"]))
    return [
        shared_parameters | stage_parameters[index] | {"num_iterations": round_count}
        for index, round_count in enumerate(round_counts)
    ]


def compare_training(directory: Path, row_count: int) -> Iterator[Comparison]:
    """Compare the training of multiclass `default` with a script that trains the same trees."""
    path = ensure_netflow_csv(row_count, seed=0)
    command = [*IDSKIT_COMMAND, "train", path, "--name", "m", "--json"]
    record = json.loads(measure_command(command, 1).stdout)
    script = [
        ensure_baseline_python("lightgbm", "polars", "lightgbm"),
        BASELINES_DIRECTORY / "lightgbm_script.py",
        *(path, directory, json.dumps(build_stage_parameters(record))),
    ]
    run, script_run = measure_interleaved(dict(enumerate((command, script))), REPEAT_COUNT).values()
    yield Comparison(
        f"Training `default`, to {record['metrics']['accuracy']:.2%}",
        run,
        f"LightGBM script, to {float(script_run.stdout):.2%}",
        script_run,
        max_time_ratio=1,
    )
