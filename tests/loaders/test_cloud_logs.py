"""Flow logs of cloud providers and of goflow2, laid out as their documentation describes."""

import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest

from idskit_loaders.azure import connections, tuples
from tests.support import read_flows, run_cli, write_input_file

CLIENT, SERVER = "10.0.0.6", "198.51.100.20"
EPOCH = 1_767_358_800
COUNT_FIELDS = ("src_packets", "dst_packets", "src_ip_bytes", "dst_ip_bytes")
FLOW_FIELDS = ("src", "dport", "duration", *COUNT_FIELDS)


def format_time(second):
    return f"{datetime.fromtimestamp(EPOCH + second, UTC):%FT%T.%f}"


def format_json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def format_azure_log(flow_tuples, indent=None):
    groups = [{"rule": "1, a rule", "flowTuples": flow_tuples}]
    record = {"time": "2026-01-02T13:00:00Z", "flowRecords": {"flows": [{"flowGroups": groups}]}}
    return json.dumps({"records": [record]}, indent=indent)


def build_google_entry(second, source, destination, **payload):
    connection = {"src_ip": source[0], "src_port": source[1], "protocol": 6}
    connection |= {"dest_ip": destination[0], "dest_port": destination[1]}
    times = {"start_time": f"{format_time(second)}123Z", "end_time": f"{format_time(second + 2)}Z"}
    return {"jsonPayload": {"connection": connection, "reporter": "SRC", **times, **payload}}


def build_goflow2_record(second, source, destination, **fields):
    start = (EPOCH + second) * 10**9
    return {
        "type": "IPFIX",
        "time_flow_start_ns": start,
        "time_flow_end_ns": start + 2 * 10**9,
        "src_addr": source[0],
        "src_port": source[1],
        "etype": "IPv4",
        "proto": "TCP",
        "dst_addr": destination[0],
        "dst_port": destination[1],
        "packets": 1,
        "bytes": 44,
        **fields,
    }


def build_netflow_event(second, source, destination, packets=1, flags="02"):
    times = {"start": f"{format_time(second)}+0000", "end": f"{format_time(second + 2)}+0000"}
    return {
        "flow_id": second,
        "event_type": "netflow",
        "proto": "TCP",
        "tcp": {"tcp_flags": flags},
        "src_ip": source[0],
        "src_port": source[1],
        "dest_ip": destination[0],
        "dest_port": destination[1],
        "netflow": {"pkts": packets, "bytes": 60 * packets, **times},
    }


def read_biflows(directory, text, fields=FLOW_FIELDS):
    flows, _ = read_flows(write_input_file(directory, text), "common")
    return (flows.filter(~pl.col("#reply")) if "#reply" in flows else flows).select(fields).rows()


def format_port_scan(log_type):
    """Return a log in which CLIENT probes 100 ports of SERVER, and gets no reply."""
    probes = [(port, (CLIENT, 40000), (SERVER, port)) for port in range(1, 101)]
    if suffix := {"nsg-1": "T,I,D", "nsg-2": "T,I,D,B,,,,", "vnet": "6,I,D,NX,0,0,0,0"}.get(
        log_type
    ):
        return format_azure_log(
            [f"{EPOCH + port},{CLIENT},{SERVER},40000,{port},{suffix}" for port, _, _ in probes]
        )
    build_record = {
        "google-vpc": lambda *probe: build_google_entry(*probe, packets_sent="1", bytes_sent="0"),
        "goflow2": lambda *probe: build_goflow2_record(*probe, tcp_flags=2),
        "suricata": build_netflow_event,
        "aws-firewall": lambda *probe: {"firewall_name": "a", "event": build_netflow_event(*probe)},
    }[log_type]
    return format_json_lines(build_record(*probe) for probe in probes)


@pytest.mark.parametrize(
    "log_type", ["nsg-1", "nsg-2", "vnet", "google-vpc", "goflow2", "suricata", "aws-firewall"]
)
def test_analyzers_and_common_model_read_a_scan(
    train_cached_bundle, synthetic_logs, tmp_path, log_type
):
    path = write_input_file(tmp_path, format_port_scan(log_type))
    (incident,) = run_cli("score", path, "--json").parse_json()["incidents"]
    assert (incident["kind"], incident["flows"]) == ("port scan", 100)
    assert (incident["sources"], incident["targets"]) == ([CLIENT], [SERVER])
    bundle = train_cached_bundle(synthetic_logs[0], "--features", "common")
    result = run_cli("score", path, "--model", bundle, "--json")
    if log_type == "nsg-1":
        result.assert_failure("cannot provide", "--without", exit_status=3)
    else:
        assert result.parse_json()["rows_scored"] == 100


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("scale", "allowed", "no_counts"), [(1, "T,O,A,{}", ",,,"), (1000, "6,O,{},NX", "0,0,0,0")]
)
def test_azure_tuples_of_a_connection_are_one_flow(tmp_path, indent, scale, allowed, no_counts):
    def format_tuple(second, sport, state, counts=no_counts):
        endpoints = f"{CLIENT},{SERVER},{sport},443"
        return f"{(EPOCH + second) * scale},{endpoints},{allowed.format(state)},{counts}"

    flow_tuples = [
        format_tuple(0, 50000, "B"),
        format_tuple(1, 50001, "E", "1,66,1,66"),  # it began in an earlier file
        format_tuple(300, 50000, "C", "10,1140,20,2280"),
        format_tuple(310, 50000, "E", "2,128,1,64"),
        format_tuple(310, 50000, "B"),  # the port is reused
        format_tuple(311, 50000, "E", "3,342,0,0"),
        format_tuple(312, 50002, "B"),
    ]
    path = write_input_file(tmp_path, format_azure_log(flow_tuples, indent))
    flows, stats = read_flows(path, "common")
    assert flows.select(FLOW_FIELDS).rows() == [
        (CLIENT, 443, 310, 12, 21, 1100, 2050),
        (CLIENT, 443, 0, 1, 1, 52, 52),
        (CLIENT, 443, 1, 3, 0, 300, 0),
    ]
    assert flows["start"][0] == datetime.fromtimestamp(EPOCH, UTC)
    assert (stats.tallies, list(stats.skipped_by_cause)) == (
        {"flow tuples": 7},
        ["no value for src_packets"],
    )


def test_azure_counts_do_not_depend_on_chunk_boundaries(tmp_path, monkeypatch):
    rng, timed_tuples = random.Random(0), []
    for sport in range(50000, 50040):
        start, endpoints = EPOCH + rng.randrange(60), f"{CLIENT},{SERVER},{sport},443,T,O,A"
        timed_tuples += [
            f"{start},{endpoints},B,,,,",
            f"{start + 9},{endpoints},E,{sport},9000,1,54",
        ]
    path = write_input_file(tmp_path, format_azure_log(sorted(timed_tuples)))
    expected = read_flows(path)[0].drop("#row").sort("src_port")
    assert expected["packets_sent"].to_list() == list(range(50000, 50040))
    monkeypatch.setattr(tuples, "CHUNK_BYTES", 333)
    assert read_flows(path)[0].drop("#row").sort("src_port").equals(expected)
    monkeypatch.setattr(connections, "MAX_OPEN_CONNECTION_COUNT", 2)
    assert read_flows(path)[0]["packets_sent"].sum() == expected["packets_sent"].sum()


def test_malformed_and_truncated_azure_tuples_are_skipped(tmp_path):
    valid = f"{EPOCH},{CLIENT},{SERVER},50000,443,T,O,A,E,1,66,1,6600"
    text = format_azure_log([valid, f"{EPOCH},{CLIENT}", valid.replace(",66,", ",6x,"), valid])
    _, stats = read_flows(write_input_file(tmp_path, text[: text.rindex("00")]))
    counts = {cause: rows.count for cause, rows in stats.skipped_by_cause.items()}
    assert (stats.rows, counts) == (1, {"a malformed flow tuple": 2, "a truncated flow tuple": 1})


@pytest.mark.parametrize("layout", ["lines", "array", "payloads"])
def test_google_records_are_paired_and_get_ip_bytes(tmp_path, layout):
    client, server = (CLIENT, 40000), (SERVER, 9200)
    dropped = {"packets_dropped": "2", "bytes_dropped": "0", "throughput_inclusion": "EXCLUDED"}
    entries = [
        build_google_entry(0, server, client, packets_sent="7", bytes_sent="1776"),
        build_google_entry(1, client, server, packets_sent="5", bytes_sent="100"),
        build_google_entry(5, client, (SERVER, 23), **dropped),
        build_google_entry(5, client, server, **dropped | {"throughput_inclusion": "INCLUDED"}),
    ]
    text = {
        "lines": format_json_lines(entries),
        "array": json.dumps(entries, indent=2),
        "payloads": format_json_lines(entry["jsonPayload"] for entry in entries),
    }[layout]
    assert read_biflows(tmp_path, text) == [
        (CLIENT, 9200, 3, 5, 7, 100 + 5 * 52, 1776 + 7 * 52),
        (CLIENT, 23, 2, 2, 0, 2 * 52, 0),
    ]


def test_goflow2_versions_and_sflow(tmp_path):
    client, server = (CLIENT, 40000), (SERVER, 443)
    version_2 = [
        build_goflow2_record(0, client, server, packets=5, bytes=500),
        build_goflow2_record(1, server, client, packets=3, bytes=900),
        build_goflow2_record(5, client, (SERVER, 22), type="SFLOW_5", bytes=1518),
        build_goflow2_record(6, client, server, etype="ARP"),
    ]
    assert read_biflows(tmp_path, format_json_lines(version_2)) == [
        (CLIENT, 443, 3, 5, 3, 500, 900),
        (CLIENT, 22, 2, 1, 0, 1500, 0),
    ]
    version_1 = {"Type": "NETFLOW_V5", "TimeFlowStart": EPOCH, "TimeFlowEnd": EPOCH + 4}
    version_1 |= {"TimeFlowStartMs": 0, "TimeFlowEndMs": 0, "Bytes": 56, "Packets": 1, "Proto": 1}
    version_1 |= {"SrcAddr": CLIENT, "DstAddr": SERVER, "SrcPort": 0, "DstPort": 771, "Etype": 2048}
    assert read_biflows(
        tmp_path, format_json_lines([version_1]), ("duration", "protocol", "icmp")
    ) == [(4, 1, 3 * 256 + 3)]


@pytest.mark.parametrize("leading_event_count", [0, 3000])
@pytest.mark.parametrize("has_flow_events", [False, True])
def test_suricata_flow_is_counted_once(tmp_path, has_flow_events, leading_event_count):
    client, server = (CLIENT, 50051), (SERVER, 50052)
    request = build_netflow_event(0, client, server, 5, "1b")
    events = [request, build_netflow_event(0, server, client, 3, "1b")]
    if has_flow_events:
        counts = {"pkts_toserver": 5, "pkts_toclient": 3, "bytes_toserver": 300}
        flow = request["netflow"] | counts | {"bytes_toclient": 180}
        events.append({**request, "event_type": "flow", "flow": flow, "netflow": None})
    other_event = {"event_type": "anomaly", "flow_id": 1, "dest_ip": SERVER, "text": "x" * 100}
    text = format_json_lines([other_event] * leading_event_count + events)
    assert read_biflows(tmp_path, text) == [(CLIENT, 50052, 2, 5, 3, 5 * 46, 3 * 46)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5 vpc-0a1b2c3d eni-0a1b2c3d 10.0.0.6 10.0.0.7 40000 22 6 OK\n", "field names"),
        ("---\njsonPayload:\n  reporter: SRC\nlogName: vpc_flows\n", "--format=json"),
        ("type=IPFIX time_received_ns=1 sequence_num=2\n", "-format json"),
        ("src_addr,dst_addr,bytes,packets\n10.0.0.6,10.0.0.7,40,1\n", "unrecognized format"),
        (
            '{"jsonPayload":{"connection":{"src_ip":"10.0.0.6"},"disposition":"DENIED"}}\n',
            "unrecognized format",
        ),
    ],
)
def test_similar_file_is_refused(tmp_path, text, expected):
    run_cli("inspect", write_input_file(tmp_path, text)).assert_failure(expected)


def test_labeled_json_table_with_two_eve_keys_is_a_table(tmp_path):
    records = [{"flow_id": index, "dest_ip": SERVER, "size": 9, "y": "benign"} for index in (1, 2)]
    path = write_input_file(tmp_path, format_json_lines(records))
    (file,) = run_cli("inspect", path, "--label", "y", "--json").parse_json()["files"]
    assert file["format"] == "table"
