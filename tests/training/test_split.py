import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.evaluation.audit import compute_row_fingerprints
from idskit.training.split import compute_group_indices, split_groups

FEATURE_VALUES = st.sampled_from(
    [0.0, -0.0, None, float("nan"), 1.0, 1 + 1e-12, 2.0, 3.0, 4.0, 5.0]
)
ROW_LISTS = st.lists(
    st.tuples(FEATURE_VALUES, st.sampled_from(["tcp", "TCP", "udp"]), st.integers(0, 2)), min_size=1
)


@given(ROW_LISTS, st.integers(0, 99))
def test_rows_with_equal_encoding_are_in_the_same_subset(rows, seed):
    frame = pl.DataFrame(rows, {"x": pl.Float64, "proto": pl.String, "y": pl.Int64}, orient="row")
    split = split_groups(
        compute_group_indices(compute_row_fingerprints(frame.drop("y"))),
        frame["y"].to_numpy(),
        0.1,
        0.2,
        seed,
    )
    subsets = [split.train, split.validation, split.test]
    assert sorted(np.concatenate(subsets)) == list(range(len(rows)))
    encoded = [(np.float32(np.nan_to_num(x or 0)), proto.lower()) for x, proto, _ in rows]
    distinct_rows = [{encoded[index] for index in subset} for subset in subsets]
    assert sum(map(len, distinct_rows)) == len(set(encoded))


def test_each_class_is_split_proportionally():
    y = np.repeat([0, 1, 2, 3], [9000, 900, 3, 1])
    split = split_groups(np.arange(len(y)), y, 0.1, 0.2, seed=0)
    assert np.bincount(y[split.test]).tolist() == [1800, 180, 1]
    assert np.bincount(y[split.validation]).tolist() == [900, 90, 1]
    assert np.bincount(y[split.train]).tolist() == [6300, 630, 1, 1]


def test_large_duplicate_group_does_not_distort_the_test_fraction():
    groups = np.concatenate([np.zeros(5000, int), np.arange(1, 5001)])
    for seed in range(10):
        assert len(split_groups(groups, np.zeros(10_000, int), 0.1, 0.2, seed).test) == 2000


def test_frequent_rows_stay_in_training():
    groups = np.concatenate([np.zeros(90, int), np.ones(5, int), np.arange(2, 1000)])
    splits = [split_groups(groups, np.zeros_like(groups), 0.1, 0.2, seed) for seed in range(40)]
    assert all(0 in split.train and 90 not in split.validation for split in splits)
    assert any(90 in split.test for split in splits)
