"""The capture limits in docs/limits.md, except those that other pcap tests cover."""

import pytest

from idskit.sdk import InputError
from idskit_loaders.pcap import meter
from tests.loaders.pcap.captures import (
    CLIENT_IPV6,
    SERVER_IPV6,
    build_block,
    build_enhanced_block,
    build_ethernet,
    build_extension_header,
    build_fragments,
    build_interface_block,
    build_ip,
    build_pcap,
    build_section_block,
    build_udp,
    read_capture,
)

PACKET = build_ip(build_udp())


def test_pcapng_block_above_size_limit_is_rejected():
    def read_with_block(block_bytes):
        return read_capture(
            build_section_block()
            + build_interface_block()
            + build_block(4, bytes(block_bytes - 12))
            + build_enhanced_block(PACKET)
        )

    assert len(read_with_block(16 << 20).flows) == 1
    with pytest.raises(InputError, match="malformed at byte"):
        read_with_block((16 << 20) + 4)


@pytest.mark.parametrize(("tag_count", "expected_flow_count"), [(15, 1), (16, 0)])
def test_frame_above_link_header_limit_counts_as_non_ip(tag_count, expected_flow_count):
    result = read_capture(build_pcap([build_ethernet(PACKET, tags=b"\x81\0\0\1" * tag_count)], 1))
    assert len(result.flows) == expected_flow_count
    assert result.tallies.get("packets that are not IP", 0) == 1 - expected_flow_count


@pytest.mark.parametrize(("header_count", "expected_dport"), [(16, 9999), (17, 0)])
def test_packet_above_extension_header_limit_has_no_ports(header_count, expected_dport):
    transport = build_udp()
    for _ in range(header_count):
        transport = build_extension_header(60, transport)
    assert read_capture(build_pcap([build_ip(transport, CLIENT_IPV6, SERVER_IPV6)])).select_rows(
        "dport"
    ) == [(expected_dport,)]


@pytest.mark.parametrize(("delay_seconds", "expected_ports"), [(60, [9999]), (61, [9999, 0])])
def test_fragment_after_timeout_does_not_inherit_ports(delay_seconds, expected_ports):
    first_fragment, second_fragment = build_fragments(build_udp(payload_bytes=20), 16)
    result = read_capture(build_pcap([(0, first_fragment), (delay_seconds, second_fragment)]))
    assert result.flows["dport"].to_list() == expected_ports


@pytest.mark.parametrize(("delay_seconds", "expected_flow_count"), [(9, 1), (12, 2)])
def test_packet_beyond_reorder_tolerance_starts_new_flow(
    monkeypatch, delay_seconds, expected_flow_count
):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 70)
    other_packets = [(60 + delay_seconds, build_ip(build_udp(dport=7)))] * 300
    result = read_capture(build_pcap([(0, PACKET), *other_packets, (60, PACKET)]), block_bytes=100)
    assert result.flows["dport"].to_list().count(9999) == expected_flow_count
