"""What a report plots of an incident: a histogram of its rows over time, and a sample of them.

Both have a bounded size and are mergeable. Neither depends on how the rows were partitioned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from idskit.alerts.incidents.row_sample import MAX_KEY, MAX_VALUES, RowSample, sample_groups
from idskit.alerts.timeline import BUCKET_WIDTHS_SECONDS

BUCKET_COUNT = 128
# Each width divides the next, so that buckets merge exactly.
BUCKET_WIDTHS_MILLISECONDS = np.array(
    [1, 5, 10, 50, 100, 500, *(1000 * seconds for seconds in BUCKET_WIDTHS_SECONDS)]
)


@dataclass
class TrafficProfile:
    """The histogram and the sample of a set of rows."""

    sample: RowSample
    bucket_milliseconds: int
    buckets: np.ndarray  # the index (Unix time // width) of each bucket that has rows, ascending
    row_counts: np.ndarray  # this and the next field have one value per element of `buckets`
    byte_counts: np.ndarray

    def merge_profile(self, other: Self) -> None:
        """Add the rows of `other`, widening the buckets if necessary."""
        self.sample = self.sample.merge_sample(other.sample)
        if not len(other.buckets):
            return
        times = np.concatenate([part.buckets * part.bucket_milliseconds for part in (self, other)])
        self.bucket_milliseconds = max(
            int(_select_bucket_widths(times.min(keepdims=True), times.max(keepdims=True))[0]),
            self.bucket_milliseconds,
            other.bucket_milliseconds,
        )
        self.buckets, inverse = np.unique(times // self.bucket_milliseconds, return_inverse=True)
        self.row_counts = np.bincount(inverse, np.append(self.row_counts, other.row_counts))
        self.byte_counts = np.bincount(inverse, np.append(self.byte_counts, other.byte_counts))


def build_profiles(
    rows: pl.DataFrame,
    group_indices: np.ndarray,
    group_count: int,
    max_keys: Sequence[int] = (),
) -> list[TrafficProfile]:
    """Return the profile of each group. `group_indices` has each row's, below `group_count`.

    `rows` has `key`, a hash that identifies the row, `src`, `dst`, `seconds`, `bytes` and any
    other field of a `RowSample`. A row above its group's entry of `max_keys` is not sampled.
    """
    samples = sample_groups(rows, group_indices, max_keys or [MAX_KEY] * group_count)
    seconds, byte_counts = rows["seconds"].to_numpy(), rows["bytes"].to_numpy()
    byte_counts = np.where((byte_counts > 0) & (byte_counts < MAX_VALUES["bytes"]), byte_counts, 0)
    if rows["seconds"].has_nulls():
        has_time = ~np.isnan(seconds)
        seconds, byte_counts = seconds[has_time], byte_counts[has_time]
        group_indices = group_indices[has_time]
    times = np.floor(1000 * seconds).astype(np.int64)
    first_times = np.full(group_count, times.max(initial=0))
    np.minimum.at(first_times, group_indices, times)
    last_times = first_times.copy()
    np.maximum.at(last_times, group_indices, times)
    widths = _select_bucket_widths(first_times, last_times)
    first_buckets = first_times // widths
    offsets = np.arange(group_count) * BUCKET_COUNT - first_buckets
    cells = times // widths[group_indices] + offsets[group_indices]
    row_totals, byte_totals = (
        np.bincount(cells, weights, group_count * BUCKET_COUNT).reshape(-1, BUCKET_COUNT)
        for weights in (None, byte_counts)
    )
    profiles = []
    for index, sample in enumerate(samples):
        (used,) = row_totals[index].nonzero()
        totals = row_totals[index, used], byte_totals[index, used]
        profiles.append(
            TrafficProfile(sample, int(widths[index]), first_buckets[index] + used, *totals)
        )
    return profiles


def _select_bucket_widths(first_times: np.ndarray, last_times: np.ndarray) -> np.ndarray:
    """Return the smallest width that covers each range of milliseconds in BUCKET_COUNT buckets."""
    widths = BUCKET_WIDTHS_MILLISECONDS
    is_wide = last_times[:, None] // widths - first_times[:, None] // widths < BUCKET_COUNT
    selected: np.ndarray = widths[is_wide.argmax(axis=1)]
    return selected
