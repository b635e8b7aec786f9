"""Vectorized forms of sequential rules, such as "a flow ends 120 s after its first packet".

Where a segment ends depends on where it starts. So the end is computed for every row as if a
segment started there, and `follow_chains` then selects the rows at which one really does.
"""

from collections.abc import Callable

import numpy as np

from idskit_loaders.pcap.arrays import Array
from idskit_loaders.pcap.flow_keys import mark_group_starts


def find_next_true(mask: Array) -> Array:
    """Return for each index up to `len(mask)` the next greater index where `mask` is true.

    The result is `len(mask)` where there is none, so it can index another such result.
    """
    indices = np.append(np.flatnonzero(mask), len(mask))
    counts = np.diff(indices, prepend=0)
    counts[-1] += 1
    return np.repeat(indices, counts)


def find_group_ends(is_group_start: Array) -> Array:
    """Return for each row the index after the last row of its group."""
    return find_next_true(is_group_start)[:-1]


def find_next_match(
    values: Array, ends: Array, combine: np.ufunc, is_match: Callable[[Array], Array]
) -> Array:
    """Return for each row the next greater index whose value matches, or else its index in `ends`.

    `is_match` takes one candidate value per row. It must be true for the `combine` of several
    values exactly if it is true for one of them. This is a binary search in a sparse table.
    """
    positions = np.arange(1, len(values) + 1)
    levels = [values]
    max_distance = (ends - positions).max(initial=0)
    while (width := 1 << len(levels) - 1) * 2 <= max_distance:
        level = levels[-1].copy()
        combine(levels[-1][:-width], levels[-1][width:], out=level[:-width])
        levels.append(level)
    for exponent, level in reversed(list(enumerate(levels))):
        positions += ~is_match(level.take(positions, axis=0, mode="clip")) * (1 << exponent)
    next_indices: Array = np.minimum(positions, ends)
    return next_indices


def follow_chains(heads: Array, successors: Array) -> Array:
    """Return `heads` and every index that `successors` leads to from them, in no order.

    A chain ends at the successor -1. Pointer doubling takes log2(chain length) steps.
    """
    jumps = np.append(successors, -1)
    visited = heads
    while len(reached := (targets := jumps.take(visited))[targets >= 0]):
        visited = np.concatenate([visited, reached])
        jumps = jumps.take(jumps)
    return visited


def shift_in_groups(groups: Array, values: Array, last_values: Array) -> Array:
    """Return each row's previous value in its group, and update `last_values`.

    `groups` has each row's index into `last_values`, and the rows of a group are adjacent. A
    group's first row gets its entry of `last_values`, which then becomes the group's last value.
    """
    starts = np.flatnonzero(mark_group_starts([groups]))
    present_groups = groups.take(starts)
    previous_values = np.roll(values, 1)
    previous_values[starts] = last_values.take(present_groups)
    last_values[present_groups] = values.take(np.roll(starts, -1) - 1)
    return previous_values
