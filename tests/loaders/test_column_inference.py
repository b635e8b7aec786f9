"""The types and roles that are inferred for the columns of a generic table."""

import gzip
import io
import sys

import numpy as np
import polars as pl
import pytest

import idskit
from idskit.contracts.loader import ReadOptions
from idskit.flows import limits
from idskit.flows.inputs.discovery import InputCollection
from tests.support import read_flows, run_cli, score_all_rows, write_input_file

ROW_COUNT = 300
RANDOM = np.random.default_rng(0)
INDICES = np.arange(ROW_COUNT)
CLASSES = RANDOM.choice(["Normal", "Normal", "DoS", "Scan"], ROW_COUNT)
IS_ATTACK = CLASSES != "Normal"
NOISE = RANDOM.integers(0, 900, ROW_COUNT)
UNIX_TIMES = 1.7e9 + RANDOM.uniform(0, 1e5, ROW_COUNT)
CLIENT_PORTS = RANDOM.integers(32768, 61000, ROW_COUNT)
TRAINING_OPTIONS = ("--label", "status", "--name", "m", "--set", "model.rounds=25", "--json")


def by_class(normal, dos, scan):
    return [{"Normal": normal, "DoS": dos, "Scan": scan}[name] for name in CLASSES]


def build_table(columns):
    return pl.DataFrame({"noise": NOISE, **columns, "status": CLASSES})


def infer_types(path, **options):
    """Return the name of each column's type, and the file's notes."""
    for file in InputCollection([path], ReadOptions(label="status", **options)):
        types = {column.name: type(column).__name__ for column in file.table.columns}
    return types, " ".join(file.table.notes)


# Column names of public data sets and exporters.
EXCLUDED_NAMES = {
    "a source port": "Scr_port, Src Pt, sPort, Sport, srcPort, tcp.srcport, L4_SRC_PORT, sp, "
    "sourceTransportPort, port_src, id.orig_p, client_port, Source Port Number",
    "a time": "sTime, eTime, ltime, timeFirst, StartTime, LastTime, Date first seen, ts, hour, "
    "frame.time_relative, Timestamp, FIRST_SWITCHED",
    "a row id": "pkSeqID, flowInd, seq, frame.number, udp.stream, Unnamed: 0, Flow ID, sIpId",
    "an address": "sIP, saddr, dmac, srcip, Scr_IP, Dst IP Addr",
    "a label": "class1, Label2, attackType, attack_cat, Attack_label, Target, is_malicious, "
    "ground_truth, detailedlabel, attackcat, classification",
}
FEATURE_NAMES = (
    "Des_port, dPort, Dst Pt, tcp.dstport, Scr_ip_bytes, Avg_user_time, is_sm_ips_ports, "
    "dst_host_same_src_port_rate, ct_dst_sport_ltm, dns_qclass, dns.qry.class, dstPortClassN, "
    "Protocol Type, Number, IPv, RunTime, Time_To_Live, type, seconds, transport, sTtl"
)


@pytest.mark.parametrize("reason", EXCLUDED_NAMES)
def test_names_that_exclude_a_column(tmp_path, reason):
    names = EXCLUDED_NAMES[reason].split(", ")
    path = write_input_file(tmp_path, build_table(dict.fromkeys(names, NOISE)).write_csv())
    _, notes = infer_types(path, format="table")
    assert [name for name in names if f"{name} ({reason})" not in notes] == []


def test_similar_names_of_features_are_kept(tmp_path):
    table = build_table(dict.fromkeys(FEATURE_NAMES.split(", "), NOISE))
    types, notes = infer_types(write_input_file(tmp_path, table.write_csv()), format="table")
    assert (set(types.values()), notes) == ({"Number", "Label"}, "")


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (UNIX_TIMES, "a time"),
        ((UNIX_TIMES * 1e9).astype(int), "a time"),
        (np.where(IS_ATTACK, UNIX_TIMES * 1e6, 0), "a time"),
        (UNIX_TIMES / 86_400 + 25_569, "a time"),
        (np.cumsum(RANDOM.random(ROW_COUNT)), "a time"),
        ([f" 2021 11:44:{value % 60:02}.0817" for value in NOISE], "a time"),
        ([f"{value % 28 + 1}-Apr-19" for value in NOISE], "a time"),
        ([f"{value % 60:02}:10.1" for value in NOISE], "a time"),
        (INDICES // 2, "a row id"),
        (INDICES % 150 * 3, "a row id"),
        (RANDOM.permutation(ROW_COUNT), "a row id"),
        (CLIENT_PORTS, "a source port"),
        (by_class("0", "0", "192.168.0.1"), "an address"),
        (by_class("fe80::1", "00-1B-44-11-3A-B7", "00:1b:44:11:3a:b7"), "an address"),
        (by_class("monday.pcap", "friday.pcap", "friday.pcap"), "a file name"),
        (by_class("normal", "DDoS", "Reconn"), "a label"),
    ],
)
def test_values_that_exclude_a_column(tmp_path, values, reason):
    _, notes = infer_types(write_input_file(tmp_path, build_table({"x": values}).write_csv()))
    assert f": x ({reason}). To train on one, pass --with" in notes


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        ("dst_port", INDICES + 1, "Number"),  # a port scan
        ("dport", CLIENT_PORTS, "Number"),
        ("bytes", np.sort(NOISE), "Number"),  # the file is sorted by it
        ("bytes", UNIX_TIMES.astype(int), "Number"),
        ("x", RANDOM.integers(0, 2**32, ROW_COUNT), "Number"),
        ("x", [*map(str, NOISE[1:]), "oops"], "Number"),
        ("x", np.where(IS_ATTACK, "unknown", NOISE.astype(str)), "Number"),
        ("x", by_class("1", "2", "?"), "Number"),
        ("x", by_class("1", "#N/A", "#DIV/0!"), "Number"),
        ("duration", [f"0:00:{value % 60:02}.5" for value in NOISE], "Number"),
        ("x", by_class("0", "0.0", "GET"), "Category"),
        ("x", by_class("443", "http", "domain"), "Category"),
        ("x", by_class("none", "none", "none"), "Category"),
        ("type", by_class("in", "out", "inweb"), "Category"),
    ],
)
def test_type_of_a_feature(tmp_path, name, values, expected_type):
    path = write_input_file(tmp_path, build_table({name: values}).write_csv())
    assert infer_types(path)[0][name] == expected_type
    assert read_flows(path, label="status")[1].rows == ROW_COUNT


def test_numbers_as_programs_format_them(tmp_path):
    expected = {"4.1 M": 4.1e6, "10G": 1e10, "12.5%": 0.125, "\u22125": -5, "1.5E+03": 1500}
    expected |= {"TRUE": 1, "0x1F": 31, "1:02:03.5": 3723.5, "1 day, 0:00:01": 86401, "5 m": None}
    table = build_table({"x": [*expected, *map(str, NOISE[len(expected) :])]})
    frame, stats = read_flows(write_input_file(tmp_path, table.write_csv()), label="status")
    assert frame["x"][: len(expected)].to_list() == list(expected.values())
    assert stats.notes == ["Some values of x are not numbers, and are read as null."]


@pytest.mark.parametrize("source", ["file", "gzip", "stdin", "json"])
def test_deciding_value_after_the_head(tmp_path, monkeypatch, source):
    row_count = limits.HEAD_BYTES // 8
    table = pl.DataFrame({"size": np.arange(row_count) % 7, "method": "0", "status": "normal"})
    table = pl.concat([table, pl.DataFrame({"size": 1, "method": "GET", "status": "xss"})])
    content = (table.write_ndjson() if source == "json" else table.write_csv()).encode()
    path = write_input_file(tmp_path, gzip.compress(content) if source == "gzip" else content)
    if source == "stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    frame, stats = read_flows("-" if source == "stdin" else path, label="status")
    assert (frame["method"][-1], stats.labels) == ("GET", {"benign": row_count, "xss": 1})
    assert stats.bytes == path.stat().st_size


def test_decimal_comma_after_the_head(tmp_path):
    head = "size;rate;status\n" + "1;0;normal\n" * (limits.HEAD_BYTES // 10)
    path = write_input_file(tmp_path, head + "2;8,553;dos\n3;0,25;dos\n")
    assert read_flows(path, label="status")[0]["rate"][-2:].to_list() == [8.553, 0.25]
    path.write_text(head + "2;8,553;dos\n")
    run_cli("inspect", path, "--label", "status").assert_failure("8,553 in rate is ambiguous")


def test_types_are_decided_over_all_files(tmp_path):
    table = build_table(
        {"method": by_class("16777217", "GET", "POST"), "size": np.where(IS_ATTACK, -1, NOISE)}
    ).with_columns(pl.col("size").cast(pl.String).replace("-1", "error"))
    (directory := tmp_path / "by-class").mkdir()
    for (name,), rows in table.group_by("status"):
        rows.with_columns(copy=pl.lit(name)).write_csv(directory / f"{name}.csv")
    record = run_cli("train", directory, *TRAINING_OPTIONS, "--without", "size").parse_json()
    assert record["columns"] == ["noise", "method"]
    verdicts = score_all_rows(directory / "Normal.csv", "m", tmp_path)["verdict"]
    assert set(verdicts) == {"benign"}
    assert "size" in run_cli("train", directory, *TRAINING_OPTIONS).parse_json()["columns"]


def test_repeated_header_in_another_order_is_no_row(tmp_path):
    table = build_table({"app": by_class("a", "b", "c")})
    path = write_input_file(tmp_path, table.write_csv() + table[table.columns[::-1]].write_csv())
    frame, stats = read_flows(path, label="status")
    assert (frame["noise"].to_list(), stats.skipped) == ([*NOISE, *NOISE], 0)


def test_label_copies_are_excluded_and_separating_features_are_kept(tmp_path):
    copies = {
        "bad": IS_ATTACK.astype(int),
        "code": by_class(0, 2, 1),
        "is_dos": by_class(0, 1, 0),
        "art": by_class("gut", "Flut", "Suche"),
        "detail": by_class("-", "syn flood", "port scan"),
        "category": by_class(7, 12, 12),
    }
    features = {
        "f0": by_class("tcp", "udp", "icmp"),
        "syn": IS_ATTACK.astype(int),
        "f1": NOISE + 1000 * IS_ATTACK,
        "f2": by_class(443, 80, 22),
        "f3": by_class("SF", "S0", "S0"),
        "type": NOISE % 3,
    }
    table = build_table(copies | features)
    path = write_input_file(tmp_path, table.write_csv())
    result = run_cli("train", path, *TRAINING_OPTIONS)
    assert result.parse_json()["columns"] == ["noise", *features]
    assert f"restate the label: {', '.join(copies)}. To train on one, pass --with" in result.stdout
    model = idskit.train(table.to_pandas(), name="m", label="status", with_columns=["bad"])
    assert "bad" in model.report.columns


def test_excluded_number_is_numeric_on_request(tmp_path):
    table = build_table({"Scr_port": CLIENT_PORTS + 4000 * IS_ATTACK - 28_000 * ~IS_ATTACK})
    path = write_input_file(tmp_path, table.write_csv())
    options = (*TRAINING_OPTIONS, "--with", "Scr_port", "--task", "binary")
    assert run_cli("train", path, *options).parse_json()["metrics"]["accuracy"] > 0.95
