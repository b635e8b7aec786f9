"""Confidence intervals and paired tests over several training runs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval, which is None if it cannot be computed."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate_mean(values: Sequence[float], test_train_ratio: float) -> Estimate:
    """Return the mean of at least two `values`, with Nadeau and Bengio's corrected t interval.

    Runs that resample one dataset share most of their training rows, so they are not independent.
    `test_train_ratio` is their test rows over their training rows, or 0 for a fixed test set.
    """
    mean, error = statistics.mean(values), _compute_standard_error(values, test_train_ratio)
    half_width = float(stats.t.ppf(0.975, len(values) - 1)) * error
    return Estimate(mean, mean - half_width, mean + half_width)


def compute_p_value(differences: Sequence[float], test_train_ratio: float) -> float:
    """Return the two-sided p-value of the corrected resampled t-test on paired `differences`."""
    mean = statistics.mean(differences)
    if not (error := _compute_standard_error(differences, test_train_ratio)):
        return 0.0 if mean else 1.0
    return float(2 * stats.t.sf(abs(mean) / error, len(differences) - 1))


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` with Holm's correction for multiple tests, in the same order."""
    adjusted, running_max = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = running_max
    return adjusted


def _compute_standard_error(values: Sequence[float], test_train_ratio: float) -> float:
    return math.sqrt(statistics.variance(values) * (1 / len(values) + test_train_ratio))
