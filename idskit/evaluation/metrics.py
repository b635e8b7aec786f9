"""Computing the classification metrics that idskit reports."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from idskit.contracts.loader import ATTACK, BENIGN
from idskit.detector.manifest import UNKNOWN
from idskit.evaluation.intervals import (
    ConfidenceInterval,
    build_class_memberships,
    compute_effective_sample_size,
    compute_macro_f1,
    compute_percentile_interval,
    compute_wilson_interval,
    resample_counts,
)
from idskit.evaluation.ranking import LogitHistogram

FALSE_ALARM_RATES = (0.001, 0.01)
# The metrics that have a confidence interval.
PRIMARY_METRIC_NAMES = ("accuracy", "macro_f1", "detection_rate", "false_alarm_rate")

# Row counts by true label, predicted label and weight.
ConfusionCounts = Counter[tuple[str, str, float]]


@dataclass(frozen=True)
class ClassMetrics:
    """The one-versus-rest metrics of one class."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Metrics:
    """A detector's metrics on labeled rows. A rate is None if its denominator is zero.

    For downsampled data, every field but `rows` and `sample` is an estimate for the full data.
    """

    rows: int
    accuracy: float
    macro_f1: float
    macro_precision: float
    macro_recall: float
    weighted_f1: float
    weighted_precision: float
    weighted_recall: float
    detection_rate: float | None  # the fraction of attacks that raised an alert of any type
    false_alarm_rate: float | None
    intervals: dict[str, ConfidenceInterval]
    per_class: dict[str, ClassMetrics]
    confusion: dict[str, dict[str, int]]  # by true label, then by predicted label
    roc_auc: float | None
    pr_auc: float | None
    # Detection rates by false-alarm rate, each at a threshold chosen on these rows.
    detection_at: dict[str, float | None]
    calibration_error: float
    unseen_rows: int  # rows of attack types that are absent from the training data
    unseen_recall: float | None
    # For downsampled data: true label, predicted label, weight and row count.
    sample: tuple[tuple[str, str, float, int], ...] = ()


def compute_metrics(
    confusion: ConfusionCounts, histogram: LogitHistogram, unseen_counts: Sequence[float]
) -> Metrics:
    """Return all metrics. `unseen_counts` are the missed and detected rows of unseen attacks."""
    return Metrics(
        **_compute_verdict_metrics(confusion),
        roc_auc=histogram.compute_roc_auc(),
        pr_auc=histogram.compute_pr_auc(),
        detection_at={
            str(rate): histogram.compute_detection_rate(rate) for rate in FALSE_ALARM_RATES
        },
        calibration_error=histogram.compute_calibration_error(),
        unseen_rows=round(sum(unseen_counts)),
        unseen_recall=_compute_fraction(unseen_counts[1], sum(unseen_counts)),
    )


def binarize_metrics(metrics: Metrics) -> Metrics:
    """Return `metrics` recomputed with all attack types merged into one class."""
    return recompute_metrics(metrics, binarize_label)


def recompute_metrics(metrics: Metrics, map_label: Callable[[str], str] = str) -> Metrics:
    """Return `metrics` recomputed from its confusion counts, with each label mapped."""
    unweighted_counts = [
        (true_label, predicted_label, 1, count)
        for true_label, row in metrics.confusion.items()
        for predicted_label, count in row.items()
    ]
    confusion: ConfusionCounts = Counter()
    for true_label, predicted_label, weight, count in metrics.sample or unweighted_counts:
        confusion[map_label(true_label), map_label(predicted_label), weight] += count
    return replace(metrics, **_compute_verdict_metrics(+confusion))


def binarize_label(label: str) -> str:
    """Return BENIGN for the benign label and ATTACK for any other."""
    return BENIGN if label == BENIGN else ATTACK


def _compute_fraction(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_rates(confusion: ConfusionCounts) -> dict[str, Any]:
    """Return the primary metrics except macro-F1, and the confidence intervals of all four.

    Interval widths depend on the rows that were scored, not on the rows that they represent.
    """
    keys = sorted(confusion)
    true_labels, predicted_labels, weights = map(np.array, zip(*keys, strict=True))
    counts = np.array([confusion[key] for key in keys])
    is_attack, is_alert = true_labels != BENIGN, predicted_labels != BENIGN
    rates: dict[str, float | None] = {}
    intervals = {}
    for name, is_hit, base_counts in (
        ("accuracy", true_labels == predicted_labels, counts),
        ("detection_rate", is_alert, counts * is_attack),
        ("false_alarm_rate", is_alert, counts * ~is_attack),
    ):
        rate = _compute_fraction((base_counts * is_hit) @ weights, base_counts @ weights)
        rates[name] = rate
        if rate is not None:
            sample_size = compute_effective_sample_size(base_counts, weights)
            intervals[name] = compute_wilson_interval(rate, sample_size)
    resamples = resample_counts(counts, true_labels.tolist(), weights)
    resampled_f1 = compute_macro_f1(resamples, true_labels.tolist(), predicted_labels.tolist())
    intervals["macro_f1"] = compute_percentile_interval(resampled_f1)
    return {**rates, "intervals": intervals}


def _compute_verdict_metrics(confusion: ConfusionCounts) -> dict[str, Any]:
    """Return the `Metrics` fields that depend on verdicts and not on scores."""
    labels = sorted(
        {label for key in confusion for label in key[:2]},
        key=lambda label: (label != BENIGN, label == UNKNOWN, label),
    )
    label_indices = {label: index for index, label in enumerate(labels)}
    matrix = np.zeros((len(labels), len(labels)))
    sorted_counts = tuple((*key, count) for key, count in sorted(confusion.items()))
    for true_label, predicted_label, weight, count in sorted_counts:
        matrix[label_indices[true_label], label_indices[predicted_label]] += weight * count
    is_downsampled = any(weight != 1 for *_, weight in confusion)

    true_labels, predicted_labels, weights, counts = zip(*sorted_counts, strict=True)
    classes, is_true, is_predicted = build_class_memberships(true_labels, predicted_labels)
    true_positives, support, predicted_counts = (
        np.multiply(weights, counts) @ membership
        for membership in (is_true * is_predicted, is_true, is_predicted)
    )
    class_scores = {
        "precision": true_positives / np.maximum(predicted_counts, 1),
        "recall": true_positives / np.maximum(support, 1),
        "f1": 2 * true_positives / (support + predicted_counts),
    }
    return {
        "rows": confusion.total(),
        "sample": sorted_counts if is_downsampled else (),
        **_compute_rates(confusion),
        **{f"macro_{name}": float(values.mean()) for name, values in class_scores.items()},
        **{
            f"weighted_{name}": float(np.average(values, weights=support))
            for name, values in class_scores.items()
        },
        "per_class": {
            label: ClassMetrics(
                **{name: float(values[index]) for name, values in class_scores.items()},
                support=round(support[index]),
            )
            for index, label in enumerate(classes)
        },
        "confusion": {
            true_label: dict(zip(labels, row, strict=True))
            for true_label, row in zip(classes, matrix.round().astype(int).tolist(), strict=False)
        },
    }
