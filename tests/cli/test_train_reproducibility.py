"""Training is reproducible from the recorded command, from a DataFrame and on a cluster."""

import os
import threading
import time

import pandas as pd
import pytest

from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.training.request import TrainRequest
from idskit.workflows.training.train import train_models
from idskit.workflows.training.tune import tune_recipe
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

FAST_OPTIONS = ("--set", "model.rounds=8")


def load_detector(ref):
    bundle = ModelRepository().open_model(ref).bundle
    return bundle.manifest, bundle.graphs


def test_recorded_command_trains_the_same_detector(synthetic_logs):
    options = ["--recipe", "site", "--recipe", "default", "--seed", 3, "--seeds", 2, *FAST_OPTIONS]
    options += ["--test", synthetic_logs[1], "--false-alarms", 0.02]
    options += ["--hold-out", "scan", "--task", "binary"]
    options += ["--with", "id.orig_p", "--without", "duration,history", "--format", "zeek"]
    options += ["--set", "sample.most_rows=2000"]
    report = run_cli("train", synthetic_logs[0], "--name", "m", *options, "--json").parse_json()
    run = report["runs"][-1]
    assert run["sampled"]
    rerun = run_cli(*run["command"][1:], "--json").parse_json()
    assert load_detector(rerun["model"]) == load_detector(run["model"]) != load_detector("m@3")
    assert (rerun["metrics"], rerun["command"]) == (run["metrics"], run["command"])


def test_recorded_command_of_tune_includes_the_best_settings(synthetic_logs, tmp_path):
    recipe = '[model]\nuse = "lightgbm"\nrounds = 1\nleaves = 2\n'  # any trial is better
    recipe += '[search]\n"model.rounds" = { low = 10, high = 20 }'
    recipe_path = write_input_file(tmp_path, recipe, "weak.toml")
    result = run_cli(
        "tune", synthetic_logs[0], "--name", "m", "--trials", 4, "--recipe", recipe_path, "--json"
    )
    assert result.parse_json()["trials"][0]["settings"]
    run_cli(*result.parse_json()["command"][1:]).assert_success()
    assert load_detector("m@2") == load_detector("m@1")


def test_dataframe_matches_its_file_prints_nothing_and_keys_the_search(tmp_path, capfd):
    path = write_input_file(tmp_path, format_delimited(make_netflow_rows(300)))
    frame, repository = pd.read_csv(path), ModelRepository()
    for source in (path, frame):
        (run,) = train_models(TrainRequest([source], "m", test_paths=[source]), repository)
    assert load_detector("m@1")[1] == load_detector("m@2")[1]
    assert run.record.command[2] == "<frame>"
    searches = [
        tune_recipe(TrainRequest([rows], "t"), repository, trial_count=2)
        for rows in (frame, frame, frame[1:])
    ]
    assert [search.resumed_trial_count for search in searches] == [0, 2, 0]
    assert capfd.readouterr() == ("", "")


def test_cluster_trains_the_same_detectors_after_a_worker_is_killed(synthetic_logs, dask_cluster):
    def list_busy_workers():
        return [address for address, tasks in dask_cluster.client.processing().items() if tasks[1:]]

    def kill_busy_worker():
        while not (addresses := list_busy_workers()):
            time.sleep(0.02)
        pid = dask_cluster.client.run(os.getpid, workers=addresses[:1])[addresses[0]]
        next(worker for worker in dask_cluster.workers if worker.pid == pid).kill()

    options = [synthetic_logs[0], "--recipe", "default", "--recipe", "lightgbm"]
    options += ["--seeds", 2, *FAST_OPTIONS]
    run_cli("train", *options, "--name", "local").assert_success()
    threading.Thread(target=kill_busy_worker, daemon=True).start()
    run_cli(
        "train", *options, "--name", "remote", "--cluster", dask_cluster.address
    ).assert_success()
    assert sum(worker.poll() is None for worker in dask_cluster.workers) == 1
    for version in range(1, 5):
        assert load_detector(f"remote@{version}") == load_detector(f"local@{version}")

    gpu_result = run_cli(
        "train", *options, "--name", "x", "--device", "gpu", "--cluster", dask_cluster.address
    )
    gpu_result.assert_failure("CPU only")


@pytest.mark.slow
def test_cluster_search_matches_a_resumed_local_search(
    synthetic_logs, dask_cluster, monkeypatch, idskit_home
):
    def run_trials(trial_count, *extra_options):
        options = ["--name", "m", "--trials", trial_count, "--task", "binary"]
        options += ["--set", "model.rounds=2", *extra_options, "--json"]
        return run_cli("tune", synthetic_logs[0], *options).parse_json()["trials"]

    run_trials(11)
    local_trials, local_detector = run_trials(13), load_detector("m")
    monkeypatch.setenv("IDSKIT_HOME", str(idskit_home.with_name("other")))
    assert run_trials(13, "--cluster", dask_cluster.address) == local_trials
    assert load_detector("m") == local_detector
