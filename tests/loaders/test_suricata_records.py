"""The dns, http, tls and ssh events of Suricata's EVE log."""

import json
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from idskit_loaders import SAMPLE_DIRECTORY
from tests.loaders.record_support import read_records
from tests.support import read_decompressed_bytes, read_flows, write_input_file

CLIENT, SERVER = ("192.0.2.1", 50000), ("2001:0db8:0000:0000:0000:0000:0000:0007", 53)
EXPECTED_ENDPOINTS = ("192.0.2.1", 50000, "2001:db8::7", 53)
QUESTION = {"rrname": "a.example", "rrtype": "A"}
ANSWERS = [
    {"rrname": "a.example", "rrtype": "CNAME", "ttl": 5, "rdata": "b.example"},
    {"rrname": "b.example", "rrtype": "A", "ttl": 5, "rdata": "198.51.100.1"},
]
GROUPED = {"CNAME": ["b.example"], "SOA": [{"mname": "ns", "serial": 1}], "A": ["198.51.100.1"]}
V1_ANSWER = {"type": "answer", "rcode": "NOERROR"}
V2_ANSWER = V1_ANSWER | QUESTION | {"version": 2}
V3_REQUEST = {"version": 3, "type": "request", "rcode": "NOERROR", "queries": [QUESTION]}
V3_RESPONSE = V3_REQUEST | {"type": "response", "answers": ANSWERS}
EXPECTED_RESPONSE = ("a.example", 1, 0, ["b.example", "198.51.100.1"])


def make_event(event_type, body, source=CLIENT, destination=SERVER):
    return {
        "timestamp": "2024-05-01T12:00:00.000001+0200",
        "flow_id": 2**53 + 1,
        "event_type": event_type,
        **dict(zip(("src_ip", "src_port"), source, strict=True)),
        **dict(zip(("dest_ip", "dest_port"), destination, strict=True)),
        "proto": "UDP",
        event_type: body,
    }


def write_events(directory, events, suffix=""):
    content = "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)
    return write_input_file(directory, (content + suffix).encode())


@pytest.mark.parametrize("suffix", ["", "{truncated\n"], ids=["vectorized", "line-by-line"])
@pytest.mark.parametrize(
    ("body", "source", "expected"),
    [
        (QUESTION | {"type": "query"}, CLIENT, ("a.example", 1, None, None)),
        (QUESTION | {"type": "query", "rrtype": "NULL"}, CLIENT, ("a.example", 10, None, None)),
        (V1_ANSWER | ANSWERS[1], SERVER, ("b.example", None, 0, ["198.51.100.1"])),
        (
            V1_ANSWER | {"rrname": "example", "rrtype": "SOA", "ttl": 5},
            SERVER,
            (None, None, 0, None),
        ),
        (V1_ANSWER | {"rcode": "NXDOMAIN", "rrname": "a"}, SERVER, ("a", None, 3, None)),
        (V2_ANSWER | {"answers": ANSWERS, "grouped": GROUPED}, CLIENT, EXPECTED_RESPONSE),
        (V2_ANSWER | {"answers": ANSWERS}, SERVER, EXPECTED_RESPONSE),
        (V2_ANSWER | {"grouped": GROUPED}, CLIENT, EXPECTED_RESPONSE),
        (V3_REQUEST, CLIENT, ("a.example", 1, None, None)),
        (V3_RESPONSE, CLIENT, EXPECTED_RESPONSE),
        (V3_RESPONSE, SERVER, EXPECTED_RESPONSE),
    ],
)
def test_dns_formats(tmp_path, body, source, expected, suffix):
    event = make_event("dns", body | {"id": 9}, source, SERVER if source == CLIENT else CLIENT)
    records = read_records(write_events(tmp_path, [event], suffix))[0]["dns"]
    assert records.select("query", "query_type", "response_code", "answers").rows() == [expected]
    assert records.select("src", "sport", "dst", "dport").rows() == [EXPECTED_ENDPOINTS]
    assert records.select("id", "transaction_id").rows() == [(str(2**53 + 1), 9)]


@pytest.mark.parametrize(
    ("body", "source", "destination", "expected_client"),
    [
        (V2_ANSWER, ("192.0.2.1", 53), ("192.0.2.2", 53), "192.0.2.1"),
        (V3_RESPONSE, ("192.0.2.2", 53), ("192.0.2.1", 53), "192.0.2.1"),
        (V3_RESPONSE, ("192.0.2.1", 5353), ("224.0.0.251", 5353), "192.0.2.1"),
        (V3_RESPONSE, ("192.0.2.2", 5300), CLIENT, "192.0.2.1"),
        (V3_REQUEST, ("192.0.2.1", 53), ("192.0.2.2", 5300), "192.0.2.1"),
    ],
)
def test_dns_client_with_unusual_ports(tmp_path, body, source, destination, expected_client):
    records, _ = read_records(
        write_events(tmp_path, [make_event("dns", body, source, destination)])
    )
    assert records["dns"]["src"].to_list() == [expected_client]


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.text('a"\\/,:[]{} é', max_size=8) | st.just('"rdata":"x"'), min_size=1, max_size=4)
)
def test_answers_round_trip(tmp_path, answers):
    bodies = [{"answers": [{"rdata": text} for text in answers]}, {"grouped": {"TXT": answers}}]
    path = write_events(tmp_path, [make_event("dns", V2_ANSWER | body) for body in bodies])
    assert read_records(path)[0]["dns"]["answers"].to_list() == [answers, answers]


def test_http_tls_and_ssh_events(tmp_path):
    http = {"hostname": "a", "url": "/b", "http_user_agent": "c", "http_method": "GET"}
    certificate = {"subject": "CN=a", "issuerdn": "CN=b", "notafter": "2024-05-01T11:00:00"}
    events = [
        make_event("http", http | {"status": 401, "length": 9}),
        make_event("tls", {"sni": "a"}, SERVER, CLIENT),
        make_event("tls", certificate),
        make_event("tls", certificate | {"issuerdn": "CN=a"}),
        make_event("tls", certificate | {"notafter": "2024-05-01T09:00:00"}),
        make_event("alert", {}) | {"http": http, "dns": {"query": [QUESTION]}},
        make_event("ssh", {"client": {"proto_version": "2.0"}}),
    ]
    records, _ = read_records(write_events(tmp_path, events))
    assert records.keys() == {"http", "tls", "ssh"}
    assert [row[8:] for row in records["http"].rows()] == [("GET", "a", "/b", "c", None, 401)]
    assert records["tls"]["server_name"].to_list() == ["a", None, None, None]
    assert records["tls"]["is_certificate_invalid"].to_list() == [None, False, True, True]
    assert records["ssh"]["#row"].to_list() == [7]
    for frame in records.values():
        assert set(frame.select("src", "sport", "dst", "dport").rows()) == {EXPECTED_ENDPOINTS}


def test_malformed_event_is_counted_and_located(tmp_path):
    event = make_event("dns", V3_REQUEST)
    _, stats = read_records(write_events(tmp_path, [event, event | {"src_ip": None}]))
    assert (stats.tallies["DNS records"], stats.tallies["malformed DNS records"]) == (1, 1)
    assert stats.notes == ["Skipped malformed DNS records, first at line 2: no value for src."]


def test_events_after_the_head_are_read_and_flows_are_unchanged(tmp_path):
    flow_line = (SAMPLE_DIRECTORY / "suricata").read_text().splitlines()[0]
    events = [json.loads(flow_line)] * 2000 + [make_event("dns", V3_RESPONSE)]
    path = write_events(tmp_path, events)
    records, _ = read_records(path, block_bytes=100_000)
    assert records["dns"].select("#row", "query").rows() == [(2001, "a.example")]
    assert read_flows(path, record_sink=lambda table, frame: None)[0].equals(read_flows(path)[0])


def test_real_logs_match_an_independent_parser(real_data_directory):
    paths = sorted(real_data_directory.glob("**/*eve.json*"))
    paths += real_data_directory.parent.glob("cases/*/eve.json.gz")
    assert paths
    for path in paths:
        events = list(map(json.loads, read_decompressed_bytes(path).splitlines()))
        counts = Counter(event["event_type"] for event in events)
        records, _ = read_records(path)
        for table in ("dns", "http", "tls", "ssh"):
            assert len(records.get(table, ())) == counts[table], path
        if counts["dns"]:
            bodies = [event["dns"] for event in events if event["event_type"] == "dns"]
            answers = [[a["rdata"] for a in body.get("answers", ())] or None for body in bodies]
            assert records["dns"]["query"].to_list() == [body["rrname"] for body in bodies], path
            assert records["dns"]["answers"].to_list() == answers, path
