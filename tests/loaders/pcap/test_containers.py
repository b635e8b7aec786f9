"""Parsing of the pcap and pcapng container formats, valid and malformed."""

import polars as pl
import pytest

from idskit.sdk import InputError
from idskit.sdk.loaders import ROW, ReadOptions, common, limits
from idskit_loaders.pcap import PcapLoader, pcapng
from tests.loaders.pcap.captures import (
    COLUMN_NAMES,
    START_TIMESTAMP,
    build_block,
    build_enhanced_block,
    build_interface_block,
    build_ip,
    build_mixed_pcapng,
    build_pcap,
    build_section_block,
    build_simple_block,
    build_udp,
    create_source,
    read_capture,
)

PACKET = build_ip(build_udp(payload_bytes=100))
PCAPNG_HEADER = build_section_block() + build_interface_block()


def get_start_microseconds(result):
    return (result.flows["start"].dt.epoch("us") - START_TIMESTAMP * 10**6).to_list()


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("magic", [0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34])
def test_every_classic_pcap_variant_is_parsed(byte_order, magic):
    data = build_pcap([(0.25, PACKET), (1.500001, PACKET)], byte_order=byte_order, magic=magic)
    assert PcapLoader().claim(create_source(data), ReadOptions())
    result = read_capture(data)
    assert get_start_microseconds(result) == [250_000]
    assert result.select_rows("duration", "src_packets", "src_ip_bytes") == [(1.250001, 2, 256)]
    assert result.notes == []


@pytest.mark.parametrize("data", [b"", b"ts,uid\n1,2\n", b"\n\r\r\nts,uid\n1,2\n"])
def test_other_files_are_not_claimed_or_opened(data):
    assert PcapLoader().claim(create_source(data), ReadOptions()) == 0
    with pytest.raises(InputError, match="has no pcap or pcapng magic number"):
        read_capture(data)


def test_only_requested_columns_are_built_with_declared_dtypes():
    data = build_pcap([PACKET])
    assert read_capture(data, ["dport"]).flows.to_dicts() == [{ROW: 1, "dport": 9999}]
    schema = read_capture(data, [*COLUMN_NAMES, "icmp"]).flows.schema
    dtypes = {"number": pl.Float64, "text": pl.String, "time": pl.Datetime("us", "UTC")}
    assert schema == {ROW: pl.Int64} | {
        column.name: dtypes[column.value_type] for column in common.COLUMNS
    }


@pytest.mark.parametrize("block_bytes", [1, 50, 1 << 20])
def test_pcapng_applies_section_byte_order_and_interface_resolution(block_bytes):
    result = read_capture(build_mixed_pcapng(), block_bytes=block_bytes)
    assert result.select_rows("sport", "src_payload_bytes") == [
        (port, port) for port in range(1, 7)
    ]
    assert result.flows["id"].to_list() == list("124567")
    assert get_start_microseconds(result) == [1, 2, 3, 4000, 1_500_000, 1_500_000]
    assert result.notes == [pcapng.MISSING_TIMESTAMP_NOTE]


def test_simple_block_is_truncated_at_snap_length():
    result = read_capture(
        build_section_block()
        + build_interface_block(snap_length=30)
        + build_simple_block(PACKET, snap_length=30)
    )
    assert result.select_rows("src_ip_bytes") == [(128,)]


@pytest.mark.parametrize("epoch", [0, START_TIMESTAMP])
def test_capture_embedded_in_payload_is_not_parsed_as_records(epoch):
    embedded_capture = build_pcap([PACKET] * 3, start_timestamp=epoch) + bytes(500)
    outer_packet = build_ip((17, build_udp(1, 2)[1] + embedded_capture))
    assert read_capture(build_pcap([outer_packet] * 5, start_timestamp=epoch)).select_rows(
        "dport", "src_packets"
    ) == [(2, 5)]
    outer_packet = build_ip((17, build_udp(1, 2)[1] + build_enhanced_block(PACKET) * 3))
    data = PCAPNG_HEADER + build_enhanced_block(outer_packet) * 5
    assert read_capture(data).select_rows("dport", "src_packets") == [(2, 5)]


def test_truncated_capture_note_has_frame_number_and_offset():
    result = read_capture(build_pcap([PACKET] * 3)[:-1])
    assert result.select_rows("src_packets") == [(2,)]
    assert "after frame 2, in the record that starts at byte 312" in result.notes[0]


def test_empty_capture_adds_note():
    for data in (build_pcap([]), PCAPNG_HEADER):
        result = read_capture(data)
        assert result.flows.is_empty()
        assert "no decodable IP packets" in result.notes[0]


def test_unsupported_link_type_is_reported():
    bluetooth_capture = (
        build_section_block()
        + build_interface_block(187)
        + build_interface_block()
        + build_enhanced_block(PACKET)
    )
    for data in (build_pcap([PACKET], link_type=187), bluetooth_capture):
        with pytest.raises(InputError, match=r"link type 187 \(Bluetooth HCI\)"):
            read_capture(data)
    mixed_result = read_capture(bluetooth_capture + build_enhanced_block(PACKET, interface_index=1))
    assert mixed_result.select_rows("id") == [("2",)]
    assert mixed_result.tallies["packets of an unsupported link type"] == 1
    assert "link type 187" in mixed_result.notes[0]


def test_packet_above_size_limit_is_rejected():
    def build_both_formats(packet_bytes):
        frame = PACKET.ljust(packet_bytes)
        return build_pcap([frame], snap_length=1 << 30), PCAPNG_HEADER + build_enhanced_block(frame)

    for data in build_both_formats(limits.PACKET_BYTES):
        assert read_capture(data).flows.height == 1
    for data in build_both_formats(limits.PACKET_BYTES + 1):
        with pytest.raises(InputError, match="the limit is 1,048,576"):
            read_capture(data)


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        (
            build_enhanced_block(PACKET, interface_index=1) + build_interface_block(),
            "undefined interface",
        ),
        (build_section_block() + build_enhanced_block(PACKET), "undefined interface"),
        (build_enhanced_block(PACKET)[:-4] + bytes(4), "leading and trailing lengths differ"),
        (b"\6" + bytes(39), "block length 0 is invalid"),
        (bytes(40) + build_enhanced_block(PACKET), "40 zero bytes are in place of a record"),
        (build_block(6, bytes(12) + b"\xff\0\0\0" * 2), "longer than its block"),
        (build_interface_block(resolution=40), "timestamp resolution or offset is out of range"),
        (build_interface_block() * pcapng.MAX_INTERFACES, "more than 4,096 interfaces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_pcapng_error_has_offset_and_cause(blocks, cause):
    with pytest.raises(InputError, match=rf"x.pcap is malformed at byte \d.*{cause}"):
        read_capture(PCAPNG_HEADER + blocks)


def test_out_of_range_timestamp_is_counted_and_skipped():
    result = read_capture(
        PCAPNG_HEADER + build_enhanced_block(PACKET, 2**64 - 1) + build_enhanced_block(PACKET)
    )
    assert result.tallies["packets with an impossible time"] == 1
    assert result.select_rows("id") == [("2",)]
