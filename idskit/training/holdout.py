"""Selecting the validation and test rows according to a recipe's split settings."""

import numpy as np
import polars as pl

from idskit.contracts.errors import InputError, create_unknown_name_error
from idskit.contracts.loader import BENIGN
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.flows.records.labels import get_label_key
from idskit.training import folds
from idskit.training.dataset import FILE_INDEX
from idskit.training.recipe import SplitSettings
from idskit.training.sampling import get_row_weights
from idskit.training.split import RowIndices, SplitIndices, split_groups


def split_dataset(
    frame: pl.DataFrame, groups: RowIndices, settings: SplitSettings, hold_out_test: bool, seed: int
) -> SplitIndices:
    """Return the training, validation and test indices into `frame`.

    Unlabeled rows count as benign. A held-out row that duplicates a training or validation row is
    in none of the three sets.
    """
    labels = frame[CLASS_COLUMN].fill_null(BENIGN)
    if not settings.grouped:
        groups = np.arange(len(frame))
    is_held_out = _select_attack_types(frame, settings.hold_out)
    y = labels.cast(pl.Enum(labels.unique().sort())).to_physical().to_numpy()
    if hold_out_test and settings.folds:
        is_held_out |= _assign_folds(frame, groups, y, settings, seed) + 1 == settings.fold
    elif hold_out_test and settings.by != "random":
        is_held_out |= (
            _select_latest_rows(frame, settings.test)
            if settings.by == "time"
            else _select_last_files(frame, settings.test)
        )

    remaining = np.flatnonzero(~is_held_out)
    has_random_test = hold_out_test and settings.by == "random" and not settings.folds
    split = split_groups(
        groups[remaining], y[remaining], settings.validation, settings.test * has_random_test, seed
    )
    train, validation = remaining[split.train], remaining[split.validation]
    is_seen_group = np.zeros(len(frame), bool)
    is_seen_group[groups[train]] = is_seen_group[groups[validation]] = True
    is_test = is_held_out & ~is_seen_group[groups] & hold_out_test
    is_test[remaining[split.test]] = True
    return SplitIndices(train, validation, np.flatnonzero(is_test))


def _assign_folds(
    frame: pl.DataFrame, groups: RowIndices, y: RowIndices, settings: SplitSettings, seed: int
) -> RowIndices:
    assert settings.folds
    match settings.by:
        case "time":
            return folds.assign_time_folds(frame, settings.folds)
        case "file":
            return folds.assign_file_folds(frame, settings.folds)
        case "random":
            return folds.assign_stratified_folds(groups, y, settings.folds, seed)


def _select_attack_types(frame: pl.DataFrame, requested_types: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the rows whose class or attack type is in `requested_types`."""
    mask = np.zeros(len(frame), bool)
    for requested in requested_types:
        classes, attack_types = frame[CLASS_COLUMN], frame[ATTACK_TYPE_COLUMN]
        names = {*classes.unique(), *attack_types.unique()} - {None, BENIGN}
        matches = [name for name in names if get_label_key(name) == get_label_key(requested)]
        if not matches:
            raise create_unknown_name_error("attack type", requested, names)
        mask |= (classes.is_in(matches) | attack_types.is_in(matches)).fill_null(False).to_numpy()
    return mask


def _select_latest_rows(frame: pl.DataFrame, fraction: float) -> np.ndarray:
    """Return a mask of the latest `fraction` of the rows. A null timestamp counts as early."""
    start_times = frame[IDENTITY_COLUMNS["start"]].to_physical()
    if start_times.drop_nulls().n_unique() < 2:
        raise InputError(
            "--split time needs at least two distinct timestamps. "
            "Use --split random or --split file."
        )
    times = start_times.drop_nulls().to_numpy()
    weights = get_row_weights(frame)[start_times.is_not_null()]
    order = np.argsort(times)
    preceding_weights = np.cumsum(weights[order], dtype=np.float64) - weights[order]
    target_weight = (1 - fraction) * preceding_weights[-1]
    cutoff_time = times[order[np.searchsorted(preceding_weights, target_weight, side="right") - 1]]
    is_later: pl.Series = start_times > min(cutoff_time, times[times < times.max()].max())
    return is_later.fill_null(False).to_numpy()


def _select_last_files(frame: pl.DataFrame, fraction: float) -> np.ndarray:
    """Return a mask of the last files, at least one, whose total is closest to `fraction`."""
    file_indices = frame[FILE_INDEX].to_numpy()
    distinct_files, offsets = np.unique(file_indices, return_index=True)
    if len(distinct_files) < 2:
        raise InputError("--split file needs at least two files. Add files, or use another split.")
    cumulative_weights = np.cumsum(get_row_weights(frame), dtype=np.float64)
    trailing_fractions = 1 - cumulative_weights[offsets[1:] - 1] / cumulative_weights[-1]
    closest_index = np.abs(trailing_fractions - fraction).argmin()
    return np.asarray(file_indices >= distinct_files[1 + closest_index])
