import numpy as np
import pytest
from scipy import stats

from idskit.evaluation.repeated_runs import adjust_p_values, compute_p_value, estimate_mean

DIFFERENCES = [0.02, 0.01, 0.03, -0.01, 0.025]


def test_uncorrected_test_matches_scipy():
    expected = stats.ttest_1samp(DIFFERENCES, 0)
    estimate = estimate_mean(DIFFERENCES, 0)
    assert compute_p_value(DIFFERENCES, 0) == pytest.approx(expected.pvalue)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_correction_restores_the_error_rate_of_overlapping_test_sets():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        gains = rng.normal(size=200)  # per row; the two models are equally good
        differences = [rng.choice(gains, 40, replace=False).mean() for _ in range(15)]
        p_values.append([compute_p_value(differences, ratio) for ratio in (0, 40 / 160)])
    uncorrected_rate, corrected_rate = np.mean(np.array(p_values) < 0.05, axis=0)
    assert uncorrected_rate > 0.2
    assert 0.02 < corrected_rate < 0.09


def test_holm_adjustment():
    assert adjust_p_values([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
