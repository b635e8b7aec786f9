"""The NetFlow v2 profile: the columns of nProbe's data sets that follow from packet headers."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import polars as pl

from idskit_loaders.netflow import NetFlowLoader
from idskit_loaders.pcap import decode
from idskit_loaders.pcap.application import RecordExtractor
from idskit_loaders.pcap.arrays import Array, ColumnArrays, count_rows, read_at_offsets, take_rows
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.profiles.base import (
    OMITTED_PROTOCOL_COUNTER,
    MeterProfile,
    build_pseudo_ports,
)
from idskit_loaders.pcap.profiles.native import NativeProfile, build_common_column
from idskit_loaders.pcap.profiles.native_rules import NativeRules, swap_directions

TTL_OFFSET, WINDOW_OFFSET = 8, 14  # in the IPv4 and the TCP header
NO_TTL = 256
# The columns that count packets by IP length, with their exclusive and inclusive bound.
SIZE_BINS = {
    f"NUM_PKTS_{low or 'UP'}_TO_{high}_BYTES": (low, high)
    for low, high in pairwise((0, 128, 256, 512, 1024, 1514))
}
FIELD_BY_COLUMN = {
    "FLOW_START_MILLISECONDS": "start", "IPV4_SRC_ADDR": "src", "L4_SRC_PORT": "sport",
    "IPV4_DST_ADDR": "dst", "L4_DST_PORT": "dport", "PROTOCOL": "protocol",
    "IN_BYTES": "src_ip_bytes", "IN_PKTS": "src_packets",
    "OUT_BYTES": "dst_ip_bytes", "OUT_PKTS": "dst_packets",
}  # fmt: skip
STATE_REDUCERS = {
    "CLIENT_TCP_FLAGS": np.bitwise_or, "SERVER_TCP_FLAGS": np.bitwise_or,
    "TCP_WIN_MAX_IN": np.maximum, "TCP_WIN_MAX_OUT": np.maximum,
    "LONGEST_FLOW_PKT": np.maximum, "SHORTEST_FLOW_PKT": np.minimum,
    "MAX_TTL": np.maximum, "MIN_TTL": np.minimum,
    **dict.fromkeys(SIZE_BINS, np.add),
}  # fmt: skip
COLUMN_NAMES = {
    *FIELD_BY_COLUMN, *STATE_REDUCERS,
    "FLOW_END_MILLISECONDS", "TCP_FLAGS", "MIN_IP_PKT_LEN", "MAX_IP_PKT_LEN",
}  # fmt: skip


class NetFlowRules(NativeRules):
    """The default flow boundaries, with nProbe's direction and statistics."""

    first_packet_columns = (*NativeRules.first_packet_columns, "icmp")
    reducers = {**NativeRules.reducers, **STATE_REDUCERS}

    def create_empty_packets(self) -> ColumnArrays:
        """Return a table with the columns of a packet and no rows."""
        fields = {"ttl": np.empty(0, np.uint16), "window": np.empty(0, np.uint16)}
        return super().create_empty_packets() | fields

    def canonicalize_packets(self, packets: ColumnArrays) -> ColumnArrays:
        """Return `packets` with a key that has no ICMP type, which moves to `icmp`."""
        is_icmp = packets["protocol"] == decode.ICMP
        icmp = (packets["sport"] << 8 | np.maximum(packets["dport"], 256) - 256) * is_icmp
        ports = {name: packets[name] * ~is_icmp for name in ("sport", "dport")}
        return super().canonicalize_packets(packets | ports | {"icmp": icmp})

    def is_reversed(self, first_packets: ColumnArrays) -> Array:
        """Return a mask of the flows whose first packet came from the greater endpoint."""
        return first_packets["is_backward"]

    def reduce_packets(
        self, flows: ColumnArrays, rows: ColumnArrays, grouped_rows: ColumnArrays, starts: Array
    ) -> ColumnArrays:
        """Return the columns of `reducers` for one batch, in which `flows` begin at `starts`."""
        indices, sizes = grouped_rows["index"], grouped_rows["ip_bytes"]
        is_packet = grouped_rows["packets"] > 0
        is_reversed = np.repeat(flows["is_reversed"], np.diff(starts, append=len(indices)))
        is_inbound = is_packet & (grouped_rows["is_backward"] == is_reversed)
        has_ttl = is_inbound.copy()
        has_ttl[starts] = False  # nProbe evidently omits the first packet
        windows, ttls = rows["window"].take(indices), rows["ttl"].take(indices)
        values = {
            "CLIENT_TCP_FLAGS": grouped_rows["flags"] * is_inbound,
            "SERVER_TCP_FLAGS": grouped_rows["flags"] * ~is_inbound,
            "TCP_WIN_MAX_IN": windows * is_inbound,
            "TCP_WIN_MAX_OUT": windows * ~is_inbound,
            "LONGEST_FLOW_PKT": sizes,
            "SHORTEST_FLOW_PKT": np.where(is_packet, sizes, np.iinfo(np.int64).max),
            "MAX_TTL": ttls * has_ttl,
            "MIN_TTL": np.where(has_ttl, ttls, NO_TTL),
            **{name: (sizes > low) & (sizes <= high) for name, (low, high) in SIZE_BINS.items()},
        }
        columns = {name: STATE_REDUCERS[name].reduceat(values[name], starts) for name in values}
        return super().reduce_packets(flows, rows, grouped_rows, starts) | columns

    def finalize_flows(self, slots: ColumnArrays, indices: Array) -> ColumnArrays:
        """Return the flows at `indices`, from their first sender, with ICMP as in the default."""
        flows = take_rows(slots, indices)
        flows = swap_directions(flows, flows["is_reversed"])
        return flows | build_pseudo_ports(flows, flows["protocol"] == decode.ICMP)


class NetFlowProfile(NativeProfile):
    """Meter IPv4 packets into the computable columns of the NetFlow v2 data sets."""

    columns = tuple(column for column in NetFlowLoader.columns if column.name in COLUMN_NAMES)
    common_prefix = MeterProfile.common_prefix

    def __init__(self) -> None:
        super().__init__()
        self.rules = NetFlowRules()
        self.ipv6_count = 0

    def decode_frames(
        self, frames: FrameBatch, counters: Counter[str], extractor: RecordExtractor | None
    ) -> ColumnArrays:
        """Return the IPv4 packets, and count each of `frames` once in `counters`."""
        packets = super().decode_frames(frames, counters, extractor)
        ipv4_packets = take_rows(packets, packets["version"] == 4)
        self.ipv6_count += count_rows(packets) - count_rows(ipv4_packets)
        return ipv4_packets

    def read_fields(self, buffer: bytes, headers: ColumnArrays) -> ColumnArrays:
        """Return each packet's TTL, and its TCP window or 0."""
        packet_ends = np.minimum(headers["offset"] + headers["ip_bytes"], headers["end"])
        window_offsets = headers["offset"] + headers["header_bytes"] + WINDOW_OFFSET
        has_window = (
            (headers["protocol"] == decode.TCP)
            & (headers["datagram_id"] >= 0)
            & (window_offsets + 2 <= packet_ends)
        )
        return {
            "ttl": read_at_offsets(buffer, headers["offset"] + TTL_OFFSET, "u1").astype(np.uint16),
            "window": read_at_offsets(buffer, window_offsets * has_window, ">u2") * has_window,
        }

    def build_columns(self, flows: ColumnArrays, names: Collection[str]) -> dict[str, pl.Series]:
        """Return the columns `names` of `flows`: native ones, and prefixed common fields."""
        numbers = {name: flows[name] for name in STATE_REDUCERS} | {
            "TCP_FLAGS": flows["CLIENT_TCP_FLAGS"] | flows["SERVER_TCP_FLAGS"],
            "MIN_TTL": flows["MIN_TTL"] % NO_TTL,
            "MIN_IP_PKT_LEN": flows["SHORTEST_FLOW_PKT"] * (flows["dst_packets"] > 0),
            "MAX_IP_PKT_LEN": flows["LONGEST_FLOW_PKT"],
        }
        columns = {}
        for name in (column.name for column in self.columns if column.name in names):
            if name in FIELD_BY_COLUMN:
                columns[name] = build_common_column(flows, FIELD_BY_COLUMN[name])
            elif name in numbers:
                columns[name] = pl.Series(numbers[name], dtype=pl.Float64)
            else:
                columns[name] = build_common_column({"start": flows["end"]}, "start")
        return columns | super().build_columns(flows, names)

    def count_excluded_packets(self) -> dict[str, int]:
        """Return the number of IPv6 packets."""
        return {OMITTED_PROTOCOL_COUNTER: self.ipv6_count}

    def build_notes(self) -> list[str]:
        """Return notes on tunnels and on the excluded packets."""
        note = f"Skipped {self.ipv6_count:,} IPv6 packets: the NetFlow v2 columns are for IPv4."
        return super().build_notes() + [note] * (self.ipv6_count > 0)
