"""A bounded sample of row hashes, to find the test rows that a warm start's parent trained on."""

import hashlib
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.detector.encoder import FeatureValue, canonicalize_category
from idskit.utils.factorize import map_distinct_values

# The smallest hashes are kept, so above this many rows they are a uniform sample.
MAX_HASH_COUNT = 65_536
HASH_DTYPE = np.dtype("<u8")
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

RowHashes = NDArray[np.uint64]


def compute_row_hashes(frame: pl.DataFrame, kinds: Mapping[str, str]) -> RowHashes:
    """Return a hash of each row's columns in `kinds`. Polars' hashes change between versions."""
    hashes = np.zeros(len(frame), np.uint64)
    for name, kind in kinds.items():
        hashes = (hashes ^ _hash_values(frame[name], kind)) * HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _hash_values(series: pl.Series, kind: str) -> RowHashes:
    if series.dtype.is_numeric():
        values = series.cast(pl.Float32).fill_nan(0).fill_null(0).to_numpy()
        return np.asarray((values + np.float32(0)).view(np.uint32), np.uint64)  # -0 + 0 is 0

    def hash_value(value: FeatureValue) -> int:
        text = ascii(canonicalize_category(value, kind))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])

    return map_distinct_values(series, hash_value, pl.UInt64).to_numpy()


def select_smallest_hashes(*row_hashes: RowHashes) -> RowHashes:
    """Return up to `MAX_HASH_COUNT` of the distinct hashes, in ascending order."""
    return np.unique(np.concatenate(row_hashes))[:MAX_HASH_COUNT]


def count_seen_rows(seen_hashes: RowHashes, row_hashes: RowHashes) -> tuple[int, int]:
    """Return how many distinct rows are in `seen_hashes`, and how many could be checked."""
    checked = np.unique(row_hashes)
    if len(seen_hashes) >= MAX_HASH_COUNT:
        checked = checked[checked <= seen_hashes.max()]
    return int(np.isin(checked, seen_hashes).sum()), len(checked)
