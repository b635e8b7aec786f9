import gzip
import re

import numpy as np
import polars as pl
import pytest

import idskit
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

STRONG_MODEL_OPTIONS = ["--set", "model.rounds=30"]


def run_compare(*arguments):
    """Return the ranked model references and the JSON report of `compare`."""
    report = run_cli("compare", *arguments, "--json").parse_json()
    return [entry["model"] for entry in report["models"]], report


def test_best_model_ranks_first(synthetic_logs):
    for options in (
        ["--set", "model.rounds=1", "--set", "model.learning_rate=0.001"],
        STRONG_MODEL_OPTIONS,
    ):
        run_cli("train", synthetic_logs[0], "--name", "m", *options).assert_success()
    assert (
        run_compare("m@1", "m@2")[0]
        == run_compare("m@1", "m@2", "--on", synthetic_logs[1])[0]
        == ["m@2", "m@1"]
    )
    assert (
        "was trained on"
        in run_cli("compare", "m@1", "m@2", "--on", synthetic_logs[0]).get_unwrapped_stdout()
    )


def test_only_models_tested_on_the_same_rows_are_ranked(synthetic_logs):
    for seed in (0, 0, 1):
        run_cli(
            "train", synthetic_logs[0], "--name", "m", "--seed", seed, *STRONG_MODEL_OPTIONS
        ).assert_success()
    run_cli("compare", "m@1", "m@3").assert_failure("different rows", "--on")
    ranked, report = run_compare("m@3", "m@1", "m@2")
    assert (ranked, report["unranked"][0]["model"]) == (["m@1", "m@2"], "m@3")


def test_binary_and_multiclass_models_are_compared_on_binary_labels(synthetic_logs):
    for task in ("binary", "multiclass"):
        run_cli(
            "train", synthetic_logs[0], "--name", task, "--task", task, *STRONG_MODEL_OPTIONS
        ).assert_success()
    for entry in run_compare("binary", "multiclass")[1]["models"]:
        assert list(entry["metrics"]["per_class"]) == ["benign", "attack"]


def test_compare_requires_labels(synthetic_logs, office_bundle, tmp_path):
    lines = (line.rsplit("\t", 2)[0] for line in synthetic_logs[1].read_text().splitlines())
    run_cli(
        "compare", office_bundle, "--on", write_input_file(tmp_path, "\n".join(lines))
    ).assert_failure("no labels")


def test_margin_is_significant_for_weak_model_but_not_identical_model(synthetic_logs):
    for options in (
        ["--set", "model.rounds=1", "--set", "model.learning_rate=0.001"],
        STRONG_MODEL_OPTIONS,
        STRONG_MODEL_OPTIONS,
    ):
        run_cli("train", synthetic_logs[0], "--name", "m", *options).assert_success()
    for dataset_options in ([], ["--on", synthetic_logs[1]]):
        assert run_compare("m@1", "m@2", *dataset_options)[1]["margin"]["is_real"]
        assert not run_compare("m@3", "m@2", *dataset_options)[1]["margin"]["is_real"]
    assert run_compare("m@1", "m@2")[1]["differences"]["model.rounds"] == {"m@1": 1, "m@2": 30}
    output = run_cli("compare", "m@1", "m@2").get_unwrapped_stdout()
    assert all(text in output for text in ("is significant", "Recall by class", "ROC", "kB"))


def test_multiple_datasets_yield_model_by_dataset_matrix(synthetic_logs, tmp_path):
    flows = write_input_file(tmp_path, format_delimited(make_netflow_rows(300)))
    run_cli("train", synthetic_logs[0], "--name", "zeek", *STRONG_MODEL_OPTIONS).assert_success()
    dataset_options = [argument for path in (*synthetic_logs, flows) for argument in ("--on", path)]
    _, report = run_compare("zeek", *dataset_options)
    cells = report["matrix"]["zeek@1"]
    assert [(cell["trained_on"], "metrics" in cell) for cell in cells.values()] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert report["tested_on"] == [str(synthetic_logs[1])]  # compatible, and not trained on
    pooled_metrics = run_cli("score", synthetic_logs[1], "--model", "zeek", "--json").parse_json()[
        "metrics"
    ]
    assert report["models"][0]["metrics"] == pooled_metrics
    assert "incompatible" in run_cli("compare", "zeek", *dataset_options).get_unwrapped_stdout()
    run_cli("compare", "zeek", "--on", flows).assert_failure("is incompatible with", exit_status=3)


def test_html_report_has_both_curves_and_escapes_input_text(tmp_path):
    flows = write_input_file(
        tmp_path, format_delimited(make_netflow_rows(300)).replace("DoS", "<script>x</script>")
    )
    run_cli("train", flows, "--name", "m", "--seeds", "2").assert_success()
    flows = write_input_file(tmp_path, flows.read_text().rsplit("\n", 9)[0] + "\n", "other")
    html_path = tmp_path / "page.html"
    run_cli("compare", "m@1", "m@2", "--on", flows, "--html", html_path).assert_success()
    text = html_path.read_text()
    assert (text.count("<polyline"), "&lt;script&gt;x" in text) == (4, True)
    assert not re.search("<script|src=|href=|url\\(", text)
    run_cli("compare", "m@1", "--on", flows, "--html", flows).assert_failure("also an input")


def test_compressed_copy_of_training_file_is_detected(synthetic_logs, office_bundle, tmp_path):
    copy = write_input_file(tmp_path, gzip.compress(synthetic_logs[0].read_bytes()))
    assert (
        "was trained on" in run_cli("compare", office_bundle, "--on", copy).get_unwrapped_stdout()
    )


def test_model_that_skips_test_rows_warns_and_is_not_ranked(tmp_path):
    header, *rows = make_netflow_rows(900)
    rows_with_nulls = [
        [*row[:2], "", "", "", *row[5:]] if index % 2 else row
        for index, row in enumerate(rows[600:])
    ]
    files = [write_input_file(tmp_path, format_delimited([header, *rows[:600]])), "--test"]
    files.append(write_input_file(tmp_path, format_delimited([header, *rows_with_nulls]), "test"))
    assert "Skipped 150 rows" in run_cli("train", *files, "--name", "m").get_unwrapped_stdout()
    run_cli(
        "train", *files, "--name", "m", "--without", "PROTOCOL,L7_PROTO,IN_BYTES"
    ).assert_success()
    assert run_compare("m@1", "m@2")[0] == ["m@2"]


def test_datasets_with_and_without_attack_types_pool_correctly(tmp_path):
    multiclass_file = write_input_file(tmp_path, format_delimited(make_netflow_rows(300)))
    binary_file = write_input_file(
        tmp_path, format_delimited([row[:-1] for row in make_netflow_rows(200)]), "unnamed"
    )
    training_file = write_input_file(tmp_path, format_delimited(make_netflow_rows(400)), "training")
    run_cli("train", training_file, "--name", "m", "--recipe", "lightgbm").assert_success()
    metrics = run_compare("m", "--on", multiclass_file, "--on", binary_file)[1]["models"][0][
        "metrics"
    ]
    assert (metrics["rows"], metrics["accuracy"], metrics["macro_f1"]) == (500, 1, 1)


def test_model_is_not_ranked_on_its_training_data(synthetic_logs, train_cached_bundle):
    seen, unseen = map(train_cached_bundle, synthetic_logs)
    ranked, report = run_compare(seen, unseen, "--on", synthetic_logs[0])
    assert ranked == [str(unseen)]
    assert report["unranked"][0]["reason"] == f"was trained on {synthetic_logs[0]}"
    with pytest.warns(UserWarning, match="is not ranked: was trained on"):
        assert idskit.compare([seen, unseen], on=synthetic_logs[0]).best == str(unseen)


def test_benign_only_data_ranks_by_false_alarms(synthetic_logs, train_cached_bundle, tmp_path):
    lines = [line for line in synthetic_logs[1].read_text().splitlines() if "Malicious" not in line]
    benign_log = write_input_file(tmp_path, "\n".join(lines))
    bundles = [
        train_cached_bundle(synthetic_logs[0], "--false-alarms", rate, "--set", "novelty.share=0.9")
        for rate in ("0.3", "0.01", "0.1")
    ]
    ranked, report = run_compare(*bundles, "--on", benign_log)
    rates = [entry["metrics"]["false_alarm_rate"] for entry in report["models"]]
    assert rates == sorted(set(rates))
    assert ranked == [str(bundles[index]) for index in (1, 2, 0)]


def test_margin_within_the_spread_between_seeds_is_not_real(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / "train.csv", tmp_path / "test.csv"]
    for path, row_count in zip(paths, (600, 20_000), strict=True):
        is_attack = rng.random(row_count) < 0.5
        labels = np.where(is_attack, "attack", "benign")
        size = rng.normal(size=row_count) + 3 * is_attack
        pl.DataFrame({"size": size, "label": labels}).write_csv(path)
    options = [paths[0], "--test", paths[1], "--label", "label", "--name", "m", "--seeds", 3]
    run_cli("train", *options, "--recipe", "lightgbm").assert_success()
    run_cli("train", *options, "--recipe", "lightgbm", "--set", "model.l2=1.01").assert_success()

    ranked, _ = run_compare("m@1", "m@2", "m@3")
    best, worst = ranked[0], ranked[-1]
    twin_of_worst = f"m@{int(worst[2:]) + 3}"
    for other in (worst, twin_of_worst):
        margin = run_compare(best, other)[1]["margin"]
        assert margin["interval"][0] > 0  # significant on these rows
        assert not margin["is_real"]
    assert "within the spread" in run_cli("compare", best, worst).get_unwrapped_stdout()
    assert margin["is_spread_measured"]  # on the registry's other seeds

    for index, ref in enumerate((best, twin_of_worst)):
        run_cli("models", "export", ref, paths[index].with_suffix(".idskit")).assert_success()
    margin = run_compare(*(path.with_suffix(".idskit") for path in paths))[1]["margin"]
    assert (margin["is_real"], margin["is_spread_measured"]) == (False, False)


def test_bare_name_skips_versions_with_data_leakage(tmp_path):
    flows = write_input_file(tmp_path, format_delimited(make_netflow_rows(300)))

    def train_and_resolve(*options):
        run_cli("train", flows, "--name", "m", "--recipe", "lightgbm", *options).assert_success()
        return run_cli("score", flows, "--model", "m", "--json").parse_json()["model"]

    leak = ("--set", "split.grouped=false")
    assert [train_and_resolve(*options) for options in (leak, (), leak)] == ["m@1", "m@2", "m@2"]
    run_cli("models", "delete", "m", "--yes").assert_failure("m@2", "m@3", "Name the version")
