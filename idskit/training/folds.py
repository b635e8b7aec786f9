"""Assigning every row to one fold of a cross-validation."""

import numpy as np
import polars as pl

from idskit.contracts.errors import InputError
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS
from idskit.training.dataset import FILE_INDEX
from idskit.training.sampling import get_row_weights
from idskit.training.split import RowIndices, stratify_groups


def assign_stratified_folds(
    groups: RowIndices, y: RowIndices, fold_count: int, seed: int
) -> RowIndices:
    """Return each row's fold. Groups stay whole, and each class is spread evenly."""
    group_by_row, group_sizes, stratum_by_group = stratify_groups(groups, y)
    if len(group_sizes) < fold_count:
        raise InputError(f"{fold_count} folds need at least as many distinct rows.")
    rng, fold_by_group = np.random.default_rng(seed), np.zeros(len(group_sizes), np.intp)
    for stratum in np.unique(stratum_by_group):
        shuffled = rng.permutation(np.flatnonzero(stratum_by_group == stratum))
        # The rotation keeps the only groups of rare classes from all meeting in one fold.
        blocks = _divide_into_blocks(group_sizes[shuffled], min(fold_count, len(shuffled)))
        fold_by_group[shuffled] = (blocks + stratum) % fold_count
    return fold_by_group[group_by_row]


def assign_time_folds(frame: pl.DataFrame, fold_count: int) -> RowIndices:
    """Return each row's fold, as consecutive periods. A null timestamp counts as early."""
    times = frame[IDENTITY_COLUMNS["start"]].to_physical().fill_null(strategy="min")
    return _assign_ordered_folds(frame, times, fold_count, "time", "distinct timestamps")


def assign_file_folds(frame: pl.DataFrame, fold_count: int) -> RowIndices:
    """Return each row's fold, as runs of consecutive files."""
    return _assign_ordered_folds(frame, frame[FILE_INDEX], fold_count, "file", "files with rows")


def _assign_ordered_folds(
    frame: pl.DataFrame, keys: pl.Series, fold_count: int, method: str, key_noun: str
) -> RowIndices:
    if (key_count := keys.n_unique()) < fold_count:
        raise InputError(
            f"--split {method} with {fold_count} folds needs as many {key_noun}, but there "
            f"are {key_count}. Use fewer folds, or --split random."
        )
    key_indices = np.unique(keys.to_numpy(), return_inverse=True)[1]
    weights = np.bincount(key_indices, get_row_weights(frame))
    return _divide_into_blocks(weights, fold_count)[key_indices]


def _divide_into_blocks(weights: np.ndarray, block_count: int) -> RowIndices:
    """Return a block index per weight. Blocks are consecutive, non-empty and about equal."""
    cumulative_weights = np.append(0, np.cumsum(weights))
    midpoints = cumulative_weights[1:] - weights / 2
    boundaries = [0]
    for remaining_count in range(block_count, 1, -1):
        start_weight = cumulative_weights[boundaries[-1]]
        end_weight = start_weight + (cumulative_weights[-1] - start_weight) / remaining_count
        end = int(np.searchsorted(midpoints, end_weight))
        boundaries.append(min(max(end, boundaries[-1] + 1), len(weights) - remaining_count + 1))
    return np.repeat(np.arange(block_count), np.diff([*boundaries, len(weights)]))
