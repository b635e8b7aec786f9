"""Decapsulation: replacing each tunneled packet with the packet that it carries.

A port proves nothing, so a packet is replaced only if its tunnel header is valid and an IP packet
follows. Any other packet stays in the flow between the tunnel's endpoints.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from idskit_loaders.pcap import addresses, decode, flow_keys, link
from idskit_loaders.pcap import header_types as types
from idskit_loaders.pcap.arrays import Array, ColumnArrays, read_at_offsets, take_rows
from idskit_loaders.pcap.header_types import build_lookup_table
from idskit_loaders.pcap.tunnel_headers import TUNNELS

MAX_TUNNEL_DEPTH = 4
MAX_REMEMBERED_DATAGRAMS = 1 << 12
UDP_HEADER_BYTES = 8
NO_TUNNEL = -1
ADDRESS_COLUMNS = ("src_high", "src_low", "dst_high", "dst_low")
# What a mirrored link carries besides IP: RARP, LACP, PPPoE discovery, 802.1X, PROFINET, GOOSE,
# sampled values, LLDP, PTP and loop detection.
NON_IP_TYPES = (
    types.ARP, types.BRIDGE_CONTROL, types.ENCRYPTED_WLAN, 0x8035, 0x8809, 0x8863, 0x888E, 0x8892,
    0x88B8, 0x88BA, 0x88CC, 0x88F7, 0x9000,
)  # fmt: skip

_TUNNEL_BY_PROTOCOL = build_lookup_table(
    {number: index for index, tunnel in enumerate(TUNNELS) for number in tunnel.ip_protocols},
    256,
    NO_TUNNEL,
).astype(np.int8)
_TUNNEL_BY_PORT = build_lookup_table(
    {
        port: index
        for index, tunnel in enumerate(TUNNELS)
        for port in tunnel.udp_ports + tunnel.extra_udp_ports
    },
    1 << 16,
    NO_TUNNEL,
).astype(np.int8)


class TunnelLayer(NamedTuple):
    """The packets at one depth of nesting."""

    rows: Array  # indices of their frames
    tunnel_indices: Array  # into TUNNELS
    outer: ColumnArrays  # the packets that carry them
    inner: ColumnArrays  # as from `decode.decode_headers`


class Decapsulator:
    """Opens the tunnels in the consecutive blocks of one capture, and counts them."""

    def __init__(self) -> None:
        self.packet_counts: Counter[int] = Counter()  # by index into TUNNELS
        self.first_endpoints: dict[int, str] = {}
        self.extra_ports: set[int] = set()
        self.closed_count = 0  # tunneled packets that are truncated or nested too deeply
        self.datagrams = DatagramSet()

    def open_tunnels(self, buffer: bytes, packets: ColumnArrays) -> None:
        """Replace the tunneled rows of `packets`, a result of `decode.decode_headers`.

        The later fragments of an opened packet get the header type TUNNEL_FRAGMENT: the inner
        header in the first fragment accounts for their bytes.
        """
        for layer in self.iterate_layers(buffer, packets):
            self._count_packets(layer)
            self.datagrams.add_first_fragments(layer.outer)
            for name, column in layer.inner.items():
                packets[name][layer.rows] = column
        packets["header_type"][self.datagrams.find_later_fragments(packets)] = types.TUNNEL_FRAGMENT

    def iterate_layers(self, buffer: bytes, packets: ColumnArrays) -> Iterator[TunnelLayer]:
        """Yield the packets that `packets` carry, then those that these carry, and so on."""
        frame_indices = np.arange(len(packets["protocol"]))
        for depth in range(MAX_TUNNEL_DEPTH + 1):
            rows, tunnel_indices = _find_candidates(packets)
            if not len(rows):
                return
            outer = take_rows(packets, rows)
            inner = _decode_inner_packets(buffer, outer, tunnel_indices)
            is_open, is_truncated = _validate_inner_packets(buffer, outer, inner)
            self.closed_count += int(is_truncated.sum())
            if depth == MAX_TUNNEL_DEPTH:
                self.closed_count += int(is_open.sum())
                return
            if not is_open.all():
                rows, tunnel_indices = rows[is_open], tunnel_indices[is_open]
                outer, inner = take_rows(outer, is_open), take_rows(inner, is_open)
            frame_indices, packets = frame_indices[rows], inner
            yield TunnelLayer(frame_indices, tunnel_indices, outer, inner)

    def build_notes(self) -> list[str]:
        """Return what the user must know about the tunnels seen so far."""
        notes = []
        if self.packet_counts:
            summaries = (
                f"{count:,} in {TUNNELS[index].name} (first from {self.first_endpoints[index]})"
                for index, count in sorted(self.packet_counts.items())
            )
            notes.append(
                f"Decapsulated packets: {', '.join(summaries)}. The flows are the inner ones."
            )
        notes += (
            f"Wireshark does not expect VXLAN on UDP port {port}. For a filter to match, "
            f"use Decode As, or give tshark -d udp.port=={port},vxlan."
            for port in sorted(self.extra_ports)
        )
        if self.closed_count:
            notes.append(
                f"{self.closed_count:,} tunneled packets count as traffic between the tunnel "
                "endpoints, because the snap length cut off their inner headers or they are in "
                f"more than {MAX_TUNNEL_DEPTH} tunnels. Capture with a snap length of at least 256."
            )
        return notes

    def _count_packets(self, layer: TunnelLayer) -> None:
        counts = np.bincount(layer.tunnel_indices)
        for index in np.flatnonzero(counts).tolist():
            self.packet_counts[index] += int(counts[index])
            is_member = layer.tunnel_indices == index
            if index not in self.first_endpoints:
                first = take_rows(layer.outer, np.flatnonzero(is_member)[:1])
                self.first_endpoints[index] = " to ".join(
                    addresses.format_addresses(
                        first["version"], first[f"{side}_high"], first[f"{side}_low"]
                    ).item()
                    for side in ("src", "dst")
                )
            self.extra_ports.update(
                port
                for port in TUNNELS[index].extra_udp_ports
                if (is_member & (layer.outer["dport"] == port)).any()
            )


class DatagramSet:
    """Recent fragmented datagrams, for finding their later fragments in this block or the next."""

    def __init__(self) -> None:
        self.hashes = np.empty(0, np.uint64)

    def add_first_fragments(self, packets: ColumnArrays) -> None:
        """Add the datagram of each first fragment among `packets`."""
        if len(rows := np.flatnonzero(packets["datagram_id"] > 0)):
            recent_hashes = self.hashes[-MAX_REMEMBERED_DATAGRAMS:]
            self.hashes = np.append(recent_hashes, _hash_datagrams(packets, rows))

    def find_later_fragments(self, packets: ColumnArrays) -> Array:
        """Return the indices of the `packets` that continue a datagram of this set."""
        if not len(self.hashes):
            return np.empty(0, np.int64)
        rows = np.flatnonzero(packets["datagram_id"] < 0)
        return rows[np.isin(_hash_datagrams(packets, rows), self.hashes)]


def _hash_datagrams(packets: ColumnArrays, rows: Array) -> Array:
    hashes: Array = np.abs(packets["datagram_id"][rows]).astype(np.uint64)
    for name in ADDRESS_COLUMNS:
        hashes *= flow_keys.HASH_MULTIPLIER
        hashes ^= hashes >> 32 ^ packets[name][rows]
    return hashes


def _find_candidates(packets: ColumnArrays) -> tuple[Array, Array]:
    """Return the rows with the protocol or a port of a tunnel, and their indices into TUNNELS."""
    tunnel_indices = _TUNNEL_BY_PROTOCOL.take(packets["protocol"])
    udp_rows = np.flatnonzero(packets["protocol"] == decode.UDP)
    by_source, by_destination = (
        _TUNNEL_BY_PORT.take(packets[port].take(udp_rows)) for port in ("sport", "dport")
    )
    tunnel_indices[udp_rows] = np.where(by_destination == NO_TUNNEL, by_source, by_destination)
    rows = np.flatnonzero(tunnel_indices != NO_TUNNEL)
    rows = rows[decode.is_decodable(packets, rows) & (packets["datagram_id"][rows] >= 0)]
    return rows, tunnel_indices[rows]


def _decode_inner_packets(
    buffer: bytes, outer: ColumnArrays, tunnel_indices: Array
) -> ColumnArrays:
    wire_ends = outer["offset"] + outer["ip_bytes"]
    ends = np.minimum(outer["end"], wire_ends)
    offsets = outer["offset"] + outer["header_bytes"]
    offsets = np.minimum(offsets + UDP_HEADER_BYTES * (outer["protocol"] == decode.UDP), ends)
    header_types = np.empty(len(offsets), np.int32)
    for index in np.flatnonzero(np.bincount(tunnel_indices)):
        rows = np.flatnonzero(tunnel_indices == index)
        header_types[rows], offsets[rows] = TUNNELS[index].parse_header(buffer, offsets[rows])
    header_types, offsets = link.skip_headers(buffer, header_types, offsets, ends)
    return decode.decode_headers(buffer, header_types, offsets, ends, wire_ends)


def _validate_inner_packets(
    buffer: bytes, outer: ColumnArrays, inner: ColumnArrays
) -> tuple[Array, Array]:
    """Return masks of the `inner` packets that are real, and of those that the capture cut off."""
    header_types, outer_ends = inner["header_type"], outer["offset"] + outer["ip_bytes"]
    is_ip = decode.is_decodable(inner, slice(None))
    # One of these confirms the version field. Mirrors truncate frames, and Ethernet pads them.
    is_confirmed = (
        (inner["offset"] + inner["ip_bytes"] == outer_ends)
        | (read_at_offsets(buffer, inner["offset"] - 2, ">u2") == header_types)
        | (outer["datagram_id"] > 0)
        | (outer["protocol"] != decode.UDP)
    )
    has_payload = inner["offset"] < inner["end"]
    is_open = (is_ip & is_confirmed) | (has_payload & np.isin(header_types, NON_IP_TYPES))
    is_truncated = (
        ~is_open
        & (outer["end"] < outer_ends)
        & (header_types != types.OTHER_PROTOCOL)
        & (~has_payload | (header_types == types.IPV4) | (header_types == types.IPV6))
    )
    return is_open, is_truncated
