"""Property-based tests of the capture loader."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from idskit.sdk import InputError
from idskit_loaders.pcap import meter
from tests.loaders.pcap.captures import (
    ACK,
    CLIENT_IPV4,
    CLIENT_IPV6,
    COLUMN_NAMES,
    FIN,
    RST,
    SERVER_IPV4,
    SERVER_IPV6,
    START_TIMESTAMP,
    SYN,
    build_enhanced_block,
    build_ethernet,
    build_extension_header,
    build_fragments,
    build_icmp,
    build_interface_block,
    build_ip,
    build_mixed_pcapng,
    build_pcap,
    build_section_block,
    build_tcp,
    build_udp,
    read_capture,
)

ADDRESS_PAIRS = [(CLIENT_IPV4, SERVER_IPV4), (CLIENT_IPV6, SERVER_IPV6)]


@st.composite
def generate_packets(draw):
    """Return (seconds, frame) pairs with few endpoints, so flows close and reuse their keys."""
    packets, timestamp = [], 0
    for _ in range(draw(st.integers(1, 30))):
        timestamp += draw(st.sampled_from([0, 0.001, 1, 6, 61, 301]))
        src, dst = draw(st.permutations(draw(st.sampled_from(ADDRESS_PAIRS))))
        ports = (80, 5000) if src in (SERVER_IPV4, SERVER_IPV6) else (5000, 80)
        flags = draw(st.sampled_from([SYN, SYN | ACK, ACK, FIN | ACK, RST]))
        segment = build_tcp(*ports, flags, payload_bytes=9, seq=draw(st.integers(0, 1)), ack=1)
        transport = draw(st.sampled_from([segment, segment, build_udp(*ports), build_icmp(8)]))
        packets.append((timestamp, build_ethernet(build_ip(transport, src, dst))))
    return packets


def to_pcapng(packets):
    blocks = (
        build_enhanced_block(frame, round((START_TIMESTAMP + timestamp) * 10**6))
        for timestamp, frame in packets
    )
    return build_section_block() + build_interface_block(1) + b"".join(blocks)


def read_result_or_error(data, **options):
    try:
        result = read_capture(data, **options)
    except InputError as error:
        return str(error)
    return result.flows.rows(), result.tallies, result.notes


@given(generate_packets(), st.integers(1, 500), st.integers(3, 40))
def test_result_is_independent_of_block_size_and_container(packets, block_bytes, packets_per_batch):
    with (
        patch.object(meter, "PACKETS_PER_BATCH", packets_per_batch),
        patch.object(meter, "MAX_OPEN_FLOWS", 3),
    ):
        expected = read_result_or_error(build_pcap(packets, 1))
        assert expected[1]["packets in flows"] == len(packets)
        assert (
            read_result_or_error(build_pcap(packets, 1, ">"), block_bytes=block_bytes) == expected
        )
        assert read_result_or_error(to_pcapng(packets), block_bytes=block_bytes) == expected


@given(generate_packets(), st.integers(1, 9))
def test_flows_are_independent_of_batch_size(packets, packets_per_batch):
    expected = read_capture(build_pcap(packets, 1)).select_rows(*COLUMN_NAMES)
    with patch.object(meter, "PACKETS_PER_BATCH", packets_per_batch):
        actual = read_capture(build_pcap(packets, 1)).select_rows(*COLUMN_NAMES)
    assert sorted(actual) == sorted(expected)


@given(
    generate_packets(),
    st.sampled_from([to_pcapng, lambda packets: build_pcap(packets, 1)]),
    st.data(),
)
def test_truncated_capture_keeps_complete_packets(packets, build_capture, data):
    capture = build_capture(packets)
    size = data.draw(st.integers(len(build_capture([])), len(capture)))
    complete_count = max(
        count for count in range(len(packets) + 1) if len(build_capture(packets[:count])) <= size
    )
    rows, packet_counts, notes = read_result_or_error(capture[:size])
    assert (rows, packet_counts) == read_result_or_error(build_capture(packets[:complete_count]))[
        :2
    ]
    is_truncated = size != len(build_capture(packets[:complete_count]))
    assert any("is truncated after frame" in note for note in notes) == is_truncated


FRAMES = [
    build_ethernet(packet, tags=b"\x81\0\0\1")
    for packet in (
        build_ip(build_tcp(flags=SYN), option_bytes=4),
        build_ip(build_extension_header(0, build_icmp(128, protocol=58)), CLIENT_IPV6, SERVER_IPV6),
        *build_fragments(build_udp(payload_bytes=20), 16),
        *build_fragments(build_udp(payload_bytes=20), 16, CLIENT_IPV6, SERVER_IPV6),
    )
]


@settings(max_examples=400)
@given(
    st.sampled_from([build_pcap(FRAMES, 1), build_mixed_pcapng()]), st.randoms(use_true_random=True)
)
def test_corrupted_capture_gives_valid_flows_or_input_error(data, random):
    corrupted = bytearray(data[: random.choice([len(data), random.randrange(len(data)) + 1])])
    for _ in range(random.randrange(6)):
        corrupted[random.randrange(len(corrupted))] = random.choice([0, 255, random.randrange(256)])
    try:
        result = read_capture(bytes(corrupted), block_bytes=random.choice([100, 1 << 20]))
    except InputError as error:
        message = str(error)
    else:
        message = None
        packets = result.select_rows("src_packets", "dst_packets")
        assert sum(map(sum, packets)) == result.tallies["packets in flows"]
        assert all(min(row) >= 0 for row in result.select_rows(*COLUMN_NAMES[7:]))
        assert all(1970 <= start.year < 2300 for (start,) in result.select_rows("start"))
    assert message is None or message.startswith("x.pcap ")
