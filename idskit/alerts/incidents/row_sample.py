"""A bounded sample of an incident's rows: those with the lowest keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
import polars as pl

SAMPLE_SIZE = 400
MAX_KEY = 2**64 - 1
OVERSAMPLING_FACTOR = 1.5  # leaves fewer than SAMPLE_SIZE candidates with a probability under 1e-15
HOST_FIELDS = ("src", "dst")
# An unknown number is NaN. `seconds` is the start in Unix time.
NUMERIC_FIELDS = (
    *("seconds", "duration", "sport", "dport", "protocol", "is_failed"),
    *("bytes", "src_packets", "name_length"),
    *("source_interval", "channel_interval", "is_src_internal", "is_dst_internal"),
)
# A model's rows are not validated, and a value beyond these would stretch an axis without bound.
MAX_VALUES = {"duration": 365 * 86_400, "bytes": 1e18, "dport": 65_535, "sport": 65_535}


@dataclass(frozen=True)
class RowSample:
    """Rows in the order of `keys`. Index it with a field name, or with a selection of rows."""

    keys: np.ndarray
    hosts: np.ndarray  # one column for each of HOST_FIELDS
    numbers: np.ndarray  # one column for each of NUMERIC_FIELDS

    def __len__(self) -> int:
        return len(self.keys)

    @overload
    def __getitem__(self, selector: str) -> np.ndarray: ...

    @overload
    def __getitem__(self, selector: np.ndarray | list[bool]) -> RowSample: ...

    def __getitem__(self, selector: str | np.ndarray | list[bool]) -> np.ndarray | RowSample:
        if not isinstance(selector, str):
            return RowSample(self.keys[selector], self.hosts[selector], self.numbers[selector])
        if selector in HOST_FIELDS:
            return self.hosts[:, HOST_FIELDS.index(selector)]
        return self.numbers[:, NUMERIC_FIELDS.index(selector)]

    @property
    def max_key(self) -> int:
        """The highest key with which another row can enter the sample."""
        return int(self.keys[-1]) if len(self) == SAMPLE_SIZE else MAX_KEY

    def merge_sample(self, other: RowSample) -> RowSample:
        """Return the sample of the rows of both."""
        if not len(other):
            return self
        rows = RowSample(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )
        return rows[rows.keys.argsort(kind="stable")[:SAMPLE_SIZE]]


def sample_groups(
    rows: pl.DataFrame, group_indices: np.ndarray, max_keys: Sequence[int]
) -> list[RowSample]:
    """Return a sample for each of `max_keys`, of its group's `rows` with a `key` up to that."""
    keys = rows["key"].to_numpy()
    # Only rows under their group's key limit are sorted: a flood has millions of others.
    row_counts = np.bincount(group_indices, minlength=len(max_keys))
    key_limits = np.minimum(
        2.0**64 * OVERSAMPLING_FACTOR * SAMPLE_SIZE / row_counts.clip(1), np.array(max_keys, float)
    )
    (indices,) = (keys <= key_limits[group_indices]).nonzero()
    indices = indices[np.lexsort((keys[indices], group_indices[indices]))]
    hosts = np.empty((len(indices), len(HOST_FIELDS)), object)
    numbers = np.full((len(indices), len(NUMERIC_FIELDS)), np.nan)
    for values, names in ((hosts, HOST_FIELDS), (numbers, NUMERIC_FIELDS)):
        for column, name in zip(values.T, names, strict=True):
            if name in rows:
                column[:] = rows[name].gather(indices).to_numpy()
            if name in MAX_VALUES:
                column[(column < 0) | (column > MAX_VALUES[name])] = np.nan
    sample = RowSample(keys[indices], hosts, numbers)
    starts = group_indices[indices].searchsorted(np.arange(1, len(max_keys)))
    return [sample[part[:SAMPLE_SIZE]] for part in np.split(np.arange(len(indices)), starts)]
