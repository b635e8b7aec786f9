"""Threshold-independent metrics, computed from a histogram of scores."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from idskit.evaluation.intervals import Float64Array

# Scores are binned by their logit, in bins about 0.001 wide.
LOGIT_LIMIT = 32
LOGIT_BIN_COUNT = 1 << 16
MAX_BUFFERED_ROW_COUNT = 4 * LOGIT_BIN_COUNT
CALIBRATION_BIN_COUNT = 10
CURVE_POINT_COUNT = 80

ThresholdCurve = list[tuple[float, float, float]]  # false-alarm rate, detection rate and precision


class LogitHistogram:
    """Weighted counts of benign and attack scores.

    The AUCs and the detection rate are None unless there are both benign and attack rows.
    """

    def __init__(self) -> None:
        # A batch has far fewer rows than there are bins, so rows are buffered until there are
        # enough to justify allocating the count table.
        self._buffer: list[tuple[NDArray[np.int32], NDArray[np.float32] | None]] = []
        self._buffered_row_count = 0
        self._counts: Float64Array | None = None

    def add_scores(
        self,
        scores: NDArray[np.float32],
        is_attack: NDArray[np.bool_],
        weights: NDArray[np.float32] | None = None,
    ) -> None:
        """Count `scores`. Without `weights`, each row has the weight 1."""
        with np.errstate(divide="ignore", over="ignore"):
            logits = np.log(scores / (1 - scores))
        signed_bins = np.floor(logits * (LOGIT_BIN_COUNT / 2 / LOGIT_LIMIT)).clip(
            -LOGIT_BIN_COUNT / 2, LOGIT_BIN_COUNT / 2 - 1
        )
        bins = signed_bins.astype(np.int32) + LOGIT_BIN_COUNT // 2
        bins[is_attack] += LOGIT_BIN_COUNT
        self._buffer_rows(bins, weights)

    def merge_counts(self, other: Self) -> None:
        """Add the counts of `other`."""
        for bins, weights in other._buffer:
            self._buffer_rows(bins, weights)
        if other._counts is not None:
            self._counts = self._flush_counts() + other._counts

    def _buffer_rows(self, bins: NDArray[np.int32], weights: NDArray[np.float32] | None) -> None:
        self._buffer.append((bins, weights))
        self._buffered_row_count += len(bins)
        if self._buffered_row_count > MAX_BUFFERED_ROW_COUNT:
            self._flush_counts()

    def _flush_counts(self) -> Float64Array:
        """Flush the buffer and return the count table: benign in row 0, attacks in row 1."""
        if self._counts is None:
            self._counts = np.zeros((2, LOGIT_BIN_COUNT))
        for bins, weights in self._buffer:
            np.add.at(self._counts.reshape(-1), bins, 1.0 if weights is None else weights)
        self._buffer, self._buffered_row_count = [], 0
        return self._counts

    def compute_roc_auc(self) -> float | None:
        """Return the area under the ROC curve."""
        if (curve := self._compute_full_curve()) is None:
            return None
        false_alarm_rates, detection_rates, _ = curve
        return float(np.trapezoid(np.append(0, detection_rates), np.append(0, false_alarm_rates)))

    def compute_pr_auc(self) -> float | None:
        """Return the average precision."""
        if (curve := self._compute_full_curve()) is None:
            return None
        _, detection_rates, precisions = curve
        return float(np.diff(detection_rates, prepend=0) @ precisions)

    def compute_detection_rate(self, max_false_alarm_rate: float) -> float | None:
        """Return the highest detection rate of any threshold within `max_false_alarm_rate`."""
        if (curve := self._compute_full_curve()) is None:
            return None
        false_alarm_rates, detection_rates, _ = curve
        return float(detection_rates[false_alarm_rates <= max_false_alarm_rate].max(initial=0))

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error over equal-width score bins."""
        logits = ((np.arange(LOGIT_BIN_COUNT) + 0.5) / (LOGIT_BIN_COUNT / 2) - 1) * LOGIT_LIMIT
        center_scores = 1 / (1 + np.exp(-logits))
        calibration_bins = np.minimum(
            center_scores * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1
        ).astype(np.intp)
        counts = self._flush_counts()
        residuals = np.bincount(calibration_bins, counts[1] - center_scores * counts.sum(axis=0))
        return float(np.abs(residuals).sum() / counts.sum())

    def sample_curve(self) -> ThresholdCurve:
        """Return points spaced evenly along the curve, with the false-alarm rate on a log scale."""
        if (curve := self._compute_full_curve()) is None:
            return []
        false_alarm_rates, detection_rates, _ = curve
        distances = detection_rates + np.log10(np.maximum(false_alarm_rates, 1e-4)) / 4
        targets = np.linspace(distances[0], distances[-1], CURVE_POINT_COUNT)
        indices = np.unique(np.searchsorted(distances, targets))
        return [tuple(point) for point in curve[:, indices].T.round(6).tolist()]

    def _compute_full_curve(self) -> Float64Array | None:
        """Return three rows: the false-alarm rates, detection rates and precisions.

        There is one column per non-empty bin, in descending order of threshold.
        """
        counts = self._flush_counts()
        nonempty_counts = counts[:, counts.any(axis=0)]
        benign, attacks = np.cumsum(nonempty_counts[:, ::-1], axis=1)
        if not (benign.any() and attacks.any()):
            return None
        return np.array([benign / benign[-1], attacks / attacks[-1], attacks / (attacks + benign)])
