"""Small files are parsed together. Every result must equal that of reading each file alone."""

import gzip
import json
import random
import shutil

import polars as pl
import pytest

from idskit.flows.inputs import file_groups
from idskit.workflows.scoring import deferred_output
from tests.support import format_delimited, make_netflow_rows, run_cli

FILE_COUNT, ROWS_PER_FILE = 7, 40


@pytest.fixture(scope="module")
def log_parts(synthetic_logs):
    """The header of a Zeek log, and the records of each small file."""
    lines = synthetic_logs[1].read_text().splitlines(keepends=True)
    header = "".join(line for line in lines[:20] if line.startswith("#"))
    records = [line for line in lines if not line.startswith("#")][::20]
    starts = range(0, FILE_COUNT * ROWS_PER_FILE, ROWS_PER_FILE)
    return header, [records[start : start + ROWS_PER_FILE] for start in starts]


def write_logs(directory, texts):
    directory.mkdir()
    for index, text in enumerate(texts):
        (directory / f"conn.{index:02}.log.gz").write_bytes(gzip.compress(text.encode()))
    return directory


def convert_to_json(header, records):
    names = header.partition("#fields\t")[2].partition("\n")[0].split("\t")
    rows = (zip(names, record.rstrip("\n").split("\t"), strict=True) for record in records)
    return "".join(
        json.dumps({name: None if text == "-" else text for name, text in row}) + "\n"
        for row in rows
    )


def run_both_ways(monkeypatch, *arguments, output_path=None):
    """Return the results of a command with groups, and with each file alone."""
    results = []
    for min_file_count in (file_groups.MIN_GROUP_FILE_COUNT, FILE_COUNT + 1):
        with monkeypatch.context() as patch:
            patch.setattr(file_groups, "MIN_GROUP_FILE_COUNT", min_file_count)
            options = ["--out", output_path] if output_path else []
            report = run_cli(*arguments, *options, "--json").parse_json()
        report.pop("seconds", None)
        results.append((report, output_path and output_path.read_text()))
    return results


def replace_field(record, index, value):
    fields = record.split("\t")
    fields[index] = value
    return "\t".join(fields)


DEFECTS = {
    "none": lambda header, records, others: header + "".join(records),
    "no records": lambda header, records, others: header,
    "a footer": lambda header, records, others: header + "".join(records) + "#close\t2024\n\n",
    "a short row": lambda header, records, others: header + "1\t2\n" + "".join(records),
    "a truncated row": lambda header, records, others: header + "".join(records)[:-30],
    "duplicates": lambda header, records, others: header + "".join(others[:9] + records),
    "a stray quote": lambda header, records, others: header + '"' + "".join(records),
    "CRLF": lambda header, records, others: (header + "".join(records)).replace("\n", "\r\n"),
    **{
        f"{value} in field {index}": lambda header, records, others, index=index, value=value: (
            header + "".join([*records[:-1], replace_field(records[-1], index, value)])
        )
        for index, value in ((0, "soon"), (2, "10.0."), (8, "1,5"), (9, "many"))
    },
}


@pytest.mark.parametrize("seed", range(4))
def test_groups_change_no_result(tmp_path, monkeypatch, log_parts, office_bundle, seed):
    header, parts = log_parts
    texts = [header + "".join(records) for records in parts]
    indices = random.Random(seed).sample(range(FILE_COUNT), 3)
    for index, add_defect in zip(indices, list(DEFECTS.values())[seed::4], strict=True):
        texts[index] = add_defect(header, parts[index], parts[index - 1])
    path = write_logs(tmp_path / "logs", texts)
    if seed % 2:
        path = shutil.make_archive(path, "zip", path)
    for arguments in (["score", "--model", office_bundle, "--all"], ["convert", "--to", "common"]):
        grouped, alone = run_both_ways(
            monkeypatch, *arguments, path, output_path=tmp_path / "a.csv"
        )
        assert grouped == alone
    for command in ("inspect", "score"):
        grouped, alone = run_both_ways(monkeypatch, command, path)
        assert grouped == alone


def test_bucket_size_changes_no_incident_id(tmp_path, monkeypatch, log_parts, office_bundle):
    header, parts = log_parts
    path = write_logs(tmp_path / "logs", [header + "".join(records) for records in parts])
    arguments = "score", path, "--model", office_bundle, "--all", "--out", tmp_path / "a.csv"
    run_cli(*arguments)
    expected = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    assert expected["incident"].count() == (expected["verdict"] != "benign").sum() > 0
    monkeypatch.setattr(deferred_output, "BUCKET_ROW_COUNT", 7)
    monkeypatch.setattr(deferred_output, "MAX_BUFFERED_ASSIGNMENTS", 0)
    (tmp_path / "a.csv").unlink()
    run_cli(*arguments)
    assert pl.read_csv(tmp_path / "a.csv", infer_schema=False).equals(expected)


@pytest.mark.parametrize("reader_name", ["read_csv", "read_ndjson"])
def test_group_is_parsed_once(tmp_path, monkeypatch, log_parts, reader_name):
    header, parts = log_parts
    texts = [
        header + "".join(records) if reader_name == "read_csv" else convert_to_json(header, records)
        for records in parts
    ]
    path, read, calls = write_logs(tmp_path / "logs", texts), getattr(pl, reader_name), []
    grouped, alone = run_both_ways(monkeypatch, "inspect", path)
    assert grouped == alone
    monkeypatch.setattr(pl, reader_name, lambda *a, **k: calls.append(a) or read(*a, **k))
    files = run_cli("inspect", path, "--json").parse_json()["files"]
    assert [file["rows"] for file in files] == [ROWS_PER_FILE] * FILE_COUNT
    assert 0 < len(calls) <= 2


def test_labels_in_one_json_file_are_read(tmp_path, log_parts):
    header, parts = log_parts
    unlabeled_header = header.replace("\tlabel", "\tnote").replace("\tdetailed", "\tother")
    texts = [convert_to_json(unlabeled_header, records) for records in parts[:-1]]
    path = write_logs(tmp_path / "logs", [*texts, convert_to_json(header, parts[-1])])
    files = run_cli("inspect", path, "--json").parse_json()["files"]
    assert [bool(file["labels"]) for file in files] == [False] * len(texts) + [True]


@pytest.mark.parametrize("damaged_index", [0, 5])
def test_damaged_json_file_is_ignored_alone(tmp_path, log_parts, damaged_index):
    header, parts = log_parts
    texts = [convert_to_json(header, records) for records in parts]
    texts[damaged_index] = texts[damaged_index].replace("}\n", "} junk\n")
    report = run_cli("inspect", write_logs(tmp_path / "logs", texts), "--json").parse_json()
    assert (len(report["files"]), len(report["passed_over"])) == (FILE_COUNT - 1, 1)


def test_shared_title_does_not_imply_one_format(tmp_path, log_parts):
    header, parts = log_parts
    texts = [header + "".join(records) for records in parts[:5]]
    texts.append(format_delimited(make_netflow_rows(10)))
    path = write_logs(tmp_path / "logs", [f"Daily flow export\n{text}" for text in texts])
    files = run_cli("inspect", path, "--json").parse_json()["files"]
    assert [file["format"] for file in files] == ["zeek"] * 5 + ["netflow"]
