"""Where each build of CICFlowMeter ends a flow.

The input rows are grouped by flow key, in file order within each group. An open flow is a
placeholder row before its key's packets, with its start time and its state, and without flags.

| Column | Meaning |
| `timestamp`, `flags`, `icmp` | As in the packet; `icmp` is 0 for other protocols |
| `side` | 1 if the sender has the greater address. For a placeholder, the flow's source |
| `fin_sides` | Bit `side` is set for each endpoint that sent a FIN |
| `fin_count` | The FINs of an open flow after its first packet; 0 for a packet |
| `is_closed` | An open flow of the corrected build has been closed; false for a packet |
"""

import numpy as np

from idskit_loaders.pcap import sequences
from idskit_loaders.pcap.arrays import Array, ColumnArrays
from idskit_loaders.pcap.decode import ACK, FIN, RST, SYN
from idskit_loaders.pcap.profiles.cicflowmeter.builds import FLOW_TIMEOUT, JavaBuild
from idskit_loaders.pcap.sequences import find_next_true


def find_flow_starts(
    rows: ColumnArrays, is_new_key: Array, build: JavaBuild
) -> tuple[Array, Array]:
    """Return the index of each flow's first row, and a mask of the flows that flags closed."""
    row_count = len(is_new_key)
    key_starts, key_ends = np.flatnonzero(is_new_key), sequences.find_group_ends(is_new_key)
    ends = _find_timeouts(rows["timestamp"], key_starts, key_ends)
    # `closes` has the packet that closes a flow starting at each row.
    if build.is_corrected:
        closes = _find_corrected_closes(rows)
        next_syns = find_next_true(rows["flags"] & SYN > 0).take(closes)
        ends = np.minimum(
            np.minimum(ends, next_syns), _find_icmp_splits(rows, key_starts, key_ends)
        )
    else:
        closes = _find_last_packets(rows, build)
        ends = np.minimum(ends, closes + 1)

    heads, successors = key_starts, ends
    if closes.ndim == 2:
        # The rule depends on the flow's source, so a node is (side, row). A timeout keeps the side.
        next_sides = np.where(closes < ends, rows["side"].take(ends, mode="clip"), [[0], [1]])
        heads = key_starts + rows["side"].take(key_starts).astype(np.int64) * row_count
        successors = ends + next_sides.astype(np.int64) * row_count
    nodes = sequences.follow_chains(heads, np.where(ends < key_ends, successors, -1).ravel())
    start_states = np.zeros(row_count, np.uint8)
    start_states[nodes - row_count * (nodes >= row_count)] = 1 + (closes < ends).take(nodes)
    starts = np.flatnonzero(start_states)
    return starts, start_states.take(starts) == 2


def _select_keys(is_selected: Array, key_starts: Array, key_ends: Array) -> tuple[Array, Array]:
    """Return the rows of the keys where `is_selected` is true, and their key ends among them."""
    indices = np.flatnonzero(np.repeat(is_selected, key_ends.take(key_starts) - key_starts))
    return indices, key_ends.take(indices) - indices + np.arange(len(indices))


def _compute_ranges(values: Array, key_starts: Array) -> Array:
    ranges: Array = np.maximum.reduceat(values, key_starts) - np.minimum.reduceat(
        values, key_starts
    )
    return ranges


def _find_timeouts(timestamps: Array, key_starts: Array, key_ends: Array) -> Array:
    """Return for each row the next one of its key that is over FLOW_TIMEOUT later, or the end."""
    indices, selected_ends = _select_keys(
        _compute_ranges(timestamps, key_starts) > FLOW_TIMEOUT, key_starts, key_ends
    )
    selected_times = timestamps.take(indices)
    deadlines = selected_times + FLOW_TIMEOUT
    matches = sequences.find_next_match(
        selected_times, selected_ends, np.maximum, lambda times: times > deadlines
    )
    timeouts = key_ends.copy()
    timeouts[indices] += matches - selected_ends
    return timeouts


def _find_last_packets(rows: ColumnArrays, build: JavaBuild) -> Array:
    """Return for each row the next packet that ends its flow. v4 has one result per side."""
    has_fin = rows["flags"] & FIN > 0
    if build.is_legacy:
        return find_next_true(has_fin)[:-1]
    is_reset = rows["flags"] & (FIN | RST) == RST
    return np.stack(
        [find_next_true(is_reset | has_fin & (rows["side"] != side))[:-1] for side in (0, 1)]
    )


def _find_corrected_closes(rows: ColumnArrays) -> Array:
    """Return for each row the next RST, or the next ACK after FINs from both endpoints."""
    flags, indices = rows["flags"], np.arange(len(rows["flags"]))
    has_fin = flags & FIN > 0
    # A FIN in the first packet counts for its endpoint, but two more FINs must follow.
    next_fins = find_next_true(has_fin)
    final_fins = np.where(rows["fin_count"] == 0, next_fins.take(next_fins[:-1]), next_fins[:-1])
    np.copyto(final_fins, indices, where=rows["fin_count"] >= 2)
    for side in (0, 1):
        side_fins = find_next_true(has_fin & (rows["side"] == side))[:-1]
        np.maximum(final_fins, side_fins, out=final_fins, where=rows["fin_sides"] & 1 << side == 0)
    closes: Array = np.minimum(
        find_next_true(flags & (FIN | ACK) == ACK).take(final_fins),
        find_next_true(flags & (FIN | RST) == RST)[:-1],
    )
    np.copyto(closes, indices, where=rows["is_closed"])
    return closes


def _find_icmp_splits(rows: ColumnArrays, key_starts: Array, key_ends: Array) -> Array:
    """Return for each row the next one of its key with another ICMP type and code, or the end."""
    codes = rows["icmp"] & 0xFF
    indices, selected_ends = _select_keys(
        _compute_ranges(codes, key_starts) > 0, key_starts, key_ends
    )
    messages = rows["icmp"].take(indices)
    opposites = _encode_bit_pairs(~messages)
    matches = sequences.find_next_match(
        _encode_bit_pairs(messages),
        selected_ends,
        np.bitwise_or,
        lambda bit_pairs: (bit_pairs & opposites).any(axis=1),
    )
    splits = key_ends.copy()
    splits[indices] += matches - selected_ends
    return splits


def _encode_bit_pairs(messages: Array) -> Array:
    """Return 256-bit sets of the pairs (a type bit and its value, a code bit and its value).

    Two messages differ in both type and code exactly if one shares a pair with the other's
    complement. Unlike the messages, the sets can be combined over a range of rows.
    """
    type_bits, code_bits = (
        (value | (value ^ 0xFF) << 8).astype(np.uint16)
        for value in (messages >> 8 & 0xFF, messages & 0xFF)
    )
    pairs: Array = (type_bits[:, None] >> np.arange(16, dtype=np.uint16) & 1) * code_bits[:, None]
    return pairs.view(np.uint64)
