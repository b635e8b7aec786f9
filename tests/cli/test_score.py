import resource
import signal
import sys

import polars as pl
import pytest

from tests.support import (
    format_delimited,
    interrupt_cli,
    make_netflow_rows,
    run_cli,
    run_subprocess,
    score_all_rows,
    write_input_file,
)

READERS_BY_SUFFIX = {".csv": pl.read_csv, ".jsonl": pl.read_ndjson, ".parquet": pl.read_parquet}
# Runs the command line, then prints the packages that it imported.
LIST_IMPORTS_COMMAND = [
    sys.executable,
    "-c",
    "import atexit, sys; from idskit.cli.app import main;"
    "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()",
]
TRAINING_LIBRARIES = {
    "tensorflow",
    "keras",
    "sklearn",
    "lightgbm",
    "pandas",
    "alembic",
    "onnx",
    "scipy",
}


@pytest.mark.parametrize("suffix", READERS_BY_SUFFIX)
def test_output_file_contains_alerts_in_input_order(
    synthetic_logs, office_bundle, tmp_path, suffix
):
    output_path = tmp_path / f"alerts{suffix}"
    report = run_cli(
        "score", synthetic_logs[1], "--model", office_bundle, "--out", output_path, "--json"
    ).parse_json()
    alerts = READERS_BY_SUFFIX[suffix](output_path)
    assert alerts.columns[:4] == ["file", "row", "verdict", "score"]
    assert (
        len(alerts)
        == report["alerts"]
        == sum(incident["flows"] for incident in report["incidents"])
        > 2000
    )
    assert alerts["row"].is_sorted()
    assert (alerts["score"] > report["threshold"]).all()
    records = synthetic_logs[1].read_text().splitlines()[3:]
    assert [records[row - 1].split("\t")[1] for row in alerts["row"]] == alerts["id"].to_list()
    assert [path.name for path in tmp_path.iterdir()] == [output_path.name]


def test_skipped_row_keeps_its_row_number(synthetic_logs, office_bundle, tmp_path):
    lines = synthetic_logs[1].read_text().splitlines()[:9]
    path = write_input_file(
        tmp_path, "\n".join([*lines[:5], "", "truncated", "# comment", *lines[5:]])
    )
    rows = score_all_rows(path, office_bundle, tmp_path)
    assert rows["row"].to_list() == list(range(1, 8))
    assert rows.filter(verdict="skipped").select("row", "score").rows() == [(3, None)]
    report = run_cli("score", path, "--model", office_bundle, "--json").parse_json()
    assert (report["rows_read"], report["rows_scored"], report["rows_skipped"]) == (7, 6, 1)


def test_unlabeled_file_has_no_metrics(synthetic_logs, office_bundle, tmp_path):
    lines = (line.rsplit("\t", 2)[0] for line in synthetic_logs[1].read_text().splitlines())
    report = run_cli(
        "score", write_input_file(tmp_path, "\n".join(lines)), "--model", office_bundle, "--json"
    ).parse_json()
    assert "metrics" not in report
    assert report["alerts"] > 2000


@pytest.mark.parametrize("trailing_text", ["", "\nnot\ta\tflow\n"])
def test_scoring_no_rows_fails_and_preserves_existing_output(
    synthetic_logs, office_bundle, tmp_path, trailing_text
):
    path = write_input_file(
        tmp_path, "\n".join(synthetic_logs[1].read_text().splitlines()[:3]) + trailing_text
    )
    output_path = write_input_file(tmp_path, "earlier alerts", "out.csv")
    run_cli("score", path, "--model", office_bundle, "--out", output_path).assert_failure(
        "Nothing was scored"
    )
    assert output_path.read_text() == "earlier alerts"
    assert len(list(tmp_path.iterdir())) == 2


def test_output_cannot_overwrite_input(synthetic_logs, office_bundle, tmp_path):
    path = write_input_file(tmp_path, synthetic_logs[1].read_bytes(), "flows.csv")
    run_cli("score", tmp_path, "--model", office_bundle, "--out", path).assert_failure(
        "also an input"
    )
    assert path.read_bytes() == synthetic_logs[1].read_bytes()


@pytest.mark.parametrize("suffix", READERS_BY_SUFFIX)
def test_failed_write_leaves_no_partial_file(synthetic_logs, office_bundle, tmp_path, suffix):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    options = ["--all", "--out", tmp_path / f"out{suffix}"]
    run_subprocess(
        "score", synthetic_logs[1], "--model", office_bundle, *options, preexec_fn=limit_file_size
    ).assert_failure("Cannot write")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_leaves_no_partial_file(
    synthetic_logs, office_bundle, tmp_path, signal_number
):
    command = ["score", "-", "--model", office_bundle, "--out", tmp_path / "out.csv"]
    assert (
        interrupt_cli(*command, stdin=synthetic_logs[1].read_bytes(), signal_number=signal_number)
        == 130
    )
    assert list(tmp_path.iterdir()) == []


def test_false_alarms_option_overrides_threshold(synthetic_logs, office_bundle):
    def measure_false_alarm_rate(*options):
        return run_cli(
            "score", synthetic_logs[1], "--model", office_bundle, *options, "--json"
        ).parse_json()["metrics"]["false_alarm_rate"]

    assert measure_false_alarm_rate() < 0.002
    assert 0.02 < measure_false_alarm_rate("--false-alarms", "0.05") < 0.07
    assert (
        "too few to confirm"
        in run_cli(
            "score", synthetic_logs[1], "--model", office_bundle, "--false-alarms", "1e-6"
        ).get_unwrapped_stdout()
    )
    run_cli(
        "score", synthetic_logs[1], "--model", office_bundle, "--false-alarms", "5"
    ).assert_failure(exit_status=2)


def test_input_text_is_escaped_in_reports_and_csv(tmp_path):
    label = "=[bold]x[/]\x1b[31m"
    text = (
        format_delimited(make_netflow_rows(200))
        .replace("DoS", label)
        .replace("10.0.0.4,", "@SUM(1),")
    )
    path, output_path = write_input_file(tmp_path, text, "[red]a.csv"), tmp_path / "out.csv"
    output = (
        run_cli("train", path, "--name", "m").get_unwrapped_stdout()
        + run_cli("inspect", path).get_unwrapped_stdout()
    )
    output += run_cli("score", path, "--model", "m", "--out", output_path).get_unwrapped_stdout()
    assert "=[bold]x[/]\\x1b[31m" in output
    assert "\x1b" not in output + output_path.read_text()
    alerts = pl.read_csv(output_path)
    assert alerts["verdict"].str.starts_with("'=").all()
    assert "'@SUM(1)" in alerts["src"]


def test_unknown_model_error_suggests_next_step(synthetic_logs):
    run_cli("score", synthetic_logs[1], "--model", "office").assert_failure(
        "the registry is empty", "idskit train"
    )
    run_cli(
        "train", synthetic_logs[0], "--name", "office", "--set", "model.rounds=2"
    ).assert_success()
    run_cli("score", synthetic_logs[1], "--model", "ofice").assert_failure("Did you mean office?")
    run_cli("score", synthetic_logs[1], "--model", "office@2").assert_failure("newest is office@1")
    run_cli("score", synthetic_logs[1], "--model", synthetic_logs[0]).assert_failure(
        "not an idskit bundle"
    )


def test_scoring_imports_no_training_library(synthetic_logs):
    run_cli(
        "train", synthetic_logs[0], "--name", "office", "--set", "model.rounds=2"
    ).assert_success()
    imported_modules = (
        run_subprocess(
            "score", synthetic_logs[1], "--model", "office", command=LIST_IMPORTS_COMMAND
        )
        .assert_success()
        .stderr.split()
    )
    assert "onnxruntime" in imported_modules
    assert not TRAINING_LIBRARIES & set(imported_modules)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    imported_modules = (
        run_subprocess(*arguments, command=LIST_IMPORTS_COMMAND).assert_success().stderr.split()
    )
    assert "typer" in imported_modules
    assert not (TRAINING_LIBRARIES | {"numpy", "polars", "onnxruntime", "sqlalchemy"}) & set(
        imported_modules
    )


def test_listing_plugins_imports_no_training_library():
    imported_modules = (
        run_subprocess("plugins", "list", command=LIST_IMPORTS_COMMAND)
        .assert_success()
        .stderr.split()
    )
    assert "idskit_models.sae_am" in imported_modules
    assert not {"tensorflow", "keras", "jax", "lightgbm", "sklearn", "faiss"} & set(
        imported_modules
    )


def test_zero_recall_model_warns_in_train_and_score(tmp_path):
    header, *rows = make_netflow_rows(600)
    # Attacks are rare, and duplicate benign rows, so raising no alert minimizes the error count.
    rows = [[*row[:-2], "0", "Benign"] for row in rows]
    attacks = [[*row[:-2], "1", "DoS"] for row in rows if row[6] == "0"]
    path = write_input_file(tmp_path, format_delimited([header, *rows * 3, *attacks]))
    assert (
        "detected none of the attacks"
        in run_cli("train", path, "--name", "m").get_unwrapped_stdout()
    )
    assert (
        "detected none of the attacks"
        in run_cli("score", path, "--model", "m").get_unwrapped_stdout()
    )
