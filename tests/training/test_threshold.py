import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from idskit.contracts.rows import Rows
from idskit.detector.detector import compute_threshold
from idskit.training.threshold import (
    compute_benign_tail,
    find_capped_threshold,
    find_min_error_threshold,
)

SCORE_ARRAYS = st.lists(st.floats(0, 1, width=32), min_size=1).map(
    lambda values: np.array(values, np.float32)
)


@given(SCORE_ARRAYS, SCORE_ARRAYS, st.integers(1, 9))
def test_threshold_minimizes_weighted_errors(benign, attacks, weight):
    def count_errors(threshold):
        false_alarms = (benign > np.float32(threshold)).sum()
        return weight * false_alarms + (attacks <= np.float32(threshold)).sum()

    is_attack = np.repeat([False, True], [len(benign), len(attacks)])
    best_threshold = find_min_error_threshold(
        np.append(benign, attacks), is_attack, np.where(is_attack, 1.0, weight)
    )
    assert count_errors(best_threshold) == min(map(count_errors, [0, *benign, *attacks]))


@given(st.integers(1, 30_000), st.floats(0, 0.99), st.floats(0, 0.99))
def test_training_rate_is_met_exactly_and_other_rates_conservatively(
    row_count, training_rate, scoring_rate
):
    benign = np.random.default_rng(row_count).random(row_count, np.float32)
    tail = compute_benign_tail(benign, training_rate)
    threshold = compute_threshold(tail, training_rate)
    assert (benign > threshold).mean() <= training_rate + 1e-9 < (benign >= threshold).mean() + 1e-9
    assert (
        0.98 * scoring_rate - 2 / row_count
        <= (benign > compute_threshold(tail, scoring_rate)).mean()
        <= scoring_rate + 1e-9
    )


def compute_capped_threshold(benign, attacks):
    """Return the default threshold for distinct rows with these scores."""
    scores = np.append(benign, attacks).astype(np.float32)
    x = np.arange(len(scores), dtype=np.float32)[:, None]
    y = np.repeat([0, 1], [len(benign), len(attacks)])
    rows = Rows(x, y, np.ones_like(scores), y < 0, (), ("benign", "attack"))
    return np.float32(find_capped_threshold(scores, rows, rows))


@given(SCORE_ARRAYS, SCORE_ARRAYS, st.sampled_from([2, 100]))
def test_capped_threshold_allows_one_percent_false_alarms_despite_ties(benign, attacks, repeats):
    benign = benign.repeat(repeats)
    assert (benign > compute_capped_threshold(benign, attacks)).mean() <= 0.01


def test_capped_threshold_is_stable_where_fewest_errors_is_not():
    capped, fewest_errors = [], []
    for seed in range(20):
        logits = np.random.default_rng(seed).normal(size=(2, 2000)) + np.array([[-3], [3]])
        benign, attacks = scores = np.float32(1 / (1 + np.exp(-6 * logits)))
        capped.append(compute_capped_threshold(benign, attacks))
        is_attack = np.arange(4000) >= 2000
        fewest_errors.append(find_min_error_threshold(scores.ravel(), is_attack, np.ones(4000)))
    assert np.std(capped) < np.std(fewest_errors) / 3


def test_one_mislabeled_flow_does_not_disable_detection():
    assert compute_capped_threshold([0.01] * 50 + [0.99], [0.99] * 30) == 0.5
