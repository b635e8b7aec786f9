"""CICFlowMeter's flows in the meter's flow table: keys, directions, expiry and inheritance."""

import numpy as np

from idskit_loaders.pcap import flow_keys
from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    concat_rows,
    count_rows,
    put_rows,
    take_rows,
)
from idskit_loaders.pcap.decode import ACK, FIN, SYN, TCP, UDP
from idskit_loaders.pcap.history import History
from idskit_loaders.pcap.profiles.cicflowmeter import boundaries, state, statistics
from idskit_loaders.pcap.profiles.cicflowmeter.builds import FLOW_TIMEOUT, Generation, JavaBuild
from idskit_loaders.pcap.profiles.cicflowmeter.packets import PACKET_DTYPES
from idskit_loaders.pcap.profiles.cicflowmeter.retransmissions import RetransmissionCounter

# The Java tool keeps a timed-out flow until its key's next packet, which inherits its direction.
# Here the flow is emitted, and only the inherited fields are kept, for this many keys.
MAX_EXPIRED_KEYS = 1_000_000
_CLOSE_STATE_COLUMNS = ("fin_count", "fin_sides", "is_closed")


class CicRules:
    """The `FlowRules` of one build of CICFlowMeter."""

    recency_column = "last_frame_number"

    def __init__(self, build: JavaBuild) -> None:
        self.build = build
        self.expired_keys = History(MAX_EXPIRED_KEYS)
        self.retransmissions = RetransmissionCounter()
        self.dropped_flow_count = 0  # of one packet each
        self.discarded_fin_count = 0

    def create_empty_packets(self) -> ColumnArrays:
        """Return a table with the columns of a packet and no rows."""
        return {name: np.empty(0, dtype) for name, dtype in PACKET_DTYPES.items()}

    def create_empty_flows(self) -> ColumnArrays:
        """Return a table with the columns of a flow and no rows."""
        return state.create_flows(0, self.build)

    def canonicalize_packets(self, packets: ColumnArrays) -> ColumnArrays:
        """Return `packets` with the lesser endpoint as source, and the key's hash."""
        # The legacy key orders only the addresses, so a host's traffic to itself has two keys.
        is_backward = (
            packets["src_low"] > packets["dst_low"]
            if self.build.is_legacy
            else flow_keys.is_reverse_direction(packets)
        )
        rows = flow_keys.swap_endpoints(packets, is_backward)
        return rows | {"is_backward": is_backward, "key_hash": flow_keys.hash_keys(rows)}

    def aggregate_flows(self, packets: ColumnArrays, open_flows: ColumnArrays) -> ColumnArrays:
        """Return all `open_flows` updated with `packets`, and the flows that `packets` start."""
        open_flows = self._append_expired_flows(open_flows, packets["key_hash"])
        open_count = count_rows(open_flows)
        rows, is_new_key = _group_rows(packets, open_flows)
        starts, is_closed = boundaries.find_flow_starts(rows, is_new_key, self.build)

        # The open flows come first, then the new ones in file order, which is also the order in
        # which they expire. `flow_indices` maps the order of `starts` to it.
        first_indices = rows["index"].take(starts)
        is_first = np.zeros(len(is_new_key), bool)
        is_first[first_indices] = True
        flow_indices = np.cumsum(is_first).take(first_indices) - 1
        first_packets = np.flatnonzero(is_first[open_count:])
        flows = state.create_flows(len(starts), self.build)
        for name, column in open_flows.items():
            flows[name][:open_count] = column
        for name in state.FIRST_PACKET_FIELDS:
            flows[name][open_count:] = packets[name].take(first_packets)

        has_predecessor = ~is_new_key.take(starts)
        is_complete = np.roll(has_predecessor, -1) | (is_closed & (not self.build.is_corrected))
        heads = {name: rows[name].take(starts) for name in ("timestamp", "flags", "is_backward")}
        heads |= {
            "flow": flow_indices,
            "is_continued": first_indices < open_count,
            "has_predecessor": has_predecessor,
            "follows_closed_flow": np.roll(is_closed, 1),
            "previous_time": rows["end"].take(starts - 1),
        }
        columns = {"start": heads["timestamp"], "is_closed": is_closed, "is_complete": is_complete}
        put_rows(flows, flow_indices, columns | self._compute_inherited_columns(flows, heads))

        rows |= {
            "flow": np.repeat(flow_indices, np.diff(starts, append=len(is_new_key))),
            "is_first": is_first.take(rows["index"]),
            "packet_index": rows["index"] - open_count,
        }
        grouped_packets = self._assign_packets(flows, packets, rows)
        statistics.accumulate_packets(flows, grouped_packets, self.build)
        if self.build.is_corrected:
            self.retransmissions.accumulate_packets(flows, grouped_packets)
        return flows

    def is_expired(self, flows: ColumnArrays, min_time: int, max_time: int) -> Array:
        """Return a mask of the `flows` whose timeout has passed at `min_time`."""
        has_timed_out: Array = flows["start"] < min_time - FLOW_TIMEOUT
        return has_timed_out

    def finalize_flows(self, slots: ColumnArrays, indices: Array) -> ColumnArrays:
        """Return the flows at `indices` that the build writes, and remember the expired keys."""
        expired_indices = indices[~slots["is_complete"].take(indices)]
        order = np.argsort(slots["key_hash"].take(expired_indices))
        names = (*state.KEY_FIELDS, *state.INHERITED_FIELDS, *state.CONNECTION_FIELDS)
        inherited_columns = {name: slots[name] for name in names if name in slots}
        self.expired_keys.add_rows(take_rows(inherited_columns, expired_indices.take(order)))

        packet_counts = np.add(*slots["length_count"].take(indices, axis=0).T)
        is_written = packet_counts >= (1 if self.build.is_corrected else 2)
        self.dropped_flow_count += int(packet_counts[~is_written].sum())
        return take_rows(slots, indices[is_written])

    def _append_expired_flows(self, open_flows: ColumnArrays, key_hashes: Array) -> ColumnArrays:
        """Return `open_flows`, plus a timed-out flow without packets for each returning key."""
        if not self.expired_keys.runs:
            return open_flows
        sorted_hashes = np.sort(key_hashes)
        distinct_hashes = sorted_hashes[flow_keys.mark_group_starts([sorted_hashes])]
        keys = concat_rows(self.expired_keys.pop_rows(distinct_hashes))
        return concat_rows([open_flows, state.create_flows(count_rows(keys), self.build) | keys])

    def _compute_inherited_columns(self, flows: ColumnArrays, heads: ColumnArrays) -> ColumnArrays:
        """Return each flow's direction: that of its first packet, or of the flow that timed out.

        `heads` describes the first row of each flow, grouped by key, and gives the result's order.
        """
        is_reversed, flags = heads["is_backward"], heads["flags"]
        if not self.build.is_corrected:
            origins = _find_origins(heads["has_predecessor"] & ~heads["follows_closed_flow"])
            return dict.fromkeys(("is_reversed", "is_id_reversed"), is_reversed.take(origins))
        is_reversed = is_reversed ^ (flags & (SYN | ACK) == SYN | ACK)
        protocols = flows["protocol"].take(heads["flow"])
        is_same_connection = (
            (protocols == TCP) & ~(heads["follows_closed_flow"] & (flags & SYN > 0))
        ) | ((protocols == UDP) & (heads["timestamp"] - heads["previous_time"] <= FLOW_TIMEOUT))
        origins = _find_origins(heads["has_predecessor"] & is_same_connection)
        return {
            name: np.where(heads["is_continued"], flows[name].take(heads["flow"]), values)[sources]
            for name, values, sources in (
                ("is_reversed", is_reversed, origins),
                ("is_id_reversed", is_reversed, _find_origins(heads["has_predecessor"])),
                ("connection_start", heads["timestamp"], origins),
                ("connection_id", flows["frame_number"].take(heads["flow"]), origins),
            )
        }

    def _assign_packets(
        self, flows: ColumnArrays, packets: ColumnArrays, rows: ColumnArrays
    ) -> ColumnArrays:
        """Return `packets` grouped by flow, as `statistics` needs them.

        `rows` has each row's `flow`, `is_first` and `packet_index`, negative for a placeholder.
        """
        flow_indices, is_first = rows["flow"], rows["is_first"]
        source_sides = flows["is_reversed"] & (flows["src_low"] != flows["dst_low"])
        is_backward = rows["side"] != source_sides.take(flow_indices)
        is_counted = rows["packet_index"] >= 0
        if self.build.generation is Generation.V4:
            # A forward FIN is discarded if another one followed the flow's first packet.
            fin_rows = np.flatnonzero((rows["flags"] & FIN > 0) & ~is_backward & ~is_first)
            fin_flows = flow_indices.take(fin_rows)
            is_repeat = (np.diff(fin_flows, prepend=-1) == 0) | (flows["fin_count"][fin_flows] > 0)
            is_counted[fin_rows[is_repeat]] = False
            self.discarded_fin_count += int(np.count_nonzero(is_repeat))
        if not self.build.is_corrected:
            is_backward &= ~is_first  # also after a timeout, for either direction
        assignments = {name: rows[name] for name in ("flow", "is_first", "side", "packet_index")}
        assignments = take_rows(assignments | {"direction": is_backward.view(np.uint8)}, is_counted)
        names = {*statistics.PACKET_COLUMN_NAMES, *["sequence_numbers"] * self.build.is_corrected}
        return assignments | take_rows(
            {name: packets[name] for name in names}, assignments["packet_index"]
        )


def _group_rows(packets: ColumnArrays, open_flows: ColumnArrays) -> tuple[ColumnArrays, Array]:
    """Return the input of `boundaries`, and a mask of the first row of each key.

    The column `index` has each row's position in `open_flows` followed by `packets`.
    """
    placeholders = {
        **{name: open_flows[name] for name in (*state.KEY_FIELDS, *_CLOSE_STATE_COLUMNS, "icmp")},
        "timestamp": open_flows["start"],
        "end": open_flows["end"],
        "flags": np.zeros(count_rows(open_flows), np.uint8),
        "is_backward": open_flows["is_reversed"],
    }
    zeros = {name: np.zeros(count_rows(packets), bool) for name in _CLOSE_STATE_COLUMNS}
    rows = concat_rows([placeholders, packets | zeros | {"end": packets["timestamp"]}])
    order, is_new_key = flow_keys.group_by_key(rows)
    # The Java tool compares only the addresses to find a packet's direction.
    rows["side"] = (rows["is_backward"] & (rows["src_low"] != rows["dst_low"])).view(np.uint8)
    rows["fin_sides"] |= (rows["flags"] & FIN) << rows["side"]
    columns = {name: column for name, column in rows.items() if name not in state.KEY_FIELDS}
    return take_rows(columns, order) | {"index": order}, is_new_key


def _find_origins(inherits: Array) -> Array:
    """Return for each flow the latest one up to it where `inherits` is false."""
    return np.maximum.accumulate(np.arange(len(inherits)) * ~inherits)
