"""The flow table, which consumes fixed-size batches of packets and emits expired flows."""

from typing import Protocol

import numpy as np

from idskit_loaders.pcap import flow_keys
from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    count_rows,
    put_rows,
    take_rows,
)
from idskit_loaders.pcap.container import SECOND

PACKETS_PER_BATCH = 1 << 17
MAX_OPEN_FLOWS = 500_000
REORDER_TOLERANCE = 10 * SECOND  # added to timeouts, so that out-of-order packets find their flow
CLOCK_SAMPLE_SIZE = 64  # packets that define the current time, so one outlier expires no flow


class FlowRules(Protocol):
    """The part of a profile that defines flows: their keys, boundaries and state.

    Every flow has the columns `key_hash`, `frame_number` (of its first packet) and `is_complete`,
    which is true if no later packet can belong to it.
    """

    recency_column: str  # the open flows with the lowest values are evicted first

    def create_empty_packets(self) -> ColumnArrays:
        """Return a table with the columns of a packet and no rows."""

    def create_empty_flows(self) -> ColumnArrays:
        """Return a table with the columns of a flow and no rows."""

    def canonicalize_packets(self, packets: ColumnArrays) -> ColumnArrays:
        """Return `packets` with a key that both directions share, and its `key_hash`."""

    def aggregate_flows(self, packets: ColumnArrays, open_flows: ColumnArrays) -> ColumnArrays:
        """Return all `open_flows` updated with `packets`, and the flows that `packets` start."""

    def is_expired(self, flows: ColumnArrays, min_time: int, max_time: int) -> Array:
        """Return a mask of the `flows` that no packet from `min_time` to `max_time` continues."""

    def finalize_flows(self, slots: ColumnArrays, indices: Array) -> ColumnArrays:
        """Return copies of the flows to emit, of those at `indices`, which leave the table."""


class FlowMeter:
    """Aggregate packets into biflows, with at most MAX_OPEN_FLOWS open between batches."""

    def __init__(self, rules: FlowRules) -> None:
        self.rules = rules
        # An open flow stays in its slot, so a batch copies only the flows that it touches.
        self.slots = rules.create_empty_flows()
        self.is_occupied = np.zeros(0, bool)
        self.evicted_count = 0

    def add_packets(self, packets: ColumnArrays) -> ColumnArrays:
        """Meter a batch of `packets`, and return the flows that ended, ordered by first frame.

        Fewer than PACKETS_PER_BATCH packets mark the last batch, which ends every flow.
        """
        rows = self.rules.canonicalize_packets(packets)
        is_active = flow_keys.is_possible_member(self.slots["key_hash"], rows["key_hash"])
        active_flows = take_rows(self.slots, self._release_slots(is_active))
        self._insert_flows(self.rules.aggregate_flows(rows, active_flows))
        is_ended = np.ones(len(self.is_occupied), bool)
        if count_rows(packets) == PACKETS_PER_BATCH:
            recent_times = packets["timestamp"][-CLOCK_SAMPLE_SIZE:]
            is_ended = self.slots["is_complete"] | self.rules.is_expired(
                self.slots,
                recent_times.min() - REORDER_TOLERANCE,
                recent_times.max() + REORDER_TOLERANCE,
            )
            is_ended[self._select_evicted_slots(self.is_occupied & ~is_ended)] = True
        indices = self._release_slots(is_ended)
        indices = indices.take(np.argsort(self.slots["frame_number"].take(indices)))
        return self.rules.finalize_flows(self.slots, indices)

    def _release_slots(self, is_selected: Array) -> Array:
        """Return the indices of the occupied slots where `is_selected` is true, and free them."""
        indices = np.flatnonzero(is_selected & self.is_occupied)
        self.is_occupied[indices] = False
        return indices

    def _insert_flows(self, flows: ColumnArrays) -> None:
        slot_count = len(self.is_occupied)
        required_count = int(np.count_nonzero(self.is_occupied)) + count_rows(flows)
        if required_count > slot_count:
            added_count = 2 * required_count - slot_count
            self.is_occupied = _append_zero_rows(self.is_occupied, added_count)
            for name, column in self.slots.items():
                self.slots[name] = _append_zero_rows(column, added_count)
        indices = np.flatnonzero(~self.is_occupied)[: count_rows(flows)]
        self.is_occupied[indices] = True
        put_rows(self.slots, indices, flows)

    def _select_evicted_slots(self, is_open: Array) -> Array:
        """Return the slots of the least recently seen flows in excess of MAX_OPEN_FLOWS."""
        indices = np.flatnonzero(is_open)
        if (excess_count := len(indices) - MAX_OPEN_FLOWS) <= 0:
            return indices[:0]
        self.evicted_count += excess_count
        last_seen = self.slots[self.rules.recency_column][indices]
        evicted_indices: Array = indices[np.argpartition(last_seen, excess_count)[:excess_count]]
        return evicted_indices


def _append_zero_rows(column: Array, row_count: int) -> Array:
    extended = np.zeros((len(column) + row_count, *column.shape[1:]), column.dtype)
    extended[: len(column)] = column  # the other pages take no memory until they are written
    return extended
