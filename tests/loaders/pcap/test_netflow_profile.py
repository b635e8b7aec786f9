"""Compare the NetFlow v2 profile with per-packet sums over the same flows."""

import struct
from collections import defaultdict
from functools import reduce
from ipaddress import ip_address
from operator import or_
from types import SimpleNamespace

import polars as pl
import pytest

from idskit.sdk.loaders import Profile
from idskit_loaders.pcap import meter
from tests.loaders.pcap.captures import (
    ACK,
    CLIENT_IPV4,
    CLIENT_IPV6,
    SERVER_IPV4,
    SERVER_IPV6,
    SYN,
    build_fragments,
    build_icmp,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
)
from tests.loaders.pcap.conversations import (
    assert_equal_columns,
    build_capture,
    generate_traffic,
    read_profile,
)

NETFLOW = Profile("netflow")
BIN_NAMES = [
    f"NUM_PKTS_{bounds}_BYTES"
    for bounds in ("UP_TO_128", "128_TO_256", "256_TO_512", "512_TO_1024", "1024_TO_1514")
]


def is_plain(frame):
    """Return whether `frame` is a whole TCP, UDP or ICMP packet without tags or IP options."""
    return frame[12:15] == b"\x08\0\x45" and frame[20:22] == b"\0\0" and frame[23] in (1, 6, 17)


def parse_packet(time, frame):
    protocol = frame[23]
    ports = struct.unpack_from("!HH", frame, 34) if protocol != 1 else (0, 0)
    return SimpleNamespace(
        time=time,
        protocol=protocol,
        sender=(str(ip_address(frame[26:30])), ports[0]),
        receiver=(str(ip_address(frame[30:34])), ports[1]),
        size=int.from_bytes(frame[16:18]) or len(frame) - 14,
        ttl=frame[22],
        flags=frame[47] * (protocol == 6),
        window=int.from_bytes(frame[48:50]) * (protocol == 6),
    )


def compute_row(packets):
    first, sizes = packets[0], [packet.size for packet in packets]
    inbound = [packet for packet in packets if packet.sender == first.sender]
    outbound = [packet for packet in packets if packet.sender != first.sender]
    row = {
        "FLOW_START_MILLISECONDS": first.time,
        "FLOW_END_MILLISECONDS": packets[-1].time,
        **dict(zip(("IPV4_SRC_ADDR", "L4_SRC_PORT"), first.sender, strict=True)),
        **dict(zip(("IPV4_DST_ADDR", "L4_DST_PORT"), first.receiver, strict=True)),
        "PROTOCOL": first.protocol,
        "LONGEST_FLOW_PKT": max(sizes),
        "MAX_IP_PKT_LEN": max(sizes),
        "SHORTEST_FLOW_PKT": min(sizes),
        "MIN_IP_PKT_LEN": min(sizes) if outbound else 0,
        "MIN_TTL": min((packet.ttl for packet in inbound[1:]), default=0),
        "MAX_TTL": max((packet.ttl for packet in inbound[1:]), default=0),
    }
    for prefix, members in (("", packets), ("CLIENT_", inbound), ("SERVER_", outbound)):
        row[f"{prefix}TCP_FLAGS"] = reduce(or_, (packet.flags for packet in members), 0)
    for side, members in (("IN", inbound), ("OUT", outbound)):
        row[f"{side}_PKTS"] = len(members)
        row[f"{side}_BYTES"] = sum(packet.size for packet in members)
        row[f"TCP_WIN_MAX_{side}"] = max((packet.window for packet in members), default=0)
    for name, low, high in zip(
        BIN_NAMES, (0, 128, 256, 512, 1024), (128, 256, 512, 1024, 1514), strict=True
    ):
        row[name] = sum(low < size <= high for size in sizes)
    return row


@pytest.mark.parametrize("batch_size", [1 << 17, 90])
def test_random_conversations_equal_per_packet_sums(monkeypatch, batch_size):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", batch_size)
    frames = [
        (time, frame[:22] + bytes([index * 37 % 256]) + frame[23:])  # vary the TTL
        for index, (time, frame) in enumerate(generate_traffic(4, 200, max_delay=0))
        if is_plain(frame)
    ]
    data = build_capture(frames)
    table, flows = read_profile(data, NETFLOW)
    default_flows = read_profile(data, None)[1]
    has_ports = pl.col("#protocol") != 1
    assert flows.filter(has_ports)["#id"].equals(default_flows.filter(has_ports)["#id"])

    first_frames, packet_lists, latest_lists = set(flows["#id"].cast(int)), [], defaultdict(list)
    for frame_number, (time, frame) in enumerate(frames, 1):
        packet = parse_packet(time, frame)
        key = packet.protocol, frozenset((packet.sender, packet.receiver))
        if frame_number in first_frames:
            latest_lists[key] = []
            packet_lists.append(latest_lists[key])
        latest_lists[key].append(packet)
    expected = pl.DataFrame(map(compute_row, packet_lists))
    assert {column.name for column in table.columns} == set(expected.columns)
    assert_equal_columns(flows, expected, expected.columns)


def test_size_bins_include_their_upper_bound():
    sizes = (128, 129, 256, 257, 512, 513, 1024, 1025, 1514, 1515)
    data = build_pcap([build_ip(build_udp(payload_bytes=size - 28)) for size in sizes])
    assert read_profile(data, NETFLOW)[1].select(BIN_NAMES).row(0) == (1, 2, 2, 2, 2)


def test_source_is_the_first_sender_and_icmp_types_share_a_flow():
    packets = [
        build_ip(build_tcp(80, 40000, SYN | ACK), SERVER_IPV4, CLIENT_IPV4),
        build_ip(build_icmp(3, 1)),
        build_ip(build_icmp(8), SERVER_IPV4, CLIENT_IPV4),
        *build_fragments(build_tcp(dport=81, payload_bytes=40), 24),
        build_ip(build_udp(), CLIENT_IPV6, SERVER_IPV6),
    ]
    table, flows = read_profile(build_pcap(packets), NETFLOW)
    names = ("IPV4_SRC_ADDR", "L4_DST_PORT", "IN_PKTS", "OUT_PKTS", "TCP_WIN_MAX_IN", "#icmp")
    assert flows.select(names).rows() == [
        (SERVER_IPV4, 40000, 1, 0, 512, None),
        (CLIENT_IPV4, 0, 1, 1, 0, 3 * 256 + 1),
        (CLIENT_IPV4, 81, 3, 0, 512, None),
    ]
    assert table.notes == ["Skipped 1 IPv6 packets: the NetFlow v2 columns are for IPv4."]
