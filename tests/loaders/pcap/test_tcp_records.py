"""HTTP, TLS and transmission records from captures."""

from itertools import permutations
from unittest.mock import patch

import pytest

from idskit_loaders.pcap.application import tls
from tests.loaders.pcap.captures import (
    CLIENT_IPV4,
    SERVER_IPV4,
    build_ethernet,
    build_ip,
    build_pcap,
    build_tcp,
)
from tests.loaders.pcap.payloads import (
    CLIENT_PORT,
    HTTP_REQUEST,
    SERVER_HELLO,
    build_client_hello,
    build_hello_message,
    build_packet,
    build_segments,
    build_server_flight,
    build_tls_record,
    read_records,
)

CONNECTION_NAMES = ("src", "sport", "dst", "dport")
REQUEST_NAMES = ("method", "uri", "host", "user_agent", "request_bytes")


def read_server_names(packets):
    return read_records(build_pcap(packets)).tls["server_name"].to_list()


def test_http_request_and_final_response_have_the_client_as_source():
    packets = [
        build_packet(HTTP_REQUEST, 54321),
        build_packet(b"HTTP/1.1 100 Continue\r\n\r\n", 54321, is_reply=True),
        build_packet(b"HTTP/1.0 404 Not Found\r\n\r\n", 54321, is_reply=True, seq=25),
    ]
    records = read_records(build_pcap(packets)).http
    assert set(records[CONNECTION_NAMES].rows()) == {(CLIENT_IPV4, CLIENT_PORT, SERVER_IPV4, 54321)}
    assert records.select(*REQUEST_NAMES, "status_code").rows() == [
        ("POST", "/a?b", "h.test", "u/1", 7, None),
        (None, None, None, None, None, 404),
    ]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b"GET /a HTTP/1.0\r\n\r\nx\nHost: body\r\n", ("GET", "/a", None, None, None)),
        (b"GET /a HTTP/1.0\n\nx\nHost: body\n", ("GET", "/a", None, None, None)),
        (b"GET /a b HTTP/1.1\nhOST:\th \nX-Host: x\n", ("GET", "/a b", "h", None, None)),
        (b"GET /\xff HTTP/1.1\r\nUser-Agent: \0\t1", ("GET", r"/\xff", None, r"\x00\x091", None)),
        (b"GET /truncated", ("GET", "/truncated", None, None, None)),
        (b"GET /a HTT", ("GET", "/a", None, None, None)),
        (b"PUT / HTTP/1.1\r\nContent-Length: -1\r\n", ("PUT", "/", None, None, None)),
        (b"PUT / HTTP/1.1\r\nContent-Length: " + b"9" * 19, ("PUT", "/", None, None, None)),
        (b"CONNECT h:443 HTTP/1.1\r\n\r\n", ("CONNECT", "h:443", None, None, None)),
    ],
)
def test_http_request_fields(payload, expected):
    result = read_records(build_pcap([build_packet(payload, 80)]))
    assert result.http[REQUEST_NAMES].rows() == [expected]


@pytest.mark.parametrize(
    "payload", [b"GET key\r\n", b"OPTIONS sip:a SIP/2.0\r\n", b"POSTAL /", b"HTTP/1.1 20", b"GET"]
)
def test_other_text_is_not_http(payload):
    assert read_records(build_pcap([build_packet(payload, 80)])).http.is_empty()


@pytest.mark.parametrize(
    ("table", "payload"), [("http", HTTP_REQUEST), ("tls", build_client_hello())]
)
def test_retransmission_gives_no_record(table, payload):
    first, second = (build_packet(payload, 80, seq=seq) for seq in (0, len(payload)))
    result = read_records(build_pcap([(0, first), (1, first), (2, second), (500, first)]))
    assert [row[0] for row in result.rows[table]] == [1, 3, 4]


def test_ethernet_padding_is_not_payload():
    frame = build_ethernet(build_packet(b"GET /", 80)) + b"padding"
    assert read_records(build_pcap([frame], 1)).http["uri"].to_list() == ["/"]


@pytest.mark.parametrize(("name", "expected"), [(b"a\xff.test", r"a\xff.test"), (None, None)])
def test_server_name_after_http_connect(name, expected):
    request = b"CONNECT h:443 HTTP/1.1\r\n\r\n"
    hello = build_packet(build_client_hello(name), 3128, seq=len(request))
    assert read_server_names([build_packet(request, 3128), hello]) == [expected]


@pytest.mark.parametrize("seq", [1, -1000], ids=["plain", "sequence wraparound"])
def test_hello_spans_reordered_and_repeated_segments(seq):
    first, *others = build_segments(build_client_hello(padding_bytes=1800), 700, seq=seq)
    for segments in permutations([first, *others]):
        assert read_server_names([first, *segments]) == ["s.test"]


def test_hello_spans_tls_records():
    message = build_hello_message()
    stream = build_tls_record(message[:-3]) + build_tls_record(message[-3:])
    assert read_server_names(build_segments(stream, 1400)) == ["s.test"]


@pytest.mark.parametrize(
    "packets",
    [
        build_segments(build_client_hello(padding_bytes=1800), 700)[::2],
        build_segments(build_client_hello(padding_bytes=tls.MAX_STREAM_BYTES), 1400),
        build_segments(build_client_hello(padding_bytes=10 * tls.MAX_STREAM_SEGMENTS), 10),
        build_segments(build_client_hello(b"a" * 256), 1400),
    ],
    ids=["lost segment", "byte limit", "segment limit", "name length"],
)
def test_unparsed_hello_is_counted_and_gives_no_record(packets):
    result = read_records(build_pcap(packets))
    assert result.tls.is_empty()
    assert result.tallies[tls.UNPARSED_HELLO_COUNTER] == 1


def test_oldest_stream_is_evicted():
    streams = [build_segments(build_client_hello(), 60, port) for port in (1, 2, 3)]
    packets = [packet for segments in zip(*streams, strict=True) for packet in segments]
    with patch.object(tls, "MAX_OPEN_STREAMS", 2):
        result = read_records(build_pcap(packets))
    assert result.tls["dport"].to_list() == [2, 3]
    assert result.tallies[tls.UNPARSED_HELLO_COUNTER] == 1


@pytest.mark.parametrize("segment_bytes", [20, len(SERVER_HELLO), 1400])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, False),
        ({"has_version": False}, False),
        ({"expiry": b"99991231235959Z"}, False),
        ({"expiry": b"231114221321Z"}, False),  # 1 second after START_TIMESTAMP
        ({"expiry": b"231114221319Z"}, True),
        ({"expiry": b"990101000000Z"}, True),
        ({"issuer": b"leaf"}, True),
    ],
)
def test_certificate_validity(fields, expected, segment_bytes):
    packets = build_segments(build_server_flight(**fields), segment_bytes, is_reply=True)
    records = read_records(build_pcap(packets)).tls
    assert records.select(*CONNECTION_NAMES, "server_name", "is_certificate_invalid").rows() == [
        (CLIENT_IPV4, CLIENT_PORT, SERVER_IPV4, 443, None, expected)
    ]


@pytest.mark.parametrize(
    "stream",
    [
        SERVER_HELLO + build_tls_record(b"\1", 20) + build_tls_record(bytes(50), 23),
        build_server_flight(expiry=b"99991231240000Z"),
        build_server_flight(expiry=b"\xff" * 13),
    ],
    ids=["TLS 1.3", "expiry out of range", "binary expiry"],
)
def test_no_record_without_a_readable_certificate(stream):
    assert read_records(build_pcap(build_segments(stream, 1400, is_reply=True))).tls.is_empty()


def test_certificate_after_a_warning_alert():
    stream = build_tls_record(b"\1\x70", 21) + build_server_flight(issuer=b"leaf")
    records = read_records(build_pcap(build_segments(stream, 60, is_reply=True))).tls
    assert records["is_certificate_invalid"].to_list() == [True]


def test_one_transmission_per_second_with_client_payload():
    data, keepalive = build_packet(b"xx", 443), build_packet(b"x", 443)
    reply = build_packet(b"xx", 443, is_reply=True)
    packets = [(0, data), (0.9, data), (1, data), (2, keepalive), (3, reply), (4, data)]
    result = read_records(build_pcap(packets, snap_length=40))
    assert result.transmissions["#row"].to_list() == [1, 3, 6]


@pytest.mark.parametrize("ports", [(1025, 8080), (50000, 4444), (8080, 443)])
def test_transmission_client_is_chosen_by_port(ports):
    packets = [build_ip(build_tcp(*pair, payload_bytes=2)) for pair in (ports, ports[::-1])]
    assert read_records(build_pcap(packets)).transmissions["sport", "dport"].rows() == [ports]
