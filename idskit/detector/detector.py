"""Inference: computing scores and verdicts from encoded flows."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Matrix
from idskit.detector.encoder import FeatureEncoder
from idskit.detector.graph import INFERENCE_BATCH_SIZE, OnnxGraph
from idskit.detector.manifest import BenignTail, Manifest, NoveltyScale

NO_VERDICT = -1


@dataclass(frozen=True)
class Verdicts:
    """The score and the verdict of each row of a batch."""

    score: NDArray[np.float32]
    # An index into `Manifest.verdicts`, or NO_VERDICT if the score is not finite.
    verdict: NDArray[np.intp]
    probabilities: Matrix  # one column per class; zeros without a classifier


def compute_attack_score(probabilities: Matrix) -> NDArray[np.float32]:
    """Return 1 - P(benign) per row, or NaN where it is not finite.

    The attack probabilities are summed, because subtracting from 1 loses small scores' precision.
    """
    total = probabilities[:, 1].copy()
    for column in probabilities.T[2:]:
        total += column
    return np.where(np.isfinite(total), total.clip(0, 1), np.float32("nan"))


def compute_max_false_alarms(rate: float, row_count: int) -> int:
    """Return the number of false alarms that `rate` allows among `row_count` benign rows."""
    return int(rate * row_count + 1e-9)


def compute_threshold(tail: BenignTail, false_alarm_rate: float) -> float:
    """Return the lowest score in `tail` that at most `false_alarm_rate` of its rows exceed."""
    max_false_alarms = compute_max_false_alarms(false_alarm_rate, tail.rows)
    return tail.scores[bisect_right(tail.ranks, max_false_alarms) - 1]


def compute_novelty_score(
    anomaly_scores: NDArray[np.float32], scale: NoveltyScale
) -> NDArray[np.float32]:
    """Return raw `anomaly_scores` mapped to [0, 1] by `scale`, or NaN where not finite."""
    order = anomaly_scores.argsort()  # np.interp is faster on sorted input
    scores = np.empty_like(anomaly_scores)
    scores[order] = np.interp(anomaly_scores[order], scale.departures, scale.scores)
    return np.where(np.isfinite(anomaly_scores), scores, np.float32("nan"))


class Detector:
    """A manifest with its graphs loaded into ONNX Runtime."""

    def __init__(self, manifest: Manifest, graphs: Sequence[bytes]) -> None:
        self.manifest, self._graphs = manifest, graphs
        self.encode_features = FeatureEncoder(manifest.inputs.kinds, manifest.encoder)
        self._transforms = [OnnxGraph(graph) for graph in graphs]
        self._novelty = self._transforms.pop() if manifest.novelty else None
        self._classifier = self._transforms.pop() if manifest.task != "anomaly" else None

    def __reduce__(self) -> tuple[object, ...]:
        return Detector, (self.manifest, self._graphs)  # cluster workers reload the graphs

    def predict_verdicts(
        self, x: Matrix, threshold: float | None = None, first_graph_index: int = 0
    ) -> Verdicts:
        """Return the scores and verdicts of the encoded rows `x`.

        `threshold` overrides the manifest's. The graphs before `first_graph_index` are skipped,
        for rows that they have already transformed.
        """
        manifest = self.manifest
        probabilities = np.zeros((len(x), max(2, len(manifest.classes))), np.float32)
        anomaly_scores = np.zeros((len(x), 1), np.float32)
        heads = (self._classifier, probabilities), (self._novelty, anomaly_scores)
        for offset in range(0, len(x), INFERENCE_BATCH_SIZE):
            batch = np.ascontiguousarray(x[offset : offset + INFERENCE_BATCH_SIZE])
            for graph in self._transforms[first_graph_index:]:
                batch = graph(batch)
            for head, output in heads:
                if head:
                    if (batch_output := head(batch)).shape != (len(batch), output.shape[1]):
                        raise ModelError(
                            f"A graph of the model returns {batch_output.shape[1]} columns, "
                            f"expected {output.shape[1]}."
                        )
                    output[offset : offset + INFERENCE_BATCH_SIZE] = batch_output

        alert_threshold = np.float32(manifest.threshold if threshold is None else threshold)
        score = compute_attack_score(probabilities)
        is_classifier_alert = score > alert_threshold
        if manifest.novelty:
            score = np.maximum(score, compute_novelty_score(anomaly_scores[:, 0], manifest.novelty))
        verdict = np.where(score > alert_threshold, len(manifest.classes), 0)
        verdict[is_classifier_alert] = 1 + probabilities[is_classifier_alert, 1:].argmax(axis=1)
        verdict[np.isnan(score)] = NO_VERDICT
        return Verdicts(score, verdict, probabilities)
