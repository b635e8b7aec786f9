"""Packets as CICFlowMeter sees them through jNetPcap, which differs from the default decoding."""

from collections import Counter

import numpy as np

from idskit_loaders.pcap import decode, packet_table
from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    build_header_dtype,
    put_rows,
    read_at_offsets,
    take_rows,
)
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.decode import ICMP, SCTP, TCP, UDP
from idskit_loaders.pcap.header_types import IPV4, MPLS
from idskit_loaders.pcap.profiles.cicflowmeter.builds import JavaBuild

PACKET_DTYPES = {
    "frame_number": np.int64,
    "timestamp": np.int64,
    "src_low": np.uint32,
    "dst_low": np.uint32,
    "protocol": np.uint8,  # 0 unless the build decodes the transport header
    "sport": np.uint16,
    "dport": np.uint16,
    "length": np.int32,  # captured bytes after the transport header
    "header_bytes": np.uint8,  # of the transport header
    "flags": np.uint8,
    "window": np.uint16,
    "sequence_numbers": np.uint64,  # the sequence and the acknowledgment number
    "icmp": np.uint16,  # type * 256 + code
    # As in the default decoding of the outermost packet, for the common flow record.
    "ip_protocol": np.uint8,
    "ip_bytes": np.int32,
    "payload_bytes": np.int32,
}
TRANSPORT_HEADER = build_header_dtype(
    sport=(0, ">u2"), dport=(2, ">u2"), sequence_numbers=(4, "u8"),
    data_offset=(12, "u1"), flags=(13, "u1"), window=(14, ">u2"),
)  # fmt: skip
ETHERNET_LINK_TYPE = 1
IGMP, IP_IN_IP = 2, 4
ICMP_HEADER_BYTES, MIN_ICMP_BYTES = 8, 4
QUOTING_ICMP_TYPES = (3, 12)  # jNetPcap decodes the packet that these errors quote
MAX_NESTING_DEPTH = 4
# The corrected build discards a packet whose protocol jNetPcap neither decodes nor names.
_IS_NAMED_PROTOCOL = np.isin(np.arange(256), (*range(62), 94, 103, 111, 118, 133, 137))
_HEADER_COLUMNS = (
    "src_low", "dst_low", "protocol", "ip_bytes", "payload_bytes",
    "header_bytes", "datagram_id", "offset", "end",
)  # fmt: skip


class PacketDecoder:
    """Decodes the frames of one capture as `build` does, and counts those that it cannot."""

    def __init__(self, build: JavaBuild) -> None:
        self.build = build
        self.skipped_count = 0  # of IP packets
        self.snapped_count = 0  # of packets whose payload the snap length truncated

    def decode_packets(self, frames: FrameBatch, counters: Counter[str]) -> ColumnArrays:
        """Return the build's packets in `frames`. In `counters`, every IP packet is metered."""
        headers = decode.decode_outer_headers(frames)
        is_ip = decode.has_ip_header(headers, slice(None)) & packet_table.has_valid_timestamp(
            frames
        )
        ip_count = int(np.count_nonzero(is_ip))
        counters[packet_table.METERED_COUNTER] += ip_count
        if ip_count < len(is_ip):
            packet_table.count_skipped_frames(take_rows(headers, ~is_ip), counters)
        is_read = is_ip & (headers["header_type"] == IPV4)
        is_read &= ~_has_unknown_link_header(frames, headers["offset"], is_read)

        headers = {name: headers[name] for name in _HEADER_COLUMNS}
        ip_ends = headers["offset"] + headers["ip_bytes"]
        self.snapped_count += int(np.count_nonzero(is_read & (ip_ends > headers["end"])))
        if not self.build.counts_padding:
            headers["end"] = np.minimum(headers["end"], ip_ends)
        if not self.build.reads_offloaded_packets:
            has_length = read_at_offsets(frames.buffer, headers["offset"] + 2, "u2") > 0
            headers["end"] *= has_length
        packets = headers | self._decode_transport(frames.buffer, headers, MAX_NESTING_DEPTH)
        packets |= {
            "frame_number": frames.frame_number,
            "timestamp": frames.timestamp,
            "ip_protocol": headers["protocol"],
        }
        if self.build.is_corrected:
            packets["protocol"][headers["protocol"] == IGMP] = IGMP
            is_read &= (packets["protocol"] > 0) | _IS_NAMED_PROTOCOL.take(headers["protocol"])
        self.skipped_count += ip_count - int(np.count_nonzero(is_read))
        packets = {
            name: packets[name].astype(dtype, copy=False) for name, dtype in PACKET_DTYPES.items()
        }
        return packets if is_read.all() else take_rows(packets, is_read)

    def _decode_transport(self, buffer: bytes, headers: ColumnArrays, depth: int) -> ColumnArrays:
        """Return the transport columns for `headers`, opening up to `depth` inner packets."""
        offsets = np.minimum(headers["offset"] + headers["header_bytes"], headers["end"])
        available_bytes = headers["end"] - offsets
        header = read_at_offsets(buffer, offsets, TRANSPORT_HEADER)
        protocols = headers["protocol"] * (headers["datagram_id"] >= 0)
        tcp_header_bytes = header["data_offset"] >> 4 << 2
        is_tcp = (protocols == TCP) & (available_bytes >= 20) & (tcp_header_bytes > 0)
        header_bytes = tcp_header_bytes * is_tcp
        for protocol in (UDP, SCTP) if self.build.is_corrected else (UDP,):
            size = decode.TRANSPORT_HEADER_BYTES[protocol]
            header_bytes += size * ((protocols == protocol) & (available_bytes >= size))
        has_ports = header_bytes > 0
        header_bytes = np.minimum(header_bytes, available_bytes)
        is_icmp = (protocols == ICMP) & (available_bytes >= MIN_ICMP_BYTES)
        first_words = header["sport"].astype(np.uint16)
        columns = {
            "protocol": protocols * (has_ports | is_icmp & self.build.is_corrected),
            "sport": first_words * has_ports,
            "dport": header["dport"] * has_ports,
            "length": (available_bytes - header_bytes) * has_ports,
            "header_bytes": header_bytes,
            "flags": header["flags"] * is_tcp,
            "window": header["window"] * is_tcp,
            "sequence_numbers": header["sequence_numbers"].copy(),
            "icmp": first_words * is_icmp,
        }
        rows = np.flatnonzero((protocols == IP_IN_IP) | is_icmp & (not self.build.is_corrected))
        rows = rows[~is_icmp[rows] | np.isin(first_words[rows] >> 8, QUOTING_ICMP_TYPES)]
        if len(rows) and depth:
            ends = headers["end"][rows]
            inner_offsets = offsets[rows] + ICMP_HEADER_BYTES * is_icmp[rows]
            inner_headers = decode.decode_headers(
                buffer, np.full(len(rows), IPV4), inner_offsets, ends, ends
            )
            is_valid = decode.has_ip_header(inner_headers, slice(None))
            inner = self._decode_transport(buffer, take_rows(inner_headers, is_valid), depth - 1)
            if not self.build.is_corrected:
                del inner["icmp"]
            put_rows(columns, rows[is_valid], inner)
        return columns


def _has_unknown_link_header(frames: FrameBatch, ip_offsets: Array, is_ipv4: Array) -> Array:
    """Return a mask of the Ethernet frames that have more than VLAN tags or LLC before IPv4.

    The Java tool reads no other link type at all, so those are decoded as usual.
    """
    is_unknown: Array = (
        is_ipv4 & (frames.link_type == ETHERNET_LINK_TYPE) & (ip_offsets - frames.offset != 14)
    )
    rows = np.flatnonzero(is_unknown)
    first_types = read_at_offsets(frames.buffer, frames.offset[rows] + 12, ">u2")
    last_types = read_at_offsets(frames.buffer, ip_offsets[rows] - 2, ">u2")
    is_unknown[rows] = (first_types == MPLS) | (last_types != IPV4)
    return is_unknown
