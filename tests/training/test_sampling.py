from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idskit.contracts.loader import ROW
from idskit.evaluation.accumulator import WEIGHT_COLUMN
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN
from idskit.training.sampling import StratifiedReservoir, downcast_features


def make_flows(row_counts, shuffled=True):
    attack_types = np.repeat(
        ["benign", *(f"type {index}" for index in range(1, len(row_counts)))], row_counts
    )
    if shuffled:
        np.random.default_rng(0).shuffle(attack_types)
    return pl.DataFrame({ATTACK_TYPE_COLUMN: attack_types}).with_row_index(ROW, 1)


def draw_sample(frame, max_rows, batch_rows, seed=0):
    reservoir = StratifiedReservoir(max_rows, seed)
    for batch in frame.iter_slices(batch_rows):
        reservoir.add_rows(0, batch)
    return pl.concat(batch for _, batch in reservoir.draw_sample().frames)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=6), st.integers(100, 2000), st.booleans())
def test_sample_fills_the_limit_and_preserves_weights_for_any_batch_size(
    row_counts, max_rows, shuffled
):
    frame = make_flows(row_counts, shuffled)
    sample = draw_sample(frame, max_rows, len(frame))
    assert draw_sample(frame, max_rows, 61).equals(sample)
    if len(frame) <= max_rows:
        assert sample.equals(frame)
        return
    assert max_rows - len(row_counts) <= len(sample) <= max_rows
    total_weights = dict(sample.group_by(ATTACK_TYPE_COLUMN).agg(pl.sum(WEIGHT_COLUMN)).iter_rows())
    assert total_weights == pytest.approx(Counter(frame[ATTACK_TYPE_COLUMN]), rel=1e-4)


def test_rare_attack_types_are_fully_retained_and_benign_rows_get_half():
    retained_counts = Counter(
        draw_sample(make_flows([9000, 5000, 3000, 90, 10]), 1000, 500)[ATTACK_TYPE_COLUMN]
    )
    assert retained_counts == {
        "benign": 500,
        "type 1": 200,
        "type 2": 200,
        "type 3": 90,
        "type 4": 10,
    }


def test_sample_is_uniform_and_depends_on_the_seed():
    first, second = (draw_sample(make_flows([50_000]), 5000, 999, seed)[ROW] for seed in (0, 1))
    assert np.histogram(first, 10, (0, 50_000))[0] == pytest.approx([500] * 10, abs=70)
    assert len(set(first) & set(second)) == pytest.approx(500, abs=70)


def test_discarded_rows_do_not_affect_weights():
    reservoir = StratifiedReservoir(100, 0)
    reservoir.add_rows(0, make_flows([60]))
    reservoir.add_rows(1, make_flows([400]))
    reservoir.discard_file(1, 400)
    frames = reservoir.draw_sample().frames
    assert {file_index for file_index, _ in frames} == {0}
    assert sum(frame[WEIGHT_COLUMN].sum() for _, frame in frames) == pytest.approx(60)


def test_downcast_distinguishes_overflow_from_infinity_and_null():
    values = [1e47, -1e47, float("inf"), float("nan"), None, 2**24 + 1]
    frame = pl.DataFrame({"n": values, "code": values}, strict=False)
    result = downcast_features(frame, {"n": "number", "code": "code"})
    expected = pl.Series("n", [1e30, -1e30, *values[2:]], pl.Float32, strict=False)
    assert result["n"].equals(expected)
    assert result["code"].equals(frame["code"])
