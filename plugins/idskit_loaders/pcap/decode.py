"""Decoding of IP and transport headers into one row per packet.

Sizes come from the headers, so they do not depend on the capture's snap length.
"""

import numpy as np

from idskit.sdk.loaders import common
from idskit_loaders.pcap import link
from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    build_header_dtype,
    read_at_offsets,
)
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.header_types import (
    IPV4,
    IPV6,
)

TCP, UDP, SCTP, ICMP, ICMP6 = (
    common.PROTOCOLS[name] for name in ("tcp", "udp", "sctp", "icmp", "icmp6")
)
FIN, SYN, RST = (common.TCP_FLAGS[letter] for letter in "FSR")
ACK = 0x10
NO_INITIAL_SEQUENCE = -1

HOP_BY_HOP = 0
ROUTING = 43
FRAGMENT = 44
AUTHENTICATION = 51
NO_NEXT_HEADER = 59
DESTINATION_OPTIONS = 60
EXTENSION_HEADER_TYPES = (HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION_OPTIONS)
MAX_EXTENSION_HEADERS = 16

IPV4_HEADER = build_header_dtype(
    first_byte=(0, "u1"), length=(2, ">u2"), id=(4, ">u2"), fragment=(6, ">u2"),
    protocol=(9, "u1"), src=(12, ">u4"), dst=(16, ">u4"),
)  # fmt: skip
IPV6_HEADER = build_header_dtype(
    first_byte=(0, "u1"), length=(4, ">u2"), next_header=(6, "u1"),
    src_high=(8, ">u8"), src_low=(16, ">u8"), dst_high=(24, ">u8"), dst_low=(32, ">u8"),
)  # fmt: skip
EXTENSION_HEADER = build_header_dtype(
    next_header=(0, "u1"), length=(1, "u1"), fragment=(2, ">u2"), id=(4, ">u4")
)
TRANSPORT_HEADER = build_header_dtype(
    sport=(0, ">u2"), dport=(2, ">u2"), sequence=(4, ">u4"), acknowledgment=(8, ">u4"),
    data_offset=(12, "u1"), flags=(13, "u1"),
)  # fmt: skip

# Indexed by protocol number: the header length, and the header bytes that metering requires.
TRANSPORT_HEADER_BYTES, REQUIRED_HEADER_BYTES = np.zeros((2, 256), np.uint8)
TRANSPORT_HEADER_BYTES[[TCP, UDP, SCTP, ICMP, ICMP6]] = 20, 8, 12, 8, 8
REQUIRED_HEADER_BYTES[[TCP, UDP, SCTP, ICMP, ICMP6]] = 14, 4, 4, 2, 2
PORT_BYTES = 4


def decode_outer_headers(frames: FrameBatch) -> ColumnArrays:
    """Return the result of `decode_headers` for the outermost packet of each of `frames`."""
    ends = frames.offset + frames.captured_length
    wire_ends = np.maximum(frames.offset + frames.original_length, ends)
    return decode_headers(frames.buffer, *link.strip_headers(frames), ends, wire_ends)


def decode_headers(
    buffer: bytes, header_types: Array, offsets: Array, ends: Array, wire_ends: Array
) -> ColumnArrays:
    """Return a row for the header at each of `offsets`, whether or not it `is_decodable`.

    Each packet's captured bytes end at `ends`, and would end at `wire_ends` without a snap length.
    Besides the columns of a packet, a row has `header_type`, `offset`, `end`, `header_bytes`
    (of IP), `is_valid` and `is_truncated` (in the transport header).
    """
    wire_bytes = wire_ends - offsets
    # Nearly all traffic is IPv4, so decode every frame as IPv4, then overwrite the IPv6 rows.
    packets = _decode_ipv4(buffer, offsets, wire_bytes)
    ipv6_rows = np.flatnonzero(header_types == IPV6)
    if len(ipv6_rows):
        ipv6_packets = _decode_ipv6(
            buffer, offsets[ipv6_rows], wire_bytes[ipv6_rows], ends[ipv6_rows]
        )
        for name, column in ipv6_packets.items():
            packets[name][ipv6_rows] = column
    transport_offsets = offsets + packets["header_bytes"]
    packets["payload_bytes"] = packets["ip_bytes"] - packets["header_bytes"]
    packets["is_valid"] &= packets["payload_bytes"] >= 0
    available_bytes = np.minimum(ends - transport_offsets, packets["payload_bytes"])
    packets["is_truncated"] = _decode_transport(
        buffer, np.minimum(transport_offsets, ends), available_bytes, packets
    )
    return packets | {"header_type": header_types, "offset": offsets, "end": ends}


def has_ip_header(headers: ColumnArrays, rows: Array | slice) -> Array:
    """Return a mask of the `rows` of `headers` that have a complete and valid IP header."""
    header_types = headers["header_type"][rows]
    captured_bytes = headers["end"][rows] - headers["offset"][rows]
    is_complete = ((header_types == IPV4) & (captured_bytes >= IPV4_HEADER.itemsize)) | (
        (header_types == IPV6) & (captured_bytes >= IPV6_HEADER.itemsize)
    )
    has_header: Array = is_complete & headers["is_valid"][rows]
    return has_header


def is_decodable(headers: ColumnArrays, rows: Array | slice) -> Array:
    """Return a mask of the `rows` of `headers` that have all that a flow needs."""
    is_complete: Array = has_ip_header(headers, rows) & ~headers["is_truncated"][rows]
    return is_complete


def _decode_ipv4(buffer: bytes, offsets: Array, wire_bytes: Array) -> ColumnArrays:
    header = read_at_offsets(buffer, offsets, IPV4_HEADER)
    first_byte, protocol = header["first_byte"].copy(), header["protocol"].copy()
    length = header["length"].astype(np.int64)
    np.copyto(length, wire_bytes, where=length == 0)  # 0 under segmentation offload
    datagram_id = np.zeros(len(offsets), np.int64)
    fragments = np.flatnonzero(header["fragment"] & 0x3FFF)
    datagram_id[fragments] = _encode_datagram_id(
        header["id"][fragments] + (protocol[fragments].astype(np.int64) << 16),
        header["fragment"][fragments] & 0x1FFF,
    )
    return {
        "is_valid": (first_byte >= 0x45) & (first_byte <= 0x4F),
        "version": np.full(len(offsets), 4, np.uint8),
        "src_high": np.zeros(len(offsets), np.uint64),
        "src_low": header["src"].astype(np.uint64),
        "dst_high": np.zeros(len(offsets), np.uint64),
        "dst_low": header["dst"].astype(np.uint64),
        "protocol": protocol,
        "ip_bytes": length,
        "header_bytes": ((first_byte & 0x0F) * 4).astype(np.int64),
        "datagram_id": datagram_id,
    }


def _decode_ipv6(buffer: bytes, offsets: Array, wire_bytes: Array, ends: Array) -> ColumnArrays:
    header = read_at_offsets(buffer, offsets, IPV6_HEADER)
    protocol = header["next_header"].copy()
    # The length is 0 in a jumbogram and under segmentation offload.
    is_length_missing = (header["length"] == 0) & (protocol != NO_NEXT_HEADER)
    header_bytes, datagram_id = np.full(len(offsets), 40), np.zeros(len(offsets), np.int64)
    rows = np.arange(len(offsets))
    for _ in range(MAX_EXTENSION_HEADERS):
        rows = rows[np.isin(protocol[rows], EXTENSION_HEADER_TYPES) & (datagram_id[rows] >= 0)]
        is_complete = offsets[rows] + header_bytes[rows] + EXTENSION_HEADER.itemsize <= ends[rows]
        # Advance past the end of the frame, so that the packet is counted as truncated.
        header_bytes[rows[~is_complete]] += EXTENSION_HEADER.itemsize
        rows = rows[is_complete]
        if not len(rows):
            break
        extension = read_at_offsets(buffer, offsets[rows] + header_bytes[rows], EXTENSION_HEADER)
        is_fragment = protocol[rows] == FRAGMENT
        length_unit = np.select([is_fragment, protocol[rows] == AUTHENTICATION], [0, 4], 8)
        header_bytes[rows] += 8 + length_unit * extension["length"]
        protocol[rows] = extension["next_header"]
        fragments = extension[is_fragment]
        datagram_id[rows[is_fragment]] = _encode_datagram_id(
            fragments["id"], fragments["fragment"] >> 3
        )
    return {
        "is_valid": header["first_byte"] >> 4 == 6,
        "version": np.full(len(offsets), 6),
        **{name: header[name] for name in ("src_high", "src_low", "dst_high", "dst_low")},
        "protocol": protocol,
        "ip_bytes": np.where(is_length_missing, wire_bytes, header["length"].astype(np.int64) + 40),
        "header_bytes": header_bytes,
        "datagram_id": datagram_id,
    }


def _encode_datagram_id(identifier: Array, fragment_offset: Array) -> Array:
    return (identifier.astype(np.int64) + 1) * np.where(fragment_offset, -1, 1)


def _decode_transport(
    buffer: bytes, offsets: Array, available_bytes: Array, packets: ColumnArrays
) -> Array:
    """Add the transport columns to `packets`, and return a mask of the truncated headers."""
    header = read_at_offsets(buffer, offsets, TRANSPORT_HEADER)
    # Only the first fragment has a transport header.
    protocol = packets["protocol"] * (packets["datagram_id"] >= 0)
    required_bytes = REQUIRED_HEADER_BYTES.take(protocol)
    is_tcp = (protocol == TCP) & (available_bytes >= required_bytes)
    header_bytes = np.maximum(
        TRANSPORT_HEADER_BYTES.take(protocol), (header["data_offset"] >> 4) * is_tcp * 4
    )
    packets["payload_bytes"] = np.maximum(packets["payload_bytes"] - header_bytes, 0)

    for port in ("sport", "dport"):
        packets[port] = header[port] * (required_bytes > 0)
    for icmp_protocol, type_pairs in common.ICMP_PAIRS.items():
        rows = np.flatnonzero(protocol == icmp_protocol)
        icmp_type, code = np.divmod(packets["sport"][rows], 256)
        paired_type = code + 256  # above every type, so an unpaired message matches no reply
        for request, reply in type_pairs:
            paired_type[icmp_type == request], paired_type[icmp_type == reply] = reply, request
        packets["sport"][rows], packets["dport"][rows] = icmp_type, paired_type

    flags = packets["flags"] = header["flags"] * is_tcp
    initial_sequence = packets["initial_sequence"] = np.full(len(offsets), NO_INITIAL_SEQUENCE)
    rows = np.flatnonzero(flags & (SYN | FIN | RST) == SYN)
    initial_sequence[rows] = np.where(
        flags[rows] & ACK, header["acknowledgment"][rows] - np.uint32(1), header["sequence"][rows]
    )
    # Scanners fragment the TCP header itself; the ports suffice to assign a first fragment's flow.
    is_truncated: Array = (available_bytes < required_bytes) & (
        (packets["datagram_id"] <= 0) | (available_bytes < PORT_BYTES)
    )
    return is_truncated
