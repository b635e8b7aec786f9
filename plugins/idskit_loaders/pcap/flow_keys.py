"""Grouping of packets by flow key, independent of their direction.

Tables of only IPv4 packets may omit the columns `version`, `src_high` and `dst_high`.
"""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays, count_rows

ENDPOINT_COLUMN_PAIRS = (("src_high", "dst_high"), ("src_low", "dst_low"), ("sport", "dport"))
KEY_COLUMNS = ("version", "protocol", *(name for pair in ENDPOINT_COLUMN_PAIRS for name in pair))
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
BLOOM_FILTER_INDEX_BITS = 21


def is_reverse_direction(packets: ColumnArrays) -> Array:
    """Return a mask of the packets whose source endpoint is greater than their destination."""
    is_greater = np.zeros(count_rows(packets), bool)
    for source, destination in reversed(_get_present_pairs(packets, ENDPOINT_COLUMN_PAIRS)):
        source_values, destination_values = packets[source], packets[destination]
        is_greater = (source_values > destination_values) | (
            (source_values == destination_values) & is_greater
        )
    return is_greater


def swap_endpoints(
    rows: ColumnArrays,
    mask: Array,
    column_pairs: tuple[tuple[str, str], ...] = ENDPOINT_COLUMN_PAIRS,
) -> ColumnArrays:
    """Return `rows` with the values of each of `column_pairs` swapped where `mask` is true."""
    swapped_rows = dict(rows)
    for source, destination in _get_present_pairs(rows, column_pairs):
        # XOR swap: directions alternate, so np.where would suffer branch mispredictions.
        difference = (rows[source] ^ rows[destination]) * mask
        swapped_rows[source] = rows[source] ^ difference
        swapped_rows[destination] = rows[destination] ^ difference
    return swapped_rows


def hash_keys(rows: ColumnArrays) -> Array:
    """Return a 64-bit hash of each row's flow key. The upper bits are the best distributed."""
    hashes: Array = (rows["sport"].astype(np.uint64) << 16 | rows["dport"]) << 8 | rows["protocol"]
    for name in filter(rows.__contains__, ("src_high", "src_low", "dst_high", "dst_low")):
        hashes *= HASH_MULTIPLIER
        hashes ^= hashes >> 32
        hashes ^= rows[name]
    return hashes * HASH_MULTIPLIER


def is_possible_member(hashes: Array, member_hashes: Array) -> Array:
    """Return a mask of the `hashes` that are in `member_hashes`, with a few false positives."""
    bloom_filter = np.zeros(1 << BLOOM_FILTER_INDEX_BITS, bool)
    bloom_filter[(member_hashes >> 64 - BLOOM_FILTER_INDEX_BITS).view(np.int64)] = True
    return bloom_filter[(hashes >> 64 - BLOOM_FILTER_INDEX_BITS).view(np.int64)]


def group_by_key(rows: ColumnArrays) -> tuple[Array, Array]:
    """Return a stable permutation that groups rows by key, and a mask of its group starts."""
    # sort is several times faster than argsort, so pack the row index into the hash's lower bits.
    index_bits = count_rows(rows).bit_length()
    packed = rows["key_hash"] >> index_bits << index_bits | np.arange(
        count_rows(rows), dtype=np.uint64
    )
    packed.sort()
    order = (packed & (1 << index_bits) - 1).view(np.int64)
    key_columns = [rows[name] for name in KEY_COLUMNS if name in rows]
    is_new_key = mark_group_starts([column.take(order) for column in key_columns])
    if (is_new_key != mark_group_starts([packed >> index_bits])).any():  # hash collision
        order = np.lexsort(key_columns)
        is_new_key = mark_group_starts([column.take(order) for column in key_columns])
    return order, is_new_key


def _get_present_pairs(
    rows: ColumnArrays, column_pairs: tuple[tuple[str, str], ...]
) -> list[tuple[str, str]]:
    return [pair for pair in column_pairs if pair[0] in rows]


def mark_group_starts(columns: list[Array]) -> Array:
    """Return a mask of the rows that differ from the previous row in any of `columns`."""
    is_group_start = np.zeros(len(columns[0]), bool)
    is_group_start[:1] = True
    for column in columns:
        is_group_start[1:] |= column[1:] != column[:-1]
    return is_group_start
