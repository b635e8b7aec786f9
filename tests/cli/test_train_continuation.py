"""`train --resume`, `--warm-start` and `--recipe NAME@N`."""

import os
import shutil
from pathlib import Path

import pytest

import idskit
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.training.request import TrainRequest
from idskit.workflows.training.train import train_models
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

FROZEN_DIRECTORY = Path(__file__).parents[1] / "frozen"
NETWORK_RECIPE = """
steps = [{ use = "signed-log" }, { use = "select-features", fraction = 0.7 }, { use = "one-hot" },
         { use = "min-max" }, { use = "smote" }, { use = "class-weights" }]
model = { use = "dnn", widths = [8], epochs = 4, batch_size = 16, learning_rate = 0.03 }
"""


def load_detector(ref):
    bundle = ModelRepository().open_model(ref).bundle
    return bundle.manifest, bundle.graphs


def train_with_cli(*arguments):
    return run_cli("train", *arguments, "--name", "m", "--json").parse_json()


def interrupt_training(path, recipe, interrupted_stage, min_done, stage_total, **options):
    def raise_interrupt(stage, done=0, total=None, note=""):
        if (stage, total) == (interrupted_stage, stage_total) and done >= min_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_models(
            TrainRequest([path], "m"),
            ModelRepository(),
            recipes=[str(recipe)],
            progress=raise_interrupt,
            **options,
        )


@pytest.fixture
def flows_path(tmp_path):
    return write_input_file(tmp_path, format_delimited(make_netflow_rows(300)))


@pytest.fixture(scope="module")
def network_directory(tmp_path_factory, synthetic_logs):
    """A directory with network.toml, and a registry with the uninterrupted network parent@1."""
    directory = tmp_path_factory.mktemp("network")
    (directory / "network.toml").write_text(NETWORK_RECIPE)
    idskit.train(synthetic_logs[0], "parent", recipe=directory / "network.toml", home=directory)
    return directory


@pytest.fixture
def network_recipe(network_directory, idskit_home):
    """The path of the recipe of parent@1, which is in this test's registry."""
    shutil.copytree(network_directory, idskit_home)
    return idskit_home / "network.toml"


def test_resumed_network_equals_uninterrupted_network(network_recipe, synthetic_logs, idskit_home):
    interrupt_training(synthetic_logs[0], network_recipe, "Training the classifier", 2.01, 4)
    record = idskit.train(synthetic_logs[0], "m", recipe=network_recipe, resume=True).report
    assert "The classifier was restored from a checkpoint after epoch 2." in record.notes
    assert load_detector("m") == load_detector("parent")
    assert not (idskit_home / "checkpoints").exists()


def test_resume_reuses_only_finished_runs_with_equal_settings(flows_path, idskit_home):
    interrupt_training(flows_path, "lightgbm", "Training", 1, 2, seed_count=2)
    options = (flows_path, "--recipe", "lightgbm", "--seeds", 2, "--resume")
    result = run_cli("train", *options, "--name", "m", "--set", "model.rounds=3")
    assert "No checkpoint matches" in result.assert_success().stderr
    runs = train_with_cli(*options)["runs"]
    assert ["not trained again" in str(run["notes"]) for run in runs] == [True, False]
    assert not (idskit_home / "checkpoints").exists()


def test_old_checkpoints_are_removed(flows_path, idskit_home):
    old, recent = (idskit_home / "checkpoints" / (digit * 24) for digit in "01")
    for directory in (old, recent):
        directory.mkdir(parents=True)
    os.utime(old, (0, 0))
    train_with_cli(flows_path, "--recipe", "lightgbm")
    assert list(old.parent.iterdir()) == [recent]


def test_warm_start_continues_from_parent_and_marks_leakage(network_recipe, synthetic_logs):
    settings = (
        "model.epochs=1",
        "model.optimizer=sgd",
        "model.learning_rate=1e-9",
        "model.dropout=0",
    )
    options = [word for setting in settings for word in ("--set", setting)]
    child = train_with_cli(synthetic_logs[1], "--warm-start", "parent", *options)
    assert (child["warm_start"]["model"], child["leaks"]) == ("parent@1", [])
    (manifest, graphs), (parent_manifest, parent_graphs) = map(load_detector, ("m", "parent"))
    assert (manifest.encoder, graphs[:-1]) == (parent_manifest.encoder, parent_graphs[:-1])
    # With this learning rate, only the parent's weights can be accurate.
    assert child["metrics"]["accuracy"] > 0.95

    # Another seed tests on rows that only the grandparent was trained on.
    calibrated = idskit.calibrate(synthetic_logs[1], "m@1")
    grandchild = idskit.train(synthetic_logs[0], "m", warm_start=calibrated, seed=1)
    (leak,) = grandchild.report.leaks
    assert leak.startswith("the parent m@2 was trained on")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "model.widths=[9]"], "model.widths = [8]"),
        (["--set", "min-max.enabled=false"], "require steps"),
        (["--recipe", "lightgbm"], "model.use = 'dnn'"),
        (["--task", "binary"], "task = 'multiclass'"),
        (["--without", "duration"], "trained with duration"),
        (["--features", "common"], "--features native"),
    ],
)
def test_warm_start_rejects_mismatch(network_recipe, synthetic_logs, options, message):
    arguments = (synthetic_logs[1], "--name", "m", "--warm-start", "parent", *options)
    run_cli("train", *arguments).assert_failure(message)


def test_warm_start_rejects_new_class_and_format(network_recipe, synthetic_logs, flows_path):
    path = flows_path.with_name("renamed.log")
    path.write_text(synthetic_logs[1].read_text().replace("scan", "worm"))
    options = ("--name", "m", "--warm-start", "parent")
    run_cli("train", path, *options).assert_failure("no output for worm")
    run_cli("train", flows_path, *options).assert_failure("trained on zeek files")


def test_warm_start_rejects_bundle_without_weights(synthetic_logs):
    bundle_path = FROZEN_DIRECTORY / "registry-0002-bundle-2" / "office.idskit"
    result = run_cli("train", synthetic_logs[0], "--name", "m", "--warm-start", bundle_path)
    result.assert_failure("no trainable weights")


def test_shown_command_retrains_without_the_recipe_file(flows_path):
    recipe_path = flows_path.with_name("mine.toml")
    recipe_path.write_text(
        'steps = [{use = "z-score"}]\nmodel = {use = "lightgbm"}\nnovelty = {use = "centres"}'
    )
    settings = ("--set", "model.rounds=3", "--set", "novelty.enabled=false")
    train_with_cli(flows_path, "--recipe", recipe_path, *settings, "--seed", 4)
    recipe_path.unlink()
    assert "--recipe m@1 --seed 4" in run_cli("models", "show", "m").stdout
    command = run_cli("models", "show", "m", "--json").parse_json()["retrain_command"]
    assert run_cli(*command[1:], "--json").parse_json()["recipe"] == "mine"
    assert load_detector("m@2") == load_detector("m@1")


@pytest.mark.parametrize("release", ["registry-0001-bundle-1", "registry-0002-bundle-2"])
def test_older_version_retrains_with_its_own_defaults(
    release, synthetic_logs, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    bundle_path = FROZEN_DIRECTORY / release / "office.idskit"
    card = run_cli("models", "show", bundle_path, "--json").parse_json()
    shutil.copy(synthetic_logs[0], card["training_files"][0]["path"])
    settings = run_cli(*card["retrain_command"][1:], "--json").parse_json()["settings"]
    assert settings["threshold"] == {"rule": "fewest-errors"}
    assert settings["model"].items() >= (card["settings"]["model"] | {"min_columns": 1}).items()
    assert settings["novelty"] == card["settings"]["novelty"]
