"""Factorization of low-cardinality columns, so that each distinct value is processed once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import polars as pl

SMALL_SERIES_LENGTH = 500  # up to this length, Python is faster than Polars' query planning
HASH_SLOT_COUNT = 1 << 12  # a table indexed by a hash's low bits avoids most binary searches


def factorize_hashes(hashes: pl.Series) -> tuple[pl.Series, Callable[[], np.ndarray]]:
    """Return the index of each distinct hash's first row, and a function that computes codes.

    A row's code is the position of its hash among the distinct hashes.
    """
    first_indices = hashes.arg_unique()

    def compute_codes() -> np.ndarray:
        all_hashes = hashes.to_numpy().view(np.int64)
        distinct_hashes, slots = (
            all_hashes[first_indices.to_numpy()],
            np.zeros(HASH_SLOT_COUNT, np.intp),
        )
        slots[distinct_hashes & (HASH_SLOT_COUNT - 1)] = np.arange(len(distinct_hashes))
        codes = slots.take(all_hashes & (HASH_SLOT_COUNT - 1))
        collisions, sort_order = (
            np.flatnonzero(distinct_hashes.take(codes) != all_hashes),
            distinct_hashes.argsort(),
        )
        codes[collisions] = sort_order.take(
            np.searchsorted(distinct_hashes[sort_order], all_hashes[collisions])
        )
        return codes

    return first_indices, compute_codes


def find_representative_rows(matrix: np.ndarray) -> np.ndarray:
    """Return for each row of a float32 `matrix` the index of the copy that represents it.

    That row has identical bits, and represents itself.
    """
    bits = matrix.view(np.uint32)
    weights = np.random.default_rng(0).bit_generator.random_raw(bits.shape[1]) | 1
    hashes = np.einsum("ij,j->i", bits, weights)
    order = hashes.argsort()
    hashes = hashes.take(order)
    is_copy = np.append(False, hashes[1:] == hashes[:-1])[: len(order)]
    copies, firsts = order[is_copy], order[~is_copy].take(np.cumsum(~is_copy)[is_copy] - 1)
    is_equal = (bits.T.take(copies, axis=1) == bits.T.take(firsts, axis=1)).all(axis=0)
    indices = np.arange(len(order))
    indices[copies[is_equal]] = firsts[is_equal]
    return indices


def count_distinct_rows(frame: pl.DataFrame) -> list[tuple[tuple[Any, ...], int]]:
    """Return each distinct row of `frame` with its count."""
    first_indices, compute_codes = factorize_hashes(frame.hash_rows())
    return list(
        zip(frame[first_indices].rows(), np.bincount(compute_codes()).tolist(), strict=True)
    )


def map_distinct_values(
    cells: pl.Series, convert: Callable[[Any], Any], dtype: type[pl.DataType]
) -> pl.Series:
    """Return `cells` converted to `dtype`, with one `convert` call per distinct value or null."""
    if len(cells) <= SMALL_SERIES_LENGTH:
        return pl.Series(cells.name, list(map(cache(convert), cells.to_list())), dtype)
    first_indices, compute_codes = factorize_hashes(cells.hash())
    distinct_values = cells[first_indices].to_list()
    converted_values = list(map(convert, distinct_values))
    if converted_values == distinct_values and cells.dtype == dtype:
        return cells
    return pl.Series(cells.name, converted_values, dtype)[compute_codes()]
