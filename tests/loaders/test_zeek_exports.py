"""Zeek logs as `zeek-cut` and Zui export them."""

import json

import polars as pl
import pytest

from idskit.flows.parsing.durations import parse_unit_durations
from idskit_loaders.zeek import COLUMN_NAMES
from tests.support import read_flows, run_cli, write_input_file

CLIENT, SERVER = "192.0.2.10", "198.51.100.20"
ENDPOINTS = "id.orig_h id.orig_p id.resp_h id.resp_p"


def build_conn_records():
    """Return an unanswered scan of 60 ports, then three complete connections."""
    scan = "tcp - - - - S0 T F 0 S 1 44 0 0 -"
    session = "tcp ssl 1.250000 517 3100 SF T F 0 ShADadFf 9 997 8 3524 -"
    return [
        dict(
            zip(
                COLUMN_NAMES,
                f"{1_767_358_800 + index}.500000 CHhAvVGS1DHFjwGM{index} {CLIENT} {40000 + index} "
                f"{SERVER} {f'{100 + index} {scan}' if index < 60 else f'443 {session}'}".split(),
                strict=True,
            )
        )
        | {"vlan": "10", "inner_vlan": "-", "ip_proto": "6", "community_id": f"1:a{index}="}
        for index in range(63)
    ]


def write_cut(directory, names, option=""):
    """Write the columns `names` as zeek-cut does with `option`, and return the path."""
    header = "\t".join(names)
    headers = {
        "": [],
        "-m": [header],
        "-c": ["#separator \\x09", "#path\tconn", f"#fields\t{header}"],
    }
    lines = ["\t".join(record[name] for name in names) for record in build_conn_records()]
    return write_input_file(directory, "\n".join([*headers[option], *lines, ""]), f"cut{option}")


@pytest.mark.parametrize(
    "selection",
    [
        f"ts {ENDPOINTS} proto",
        f"ts {ENDPOINTS} proto service duration orig_bytes resp_bytes",  # as many as nfdump -q
        f"ts uid {ENDPOINTS} proto service duration orig_bytes resp_bytes conn_state",
        "ts id.orig_h id.resp_h id.resp_p proto duration orig_bytes resp_bytes",
        f"proto conn_state {ENDPOINTS} history ts",
        " ".join(COLUMN_NAMES).replace("local_resp ", ""),
        *(
            " ".join((*COLUMN_NAMES, *extras))
            for extras in (["vlan"], ["vlan", "inner_vlan"], ["community_id", "vlan", "inner_vlan"])
        ),
    ],
)
def test_cut_is_the_same_with_and_without_a_header(tmp_path, selection):
    names = selection.split()
    headerless, minimal, full = (
        read_flows(write_cut(tmp_path, names, option), "common") for option in ("", "-m", "-c")
    )
    for flows, _ in (headerless, minimal):
        assert flows.drop("#line").equals(full[0].drop("#line"))
    assert headerless[0].select("src", "dport", "protocol").row(-1) == (CLIENT, 443, 6)
    assert (headerless[1].rows, headerless[1].labels) == (63, {})


@pytest.mark.parametrize(
    "selection",
    [
        "ts id.orig_h id.resp_h id.resp_p proto orig_bytes resp_bytes",
        "ts id.orig_h id.resp_h id.resp_p duration orig_bytes resp_bytes",
        "ts id.orig_h id.resp_h id.resp_p orig_pkts resp_pkts",
        "ts id.orig_h id.resp_h id.resp_p proto conn_state",
        "ts id.orig_h id.resp_h id.resp_p proto history",
    ],
)
def test_analyzers_find_a_scan_in_a_cut(tmp_path, selection):
    path = write_cut(tmp_path, selection.split(), "-m")
    (incident,) = run_cli("score", path, "--json").parse_json()["incidents"]
    assert (incident["kind"], incident["sources"]) == ("port scan", [CLIENT])


def test_headerless_counts_are_ambiguous(tmp_path):
    path = write_cut(tmp_path, f"ts {ENDPOINTS} proto orig_pkts resp_pkts".split())
    run_cli("inspect", path).assert_failure("without a header", "-m or -c")


@pytest.mark.parametrize("header", ["#path\tweird\n#fields\tts\t{}", "ts\t{}\tname"])
def test_another_log_with_endpoints_is_not_a_conn_log(tmp_path, header):
    header = header.format(ENDPOINTS.replace(" ", "\t"))
    row = f"1767358800.5\t{CLIENT}\t40000\t{SERVER}\t80" + "\tbad_checksum" * ("name" in header)
    run_cli("inspect", write_input_file(tmp_path, f"{header}\n{row}\n")).assert_failure(
        "unrecognized"
    )


@pytest.mark.parametrize("file_type", ["ndjson", "json", "csv"])
def test_zui_export_of_several_logs(tmp_path, file_type):
    endpoints = {"orig_h": CLIENT, "orig_p": 40000, "resp_h": SERVER, "resp_p": 53}
    shared = {"ts": "2026-01-02T13:00:00.5Z", "uid": "C1", "id": endpoints, "proto": "udp"}
    counts = {"orig_pkts": 1, "orig_ip_bytes": 60, "resp_pkts": 1, "resp_ip_bytes": 90}
    records = [
        {"_path": "dns", **shared, "trans_id": 7, "query": "example.com", "qtype": 1},
        {"_path": "conn", **shared, "duration": "1m2.5s", "conn_state": "SF", **counts},
        {"_path": "files", **shared, "duration": "0s"},
        {"_path": "conn", **shared, "uid": "C2", "duration": "486us", "conn_state": "SF", **counts},
    ]
    text = {
        "ndjson": "".join(f"{json.dumps(record)}\n" for record in records),
        "json": json.dumps(records, separators=(",", ":")),
        "csv": pl.json_normalize(records).write_csv(),
    }[file_type]
    path = write_input_file(tmp_path, text)
    flows, stats = read_flows(path, "common")
    assert flows.select("dst", "duration").rows() == [(SERVER, 62.5), (SERVER, 0.000486)]
    assert stats.skipped == 0
    assert run_cli("score", path, "--json").parse_json()["analysis"]["records"]["dns"] == 1


def test_durations_with_units():
    expected = {"0s": 0, "1d3h": 97_200, "2m": 120, "2ms": 0.002, "1.5µs": 1.5e-6, "90ns": 9e-8}
    expected |= dict.fromkeys(["", "s", "5", "1s2m", "3 sec"])
    assert parse_unit_durations(pl.Series(list(expected))).to_list() == list(expected.values())


def test_headerless_times_near_1970_are_not_taken_for_durations(tmp_path):
    path = write_cut(tmp_path, f"ts {ENDPOINTS} proto".split())
    path.write_text(path.read_text().replace("1767358", ""))
    run_cli("inspect", path).assert_failure("without a header")
