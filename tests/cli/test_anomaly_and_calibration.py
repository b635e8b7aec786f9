"""The anomaly task, the `unknown` verdict, and calibration."""

import re
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from idskit.workflows.training import calibrate
from tests.support import (
    read_decompressed_bytes,
    run_cli,
    run_subprocess,
    score_all_rows,
    write_input_file,
)


@pytest.fixture
def unlabeled_benign_log(synthetic_logs, tmp_path):
    """A log of the first day's benign flows, without labels."""
    lines = [line for line in synthetic_logs[0].read_text().splitlines() if "Malicious" not in line]
    return write_input_file(
        tmp_path, "\n".join(line.rsplit("\t", 2)[0] for line in lines), "benign"
    )


def test_anomaly_task_trains_without_labels(unlabeled_benign_log, synthetic_logs):
    run_cli("train", unlabeled_benign_log, "--name", "m").assert_failure("--task anomaly")
    record = run_cli(
        "train", unlabeled_benign_log, "--name", "m", "--task", "anomaly", "--json"
    ).parse_json()
    assert "metrics" not in record
    assert record["false_alarms"] == 0.001
    assert record["test_alert_rate"] < 0.01
    report = run_cli(
        "score", synthetic_logs[1], "--model", "m", "--false-alarms", "0.02", "--json"
    ).parse_json()
    assert {incident["verdict"] for incident in report["incidents"]} == {"anomaly"}
    assert report["metrics"]["roc_auc"] > 0.9
    assert report["metrics"]["false_alarm_rate"] == pytest.approx(0.02, abs=0.012)
    for command in (
        ["models", "list"],
        ["models", "show", "m"],
        ["compare", "m", "--on", synthetic_logs[1]],
    ):
        assert "m@1" in run_cli(*command).get_unwrapped_stdout()
    run_cli("compare", "m").assert_failure("--on FILE")


def test_anomaly_training_excludes_labeled_attacks(synthetic_logs):
    record = run_cli(
        "train", synthetic_logs[0], "--name", "m", "--task", "anomaly", "--json"
    ).parse_json()
    assert record["rows"]["train"] == pytest.approx(0.7 * 9810, rel=0.02)
    assert record["metrics"]["roc_auc"] > 0.9


def test_anomaly_task_rejects_recipe_without_novelty_model(unlabeled_benign_log):
    run_cli(
        "train", unlabeled_benign_log, "--name", "m", "--task", "anomaly", "--recipe", "lightgbm"
    ).assert_failure("[novelty]")


def test_novelty_only_alert_has_unknown_verdict(synthetic_logs, tmp_path):
    lines = synthetic_logs[1].read_text().splitlines()
    header, dns_line = lines[2], next(line for line in lines if "\tdns\t" in line)
    tunnel_flow = dict(zip(header.split("\t")[1:], dns_line.split("\t"), strict=True))
    tunnel_flow |= {
        "uid": "Ctunnel",
        "id.orig_p": "1025",
        "duration": "80000",
        "orig_pkts": "9000000",
        "orig_bytes": "9e9",
        "orig_ip_bytes": "9e9",
    }
    path = write_input_file(
        tmp_path, "\n".join([header, dns_line, "\t".join(tunnel_flow.values())])
    )
    for recipe, verdict in (("lightgbm", "benign"), ("default", "unknown")):
        run_cli("train", synthetic_logs[0], "--name", "m", "--recipe", recipe).assert_success()
        assert score_all_rows(path, "m", tmp_path)["verdict"].to_list() == ["benign", verdict]


@pytest.fixture
def other_site_logs(real_data_directory, tmp_path):
    """Two halves of another network's log. Registers a model `m` that was not trained on it."""
    run_cli(
        "train",
        real_data_directory / "zeek-labelled/strato-008-mixed.conn.log.labeled.gz",
        "--name",
        "m",
    ).assert_success()
    lines = read_decompressed_bytes(
        real_data_directory / "zeek-labelled/ctu-sme-11-2023-02-20.conn.log.labeled.gz"
    ).splitlines()
    return [
        write_input_file(tmp_path, b"\n".join(lines[:8] + lines[8 + index :: 2]), f"half{index}")
        for index in (0, 1)
    ]


def test_calibration_resets_threshold_and_drift_profile(other_site_logs):
    calibration_log, test_log = other_site_logs
    report_before = run_cli("score", test_log, "--model", "m", "--json").parse_json()
    calibration = run_cli(
        "calibrate", calibration_log, "--model", "m", "--false-alarms", "0.01", "--json"
    ).parse_json()
    report_after = run_cli("score", test_log, "--model", "m", "--json").parse_json()
    assert (calibration["model"], report_after["model"]) == ("m@2", "m@2")
    assert ["the analyzers flag" in note for note in calibration["notes"]] == [True]
    assert (
        report_before["metrics"]["false_alarm_rate"]
        > 0.02
        > report_after["metrics"]["false_alarm_rate"]
    )
    assert len(report_before["drift"]) > 5 > len(report_after["drift"])
    assert (
        run_cli("score", test_log, "--model", "m@1", "--json").parse_json()["alerts"]
        == report_before["alerts"]
    )
    assert "metrics" not in run_cli("models", "show", "m@2", "--json").parse_json()


def test_calibration_warns_about_sample_size_and_excludes_attacks(
    synthetic_logs, office_bundle, tmp_path
):
    command = ("calibrate", synthetic_logs[1], "--model", office_bundle)
    assert run_cli(*command, "--json").parse_json()["model"] == "m@1"
    output = run_cli(*command, "--name", "c", "--false-alarms", "1e-4").get_unwrapped_stdout()
    assert "9,810 benign rows are too few" in output
    assert "2,536 rows labeled as attacks were excluded" in output
    rows = score_all_rows(synthetic_logs[1], "c", tmp_path)
    assert rows.filter(pl.col("verdict") != "benign").height > 2400


def remove_labels(lines):
    return "\n".join(line.rsplit("\t", 2)[0] for line in lines)


def test_calibration_excludes_what_the_analyzers_flag(synthetic_logs, office_bundle, tmp_path):
    text = remove_labels(synthetic_logs[1].read_text().splitlines())
    options = ["--model", office_bundle, "--name", "c", "--json"]
    calibration = run_cli("calibrate", write_input_file(tmp_path, text), *options).parse_json()
    assert 9500 < calibration["rows"] <= 9810  # of 9,810 benign flows, and 2,536 attacks
    assert "rows that the analyzers flag were excluded" in calibration["notes"][-1]
    metrics = run_cli("score", synthetic_logs[0], "--model", "c", "--json").parse_json()["metrics"]
    assert metrics["detection_rate"] > 0.95

    piped = run_subprocess("calibrate", "-", *options, stdin=text.encode()).parse_json()
    assert (piped["threshold"], piped["files"][0]["path"]) == (calibration["threshold"], "-")


def test_calibration_runs_the_analyzers_only_for_unlabeled_rows(
    synthetic_logs, office_bundle, tmp_path, monkeypatch
):
    find_channels = Mock(wraps=calibrate.find_flagged_channels)
    monkeypatch.setattr(calibrate, "find_flagged_channels", find_channels)
    options = ("--model", office_bundle, "--name", "c")
    report = run_cli("calibrate", synthetic_logs[1], *options, "--json").parse_json()
    assert (report["rows"], find_channels.call_count) == (9810, 0)

    # The only unlabeled row is the last benign one, so the pass restarts at its end.
    head, _, tail = synthetic_logs[1].read_text().rpartition("\tBenign\t")
    path = write_input_file(tmp_path, f"{head}\t-\t{tail}")
    output = run_cli("calibrate", path, *options).get_unwrapped_stdout()
    assert find_channels.call_count == 1
    assert "Baseline flows 9,810" in output
    assert "2,536 rows labeled as attacks" in output
    assert "unlabeled row" not in output


def test_calibration_refuses_to_register_a_model_that_cannot_alert(
    synthetic_logs, office_bundle, tmp_path
):
    mislabeled = synthetic_logs[1].read_text().replace("Malicious", "Benign")
    path = write_input_file(tmp_path, re.sub(r"\tBenign\t.*", "\tBenign\t-", mislabeled))
    run_cli("calibrate", path, "--model", office_bundle).assert_failure("almost never alert")
    assert run_cli("models", "list", "--json").parse_json()["models"] == []


def test_low_recall_is_reported_by_calibrate_and_score(tmp_path):
    is_attack = np.arange(6000) % 2 == 1
    sizes = np.random.default_rng(0).normal(size=6000) + 1.5 * is_attack
    flows = pl.DataFrame({"size": sizes, "label": np.where(is_attack, "attack", "benign")})
    training_path, site_path = tmp_path / "training.csv", tmp_path / "site.csv"
    flows.write_csv(training_path)
    flows.with_columns(label=pl.lit("benign")).write_csv(site_path)
    options = ["--label", "label", "--name", "m", "--recipe", "lightgbm", "--false-alarms", "0.2"]
    run_cli("train", training_path, *options).assert_success()

    warning = "Few alerts do not mean few attacks"
    calibration = run_cli("calibrate", site_path, "--model", "m", "--false-alarms", "0.15")
    assert warning in calibration.get_unwrapped_stdout()
    for ref, is_expected in (("m@1", False), ("m@2", True)):
        output = run_cli("score", training_path, "--model", ref).get_unwrapped_stdout()
        assert (warning in output) == is_expected


@pytest.mark.parametrize("row_count", [1, 99])
def test_calibration_refuses_too_few_rows(unlabeled_benign_log, office_bundle, tmp_path, row_count):
    lines = unlabeled_benign_log.read_text().splitlines()
    header_length = sum(line.startswith("#") for line in lines[:10])
    path = write_input_file(tmp_path, "\n".join(lines[: header_length + row_count]) + "\n")
    run_cli("calibrate", path, "--model", office_bundle).assert_failure("too few", "at least 100")


def test_heavy_drift_omits_the_false_alarm_estimate(synthetic_logs, office_bundle, tmp_path):
    report = run_cli("score", synthetic_logs[1], "--model", office_bundle, "--json").parse_json()
    assert (report["has_heavy_drift"], report["false_alarms"]["basis"]) == (False, "test")
    path = write_input_file(tmp_path, synthetic_logs[1].read_text().replace("\ttcp\t", "\tsctp\t"))
    report = run_cli("score", path, "--model", office_bundle, "--json").parse_json()
    assert (report["has_heavy_drift"], report.get("false_alarms")) == (True, None)


def test_anomaly_task_accepts_unlabeled_generic_table(tmp_path):
    rows = "".join(f"10.0.0.{index % 9},{100 + index % 17},{index % 29}\n" for index in range(500))
    path = write_input_file(tmp_path, "My export,,\nhost,size,calls\n" + rows)
    run_cli("train", path, "--name", "m", "--task", "anomaly").assert_failure("--format table")
    run_cli("train", path, "--name", "m", "--task", "anomaly", "--format", "table").assert_success()
    outlier_path = write_input_file(tmp_path, "size,calls\n108,14\n9000000,3\n", "outlier")
    assert score_all_rows(outlier_path, "m", tmp_path)["verdict"].to_list() == ["benign", "anomaly"]
