"""Multiclass steps in a binary task, per-class z-scores, scoring memory and input attention."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from onnx import TensorProto, helper

from idskit.contracts.architecture import Stage
from idskit.sdk import SettingError
from idskit.sdk.steps import Feature, Rows
from idskit.training.memory import profile_graph
from idskit.workflows.experiment.runs import read_finished_run
from idskit_models.attribution import attribute_attention, group_input_columns
from idskit_steps.outliers import ZOutliers
from tests.support import run_cli, write_input_file

TWO_ROUND_RECIPE = """
steps = [
    { use = "min-max" },
    { use = "adasyn" },
    { use = "enn", multiclass = true },
    { use = "adasyn", id = "binary-adasyn" },
]
model = { use = "lightgbm", rounds = 5 }
"""
PLAN = """
task = "binary"
[[models]]
recipe = "rounds.toml"
[models.ablations]
"split before the merge" = { split.after = "min-max" }
"split after the merge" = { split.after = "enn" }
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The output of an experiment on 300 benign, 200 `flood` and 40 `scan` rows."""
    directory, y = tmp_path_factory.mktemp("rounds"), np.repeat([0, 1, 2], [300, 200, 40])
    x = np.random.default_rng(0).normal(size=(len(y), 2)) + 9 * y[:, None]
    labels = np.array(["benign", "flood", "scan"])[y]
    pl.DataFrame({"size": x[:, 0], "gap": x[:, 1], "label": labels}).write_csv(directory / "f.csv")
    write_input_file(directory, TWO_ROUND_RECIPE, "rounds.toml")
    arguments = [write_input_file(directory, PLAN, "plan.toml"), directory / "f.csv"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("idskit.report.experiment.draw_group_figures", lambda *_: ())
        run_cli("experiment", *arguments, "--label", "label", "--out", directory / "out")
    return directory / "out"


@pytest.fixture(scope="module")
def runs(output_directory):
    return list(map(read_finished_run, (output_directory / "runs").iterdir()))


def test_first_round_balances_attack_classes_and_second_is_binary(runs):
    assert len(runs) == 3
    for run in runs:
        _, first_round, _, second_round = run.record.steps
        assert first_round.before["scan"] <= 40
        assert set(first_round.after.values()) == {first_round.before["benign"]}
        benign_count, attack_count = second_round.before.values()
        assert attack_count == pytest.approx(2 * benign_count, rel=0.05)
        assert second_round.after == {"benign": attack_count, "attack": attack_count}
        assert list(run.metrics.per_class) == ["benign", "attack"]
        assert run.metrics.accuracy > 0.97
        assert run.record.settings["steps"][2]["multiclass"]


def test_costs_table_has_memory_and_cpu_time(output_directory):
    costs = pl.read_csv(output_directory / "tables" / "results.costs.csv")
    # At least the input, the scaled input and two probabilities, as float32.
    assert costs["batch_kb"].min() >= 128 * 6 * 4 / 1000
    assert costs.select("graph_kb", "prepare_cpu_seconds", "fit_cpu_seconds").to_numpy().min() > 0


def test_reconstruction_loss_is_the_autoencoders_lowest_validation_loss(runs):
    assert runs[0].get_metric("reconstruction_loss") is None
    history = (
        Stage("autoencoder", 9, 1, (5, 1, 1), (4, 2, 3)),
        Stage("classifier", 9, 1, (0,), (0,)),
    )
    run = replace(runs[0], record=replace(runs[0].record, history=history))
    assert run.get_metric("reconstruction_loss") == 2


def test_profile_sums_the_outputs_of_all_operators():
    nodes = [
        helper.make_node("Concat", ["x", "x"], ["wide"], axis=1),
        helper.make_node("Exp", ["wide"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "g", [x], [y]), opset_imports=[helper.make_opsetid("", 17)]
    )
    output, byte_count = profile_graph(model.SerializeToString(), np.zeros((10, 3), np.float32))
    assert (output.sum(), byte_count) == (60, 2 * 60 * 4)


def make_outlier_rows():
    """Return 1,000 rows near 0 and 100 near 1,000. Each class's first row is 50 higher."""
    y = np.repeat([0, 1], [1000, 100])
    x = np.random.default_rng(0).uniform(size=(len(y), 1)) + 1000 * y[:, None]
    x[[0, 1000]] += 50
    indices = np.arange(len(y), dtype=np.float32)  # as weights, to identify the rows
    return Rows(np.float32(x), y, indices, y < 0, (Feature("n"),), ("benign", "Infiltration"))


@pytest.mark.parametrize(
    ("settings", "expected_dropped"),
    [
        ({}, set()),
        ({"per_class": True}, {0, 1000}),
        ({"per_class": True, "classes": ["infiltration"]}, {1000}),
        ({"threshold": 3.3, "classes": ["Infiltration"]}, {1000}),
        ({"threshold": 3.3, "classes": ["benign"]}, set()),
        ({"per_class": True, "threshold": 1e-9}, set()),  # it would delete both classes
    ],
)
def test_z_outliers_per_class(settings, expected_dropped):
    rows = make_outlier_rows()
    assert {*rows.weight} - {*ZOutliers(**settings).sample(rows, 0).weight} == expected_dropped


def test_z_outliers_rejects_an_unknown_class():
    with pytest.raises(SettingError, match="'Bot', but the classes are benign, Infiltration"):
        ZOutliers(classes=["Bot"]).sample(make_outlier_rows(), 0)


def test_attention_is_divided_by_each_inputs_effect_on_the_code():
    indicators = [Feature(f"proto#{code}", "indicator") for code in range(2)]
    groups = group_input_columns([Feature("a#b"), Feature("unused"), *indicators])
    assert groups == {"a#b": [0], "unused": [1], "proto": [2, 3]}
    # Unit 0 reads the first input, unit 1 reads it and `proto` at 1:3, and unit 2 is constant.
    kernel = np.float32([[2, -1, 0], [0, 0, 0], [0, 3, 0], [0, 7, 0]])
    x, attention = np.float32([[1, 1, 1, 0], [0, 0, 0, 0]]), np.float32([[0.1, 0.4, 0.5]] * 2)
    fractions = attribute_attention(lambda x: x @ kernel, x, attention, x[1], groups)
    np.testing.assert_allclose(fractions, [[0.4, 0, 0.6], [0, 0, 0]], atol=1e-6)
