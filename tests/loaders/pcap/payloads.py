"""Builders for DNS, HTTP and TLS packets, and a helper that reads their records."""

import struct
from ipaddress import ip_address
from types import SimpleNamespace

import polars as pl

from idskit.sdk.loaders import RECORD_SCHEMAS, ReadOptions
from idskit_loaders.pcap import PcapLoader
from tests.loaders.pcap.captures import (
    CLIENT_IPV4,
    COLUMN_NAMES,
    SERVER_IPV4,
    build_ip,
    build_tcp,
    build_udp,
    create_source,
)

CLIENT_PORT = 40000
HTTP_REQUEST = b"POST /a?b HTTP/1.1\r\nHost: h.test\r\nUser-Agent: u/1\r\nContent-Length: 7\r\n\r\n"


def read_records(data, **options):
    """Return the record tables, flows and counters of the capture `data`."""
    frames = {name: [schema.to_frame()] for name, schema in RECORD_SCHEMAS.items()}

    def add_records(table_name, frame):
        assert frame.schema == RECORD_SCHEMAS[table_name]
        frames[table_name].append(frame)

    table = PcapLoader().open(create_source(data), ReadOptions(record_sink=add_records, **options))
    flows = [row for batch in table.read(COLUMN_NAMES) for row in batch.frame.rows()]
    tables = {name: pl.concat(parts) for name, parts in frames.items()}
    return SimpleNamespace(
        **tables,
        rows={name: records.rows() for name, records in tables.items()},
        flows=flows,
        tallies=table.tallies,
    )


def build_packet(
    payload, port, *, is_reply=False, seq=0, is_udp=False, hosts=(CLIENT_IPV4, SERVER_IPV4)
):
    """Return an IP packet with `payload` between CLIENT_PORT and the server's `port`."""
    ports = (port, CLIENT_PORT) if is_reply else (CLIENT_PORT, port)
    protocol, header = build_udp(*ports) if is_udp else build_tcp(*ports, seq=seq % (1 << 32))
    return build_ip((protocol, header + payload), *(hosts[::-1] if is_reply else hosts))


def build_segments(stream, segment_bytes, port=443, seq=0, **options):
    return [
        build_packet(stream[offset : offset + segment_bytes], port, seq=seq + offset, **options)
        for offset in range(0, len(stream), segment_bytes)
    ]


def prefix_length(data, length_bytes):
    return len(data).to_bytes(length_bytes) + data


def encode_name(*labels):
    return b"".join(prefix_length(label, 1) for label in labels) + b"\0"


def build_dns(name=b"\1a\4test\0", query_type=1, *, response_code=None, answers=()):
    """Return a DNS message with transaction id 7. It is a response if it has a `response_code`."""
    flags = 0x0100 if response_code is None else 0x8180 | response_code
    header = struct.pack("!6H", 7, flags, 1, len(answers), 0, 0)
    return header + name + struct.pack("!HH", query_type, 1) + b"".join(answers)


def build_answer(answer_type, data, name=b"\xc0\x0c"):
    return name + struct.pack("!HHI", answer_type, 1, 60) + prefix_length(data, 2)


def build_address_answer(address, **options):
    return build_answer(28 if ":" in address else 1, ip_address(address).packed, **options)


def build_tls_record(content, content_type=22):
    return bytes([content_type, 3, 3]) + prefix_length(content, 2)


def build_hello_message(server_name=b"s.test", padding_bytes=0):
    """Return a ClientHello message whose server name follows an extension of `padding_bytes`."""
    extensions = b"\0\x15" + prefix_length(bytes(padding_bytes), 2)
    if server_name is not None:
        name_list = prefix_length(b"\0" + prefix_length(server_name, 2), 2)
        extensions += b"\0\0" + prefix_length(name_list, 2)
    fields = b"\3\3" + bytes(32) + prefix_length(bytes(32), 1) + b"\0\2\x13\1" + b"\1\0"
    return b"\1" + prefix_length(fields + prefix_length(extensions, 2), 3)


def build_client_hello(server_name=b"s.test", padding_bytes=0):
    return build_tls_record(build_hello_message(server_name, padding_bytes))


def encode_der(tag, content):
    length = bytes([len(content)]) if len(content) < 128 else b"\x82" + len(content).to_bytes(2)
    return bytes([tag]) + length + content


SERVER_HELLO = build_tls_record(b"\2" + prefix_length(b"\3\3" + bytes(33) + b"\xc0\x2f\0", 3))


def build_server_flight(issuer=b"ca", subject=b"leaf", expiry=b"400101000000Z", has_version=True):
    """Return a ServerHello record and a Certificate record."""
    expiry_element = encode_der(0x17 if len(expiry) == 13 else 0x18, expiry)
    validity = encode_der(0x17, b"000101000000Z") + expiry_element
    fields = b"\xa0\3\2\1\2" * has_version + b"\2\1\1"
    for content in (b"", issuer, validity, subject, bytes(300)):
        fields += encode_der(0x30, content)
    chain = prefix_length(prefix_length(encode_der(0x30, encode_der(0x30, fields)), 3), 3)
    return SERVER_HELLO + build_tls_record(b"\x0b" + prefix_length(chain, 3))


DNS_RESPONSE = build_dns(
    response_code=0,
    answers=[build_address_answer("192.0.2.1"), build_address_answer("2001:db8::1")],
)
# The payload and `build_packet` options of one valid message of each type.
SAMPLE_MESSAGES = (
    (build_dns(), {"port": 53, "is_udp": True}),
    (DNS_RESPONSE, {"port": 53, "is_udp": True, "is_reply": True}),
    (prefix_length(DNS_RESPONSE, 2) * 2, {"port": 53, "is_reply": True}),
    (HTTP_REQUEST, {"port": 80}),
    (b"HTTP/1.1 200 OK\r\n\r\n", {"port": 80, "is_reply": True}),
    (build_client_hello(padding_bytes=40), {"port": 443}),
    (build_server_flight(), {"port": 443, "is_reply": True}),
)


def assert_valid_records(result):
    """Assert the invariants that hold for the records of any capture."""
    for table_name, rows in result.rows.items():
        for row in rows:
            frame_number, _, *connection = row[:8]
            assert 1 <= frame_number <= result.tallies["packets"], table_name
            assert None not in connection, table_name
            texts = [value for value in row if isinstance(value, str)]
            assert all(text.isascii() and text.isprintable() for text in texts), table_name
