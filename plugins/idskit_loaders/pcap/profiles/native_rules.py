"""The flows of the common record in the meter's flow table: directions, expiry and counters."""

from collections.abc import Callable, Mapping
from itertools import chain

import numpy as np

from idskit_loaders.pcap import direction, flow_expiry, flow_keys
from idskit_loaders.pcap.arrays import Array, ColumnArrays, concat_rows, count_rows, take_rows
from idskit_loaders.pcap.decode import ACK, FIN, RST, SYN
from idskit_loaders.pcap.packet_table import create_empty_packets

COUNTER_NAMES = ("packets", "ip_bytes", "payload_bytes")
COUNTER_COLUMN_PAIRS = tuple(
    (f"src_{counter_name}", f"dst_{counter_name}") for counter_name in COUNTER_NAMES
)
# Values as of a flow's latest packet.
STATE_COLUMNS = (*flow_keys.KEY_COLUMNS, "key_hash", "timestamp", "initial_sequence", "close_bits")


class NativeRules:
    """The `FlowRules` that follow Zeek's.

    In the table, `src` is always the lesser endpoint; `is_reversed` means `dst` is the originator.
    """

    recency_column = "timestamp"
    first_packet_columns: tuple[str, ...] = ("frame_number",)
    # Combine a column's value from earlier batches with that of the current batch.
    reducers: Mapping[str, Callable[[Array, Array], Array]] = {
        "start": np.minimum,
        "end": np.maximum,
        "tcp_flags": np.bitwise_or,
        **dict.fromkeys(chain(*COUNTER_COLUMN_PAIRS), np.add),
    }

    def create_empty_packets(self) -> ColumnArrays:
        """Return a table with the columns of a packet and no rows."""
        return create_empty_packets()

    def create_empty_flows(self) -> ColumnArrays:
        """Return a table with the columns of a flow and no rows."""
        return self.aggregate_flows(self.canonicalize_packets(self.create_empty_packets()), {})

    def canonicalize_packets(self, packets: ColumnArrays) -> ColumnArrays:
        """Return `packets` with the lesser endpoint as source, so both directions share a key."""
        is_backward = flow_keys.is_reverse_direction(packets)
        rows = flow_keys.swap_endpoints(packets, is_backward)
        return rows | {
            "is_backward": is_backward,
            "key_hash": flow_keys.hash_keys(rows),
            "close_bits": flow_expiry.compute_close_bits(rows["flags"], is_backward),
        }

    def aggregate_flows(self, packets: ColumnArrays, open_flows: ColumnArrays) -> ColumnArrays:
        """Return all `open_flows` updated with `packets`, and the flows that `packets` start."""
        open_count = count_rows(open_flows) if open_flows else 0
        rows = packets
        if open_count:
            # Prepend one placeholder packet per open flow, with its latest state and zero counters.
            placeholders = {
                name: open_flows[name]
                if name in STATE_COLUMNS
                else np.zeros(open_count, column.dtype)
                for name, column in packets.items()
            }
            rows = concat_rows([placeholders, packets])
        order, is_new_key = flow_keys.group_by_key(rows)
        names = (*flow_expiry.REQUIRED_COLUMN_NAMES, "is_backward", "ip_bytes", "payload_bytes")
        grouped_rows = take_rows({name: rows[name] for name in names}, order)
        grouped_rows |= {"packets": (order >= open_count).astype(np.int64), "index": order}
        starts, state = flow_expiry.find_flow_boundaries(grouped_rows, is_new_key)

        first_indices = order[starts]
        first_rows = take_rows(rows, first_indices)
        flows = {name: first_rows[name] for name in (*STATE_COLUMNS, *self.first_packet_columns)}
        flows |= state
        flows["is_complete"] = ~np.roll(is_new_key[starts], -1)
        flows["idle_timeout"] = flow_expiry.get_idle_timeouts(flows)
        flows["is_reversed"] = self.is_reversed(first_rows)
        flows["starts_with_syn_ack"] = first_rows["flags"] & (SYN | ACK) == SYN | ACK
        continued_indices = np.flatnonzero(first_indices < open_count)
        previous_flows = take_rows(open_flows, first_indices[continued_indices])
        constant_names = {*self.first_packet_columns, "is_reversed", "starts_with_syn_ack"}
        for name in previous_flows.keys() & constant_names:
            flows[name][continued_indices] = previous_flows[name]

        flows |= self.reduce_packets(flows, rows, grouped_rows, starts)
        for name in previous_flows.keys() & self.reducers.keys():
            flows[name][continued_indices] = self.reducers[name](
                flows[name][continued_indices], previous_flows[name]
            )
        return flows

    def is_reversed(self, first_packets: ColumnArrays) -> Array:
        """Return a mask of the flows whose originator is the greater endpoint."""
        is_backward = first_packets["is_backward"]
        is_reversed: Array = is_backward ^ direction.is_reply(
            flow_keys.swap_endpoints(first_packets, is_backward)
        )
        return is_reversed

    def reduce_packets(
        self, flows: ColumnArrays, rows: ColumnArrays, grouped_rows: ColumnArrays, starts: Array
    ) -> ColumnArrays:
        """Return the columns of `reducers` for one batch, in which `flows` begin at `starts`.

        In `grouped_rows`, `index` is the position in `rows`, and `packets` is 0 for a placeholder.
        """
        columns = {
            "start": np.minimum.reduceat(grouped_rows["timestamp"], starts),
            "end": np.maximum.reduceat(grouped_rows["timestamp"], starts),
            "tcp_flags": np.bitwise_or.reduceat(grouped_rows["flags"], starts) & (FIN | SYN | RST),
        }
        for name, (forward_column, backward_column) in zip(
            COUNTER_NAMES, COUNTER_COLUMN_PAIRS, strict=True
        ):
            values = grouped_rows[name]
            columns[backward_column] = np.add.reduceat(values * grouped_rows["is_backward"], starts)
            columns[forward_column] = np.add.reduceat(values, starts) - columns[backward_column]
        return columns

    def is_expired(self, flows: ColumnArrays, min_time: int, max_time: int) -> Array:
        """Return a mask of the `flows` that are more than their idle timeout from the period."""
        is_idle: Array = (flows["timestamp"] + flows["idle_timeout"] < min_time) | (
            flows["timestamp"] - flows["idle_timeout"] > max_time
        )
        return is_idle

    def finalize_flows(self, slots: ColumnArrays, indices: Array) -> ColumnArrays:
        """Return the flows at `indices` with the originator as source."""
        flows = take_rows(slots, indices)
        flows = swap_directions(flows, flows["is_reversed"])
        is_probe = direction.is_syn_ack_probe(flows)
        return swap_directions(flows, is_probe) if is_probe.any() else flows


def swap_directions(flows: ColumnArrays, mask: Array) -> ColumnArrays:
    """Return `flows` with their endpoints and counters swapped where `mask` is true."""
    column_pairs = flow_keys.ENDPOINT_COLUMN_PAIRS + COUNTER_COLUMN_PAIRS
    return flow_keys.swap_endpoints(flows, mask, column_pairs)
