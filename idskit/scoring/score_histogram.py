"""The histogram of scores, as counts that merge across batches."""

from dataclasses import dataclass

import numpy as np

LOW_SCORE_BIN_EDGES = (1e-4, 1e-3, 0.01, 0.1, 0.2, 0.3, 0.4)
SCORE_BIN_EDGES = np.array(
    [0, *LOW_SCORE_BIN_EDGES, 0.5, *(1 - edge for edge in reversed(LOW_SCORE_BIN_EDGES)), 1]
)


@dataclass(frozen=True)
class ScoreBin:
    """The number of flows with `above` < score <= `up_to`."""

    above: float
    up_to: float
    flows: int


def count_scores_per_bin(scores: np.ndarray) -> np.ndarray:
    """Return the number of `scores` between each pair of consecutive SCORE_BIN_EDGES."""
    counts_above_edges = [
        np.count_nonzero(scores > edge) for edge in SCORE_BIN_EDGES[1:].astype(np.float32)
    ]
    return -np.diff([len(scores), *counts_above_edges])


def build_score_bins(counts: np.ndarray) -> list[ScoreBin]:
    """Return one `ScoreBin` per element of `counts`, the result of `count_scores_per_bin`."""
    edges = SCORE_BIN_EDGES.tolist()
    return list(map(ScoreBin, edges, edges[1:], counts.tolist(), strict=False))
