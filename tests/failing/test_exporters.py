"""Exporters' files that were once read wrongly, with their expected values."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.frozen.freeze import FROZEN_DIRECTORY
from tests.support import read_flows, run_cli, score_all_rows

INPUTS = Path(__file__).parent / "inputs"
EXPORTERS, TABLES = INPUTS / "exporters", INPUTS / "tables"
ENDPOINT_FIELDS = ("src", "sport", "dst", "dport")
CLIENT, SERVER = "192.0.2.10", "198.51.100.20"
ECHO_ID, PORT_UNREACHABLE_ID = "1:kJP941FpZUgBnMTPeXDec/dQsNI=", "1:37TBjEEyMZ4Xtl4P1jmM/9NI180="
TIME_EXCEEDED_ID, FILTERED_ID = "1:aV2OpuXQeYV+UxBjbixXBYVAuig=", "1:QWE4G1pLc4GCEKnFcrq8nC/odBs="


@pytest.fixture
def common_bundle(train_cached_bundle, synthetic_logs):
    return train_cached_bundle(synthetic_logs[0], "--features", "common")


@pytest.fixture
def bundle_without_timestamps(train_cached_bundle, synthetic_logs):
    return train_cached_bundle(synthetic_logs[0], "--features", "common", "--without", "duration")


def inspect_file(path, *options):
    (file,) = run_cli("inspect", path, "--json", *options).parse_json()["files"]
    return file


def explain_row(path, bundle, row):
    """Return the feature values of `row` by name, and the explanation's notes."""
    result = run_cli("explain", path, "--model", bundle, "--row", row, "--json").parse_json()
    return {item["feature"]: item["value"] for item in result["why"]}, result["notes"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_wrapped_netflow_duration_is_unwrapped_with_a_note(common_bundle, version):
    path = EXPORTERS / f"netflow-{version}-duration.csv"
    values, notes = explain_row(path, common_bundle, 1)
    assert values["duration"] == 0.25
    assert any("clock of the conversion, not the traffic" in note for note in notes)
    output = run_cli("explain", path, "--model", common_bundle, "--row", 1).get_unwrapped_stdout()
    assert "clock of the conversion, not the traffic" in output


def test_nprobe_default_columns(common_bundle, tmp_path):
    path = EXPORTERS / "nprobe-default.flows"
    assert score_all_rows(path, common_bundle, tmp_path).select("src", "dst", "community_id").row(
        1
    ) == ("2001:db8::1", "2001:db8::2", "1:vAO+XIqE1c9AVIfkYPCAQRvvEjQ=")
    assert inspect_file(path)["first"] == "2026-01-02T13:00:00+00:00"
    assert explain_row(path, common_bundle, 3)[0]["duration"] == 3800


def test_aws_tcp_flags_decide_the_direction(bundle_without_timestamps, tmp_path):
    rows = score_all_rows(EXPORTERS / "vpc-direction.log", bundle_without_timestamps, tmp_path)
    assert rows.select(ENDPOINT_FIELDS).rows() == (
        [(CLIENT, 40000, SERVER, 22)] * 2 + [(CLIENT, 40001, SERVER, 50051)] * 2
    )


def test_aws_packet_addresses_replace_those_of_the_gateway(bundle_without_timestamps, tmp_path):
    rows = score_all_rows(EXPORTERS / "vpc-nat.log", bundle_without_timestamps, tmp_path)
    assert rows.select("src", "dst").rows() == [(CLIENT, "203.0.113.5")] * 2


def test_nfdump_icmp_port_is_type_dot_code(common_bundle, tmp_path):
    rows = score_all_rows(EXPORTERS / "nfdump175-icmp.csv", common_bundle, tmp_path)
    expected = [ECHO_ID, PORT_UNREACHABLE_ID, FILTERED_ID, "1:u2vMS3HiWth2lIMKHB1fjELshpQ="]
    assert rows["community_id"].head(4).to_list() == expected


def test_argus_names_and_numbers_give_the_same_flows(common_bundle, tmp_path):
    named, numbered = (
        score_all_rows(EXPORTERS / name, common_bundle, tmp_path)
        for name in ("argus-n.csv", "argus-nn.csv")
    )
    assert named.equals(numbered)
    expected = [ECHO_ID, PORT_UNREACHABLE_ID, TIME_EXCEEDED_ID, FILTERED_ID]
    assert named["community_id"].head(4).to_list() == expected
    assert (len(named), named["score"].null_count(), named["community_id"].null_count()) == (
        17,
        0,
        0,
    )
    assert named.select("protocol", "sport", "dport").row(6) == (132, 0, 0)
    assert named["protocol"][10:12].to_list() == [4, 33]


def test_suricata_protocol_names(common_bundle, tmp_path):
    rows = score_all_rows(EXPORTERS / "suricata-protocols.json", common_bundle, tmp_path)
    assert rows["protocol"].to_list() == [6, 4, 89, 33, 47, 59, 136]
    assert not rows["community_id"].has_nulls()


def test_suricata_netflow_events_are_paired():
    path = EXPORTERS / "suricata-netflow.json"
    assert inspect_file(path)["rows"] == 2
    flows = read_flows(path, "common")[0].filter(~pl.col("#reply"))
    assert flows.select(*ENDPOINT_FIELDS, "src_packets", "dst_packets").rows() == [
        (CLIENT, 40000, SERVER, 80, 5, 3)
    ]


def test_zeek_history_q_has_a_syn():
    flows, _ = read_flows(EXPORTERS / "zeek-history-q.json", "common")
    assert flows["tcp_flags"].to_list() == [3, 6, 5]


@pytest.mark.parametrize(
    ("path", "format_name", "row_count", "first"),
    [
        ("logs/nested-eve-refused/logs", "aws-firewall", 10, "2026-01-02T08:00:00.040484"),
        ("tables/suricata-netflow-events/eve.json", "suricata", 30, "2026-01-02T08:00:00.620000"),
        ("tables/goflow2-taken-for-aws/flows.json", "goflow2", 40, "2026-01-02T08:00:00.150000"),
        ("tables/zeek-renamed-endpoints/conn.txt", "zeek", 40, "2026-01-02T08:00:00.933000"),
        ("tables/zui-duration-units/export.json", "zeek", 40, "2026-01-02T08:00:00.096000"),
        ("tables/zeek-cut-extra-columns/conn.cut.log", "zeek", 40, "2026-01-02T08:00:00.890000"),
    ],
)
def test_export_is_read_in_full_without_labels(common_bundle, path, format_name, row_count, first):
    file = inspect_file(INPUTS / path)
    assert (file["format"], file["rows"], file["skipped"]) == (format_name, row_count, 0)
    assert (file["first"], file["labels"]) == (f"{first}+00:00", {})
    assert {*ENDPOINT_FIELDS, "protocol", "duration"} <= set(file["common"])
    report = run_cli("score", INPUTS / path, "--model", common_bundle, "--json").parse_json()
    assert report["rows_scored"] == row_count


@pytest.mark.parametrize("options", [(), ("--label", "tunnel_parents   label   detailed-label")])
def test_joined_iot23_labels_are_split(options):
    labels = inspect_file(TABLES / "iot23-joined-label-csv/conn.csv", *options)["labels"]
    assert labels == {"benign": 50, "PartOfAHorizontalPortScan": 25, "DDoS": 25}


def test_zui_durations_have_units():
    path = TABLES / "zui-duration-units/export.json"
    seconds = dict(
        zip(pl.read_ndjson(path)["duration"], read_flows(path)[0]["duration"], strict=True)
    )
    assert [seconds[text] for text in ("1m2.467s", "418us", "4.938ms")] == [
        62.467,
        418e-6,
        4.938e-3,
    ]


def test_server_first_records_are_classified_like_client_first_ones():
    directory = TABLES / "nfdump-b-server-first"
    options = ("--features", "common", "--test", directory / "bidirectional.csv", "--name", "m")
    record = run_cli("train", directory / "train.log.gz", *options, "--json").parse_json()
    assert record["metrics"]["accuracy"] >= 0.9


def test_model_of_the_first_record_version_scores_with_a_note(common_bundle, idskit_home):
    idskit_home.mkdir()
    shutil.copy(FROZEN_DIRECTORY / "registry-0002-bundle-2/registry.sqlite3", idskit_home)

    def has_note(model):
        result = run_cli("score", EXPORTERS / "nprobe-default.flows", "--model", model, "--json")
        return "until it is retrained" in " ".join(result.parse_json()["files"][0]["notes"])

    assert (has_note("portable"), has_note(common_bundle)) == (True, False)
