"""Training above the row limit, compared with training on all rows of the same file."""

import numpy as np
import polars as pl
import pytest

from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from idskit.training.dataset import read_dataset
from idskit.training.feature_schema import DatasetOptions
from tests.support import run_cli

ROW_COUNTS = {"benign": 60_000, "flood": 6000, "scan": 60}
ROW_LIMIT_OPTIONS = ("--set", "sample.most_rows=6000")


def write_flows(path, seed):
    """Write flows whose flood and benign distributions overlap, so class priors affect verdicts."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(range(3), list(ROW_COUNTS.values())))
    size, gap = rng.normal(size=(2, len(y))) + np.array([2 * (y == 1), 7 * (y == 2)])
    pl.DataFrame({"size": size, "gap": gap, "label": np.array(list(ROW_COUNTS))[y]}).write_csv(path)
    return path


@pytest.fixture(scope="module")
def flow_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    return write_flows(directory / "train.csv", 0), write_flows(directory / "test.csv", 1)


def train_model(path, *options):
    return run_cli(
        "train", path, "--name", "m", "--label", "label", "--json", *options
    ).parse_json()


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_downsampled_training_matches_the_metrics_of_the_full_data(flow_files, task):
    # The cap on false alarms would hide missing weights, and 300 validation rows barely measure it.
    shared_options = ("--task", task, "--set", "threshold.rule=fewest-errors")
    full, sampled = (
        train_model(flow_files[0], *shared_options, *options) for options in ((), ROW_LIMIT_OPTIONS)
    )
    actual = run_cli("score", flow_files[1], "--model", "m@2", "--json").parse_json()["metrics"]
    estimate = sampled["metrics"]

    assert not full["sampled"]
    assert sampled["sampled"]["training"] == {
        "benign": {"rows": 60_000, "kept": 3000},
        "flood": {"rows": 6000, "kept": 2940},
    }
    # Without sample weights, the false-alarm rate would be 16% and the scores far too high.
    for name in ("accuracy", "false_alarm_rate"):
        assert actual[name] == pytest.approx(full["metrics"][name], abs=0.015)
    assert actual["calibration_error"] < 0.03
    for name, (low, high) in estimate["intervals"].items():
        assert low <= actual[name] <= high
    widths = (np.ptp(run["metrics"]["intervals"]["accuracy"]) for run in (sampled, full))
    assert next(widths) > 2 * next(widths)
    assert estimate["pr_auc"] == pytest.approx(actual["pr_auc"], abs=0.08)
    assert estimate["rows"] == sampled["rows"]["test"] == pytest.approx(1200, abs=2)
    assert estimate["per_class"]["benign"]["support"] == 12_000


def test_test_files_are_downsampled_and_the_card_reports_it(flow_files):
    sampled = train_model(flow_files[0], "--test", flow_files[1], *ROW_LIMIT_OPTIONS)
    actual = run_cli("score", flow_files[1], "--model", "m", "--json").parse_json()["metrics"]
    assert sampled["rows"]["test"] == 6000
    per_class = sampled["metrics"]["per_class"]
    assert {name: metrics["support"] for name, metrics in per_class.items()} == ROW_COUNTS
    assert sampled["metrics"]["macro_f1"] == pytest.approx(actual["macro_f1"], abs=0.02)
    card = run_cli("models", "show", "m").get_unwrapped_stdout()
    assert "benign 3,000 of 60,000" in card
    assert "weighted to represent 66,060" in card


def test_compare_ranks_only_models_with_the_same_sample(flow_files):
    runs = [
        train_model(
            flow_files[0], *ROW_LIMIT_OPTIONS, "--task", "binary", "--set", f"model.rounds={rounds}"
        )
        for rounds in (1, 30)
    ]
    multiclass = train_model(flow_files[0], *ROW_LIMIT_OPTIONS)
    train_model(flow_files[0], *ROW_LIMIT_OPTIONS, "--set", "sample.seed=1")
    result = run_cli("compare", "m@1", "m@2", "m@4", "--json").parse_json()
    assert [entry["model"] for entry in result["unranked"]] == ["m@4"]
    margin = abs(runs[0]["metrics"]["macro_f1"] - runs[1]["metrics"]["macro_f1"])
    assert result["margin"]["margin"] == pytest.approx(margin)

    ranked = run_cli("compare", "m@1", "m@3", "--json").parse_json()["models"]
    (binarized,) = (entry["metrics"] for entry in ranked if entry["model"] == "m@3")
    for name in ("detection_rate", "false_alarm_rate"):
        assert binarized["intervals"][name] == pytest.approx(
            multiclass["metrics"]["intervals"][name]
        )


def test_steps_before_split_reject_downsampled_data(flow_files):
    options = ("--recipe", "random-forest", "--set", "split.after=one-hot", "--label", "label")
    run_cli("train", flow_files[0], "--name", "m", *options, *ROW_LIMIT_OPTIONS).assert_failure(
        "sample.most_rows"
    )


def test_file_split_uses_sample_weights(flow_files, tmp_path):
    """By unweighted row count, the last file, mostly floods, would fill the test set alone."""
    rows = pl.read_csv(flow_files[0]).sort(pl.col("label") == "benign", maintain_order=True)
    attacks, benign = rows[:6060], rows[6060:]
    parts = pl.concat([attacks[2000:], benign[11_000:]]), benign[:11_000], attacks[:2000]
    for index, part in enumerate(parts):
        part.write_csv(tmp_path / f"{index}.csv")
    run = train_model(*sorted(tmp_path.glob("*.csv")), "--split", "file", *ROW_LIMIT_OPTIONS)
    assert run["metrics"]["per_class"]["benign"]["support"] == pytest.approx(11_000, rel=0.1)


def test_unlabeled_rows_before_the_first_label_are_not_treated_as_benign(flow_files, tmp_path):
    rows = pl.read_csv(flow_files[0], n_rows=3000)
    unlabeled = rows.with_columns(pl.col("size") + 1000, label=pl.lit("unknown"))
    pl.concat([unlabeled, rows]).write_csv(path := tmp_path / "late.csv")
    read_options = ReadOptions(label="label", block_bytes=20_000)
    inputs, options = InputCollection([path], read_options), DatasetOptions(needs_labels=False)
    frame = read_dataset(inputs, options, read_options, LabelNormalizer()).frame
    assert frame["size"].to_list() == pytest.approx(rows["size"].to_list())
