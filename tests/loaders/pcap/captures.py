"""Builders for synthetic packets and captures, and a helper that reads them with the loader."""

import io
import struct
from ipaddress import ip_address
from types import SimpleNamespace

import polars as pl

from idskit.sdk.loaders import ReadOptions, common, limits
from idskit_loaders.pcap import PcapLoader

CLIENT_IPV4, SERVER_IPV4 = "10.0.0.9", "10.0.0.2"
CLIENT_IPV6, SERVER_IPV6 = "2001:db8::9", "2001:db8::2"
FIN, SYN, RST, ACK = 1, 2, 4, 16
START_TIMESTAMP = 1_700_000_000
COLUMN_NAMES = [column.name for column in common.COLUMNS if column.name != "icmp"]  # never null


def create_source(data):
    return SimpleNamespace(
        name="x.pcap", head=data[: limits.HEAD_BYTES], read=io.BytesIO(data).read
    )


def read_capture(data, column_names=COLUMN_NAMES, **options):
    """Return the flows, packet counts and notes of the capture `data`."""
    table = PcapLoader().open(create_source(data), ReadOptions(**options))
    frames = [batch.frame for batch in table.read(column_names)]
    flows = pl.concat(frames) if frames else pl.DataFrame(schema=column_names)
    packet_counts = dict(table.tallies)
    assert packet_counts.pop("packets") == sum(packet_counts.values())
    return SimpleNamespace(
        flows=flows,
        select_rows=lambda *names: flows.select(names).rows(),
        tallies=table.tallies,
        notes=table.notes,
    )


def build_tcp(sport=40000, dport=80, flags=ACK, payload_bytes=0, seq=0, ack=0, option_bytes=0):
    data_offset = (5 + option_bytes // 4) << 4
    header = struct.pack("!HHIIBBHHH", sport, dport, seq, ack, data_offset, flags, 512, 0, 0)
    return 6, header + b"\1" * option_bytes + b"x" * payload_bytes


def build_udp(sport=40000, dport=9999, payload_bytes=0):
    return 17, struct.pack("!4H", sport, dport, 8 + payload_bytes, 0) + b"x" * payload_bytes


def build_icmp(icmp_type, code=0, protocol=1):
    return protocol, bytes([icmp_type, code]) + bytes(6) + b"ping"


def build_ip(
    transport,
    src=CLIENT_IPV4,
    dst=SERVER_IPV4,
    *,
    option_bytes=0,
    length=None,
    datagram_id=0,
    fragment_field=0,
):
    """Return an IP packet for `transport`, a (protocol number, bytes) pair as from `build_tcp`."""
    protocol, body = transport
    addresses = ip_address(src).packed + ip_address(dst).packed
    if len(addresses) == 32:
        length = len(body) if length is None else length
        return struct.pack("!IHBB", 6 << 28, length, protocol, 64) + addresses + body
    length = 20 + option_bytes + len(body) if length is None else length
    header = struct.pack(
        "!BxHHHBBxx", 0x45 + option_bytes // 4, length, datagram_id, fragment_field, 64, protocol
    )
    return header + addresses + b"\1" * option_bytes + body


def build_extension_header(header_type, transport, header_body=bytes(7)):
    return header_type, bytes([transport[0]]) + header_body + transport[1]


def build_fragments(transport, fragment_bytes, src=CLIENT_IPV4, dst=SERVER_IPV4, datagram_id=7):
    protocol, body = transport
    for offset in range(0, len(body), fragment_bytes):
        fragment, has_more_fragments = (
            (protocol, body[offset : offset + fragment_bytes]),
            offset + fragment_bytes < len(body),
        )
        if ":" in src:
            yield build_ip(
                build_extension_header(
                    44, fragment, struct.pack("!xHI", offset | has_more_fragments, datagram_id)
                ),
                src,
                dst,
            )
        else:
            yield build_ip(
                fragment,
                src,
                dst,
                datagram_id=datagram_id,
                fragment_field=offset // 8 | has_more_fragments << 13,
            )


def build_ethernet(packet, *, tags=b"", ether_type=None):
    ether_type = ether_type or (0x0800 if packet[0] >> 4 == 4 else 0x86DD)
    return b"\2" * 12 + tags + struct.pack("!H", ether_type) + packet


def build_pcap(
    packets,
    link_type=101,
    byte_order="<",
    magic=0xA1B2C3D4,
    snap_length=1 << 18,
    start_timestamp=START_TIMESTAMP,
):
    """Return a pcap file. `packets` are frames 1 ms apart, or (seconds, frame) pairs."""
    parts = [struct.pack(f"{byte_order}IHHiIII", magic, 2, 4, 0, 0, snap_length, link_type)]
    for index, packet in enumerate(packets):
        timestamp, frame = packet if isinstance(packet, tuple) else (index / 1000, packet)
        ticks_per_second = 10**9 if magic == 0xA1B23C4D else 10**6
        seconds, ticks = divmod(round(timestamp * ticks_per_second), ticks_per_second)
        lengths = len(frame[:snap_length]), len(frame)
        parts.append(struct.pack(f"{byte_order}4I", start_timestamp + seconds, ticks, *lengths))
        parts.append(bytes(8 * (magic == 0xA1B2CD34)) + frame[:snap_length])
    return b"".join(parts)


def build_block(block_type, body, byte_order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{byte_order}I", len(body) + 12)
    return struct.pack(f"{byte_order}I", block_type) + length + body + length


def build_section_block(byte_order="<"):
    return build_block(
        0x0A0D0D0A, struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1), byte_order
    )


def build_interface_block(
    link_type=101, byte_order="<", resolution=None, offset=None, snap_length=0
):
    body = struct.pack(f"{byte_order}HxxIHH5s3x", link_type, snap_length, 2, 5, b"wlan0")
    if resolution is not None:
        body += struct.pack(f"{byte_order}HHB3x", 9, 1, resolution)
    if offset is not None:
        body += struct.pack(f"{byte_order}HHq", 14, 8, offset)
    return build_block(1, body + bytes(4), byte_order)


def build_enhanced_block(
    frame, ticks=START_TIMESTAMP * 10**6, interface_index=0, byte_order="<", is_obsolete=False
):
    body = (
        struct.pack(f"{byte_order}HH", interface_index, 3)
        if is_obsolete
        else struct.pack(f"{byte_order}I", interface_index)
    )
    body += struct.pack(f"{byte_order}4I", *divmod(ticks, 1 << 32), len(frame), len(frame))
    return build_block(2 if is_obsolete else 6, body + frame, byte_order)


def build_simple_block(frame, byte_order="<", snap_length=None):
    return build_block(
        3, struct.pack(f"{byte_order}I", len(frame)) + frame[:snap_length], byte_order
    )


def build_mixed_pcapng():
    """Return a pcapng file with both byte orders, several resolutions and every packet block type.

    Packet n has source port n.
    """
    packets = {port: build_ip(build_udp(port, payload_bytes=port)) for port in range(1, 7)}
    return b"".join(
        (
            build_section_block(),
            build_interface_block(),
            build_enhanced_block(packets[1], START_TIMESTAMP * 10**6 + 1),
            build_interface_block(1, resolution=9),
            build_block(4, bytes(4)),  # a name resolution block
            build_enhanced_block(
                build_ethernet(packets[2]), START_TIMESTAMP * 10**9 + 2_999, interface_index=1
            ),
            build_block(0xBAD, b"\0\0\0\0note"),
            build_enhanced_block(
                build_ethernet(packets[3]),
                START_TIMESTAMP * 10**9 + 3_000,
                interface_index=1,
                is_obsolete=True,
            ),
            build_section_block(">"),
            build_interface_block(1, ">", resolution=0x80 | 10, offset=START_TIMESTAMP),
            build_interface_block(101, ">", resolution=3),
            build_enhanced_block(packets[4], START_TIMESTAMP * 1000 + 4, 1, ">", is_obsolete=True),
            build_enhanced_block(build_ethernet(packets[5]), 1024 + 512, 0, ">"),
            build_simple_block(build_ethernet(packets[6]), ">"),
        )
    )
