"""Link headers and tunnels: what is opened, and what must stay in the outer flow."""

import random

import pytest

from idskit_loaders.pcap.tunnel_headers import TUNNELS
from idskit_loaders.pcap.tunnels import MAX_TUNNEL_DEPTH
from tests.loaders.pcap.captures import (
    CLIENT_IPV4,
    CLIENT_IPV6,
    SERVER_IPV4,
    SERVER_IPV6,
    build_ethernet,
    build_fragments,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    read_capture,
)
from tests.loaders.pcap.encapsulations import (
    ENDPOINTS,
    VXLAN_HEADER,
    build_all_frames,
    build_datagram,
    build_multi_link_pcapng,
    build_vxlan,
    build_wlan,
)
from tests.loaders.pcap.payloads import DNS_RESPONSE, build_packet, read_records
from tests.loaders.pcap.tshark import list_frame_numbers

PACKET = build_ip(build_tcp(payload_bytes=5))
FLOW_COLUMNS = ("src", "dst", "dport", "src_packets", "src_ip_bytes", "src_payload_bytes")
HOST_PAIRS = [(CLIENT_IPV4, SERVER_IPV4), (CLIENT_IPV6, SERVER_IPV6)]


@pytest.mark.parametrize("hosts", HOST_PAIRS)
def test_flow_is_independent_of_encapsulation(hosts):
    packet = build_ip(build_tcp(payload_bytes=5), *hosts)
    frames = build_all_frames(packet)
    for name, (link_type, frame) in frames.items():
        rows = read_capture(build_pcap([frame], link_type)).select_rows(*FLOW_COLUMNS)
        assert rows == [(*hosts, 80, 1, len(packet), 5)], name
    mixed_rows = read_capture(build_multi_link_pcapng(frames.values())).select_rows("src_packets")
    assert mixed_rows == [(len(frames),)]


def test_tshark_finds_same_packet_in_each_encapsulation(tmp_path):
    frames = [
        item
        for hosts in HOST_PAIRS
        for item in build_all_frames(build_ip(build_tcp(payload_bytes=5), *hosts)).items()
        if not item[0].endswith("*")
    ]
    path = tmp_path / "all.pcapng"
    path.write_bytes(build_multi_link_pcapng([frame for _, frame in frames]))
    numbers = list_frame_numbers(path, "tcp.srcport == 40000 and tcp.dstport == 80")
    assert [name for number, (name, _) in enumerate(frames, 1) if number not in numbers] == []


def test_note_names_tunnel_and_port_that_wireshark_does_not_decode():
    notes = read_capture(build_pcap([build_vxlan(PACKET), build_vxlan(PACKET, 8472)])).notes
    assert "2 in VXLAN (first from 203.0.113.1 to 203.0.113.2)" in notes[0]
    assert "-d udp.port==8472,vxlan" in notes[1]


def test_other_traffic_on_tunnel_port_stays_in_its_flow():
    generator = random.Random(0)
    ports = [port for tunnel in TUNNELS for port in tunnel.udp_ports + tunnel.extra_udp_ports]
    payloads = [b"", VXLAN_HEADER, VXLAN_HEADER + bytes(60), b"x" * 100, DNS_RESPONSE]
    payloads += [generator.randbytes(generator.randrange(200)) for _ in range(300)]
    payloads += [VXLAN_HEADER + generator.randbytes(80) for _ in range(50)]
    packets = [build_ip(build_datagram(port, payload)) for port in ports for payload in payloads]
    result = read_capture(build_pcap(packets))
    assert result.select_rows("src", "src_packets") == [(CLIENT_IPV4, len(payloads))] * len(ports)
    assert result.notes == []


def test_mirrored_arp_gives_no_flow_between_endpoints():
    arp_frame = build_ethernet(b"\0\1\x08\0\6\4" + bytes(22), ether_type=0x0806)
    mirrored_arp = build_ip(build_datagram(4789, VXLAN_HEADER + arp_frame), *ENDPOINTS)
    result = read_capture(build_pcap([mirrored_arp, build_vxlan(PACKET)]))
    assert result.select_rows("src") == [(CLIENT_IPV4,)]
    assert result.tallies["packets that are not IP"] == 1


def test_mirror_that_truncates_frames_keeps_sizes():
    packet = build_ip(build_tcp(payload_bytes=1000))
    rows = read_capture(build_pcap([build_vxlan(packet[:60])])).select_rows(*FLOW_COLUMNS)
    assert rows == [(CLIENT_IPV4, SERVER_IPV4, 80, 1, 1040, 1000)]


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
@pytest.mark.parametrize("endpoints", [ENDPOINTS, ("2001:db8:f::1", "2001:db8:f::2")])
def test_fragmented_tunnel_packet_counts_once(endpoints, block_bytes):
    frame = build_ethernet(build_ip(build_tcp(payload_bytes=1460)))
    packets = [
        *build_fragments(build_datagram(4789, VXLAN_HEADER + frame), 600, *endpoints, 1),
        *build_fragments(build_udp(payload_bytes=900), 600, *endpoints, 2),
    ]
    result = read_capture(build_pcap(packets), block_bytes=block_bytes)
    assert result.select_rows("src", "src_packets", "src_payload_bytes") == [
        (CLIENT_IPV4, 1, 1460),
        (endpoints[0], 2, 900),
    ]
    assert result.tallies["packets that continue a tunneled packet"] == 2


def test_fragments_inside_tunnel_join_their_flow():
    packets = map(build_vxlan, build_fragments(build_udp(payload_bytes=292), 104))
    rows = read_capture(build_pcap(packets)).select_rows("dport", "src_packets")
    assert rows == [(9999, 3)]


def test_nesting_beyond_limit_stays_closed_with_note():
    packet = PACKET
    for _ in range(MAX_TUNNEL_DEPTH):
        packet = build_vxlan(packet)
    assert read_capture(build_pcap([packet])).select_rows("dport") == [(80,)]
    result = read_capture(build_pcap([build_vxlan(packet)]))
    assert result.select_rows("dport") == [(4789,)]
    assert "more than 4 tunnels" in result.notes[-1]


@pytest.mark.parametrize("snap_length", [40, 60, 80])
def test_snap_length_inside_inner_headers_gives_outer_flow_and_note(snap_length):
    result = read_capture(build_pcap([build_vxlan(PACKET)], snap_length=snap_length))
    assert result.select_rows("src", "dport") == [(ENDPOINTS[0], 4789)]
    assert "snap length" in result.notes[0]


def test_application_records_come_from_inner_packets():
    packet = build_packet(DNS_RESPONSE, 53, is_udp=True, is_reply=True)
    records = read_records(build_pcap([build_vxlan(packet)])).dns
    assert records.height == 1
    assert records.equals(read_records(build_pcap([packet])).dns)


def test_encrypted_wlan_frames_are_reported():
    encrypted = build_wlan(PACKET, b"\x08\x41")[:24] + bytes(range(60))
    beacon = b"\x80\0" + bytes(40)
    result = read_capture(build_pcap([encrypted, beacon], 105))
    assert result.tallies["packets that are not IP"] == 1
    assert "1 of 2 packets with 802.11 encryption" in result.notes[0]


def test_corrupt_and_truncated_frames_are_each_counted_once():
    generator = random.Random(0)
    frames = []
    for link_type, frame in list(build_all_frames(PACKET).values()) * 60:
        corrupt = bytearray(frame[: generator.randrange(len(frame) * 2)])
        for index in generator.sample(range(len(corrupt)), min(len(corrupt), 4)):
            corrupt[index] = generator.choice((0, 255, generator.randrange(256)))
        frames.append((link_type, bytes(corrupt)))
    data = build_multi_link_pcapng(frames)
    result = read_capture(data)
    assert result.tallies["packets"] == len(frames)
    assert result.flows.equals(read_capture(data, block_bytes=20_000).flows)
