"""`idskit convert` writes files that read back with the same values."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import idskit
from tests.loaders.pcap.captures import build_pcap
from tests.profiles.support import BUILDS, PROBE_COUNT, SCANNER
from tests.support import (
    read_decompressed_bytes,
    read_flows,
    run_cli,
    score_all_rows,
    write_input_file,
)


def inspect_file(path):
    return run_cli("inspect", path, "--json").parse_json()["files"][0]


@pytest.mark.parametrize("build", BUILDS)
def test_converted_capture_reads_back_as_its_build(capture, label_rules, tmp_path, build):
    output_path = tmp_path / "flows.csv"
    options = ("--build", build, "--label-rules", label_rules, "--out", output_path, "--json")
    report = run_cli("convert", capture, "--to", "cicflowmeter", *options).parse_json()
    file = inspect_file(output_path)
    assert (file["format"], file["build"], file["rows"]) == ("cicflowmeter", build, report["rows"])
    assert file["labels"] == {"benign": report["rows"] - PROBE_COUNT, "scan": PROBE_COUNT}
    assert file["first"] == inspect_file(capture)["first"]


@pytest.mark.parametrize(("build", "letter"), list(zip(BUILDS, "ABDE", strict=True)))
def test_header_and_cells_equal_the_java_output(real_data_directory, tmp_path, build, letter):
    directory = real_data_directory / "cicflowmeter-oracles" / "ssh"
    output_path = tmp_path / "flows.csv"
    idskit.convert(directory / "capture.pcap.gz", to="cicflowmeter", build=build, out=output_path)
    actual, expected = (
        pl.read_csv(read_decompressed_bytes(path), infer_schema_length=None)
        for path in (output_path, directory / f"build-{letter}.csv.gz")
    )
    assert actual.columns == expected.columns
    # The Java builds round the timestamp, and the oracle lacks the connection time.
    actual, expected = (
        frame.drop("Timestamp", "Total Connection Flow Time", strict=False).sort(
            "Src Port", "Dst Port", "Flow Duration"
        )
        for frame in (actual, expected)
    )
    assert_frame_equal(actual, expected, check_dtypes=False, rel_tol=1e-6)


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("target", ["cicflowmeter", "netflow", "common"])
def test_every_output_scores_as_the_capture(capture, train_on_capture, tmp_path, target, extension):
    options = ("--features", "common") if target == "common" else ("--profile", target)
    bundle, output_path = train_on_capture(*options), tmp_path / f"flows.{extension}"
    idskit.convert(capture, to=target, out=output_path)
    columns = ("row", "src", "sport", "dst", "dport", "verdict", "score")
    actual, expected = (
        score_all_rows(path, bundle, tmp_path).select(columns) for path in (output_path, capture)
    )
    assert_frame_equal(actual, expected)


def test_json_lines_keep_infinite_and_nan_rates(capture, tmp_path):
    output_path = tmp_path / "flows.jsonl"
    idskit.convert(capture, to="cicflowmeter", build="v4", out=output_path)

    def reject_constant(name):
        raise ValueError(f"{name} is not JSON")

    lines = output_path.read_text().splitlines()
    rates = [json.loads(line, parse_constant=reject_constant)["Flow Bytes/s"] for line in lines]
    assert sorted(rate for rate in rates if isinstance(rate, str)) == ["Infinity", "NaN"]
    read_rates = read_flows(output_path)[0]["Flow Bytes/s"]
    assert (read_rates.is_infinite().sum(), read_rates.is_nan().sum()) == (1, 1)


def test_netflow_output_has_both_label_columns(capture, label_rules, tmp_path):
    idskit.convert(capture, to="netflow", label_rules=label_rules, out=tmp_path / "flows.csv")
    rows = pl.read_csv(tmp_path / "flows.csv")
    labels = rows.select(pl.col("IPV4_SRC_ADDR") == SCANNER, "Label", "Attack").unique()
    assert sorted(labels.rows()) == [(False, 0, "Benign"), (True, 1, "scan")]


def test_common_record_keeps_labels_and_incidents(synthetic_logs, tmp_path):
    output_path = tmp_path / "flows.parquet"
    idskit.convert(synthetic_logs[0], to="common", out=output_path)
    file = inspect_file(output_path)
    assert (file["format"], file["labels"]) == ("common", inspect_file(synthetic_logs[0])["labels"])
    actual, expected = (
        [(lead.id, lead.flows) for lead in idskit.score(path, keep=False).report.leads]
        for path in (output_path, synthetic_logs[0])
    )
    assert actual == expected != []


@pytest.mark.parametrize(
    "name", ["test7.argus.csv", "test7.nfpcapd.csv", "test7.nfstream660.csv", "eve.json"]
)
def test_common_record_of_an_export_reads_back(real_data_directory, tmp_path, name):
    path, output_path = real_data_directory / "one-capture" / "test7" / name, tmp_path / "a.csv"
    idskit.convert(path, to="common", out=output_path)
    expected, actual = read_flows(path, "common")[0], read_flows(output_path, "common")[0]
    if "#reply" in expected:
        expected = expected.filter(~pl.col("#reply"))
    fields = [field for field in actual.columns if not field.startswith("#")]
    assert len(fields) > 10
    assert_frame_equal(actual[fields], expected[fields])


def test_formats_with_different_fields_share_one_header(capture, tmp_path):
    export_path, output_path = tmp_path / "export.csv", tmp_path / "flows.csv"
    export = idskit.convert(capture, to="cicflowmeter", out=export_path)
    report = idskit.convert([export_path, capture], to="common", out=output_path)
    assert (
        pl.read_csv(output_path, infer_schema_length=None)["src_ip_bytes"].null_count()
        == export.rows
    )
    assert any("lacks src_ip_bytes" in note for note in report.files[0].notes)


@pytest.mark.parametrize(
    ("arguments", "phrase", "exit_status"),
    [
        (("--to", "zeek"), "must be one of common, cicflowmeter, netflow", 2),
        (("--to", "common", "--build", "v4"), "does not apply", 2),
        (("--to", "netflow", "--build", "v4"), "has no builds", 2),
        (("--to", "cicflowmeter", "--build", "corected"), "Did you mean corrected?", 2),
    ],
)
def test_invalid_target_is_a_usage_error(capture, tmp_path, arguments, phrase, exit_status):
    result = run_cli("convert", capture, *arguments, "--out", tmp_path / "flows.csv")
    result.assert_failure(phrase, exit_status=exit_status)


def test_failure_leaves_the_output_unchanged(capture, synthetic_logs, tmp_path):
    (directory := tmp_path / "output").mkdir()
    output_path = write_input_file(directory, "earlier content", "flows.parquet")
    empty_path = write_input_file(tmp_path, build_pcap([]), "empty.pcap")
    for paths, phrase in (
        ([capture, synthetic_logs[0]], "computed from packets"),
        ([empty_path], "no decodable IP packets"),
        ([output_path], "also an input"),
    ):
        run_cli("convert", *paths, "--to", "netflow", "--out", output_path).assert_failure(phrase)
        assert [path.read_text() for path in directory.iterdir()] == ["earlier content"]


def test_formulas_are_escaped(tmp_path):
    content = "src,dst,src_packets,dst_packets,label\n10.0.0.1,10.0.0.2,1,1,=1+1\n"
    idskit.convert(write_input_file(tmp_path, content), to="common", out=tmp_path / "a.csv")
    assert pl.read_csv(tmp_path / "a.csv")["label"].to_list() == ["'=1+1"]


def test_flow_that_is_logged_twice_is_written_once(synthetic_logs, tmp_path):
    lines = synthetic_logs[0].read_text().splitlines(keepends=True)
    paths = [
        write_input_file(tmp_path, "".join(lines[:count]), f"{count}.log") for count in (100, 150)
    ]
    expected_count = idskit.convert(paths[1], to="common", out=tmp_path / "a.csv").rows
    assert idskit.convert(paths, to="common", out=tmp_path / "a.csv").rows == expected_count
    assert len(pl.read_csv(tmp_path / "a.csv")) == expected_count
