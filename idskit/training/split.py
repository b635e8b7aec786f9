"""The seeded, stratified split into training, validation and test rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

RowIndices = NDArray[np.intp]
TRAIN, VALIDATION, TEST = range(3)
# By set: a group of identical rows stays in training if it exceeds both this fraction of the set's
# rows of its class, and this multiple of the median group. One flow would otherwise decide early
# stopping, the threshold or a test metric, and the model would not learn its most frequent traffic.
MAX_GROUP_FRACTIONS = {VALIDATION: 0.01, TEST: 0.1}
MAX_MEDIAN_MULTIPLES = {VALIDATION: 1, TEST: 10}


@dataclass(frozen=True)
class SplitIndices:
    """The row indices of each set. The field names are the keys of `TrainingRecord.rows`."""

    train: RowIndices
    validation: RowIndices
    test: RowIndices


def compute_group_indices(fingerprints: pl.Series) -> RowIndices:
    """Return, for each row, the index of the first row with the same fingerprint."""
    # Identify groups by row index and not by hash, so that the split is the same in every version
    # of Polars.
    hashes = fingerprints.to_frame("hash").with_row_index()
    return hashes.select(pl.first("index").over("hash")).to_series().to_numpy()


def stratify_groups(
    groups: RowIndices, y: NDArray[np.integer]
) -> tuple[RowIndices, RowIndices, RowIndices]:
    """Return each row's group, numbered consecutively, and each group's size and stratum."""
    group_sizes = np.bincount(groups)
    group_by_row = (np.cumsum(group_sizes > 0) - 1)[groups]
    group_sizes = group_sizes[group_sizes > 0]
    # A group with several labels is in the stratum of the rarest, which has the fewest groups.
    frequency_ranks = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    stratum_by_group = np.full(len(group_sizes), len(frequency_ranks))
    np.minimum.at(stratum_by_group, group_by_row, frequency_ranks[y])
    return group_by_row, group_sizes, stratum_by_group


def split_groups(
    groups: RowIndices,
    y: NDArray[np.integer],
    validation_fraction: float,
    test_fraction: float,
    seed: int,
) -> SplitIndices:
    """Return a split that is stratified by `y` and keeps each group within one set."""
    group_by_row, group_sizes, stratum_by_group = stratify_groups(groups, y)
    rng = np.random.default_rng(seed)
    subset_by_group = np.full(len(group_sizes), TRAIN, np.int8)
    for stratum in np.flatnonzero(np.bincount(stratum_by_group)):
        stratum_groups = rng.permutation(np.flatnonzero(stratum_by_group == stratum))
        row_count = group_sizes[stratum_groups].sum()
        for subset, fraction in ((TEST, test_fraction), (VALIDATION, validation_fraction)):
            candidates = stratum_groups[subset_by_group[stratum_groups] == TRAIN]
            if fraction and len(candidates) > 1:
                selected = _select_groups(group_sizes[candidates], subset, fraction, row_count)
                subset_by_group[candidates[selected]] = subset
    subset_by_row = subset_by_group[group_by_row]
    return SplitIndices(*(np.flatnonzero(subset_by_row == subset) for subset in range(3)))


def _select_groups(
    group_sizes: RowIndices, subset: int, fraction: float, row_count: int
) -> RowIndices:
    """Return the indices of the first groups that hold `fraction` of `row_count` rows.

    At least one group is selected, and never all.
    """
    row_quota = fraction * row_count
    max_size = max(
        MAX_GROUP_FRACTIONS[subset] * row_quota,
        MAX_MEDIAN_MULTIPLES[subset] * float(np.median(group_sizes)),
    )
    eligible = np.flatnonzero(group_sizes <= max(min(max_size, row_quota), int(group_sizes.min())))
    if len(eligible) < len(group_sizes):  # training needs its share of the infrequent rows too
        row_quota = min(row_quota, 2 * fraction * group_sizes[eligible].sum())
    midpoints = np.cumsum(group_sizes[eligible]) - group_sizes[eligible] / 2
    group_count = np.searchsorted(midpoints, row_quota, side="right")
    return eligible[: np.clip(group_count, 1, len(group_sizes) - 1)]
