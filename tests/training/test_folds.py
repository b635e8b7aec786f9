import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.flows.inputs.input_file import IDENTITY_COLUMNS
from idskit.training import folds
from idskit.training.dataset import FILE_INDEX

GROUP_SIZES = st.lists(st.integers(1, 50), min_size=5, max_size=30)


@given(GROUP_SIZES, st.integers(2, 5))
def test_ordered_folds_are_consecutive_and_never_split_a_key(sizes, fold_count):
    keys = np.repeat(np.arange(len(sizes)), sizes)
    frame = pl.DataFrame({FILE_INDEX: keys, IDENTITY_COLUMNS["start"]: keys[::-1]})
    by_file = folds.assign_file_folds(frame, fold_count)
    assert (np.diff(by_file) >= 0).all()
    assert set(by_file) == set(range(fold_count))
    assert len(set(zip(keys, by_file, strict=True))) == len(sizes)
    assert (folds.assign_time_folds(frame, fold_count) == by_file[::-1]).all()


@given(GROUP_SIZES, st.integers(2, 5), st.integers(0, 9))
def test_stratified_folds_keep_identical_rows_together(sizes, fold_count, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    assigned = folds.assign_stratified_folds(groups, np.zeros_like(groups), fold_count, seed)
    assert len(set(zip(groups, assigned, strict=True))) == len(sizes)
    assert set(assigned) == set(range(fold_count))
