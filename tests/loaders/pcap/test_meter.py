"""Flow boundaries, originator detection and eviction in the flow meter."""

import numpy as np
import polars as pl
import pytest

from idskit.sdk.loaders import ReadOptions
from idskit_loaders.pcap import PcapLoader, flow_keys, meter
from tests.loaders.pcap.captures import (
    ACK,
    CLIENT_IPV4,
    COLUMN_NAMES,
    FIN,
    RST,
    SERVER_IPV4,
    START_TIMESTAMP,
    SYN,
    build_icmp,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    create_source,
    read_capture,
)


def build_client_packet(flags=ACK, **fields):
    return build_ip(build_tcp(40000, 7000, flags, **fields))


def build_server_packet(flags=ACK, **fields):
    return build_ip(build_tcp(7000, 40000, flags, **fields), SERVER_IPV4, CLIENT_IPV4)


HANDSHAKE = [
    (0, build_client_packet(SYN, seq=5)),
    (0, build_server_packet(SYN | ACK, ack=6)),
    (0, build_client_packet()),
]
TEARDOWN = [
    (1, build_client_packet(FIN | ACK)),
    (1, build_server_packet(FIN | ACK)),
    (1, build_client_packet()),
]
UDP_PACKET = build_ip(build_udp())


@pytest.fixture(params=[1, 2, 1000])
def varied_batch_size(request, monkeypatch):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", request.param)


def meter_flows(packets, *column_names):
    """Return `column_names` of the flows in `packets`, ordered by first frame number."""
    return (
        read_capture(build_pcap(packets))
        .flows.sort(pl.col("id").cast(int))
        .select(column_names)
        .rows()
    )


@pytest.mark.usefixtures("varied_batch_size")
def test_complete_tcp_connection_gives_one_flow():
    packets = [
        *HANDSHAKE,
        (0.5, build_client_packet(payload_bytes=10)),
        (0.5, build_server_packet(payload_bytes=700)),
        *TEARDOWN,
    ]
    (flow,) = meter_flows(packets, *COLUMN_NAMES[2:])
    five_tuple = (CLIENT_IPV4, 40000, SERVER_IPV4, 7000, 6)
    assert flow == (*five_tuple, 1, 5, 3, 210, 820, 10, 700, SYN | FIN)


FLOW_BOUNDARY_CASES = {
    "UDP at idle timeout": ([(0, UDP_PACKET), (60, UDP_PACKET), (120.001, UDP_PACKET)], [2, 1]),
    "DNS at idle timeout": (
        [(seconds, build_ip(build_udp(dport=53))) for seconds in (0, 10, 20.001)],
        [2, 1],
    ),
    "TCP at idle timeout": (
        [
            (0, build_client_packet()),
            (300, build_server_packet()),
            (600.001, build_client_packet()),
        ],
        [2, 1],
    ),
    "SYN repeated": ([(seconds, build_client_packet(SYN, seq=5)) for seconds in (0, 1, 3)], [3]),
    "SYN with another sequence number": (
        [build_client_packet(SYN, seq=5), build_client_packet(SYN, seq=6)],
        [1, 1],
    ),
    "SYN repeated after its reply": ([*HANDSHAKE[:2], (1, build_client_packet(SYN, seq=5))], [3]),
    "SYN captured after its reply": ([HANDSHAKE[1], HANDSHAKE[0]], [2]),
    "SYN after a close": ([*HANDSHAKE, *TEARDOWN, (2, build_client_packet(SYN, seq=5))], [6, 1]),
    "SYN after a reset": (
        [build_client_packet(SYN, seq=5), build_server_packet(RST | ACK)] * 2,
        [2, 2],
    ),
    "SYN after an uncaptured handshake": (
        [build_client_packet(), build_client_packet(SYN)],
        [1, 1],
    ),
    "late packets after a close": (
        [
            *HANDSHAKE,
            *TEARDOWN,
            (6, build_server_packet()),
            (12, build_server_packet()),
            (100, build_server_packet()),
        ],
        [7, 2],
    ),
    "half closed": (
        [*HANDSHAKE, (1, build_client_packet(FIN | ACK)), (100, build_server_packet())],
        [5],
    ),
    "a capture appended to a later one": ([(1000, UDP_PACKET), (0, UDP_PACKET)], [1, 1]),
    "echo and its reply": (
        [build_ip(build_icmp(8)), build_ip(build_icmp(0), SERVER_IPV4, CLIENT_IPV4)],
        [2],
    ),
    "ICMP errors": (
        [
            build_ip(build_icmp(3, 3)),
            build_ip(build_icmp(3, 3), SERVER_IPV4, CLIENT_IPV4),
            build_ip(build_icmp(3)),
        ],
        [1, 1, 1],
    ),
    "the same address values in IPv6": (
        [UDP_PACKET, build_ip(build_udp(), "::" + CLIENT_IPV4, "::" + SERVER_IPV4)],
        [1, 1],
    ),
}


@pytest.mark.usefixtures("varied_batch_size")
@pytest.mark.parametrize("case", FLOW_BOUNDARY_CASES)
def test_packets_are_split_at_flow_boundaries(case):
    packets, expected_packet_counts = FLOW_BOUNDARY_CASES[case]
    assert [
        sum(row) for row in meter_flows(packets, "src_packets", "dst_packets")
    ] == expected_packet_counts


@pytest.mark.parametrize(
    ("transport", "dst", "is_reply"),
    [
        (build_tcp(7000, 40000, SYN | ACK), SERVER_IPV4, True),
        (build_tcp(53, 40000, SYN), SERVER_IPV4, False),
        (build_tcp(443, 40000), SERVER_IPV4, True),
        (build_tcp(7000, 40000), SERVER_IPV4, False),
        (build_tcp(22, 8080), SERVER_IPV4, True),
        (build_tcp(8080, 22), SERVER_IPV4, False),
        (build_udp(53, 40000), SERVER_IPV4, True),
        (build_udp(123, 123), SERVER_IPV4, False),
        (build_udp(67, 68), "255.255.255.255", False),
    ],
)
def test_originator_is_inferred_from_flags_and_ports(transport, dst, is_reply):
    expected = (dst, 0, 1) if is_reply else (CLIENT_IPV4, 1, 0)
    assert meter_flows([build_ip(transport, dst=dst)], "src", "src_packets", "dst_packets") == [
        expected
    ]


@pytest.mark.usefixtures("varied_batch_size")
def test_out_of_order_packets_span_earliest_to_latest():
    ((start, duration),) = meter_flows(
        [(seconds, UDP_PACKET) for seconds in (5, 9, 2, 4)], "start", "duration"
    )
    assert (start.timestamp(), duration) == (START_TIMESTAMP + 2, 7)


def test_outlier_timestamp_does_not_expire_other_flows(monkeypatch):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 2)
    packets = [(0, UDP_PACKET), (10**6, build_client_packet()), (1, UDP_PACKET)]
    assert meter_flows(packets, "src_packets") == [(2,), (1,)]


def test_hash_collision_does_not_merge_flows(monkeypatch):
    monkeypatch.setattr(flow_keys, "HASH_MULTIPLIER", np.uint64(0))
    packets = [build_ip(build_udp(port)) for port in (1, 2, 1, 3, 2, 1)]
    assert meter_flows(packets, "sport", "src_packets") == [(1, 3), (2, 2), (3, 1)]


def test_full_flow_table_evicts_least_recently_active_without_losing_packets(monkeypatch):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 50)
    monkeypatch.setattr(meter, "MAX_OPEN_FLOWS", 100)
    packets = [
        build_ip(build_tcp(index, 1, SYN)) if index % 10 else UDP_PACKET for index in range(1000)
    ]
    result = read_capture(build_pcap(packets))
    assert sorted(result.flows["src_packets"]) == [1] * 900 + [100]
    assert result.flows["#row"].to_list() == list(range(1, 902))
    expected_note = "More than 100 flows were open at once, so the 801 least recently active"
    assert expected_note in result.notes[0]


def test_flows_are_emitted_before_end_of_capture(monkeypatch):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 100)
    source = create_source(build_pcap((index, build_ip(build_udp(index))) for index in range(2000)))
    next(PcapLoader().open(source, ReadOptions(block_bytes=1000)).read(["id"]))
    assert len(source.read(1 << 20)) > 1000 * len(UDP_PACKET)
