"""Choosing the alert threshold on validation rows."""

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.rows import Rows
from idskit.detector.detector import compute_max_false_alarms
from idskit.detector.manifest import BenignTail

Scores = NDArray[np.float32]
TAIL_RANK_COUNT = 1200
MAX_FALSE_ALARM_RATE = 0.01  # of the default threshold, on validation rows


def compute_geometric_ranks(row_count: int, max_rank_count: int) -> NDArray[np.intp]:
    """Return distinct zero-based ranks in geometric progression, so that low ranks are dense."""
    return np.unique(np.geomspace(1, row_count, max_rank_count).round().astype(np.intp) - 1)


def compute_benign_tail(benign_scores: Scores, false_alarm_rate: float | None) -> BenignTail:
    """Return the scores at geometric ranks, and at the exact rank for `false_alarm_rate`."""
    row_count = len(benign_scores)
    requested_rank = min(compute_max_false_alarms(false_alarm_rate or 0, row_count), row_count - 1)
    ranks = np.unique([0, requested_rank, *compute_geometric_ranks(row_count, TAIL_RANK_COUNT)])
    scores = np.sort(benign_scores)[::-1][ranks]
    return BenignTail(rows=row_count, ranks=ranks.tolist(), scores=scores.tolist())


def find_min_error_threshold(
    scores: Scores, is_attack: NDArray[np.bool_], weights: Scores
) -> float:
    """Return the threshold that minimizes false alarms plus misses; on a tie, nearest to 0.5."""
    curve = _ErrorCurve(scores, is_attack, weights)
    return curve.get_nearest_threshold(curve.errors == curve.errors.min(), 0.5)


def find_capped_threshold(scores: Scores, validation: Rows, train: Rows) -> float:
    """Return the default threshold, from the `scores` of the `validation` rows.

    It is the neutral score, unless another threshold makes significantly fewer errors. It is then
    raised until the false-alarm rate is at most MAX_FALSE_ALARM_RATE.
    """
    is_attack = validation.y > 0
    # A majority of attacks is an artifact of a dataset, so errors are weighted, and the neutral
    # score is shifted, as if at least half of the traffic were benign.
    neutral_score = max(0.5, float(np.average(train.y > 0, weights=train.weight)))
    weights = validation.weight.astype(np.float64)
    weights[~is_attack] *= max(1, weights[is_attack].sum() / weights[~is_attack].sum())

    curve = _ErrorCurve(scores, is_attack, weights)
    best_index = curve.errors.argmin()
    # The paired standard error. One more benign row stands for those that the sample lacks.
    variances = np.abs(curve.variances - curve.variances[best_index]) + weights[~is_attack][0] ** 2
    is_near_best = curve.errors - curve.errors[best_index] <= np.sqrt(variances)
    uncapped = curve.get_nearest_threshold(is_near_best, neutral_score)

    benign_scores = np.sort(scores[~is_attack])[::-1]
    min_threshold = benign_scores[
        compute_max_false_alarms(MAX_FALSE_ALARM_RATE, len(benign_scores))
    ]
    if uncapped >= min_threshold:
        return uncapped
    capped = curve.get_nearest_threshold(curve.lower_bounds >= min_threshold, min_threshold)

    # One mislabeled flow must not cost most of the detections.
    is_alert = scores > np.float32(uncapped)
    is_single_flow = len(np.unique(validation.x[is_alert & ~is_attack], axis=0)) == 1
    kept_weight = weights[is_attack & (scores > np.float32(capped))].sum()
    is_recall_halved = kept_weight < weights[is_attack & is_alert].sum() / 2
    return uncapped if is_single_flow and is_recall_halved else capped


class _ErrorCurve:
    """The weighted error count in each interval between consecutive distinct scores.

    Every threshold in [lower bound, upper bound) gives the same verdicts, so ties stay together.
    """

    def __init__(
        self, scores: Scores, is_attack: NDArray[np.bool_], weights: NDArray[np.floating]
    ) -> None:
        self.lower_bounds, bins = np.unique(np.append(scores, np.float32(0)), return_inverse=True)
        # Up to a constant: each attack at or below the threshold adds a miss, and each benign row
        # removes a false alarm.
        self.errors, self.variances = (
            np.cumsum(np.bincount(bins[:-1], values, len(self.lower_bounds)))
            for values in (np.where(is_attack, weights, -weights), weights**2)
        )

    def get_nearest_threshold(self, is_allowed: NDArray[np.bool_], target: float) -> float:
        """Return the threshold nearest to `target`: itself, or an allowed interval's midpoint."""
        lower, upper = self.lower_bounds, np.append(self.lower_bounds[1:], np.float32(1))
        if (is_allowed & (lower < np.float32(target)) & (np.float32(target) < upper)).any():
            return float(np.float32(target))
        midpoints = np.minimum((lower + upper) / 2, np.maximum(lower, np.nextafter(upper, -1)))
        candidates = midpoints[is_allowed]
        return float(candidates[np.abs(candidates - target).argmin()])
