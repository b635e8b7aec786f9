"""Accumulating metrics batch by batch, so that a file of any size can be evaluated."""

from collections import Counter
from collections.abc import Callable
from typing import Self

import numpy as np
import polars as pl

from idskit.alerts.schema import SCORE, VERDICT
from idskit.contracts.loader import ATTACK, BENIGN
from idskit.detector.manifest import Manifest
from idskit.evaluation.metrics import ConfusionCounts, Metrics, binarize_metrics, compute_metrics
from idskit.evaluation.predictions import RowPredictions
from idskit.evaluation.ranking import LogitHistogram
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.flows.records.labels import get_label_key
from idskit.utils.factorize import count_distinct_rows
from idskit.utils.frames import gather_rows

WEIGHT_COLUMN = "#weight"  # Float32, in downsampled data: the input rows that a row represents


class MetricsAccumulator:
    """Confusion counts and a score histogram over labeled rows.

    With `keep_row_predictions`, it also stores each row's true label and verdict, which a paired
    test needs.
    """

    def __init__(self, manifest: Manifest, keep_row_predictions: bool = False) -> None:
        self._verdict_names, self._trained_attack_types = manifest.verdicts, manifest.kinds
        self._predicts_attack_types = bool(set(manifest.classes) - {BENIGN, ATTACK})
        # Row counts by true label, attack type, verdict index and weight.
        self._counts: Counter[tuple[str, str, int, float]] = Counter()
        self._histogram = LogitHistogram()
        self._prediction_frames: list[pl.DataFrame] | None = [] if keep_row_predictions else None

    def add_rows(self, scored: pl.DataFrame) -> None:
        """Count the rows of `scored` that have a true label."""
        if CLASS_COLUMN not in scored:
            return
        weight_columns = [WEIGHT_COLUMN] * (WEIGHT_COLUMN in scored)
        names = CLASS_COLUMN, ATTACK_TYPE_COLUMN, VERDICT, *weight_columns, SCORE
        labeled = pl.DataFrame([scored[name] for name in names])
        if labeled[CLASS_COLUMN].has_nulls():
            labeled = labeled.drop_nulls(CLASS_COLUMN)
        is_attack = (labeled[CLASS_COLUMN] != BENIGN).to_numpy()
        weights = labeled[WEIGHT_COLUMN].to_numpy() if weight_columns else None
        self._histogram.add_scores(labeled[SCORE].to_numpy(), is_attack, weights)
        if self._prediction_frames is not None:
            downcast = pl.col(CLASS_COLUMN).cast(pl.Categorical), pl.col(VERDICT).cast(pl.Int16)
            self._prediction_frames.append(labeled.select(*downcast, *weight_columns))

        if not weight_columns:  # most rows are benign, and integers count faster than strings
            benign_counts = enumerate(np.bincount(labeled[VERDICT].to_numpy()[~is_attack]).tolist())
            self._counts.update(
                {(BENIGN, BENIGN, verdict, 1): count for verdict, count in benign_counts if count}
            )
            labeled = gather_rows(labeled, is_attack)
        if len(labeled):
            labeled.drop_in_place(SCORE)
            for (true_label, attack_type, verdict, *weight), count in count_distinct_rows(labeled):
                self._counts[true_label, attack_type, verdict, weight[0] if weight else 1] += count

    def merge_counts(self, other: Self, normalize_label: Callable[[str], str] = str) -> None:
        """Add the counts of `other`, mapping its true labels through `normalize_label`."""
        for (true_label, attack_type, verdict, weight), count in other._counts.items():
            self._counts[normalize_label(true_label), attack_type, verdict, weight] += count
        self._histogram.merge_counts(other._histogram)
        if self._prediction_frames is not None:
            self._prediction_frames += other._prediction_frames or []

    def compute_metrics(self) -> Metrics | None:
        """Return the metrics of the counted rows, or None if there are none."""
        if not self._counts:
            return None
        trained_keys = set(map(get_label_key, self._trained_attack_types))
        confusion: ConfusionCounts = Counter()
        unseen_counts = [0.0, 0.0]  # missed, detected
        for (true_label, attack_type, verdict, weight), count in sorted(self._counts.items()):
            confusion[true_label, self._get_predicted_label(true_label, verdict), weight] += count
            has_attack_type = true_label not in (BENIGN, ATTACK)
            if trained_keys and has_attack_type and get_label_key(attack_type) not in trained_keys:
                unseen_counts[verdict > 0] += count * weight
        metrics = compute_metrics(confusion, self._histogram, unseen_counts)
        return metrics if self._can_evaluate_attack_types() else binarize_metrics(metrics)

    def build_row_predictions(self) -> RowPredictions:
        """Return each row's true and predicted label. Requires `keep_row_predictions`."""
        rows = pl.concat(self._prediction_frames or [pl.DataFrame({CLASS_COLUMN: [], VERDICT: []})])
        true_labels, verdicts = rows[CLASS_COLUMN].cast(pl.String), rows[VERDICT].cast(pl.Int64)
        verdict_count = len(self._verdict_names)
        label_lookup = [
            self._get_predicted_label(true_label, verdict)
            for true_label in (BENIGN, ATTACK)
            for verdict in range(verdict_count)
        ]
        lookup_indices = verdicts + verdict_count * (true_labels == ATTACK).cast(pl.Int64)
        predicted_labels = pl.Series(label_lookup).gather(lookup_indices)
        weights = rows[WEIGHT_COLUMN].to_numpy() if WEIGHT_COLUMN in rows else None
        predictions = RowPredictions.from_labels(
            true_labels, predicted_labels, self._histogram.sample_curve(), weights
        )
        return predictions if self._can_evaluate_attack_types() else predictions.to_binary()

    def _get_predicted_label(self, true_label: str, verdict: int) -> str:
        """Return the verdict's name. Any alert is correct if `true_label` has no attack type."""
        return ATTACK if true_label == ATTACK and verdict else self._verdict_names[verdict]

    def _can_evaluate_attack_types(self) -> bool:
        """Return whether both the model and the true labels distinguish attack types."""
        attack_labels = {true_label for true_label, *_ in self._counts} - {BENIGN}
        return self._predicts_attack_types and attack_labels != {ATTACK}
