"""Tables that were once read wrongly, with their expected values."""

from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from tests.support import format_delimited, make_netflow_rows, read_flows, run_cli, write_input_file

INPUTS = Path(__file__).parent / "inputs"
ALERT_READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}


@pytest.mark.parametrize("extension", ALERT_READERS)
def test_bidirectional_override_is_escaped_in_every_output(office_bundle, tmp_path, extension):
    alerts_path, html_path = tmp_path / f"alerts.{extension}", tmp_path / "report.html"
    options = ("--model", office_bundle, "--all", "--out", alerts_path, "--html", html_path)
    result = run_cli("score", INPUTS / "files/bidi.log", *options).assert_success()
    assert "\u202e" not in result.stdout + result.stderr + html_path.read_text()
    assert "\u202e".encode() not in alerts_path.read_bytes()
    assert r"\u202eC1x7196" in ALERT_READERS[extension](alerts_path)["id"]


def train_table(name, label):
    (path,) = (INPUTS / "tables" / name).iterdir()
    options = ("--label", label, "--name", "m", "--set", "model.rounds=25", "--json")
    return run_cli("train", path, *options).parse_json()


def inspect_file(path, *options):
    (file_report,) = run_cli("inspect", INPUTS / path, *options, "--json").parse_json()["files"]
    return file_report


def test_dash_is_null_in_a_numeric_column():
    record = train_table("dash-makes-number-a-category", "label")
    assert record["metrics"]["accuracy"] >= 0.75


@pytest.mark.parametrize(
    ("name", "label", "row_count", "rare_class", "rare_count"),
    [
        ("rare-text-drops-a-class", "Attack_type", 300, "SQL_injection", 22),
        ("empty-first-rows-drop-a-class", "type", 2160, "xss", 40),
    ],
)
def test_text_in_one_class_keeps_the_class(name, label, row_count, rare_class, rare_count):
    (training_file,) = train_table(name, label)["training_files"]
    assert (training_file["rows"], len(training_file["labels"])) == (row_count, 3)
    assert training_file["labels"][rare_class] == rare_count


def test_scaled_bytes_are_numbers():
    path = "tables/scaled-bytes-skipped/flows.csv"
    assert inspect_file(path, "--label", "class")["rows"] == 128
    cells = pl.read_csv(INPUTS / path, infer_schema=False)["Bytes"].str.strip_chars()
    expected = [round(float(cell[:-2]) * 1e6) if "M" in cell else int(cell) for cell in cells]
    assert max(expected) > 1e6
    assert read_flows(INPUTS / path, label="class")[0]["Bytes"].to_list() == expected


def test_wide_hexadecimal_masks_are_distinct_categories():
    path = "tables/wide-hex-skips-every-row/flows.txt"
    file_report = inspect_file(path, "--format", "table")
    assert (file_report["rows"], "flowStat" in file_report["features"]) == (60, True)
    masks = read_flows(INPUTS / path, format="table")[0]["flowStat"]
    assert masks[:2].to_list() == ["0x0400000000004001", "0x0400000000004000"]


@pytest.mark.parametrize(
    ("name", "label", "features"),
    [
        ("zero-spelling-leak", "Attack_label", "tcp.dstport tcp.len tcp.options"),
        ("numbered-label-columns", "class3", "Des_port Duration Scr_bytes Des_bytes"),
        ("class-name-column", "Target", "port sent received seconds"),
        ("time-and-counter-features", "label", "dPort packets bytes"),
        ("source-port-feature", "label", "Des_port Duration sent"),
    ],
)
def test_leaks_are_not_learned(name, label, features):
    record = train_table(name, label)
    assert record["columns"] == features.split()
    assert record["metrics"]["accuracy"] < 0.7  # the remaining columns are random


def test_nested_json_members_are_features():
    file_report = inspect_file("tables/nested-json-columns-lost/flows.json", "--format", "table")
    connection = [name for name in file_report["features"] if ".connection." in name]
    assert connection == ["jsonPayload.connection.dest_port", "jsonPayload.connection.protocol"]


def test_serial_dates_are_days():
    file_report, original = inspect_file("files/serial.csv"), inspect_file("files/conn.log")
    for key in ("first", "last"):
        error = datetime.fromisoformat(file_report[key]) - datetime.fromisoformat(original[key])
        assert abs(error.total_seconds()) < 0.5  # five decimals of a day


def test_rounded_times_are_null_and_explained():
    file_report = inspect_file("files/sci_ts.csv")
    assert (file_report["rows"], file_report["first"]) == (60, None)
    (note,) = file_report["notes"]
    assert "A spreadsheet rounded the times in ts to steps of 10,000 seconds" in note
    result = run_cli("score", INPUTS / "files/sci_ts.csv", "--json")
    assert "A spreadsheet rounded the times" in result.stdout + result.stderr
    assert "T13:20:00" not in result.stdout


def test_json_records_after_delimited_ones_are_read():
    frame, stats = read_flows(INPUTS / "files/cat_tsv_json.log")
    expected, _ = read_flows(INPUTS / "files/conn.log")
    assert (stats.rows, stats.skipped) == (60, 0)
    assert frame.equals(expected)


def test_delimited_records_after_json_ones_are_explained(tmp_path):
    lines = (INPUTS / "files/cat_tsv_json.log").read_text().splitlines(keepends=True)
    (path := tmp_path / "conn.log").write_text("".join([*lines[-30:], *lines[:-30]]))
    file_report = inspect_file(path)
    assert (file_report["rows"], file_report["skipped"]) == (30, 30)
    assert "Delimited records follow the JSON ones" in " ".join(file_report["notes"])


@pytest.mark.parametrize(("cell", "features"), [("many", "native"), ("", "common")])
def test_class_is_not_lost_to_skipped_rows_of_a_known_format(tmp_path, cell, features):
    rows = make_netflow_rows(200)
    for row in rows[2:40:2]:
        row[4], row[-2:] = cell, ["1", "Theft"]
    path = write_input_file(tmp_path, format_delimited(rows))
    arguments = ("train", path, "--name", "m", "--set", "model.rounds=5", "--features", features)
    run_cli(*arguments).assert_failure("19 of the 19 rows of the class Theft", "--without")
    column = "IN_BYTES" if features == "native" else "src_ip_bytes"
    record = run_cli(*arguments, "--without", column, "--json").parse_json()
    assert record["training_files"][0]["labels"]["Theft"] == 19


def test_times_without_date_and_hour_are_explained(tmp_path):
    table = pl.read_csv(INPUTS / "files/serial.csv").with_columns(ts=pl.lit("00:06.3"))
    (note,) = inspect_file(write_input_file(tmp_path, table.write_csv()))["notes"]
    assert "A spreadsheet kept only their minutes and seconds" in note
