"""One regression test per problem that users of other intrusion detection tools report."""

import sys

import polars as pl
import pytest

from tests.support import (
    IDSKIT_COMMAND,
    format_delimited,
    make_netflow_rows,
    read_decompressed_bytes,
    read_flows,
    run_cli,
    run_subprocess,
    score_all_rows,
    write_input_file,
)

EXPORT_WITH_2017_NAMES = "exports/cicflowmeter/same-flows-2017-names.csv"
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture
def cicids_bundle(real_data_directory, train_cached_bundle):
    return train_cached_bundle(real_data_directory / "cicids2017/wednesday_2k.csv.gz")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cicflowmeter/v4-long-names.csv", "flags counted over all packets"),
        ("cicflowmeter/v4-short-names-2023.csv", "flags counted over all packets"),
        ("cicflowmeter/python-microseconds.csv", "whole frames"),
        ("cicflowmeter/python-seconds.csv", "whole frames"),
        ("zeek/zat.conn.log", "this is a Zeek conn.log"),
    ],
)
def test_cicids_model_rejects_flows_of_another_exporter(
    real_data_directory, cicids_bundle, name, cause
):
    result = run_cli("score", real_data_directory / "exports" / name, "--model", cicids_bundle)
    result.assert_failure(cause, "--features common", exit_status=3)


def test_84_and_85_column_exports_score_identically(real_data_directory, cicids_bundle, tmp_path):
    export_with_84_columns = real_data_directory / "exports/cicflowmeter/same-flows-2018-names.csv"
    assert score_all_rows(
        real_data_directory / EXPORT_WITH_2017_NAMES, cicids_bundle, tmp_path
    ).equals(score_all_rows(export_with_84_columns, cicids_bundle, tmp_path))


def test_infinite_rates_byte_0x96_and_repeated_header_skip_no_rows(real_data_directory, tmp_path):
    header, *rows = read_decompressed_bytes(
        real_data_directory / "cicids2017/wednesday_2k.csv.gz"
    ).splitlines()
    rows = [row.replace(b"DoS Hulk", b"Web Attack \x96 XSS").split(b",") for row in rows]
    for row in rows[::5]:
        row[14:16] = b"NaN", b"Infinity"
    lines = [b",".join(row) for row in rows]
    path = write_input_file(tmp_path, b"\n".join([header, *lines[:900], header, *lines[900:]]))
    recipe = '[[steps]]\nuse = "z-score"\n[model]\nuse = "lightgbm"\nrounds = 20\n'
    run_cli(
        "train", path, "--name", "m", "--recipe", write_input_file(tmp_path, recipe, "r.toml")
    ).assert_success()
    report = run_cli("score", path, "--model", "m", "--json").parse_json()
    assert (report["rows_scored"], report["rows_skipped"]) == (2000, 0)
    assert report["metrics"]["per_class"]["Web Attack - XSS"]["recall"] > 0.95


def test_an_unseen_category_keeps_the_one_hot_width(synthetic_logs, tmp_path):
    recipe = '[[steps]]\nuse = "one-hot"\n[model]\nuse = "lightgbm"\nrounds = 20\n'
    run_cli(
        "train",
        synthetic_logs[0],
        "--name",
        "m",
        "--recipe",
        write_input_file(tmp_path, recipe, "r.toml"),
    ).assert_success()
    path = write_input_file(
        tmp_path, synthetic_logs[1].read_text().replace("\tsmb\t", "\tgopher\t")
    )
    report = run_cli("score", path, "--model", "m", "--json").parse_json()
    assert report["rows_scored"] == 12_346
    assert any("gopher" in finding["text"] for finding in report["drift"])


def test_other_link_types_and_ipv6_yield_flows_and_arp_is_skipped(real_data_directory):
    for name in ("sll2.pcap", "raw.pcap", "vlan-mpls.pcap", "http_ipv6.pcap"):
        assert read_flows(real_data_directory / "pcap" / name)[1].rows > 0
    flows, read_stats = read_flows(
        real_data_directory / "exports/cicflowmeter/v4-long-names.csv", "common"
    )
    assert "8.6.0.1" not in flows["src"]
    assert read_stats.skipped_by_cause["ARP, which CICFlowMeter reads as IP"].count == 1


def test_reordered_packets_keep_duration_and_zero_durations_report_drift(
    real_data_directory, cicids_bundle, tmp_path
):
    capture = (real_data_directory / "pcap/icmp-ping.pcap").read_bytes()
    packet_size = (len(capture) - 24) // 4  # four packets of equal length
    packets = [
        capture[offset : offset + packet_size] for offset in range(24, len(capture), packet_size)
    ]
    reversed_flows, _ = read_flows(
        write_input_file(tmp_path, capture[:24] + b"".join(reversed(packets)))
    )
    assert (
        reversed_flows["duration"].to_list()
        == read_flows(real_data_directory / "pcap/icmp-ping.pcap")[0]["duration"].to_list()
    )
    assert reversed_flows["duration"][0] > 0

    frame = pl.read_csv(
        read_decompressed_bytes(real_data_directory / "cicids2017/wednesday_2k.csv.gz"),
        infer_schema=False,
    )
    path = write_input_file(
        tmp_path, frame.with_columns(pl.lit(0).alias("Flow Duration")).write_csv()
    )
    drift = run_cli("score", path, "--model", cicids_bundle, "--json").parse_json()["drift"]
    assert drift[0]["column"] == "Flow Duration"


def test_local_12_hour_timestamps_convert_to_utc_or_warn(
    real_data_directory, train_cached_bundle, tmp_path
):
    model = train_cached_bundle(
        real_data_directory / "cicids2017/wednesday_2k.csv.gz", "--features", "common"
    )
    path = (
        real_data_directory / "exports/cicflowmeter/v4-long-names.csv"
    )  # starts 24/06/2026 08:02:06 PM
    first_row = score_all_rows(path, model, tmp_path, "--timezone", "America/Lima").row(
        0, named=True
    )
    assert first_row["start"].isoformat() == "2026-06-25T01:02:06+00:00"
    endpoints = {str(first_row[name]) for name in ("src", "dst", "sport", "dport")}
    assert set(first_row["id"].split("-")[:4]) == endpoints
    assert (
        "may be 12 hours early"
        in run_cli("inspect", real_data_directory / EXPORT_WITH_2017_NAMES).get_unwrapped_stdout()
    )


def test_memory_does_not_grow_with_the_input(train_cached_bundle, tmp_path):
    header, *rows = ([*row, "x" * 200] for row in make_netflow_rows(40_000))
    model = train_cached_bundle(
        write_input_file(tmp_path, format_delimited([header, *rows[:2000]]))
    )

    def measure_peak_memory(repeat_count):
        flows = format_delimited([header]).encode() + format_delimited(rows).encode() * repeat_count
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *IDSKIT_COMMAND]
        options = ["--model", model, "--all", "--out", tmp_path / "all.parquet"]
        return int(
            run_subprocess("score", "-", *options, stdin=flows, command=command)
            .assert_success()
            .stdout
        )

    assert measure_peak_memory(60) < 1.3 * measure_peak_memory(12)  # 580 MB vs. 116 MB
