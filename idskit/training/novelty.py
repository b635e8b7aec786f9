"""Mapping a novelty model's raw anomaly scores to detector scores between 0 and 1."""

import numpy as np

from idskit.detector.manifest import NoveltyScale
from idskit.training.threshold import Scores, compute_geometric_ranks

MAX_KNOT_COUNT = 200
# Keys are multiples of the largest benign anomaly score. Values are fractions of the distance from
# the largest benign detector score to 1.
EXTRAPOLATION_KNOTS = {2: 0.6, 4: 0.8, 16: 0.95, 1e3: 0.999, 1e12: 1.0}
MIN_ANOMALY_SCORE = 1e-6


def fit_novelty_scale(
    anomaly_scores: Scores, classifier_scores: Scores | None, novelty_fraction: float
) -> NoveltyScale:
    """Return the scale fitted on the scores of the benign validation rows.

    With `classifier_scores`, the novelty model raises about `novelty_fraction` of the false alarms
    at any threshold. Without them, a row's score is the fraction of benign rows that have a lower
    anomaly score.
    """
    row_count = len(anomaly_scores)
    ranks = compute_geometric_ranks(row_count, MAX_KNOT_COUNT)[::-1]
    # Tied anomaly scores map to their lowest score, so that a frequent flow never scores high.
    knots, first_indices = np.unique(np.sort(anomaly_scores)[::-1][ranks], return_index=True)
    ranks = ranks[first_indices]
    if classifier_scores is None:
        scores = 1 - (ranks + 1) / (row_count + 1)
    else:
        classifier_ranks = np.minimum(
            (ranks + 0.5) * (1 - novelty_fraction) / novelty_fraction, row_count - 1
        ).astype(int)
        scores = np.sort(classifier_scores)[::-1][classifier_ranks].astype(np.float64)
    max_knot, max_score = max(float(knots[-1]), MIN_ANOMALY_SCORE), float(scores[-1])
    return NoveltyScale(
        departures=(*knots.tolist(), *(max_knot * factor for factor in EXTRAPOLATION_KNOTS)),
        scores=(
            *scores.tolist(),
            *(max_score + (1 - max_score) * fraction for fraction in EXTRAPOLATION_KNOTS.values()),
        ),
    )
