"""A model does not read the columns that its steps drop."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from idskit.training import steps
from tests.support import run_cli, score_all_rows, write_input_file

RNG = np.random.default_rng(0)
IS_ATTACK = RNG.random(3000) < 0.3
FLOWS = pl.DataFrame(
    {
        "constant": 7,
        "size": np.exp(RNG.normal(3 * IS_ATTACK)),
        "service": np.where(RNG.random(3000) < 0.3 + 0.4 * IS_ATTACK, "ssh", "web"),
        "gap": RNG.normal(IS_ATTACK),
        "label": np.where(IS_ATTACK, "attack", "benign"),
    }
).with_columns(copy=pl.col("size"))


def train_model(directory, *step_names):
    recipe = (
        "".join(f'[[steps]]\nuse = "{name}"\n' for name in step_names) + '[model]\nuse = "lightgbm"'
    )
    recipe_path = write_input_file(directory, recipe, "r.toml")
    options = ("--recipe", recipe_path, "--label", "label", "--json")
    return run_cli(
        "train", write_input_file(directory, FLOWS.write_csv()), "--name", "m", *options
    ).parse_json()


def test_dropped_columns_are_not_required_and_scores_are_unchanged(tmp_path, monkeypatch):
    step_names = ("signed-log", "min-max", "correlation", "one-hot")
    pruned = train_model(tmp_path, *step_names)
    monkeypatch.setattr(steps, "prune_graphs", lambda *_: None)
    unpruned = train_model(tmp_path, *step_names)

    assert pruned["columns"] == ["size", "service", "gap"]
    assert len(unpruned["columns"]) == 5
    assert pruned["importance"].keys() == unpruned["importance"].keys()
    reduced_path = write_input_file(
        tmp_path, FLOWS.drop("constant", "copy").write_csv(), "reduced.csv"
    )
    assert_frame_equal(
        score_all_rows(reduced_path, "m@1", tmp_path),
        score_all_rows(tmp_path / "flows", "m@2", tmp_path),
        check_exact=True,
    )


@pytest.mark.parametrize("step_name", ["pca", "one-hot"])
def test_nothing_is_pruned_after_a_step_that_creates_columns(tmp_path, step_name):
    assert len(train_model(tmp_path, "min-max", step_name, "correlation")["columns"]) == 5


def test_nothing_is_pruned_after_a_step_with_cross_column_statistics(tmp_path, monkeypatch):
    from idskit_steps import scaling

    def compute_global_mean_and_std(x):
        return np.full(x.shape[1], x.mean()), np.full(x.shape[1], x.std())

    monkeypatch.setattr(scaling, "compute_mean_and_std", compute_global_mean_and_std)
    assert len(train_model(tmp_path, "z-score", "correlation")["columns"]) == 5
