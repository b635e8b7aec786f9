"""95% confidence intervals. They assume independent rows, so duplicates make them too narrow."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.loader import BENIGN
from idskit.detector.manifest import UNKNOWN

Z_SCORE_95 = 1.959964
BOOTSTRAP_RESAMPLE_COUNT = 1000

ConfidenceInterval = tuple[float, float]
Float64Array = NDArray[np.float64]


def compute_wilson_interval(proportion: float, sample_size: float) -> ConfidenceInterval:
    """Return the Wilson score interval of `proportion`."""
    z_squared = Z_SCORE_95**2
    center = proportion * sample_size + z_squared / 2
    half_width = Z_SCORE_95 * math.sqrt(proportion * (1 - proportion) * sample_size + z_squared / 4)
    denominator = sample_size + z_squared
    low, high = (center - half_width) / denominator, (center + half_width) / denominator
    return max(0.0, low), min(1.0, high)


def compute_effective_sample_size(counts: NDArray[np.integer], weights: Float64Array) -> float:
    """Return Kish's effective sample size, where `counts[i]` rows have the weight `weights[i]`."""
    return float((counts @ weights) ** 2 / (counts @ weights**2))


def resample_counts(
    counts: NDArray[np.integer], true_labels: Sequence[str], weights: Float64Array
) -> Float64Array:
    """Return weighted bootstrap resamples of `counts`, one per row.

    Resampling is stratified by true label and weight.
    """
    rng, resamples = np.random.default_rng(0), np.zeros((BOOTSTRAP_RESAMPLE_COUNT, len(counts)))
    for label, weight in sorted(set(zip(true_labels, weights.tolist(), strict=True))):
        in_stratum = (np.array(true_labels) == label) & (weights == weight)
        row_count = counts[in_stratum].sum()
        resamples[:, in_stratum] = weight * rng.multinomial(
            row_count, counts[in_stratum] / row_count, BOOTSTRAP_RESAMPLE_COUNT
        )
    return resamples


def build_class_memberships(
    true_labels: Sequence[str], predicted_labels: Sequence[str]
) -> tuple[list[str], Float64Array, Float64Array]:
    """Return the classes, and how much each label pair counts as each true and predicted class.

    UNKNOWN is a class only if no attack class occurs. Otherwise its false alarms are divided
    equally among the attack classes, so that they lower precision as other false alarms do.
    """
    labels = {*true_labels, *predicted_labels}
    attack_classes = sorted(labels - {BENIGN, UNKNOWN}) or sorted(labels - {BENIGN})
    classes = [BENIGN] * (BENIGN in labels) + attack_classes
    true_column, predicted_column = (
        np.array(values)[:, None] for values in (true_labels, predicted_labels)
    )
    is_unknown_false_alarm = (true_column == BENIGN) & (predicted_column == UNKNOWN)
    is_predicted = np.where(
        is_unknown_false_alarm,
        (np.array(classes) != BENIGN) / max(1, len(attack_classes)),
        predicted_column == classes,
    )
    return classes, (true_column == classes).astype(np.float64), is_predicted


def compute_macro_f1(
    counts: Float64Array, true_labels: Sequence[str], predicted_labels: Sequence[str]
) -> Float64Array:
    """Return the macro-F1 of each row of `counts`.

    Column `i` counts the rows with `true_labels[i]` and `predicted_labels[i]`.
    """
    _, is_true, is_predicted = build_class_memberships(true_labels, predicted_labels)
    true_positives = counts @ (is_true * is_predicted)
    denominators = counts @ (is_true + is_predicted)
    f1 = 2 * true_positives / np.maximum(denominators, 1)
    return np.asarray(f1.mean(axis=-1))


def compute_percentile_interval(values: Float64Array) -> ConfidenceInterval:
    """Return the 2.5th and 97.5th percentiles of `values`."""
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
