"""Decoding of link, IP and transport headers, and formatting of addresses."""

import struct
from ipaddress import IPv6Address

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idskit_loaders.pcap import addresses, meter
from tests.loaders.pcap.captures import (
    CLIENT_IPV4,
    CLIENT_IPV6,
    SERVER_IPV4,
    SERVER_IPV6,
    SYN,
    build_ethernet,
    build_extension_header,
    build_fragments,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    read_capture,
)

COUNTER_COLUMNS = ("src_packets", "src_ip_bytes", "src_payload_bytes")
MPLS_LABELS = b"\0\1\0\x40\0\2\1\x40"


def build_encapsulations(packet):
    """Return (link type, frame) pairs that contain `packet` under each supported link header."""
    is_ipv4 = packet[0] >> 4 == 4
    ether_type = b"\x08\x00" if is_ipv4 else b"\x86\xdd"
    family = 2 if is_ipv4 else 30
    return [
        (1, build_ethernet(packet) + bytes(10)),
        (1 | 0x24000000, build_ethernet(packet) + b"fcs!"),
        (1, build_ethernet(packet, tags=b"\x88\xa8\0\5\x81\0\0\6")),
        (1, build_ethernet(MPLS_LABELS + packet, ether_type=0x8847, tags=b"\x81\0\0\6")),
        (1, build_ethernet(MPLS_LABELS + bytes(4) + build_ethernet(packet), ether_type=0x8847)),
        (
            1,
            build_ethernet(
                b"\x11\0\0\1\0\0\0" + (b"\x21" if is_ipv4 else b"\x57") + packet, ether_type=0x8864
            ),
        ),
        (1, build_ethernet(b"\xaa\xaa\3\0\0\0" + ether_type + packet, ether_type=len(packet) + 8)),
        (113, bytes(14) + ether_type + packet),
        (276, ether_type + bytes(18) + packet),
        (104, b"\x0f\0" + ether_type + packet),
        (219, MPLS_LABELS + packet),
        (0, struct.pack("<I", family) + packet),
        (108, struct.pack(">I", family) + packet),
        *((link_type, packet) for link_type in (12, 14, 101, 228 if is_ipv4 else 229)),
    ]


@pytest.mark.parametrize(
    ("src", "dst", "ip_bytes"), [(CLIENT_IPV4, SERVER_IPV4, 57), (CLIENT_IPV6, SERVER_IPV6, 77)]
)
def test_flow_is_independent_of_link_layer(src, dst, ip_bytes):
    for link_type, frame in build_encapsulations(
        build_ip(build_tcp(payload_bytes=5, option_bytes=12), src, dst)
    ):
        rows = read_capture(build_pcap([frame], link_type)).select_rows(
            "src", "sport", "dst", "dport", *COUNTER_COLUMNS
        )
        assert rows == [(src, 40000, dst, 80, 1, ip_bytes, 5)], (link_type, frame)


def test_every_packet_is_counted_once():
    valid_frame = build_ethernet(build_ip(build_tcp()))
    result = read_capture(
        build_pcap(
            [
                build_ethernet(build_ip(build_tcp()), ether_type=0x0806),
                build_ethernet(b"\x42\x42\3" + bytes(35), ether_type=38),
                *(valid_frame[:size] for size in (0, 10, 20, 47)),
                build_ethernet(
                    build_ip(build_extension_header(0, build_tcp()), CLIENT_IPV6, SERVER_IPV6)
                )[:58],
                build_ethernet(build_ip(build_tcp(), length=19)),
                build_ethernet(build_ip(build_tcp()), ether_type=0x86DD),
                valid_frame,
            ],
            link_type=1,
        )
    )
    assert result.tallies == {
        "packets": 10,
        "packets in flows": 1,
        "packets that are not IP": 2,
        "packets too short to decode": 5,
        "packets with an invalid IP header": 2,
    }
    assert result.select_rows("id") == [("10",)]
    assert "5 of 10" in result.notes[0]


def test_sizes_use_ip_length_and_fall_back_to_wire_length():
    packets = [
        build_ip(build_tcp(1, payload_bytes=1000, option_bytes=20), option_bytes=8),
        build_ip(build_tcp(2, payload_bytes=70_000), length=0),
        build_ip(build_tcp(3, payload_bytes=70_000), CLIENT_IPV6, SERVER_IPV6, length=0),
    ]
    result = read_capture(build_pcap(map(build_ethernet, packets), link_type=1, snap_length=68))
    assert result.select_rows(*COUNTER_COLUMNS) == [
        (1, 1068, 1000),
        (1, 70_040, 70_000),
        (1, 70_060, 70_000),
    ]


def test_ipv6_extension_headers_are_skipped():
    inner_headers = build_extension_header(
        51, build_extension_header(60, build_udp(payload_bytes=3)), b"\4" + bytes(22)
    )
    packet = build_ip(
        build_extension_header(0, build_extension_header(43, inner_headers, b"\2" + bytes(22))),
        CLIENT_IPV6,
        SERVER_IPV6,
    )
    assert read_capture(build_pcap([packet])).select_rows(
        "protocol", "dport", *COUNTER_COLUMNS
    ) == [(17, 9999, 1, 115, 3)]


def test_only_tcp_udp_and_sctp_have_ports():
    body = build_tcp(5, 6, flags=SYN)[1]
    result = read_capture(build_pcap([build_ip((protocol, body)) for protocol in (132, 47, 1)]))
    assert result.select_rows("protocol", "sport", "dport", "src_payload_bytes", "tcp_flags") == [
        (132, 5, 6, 8, 0),
        (47, 0, 0, 20, 0),
        (1, 0, 0, 12, 0),
    ]


@pytest.mark.parametrize("packets_per_batch", [2, 100])
@pytest.mark.parametrize("order_step", [1, -1])
@pytest.mark.parametrize(
    ("src", "dst", "header_bytes"), [(CLIENT_IPV4, SERVER_IPV4, 20), (CLIENT_IPV6, SERVER_IPV6, 48)]
)
def test_fragments_are_assigned_to_flow_of_first_fragment(
    src, dst, header_bytes, order_step, packets_per_batch, monkeypatch
):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", packets_per_batch)
    packets = [
        fragment
        for port in (1, 2)
        for fragment in list(
            build_fragments(build_udp(port, payload_bytes=292), 104, src, dst, port)
        )[::order_step]
    ]
    rows = read_capture(build_pcap(packets)).select_rows("sport", *COUNTER_COLUMNS)
    assert rows == [(port, 3, 300 + 3 * header_bytes, 292) for port in (1, 2)]


def test_reused_datagram_id_matches_nearest_first_fragment():
    packets = [
        (port + index / 100, fragment)
        for port in (1, 2)
        for index, fragment in enumerate(
            build_fragments(build_udp(port, payload_bytes=40 * port), 24)
        )
    ]
    assert read_capture(build_pcap(packets)).select_rows("sport", "src_payload_bytes") == [
        (1, 40),
        (2, 80),
    ]


def test_missing_first_fragment_gives_flow_without_ports():
    _, *later_fragments = build_fragments(build_udp(payload_bytes=292), 104)
    assert read_capture(build_pcap(later_fragments)).select_rows(
        "protocol", "dport", *COUNTER_COLUMNS
    ) == [(17, 0, 2, 236, 196)]


def test_fragmented_tcp_header_keeps_ports():
    result = read_capture(build_pcap(build_fragments(build_tcp(flags=SYN), 8)))
    assert result.select_rows("dport", "src_packets") == [(80, 3)]


def test_ipv6_formatting_matches_standard_library():
    # Every pattern of zero groups, to cover every position of `::` and every tie between runs.
    address_values = [
        sum(0xAB << 16 * group for group in range(8) if mask >> group & 1) for mask in range(256)
    ]
    high, low = np.array([divmod(value, 1 << 64) for value in address_values], np.uint64).T
    address_strings = addresses.format_addresses(np.full(256, 6), high, low)
    assert address_strings.to_list() == [str(IPv6Address(value)) for value in address_values]


@given(st.ip_addresses(v=4), st.ip_addresses(network="2000::/3"))
def test_ipv4_and_ipv6_addresses_round_trip(ipv4_address, ipv6_address):
    address_strings = [str(ipv4_address), str(ipv6_address), f"::ffff:{ipv4_address}"]
    result = read_capture(
        build_pcap(build_ip(build_udp(), address, address) for address in address_strings)
    )
    assert result.select_rows("src", "dst") == [(address, address) for address in address_strings]
