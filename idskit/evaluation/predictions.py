"""Per-row test predictions, and the paired bootstrap test that compares two models on them."""

import base64
import zlib
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from idskit.evaluation import intervals
from idskit.evaluation.metrics import binarize_label
from idskit.evaluation.ranking import ThresholdCurve
from idskit.flows.records.labels import get_label_key

CODE_DTYPE, WEIGHT_DTYPE = np.dtype("<u2"), np.dtype("<f4")

PairedMetric = Literal["macro_f1", "accuracy"]


@dataclass(frozen=True)
class RowPredictions:
    """The true and predicted label of each test row, and the threshold curve."""

    names: list[str]
    codes: np.ndarray  # indices into `names`, shape (2, rows): true labels, then predicted labels
    curve: ThresholdCurve
    weights: np.ndarray | None = None  # per row, for downsampled data

    @classmethod
    def from_labels(
        cls,
        true_labels: pl.Series,
        predicted_labels: pl.Series,
        curve: ThresholdCurve,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Return the predictions with both label series dictionary-encoded."""
        names = sorted({*true_labels.unique(), *predicted_labels.unique()})
        codes = [
            labels.cast(pl.Enum(names)).to_physical().to_numpy()
            for labels in (true_labels, predicted_labels)
        ]
        return cls(names, np.array(codes, CODE_DTYPE), curve, weights)

    def decode_labels(self) -> tuple[pl.Series, pl.Series]:
        """Return the true and predicted labels as label keys, which compare across models."""
        label_keys = pl.Series(list(map(get_label_key, self.names)), dtype=pl.String)
        return label_keys.gather(self.codes[0]), label_keys.gather(self.codes[1])

    def to_binary(self) -> RowPredictions:
        """Return a copy with all attack types merged into one class."""
        binarized = replace(self, names=list(map(binarize_label, self.names)))
        return RowPredictions.from_labels(*binarized.decode_labels(), self.curve, self.weights)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, with the arrays compressed and Base64-encoded."""
        document = {"names": self.names, "codes": _encode_array(self.codes), "curve": self.curve}
        if self.weights is not None:
            document["weights"] = _encode_array(self.weights.astype(WEIGHT_DTYPE))
        return document

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Return the predictions that `to_json` serialized as `document`."""
        codes = _decode_array(document["codes"], CODE_DTYPE).reshape(2, -1)
        has_weights = "weights" in document
        weights = _decode_array(document["weights"], WEIGHT_DTYPE) if has_weights else None
        return cls(document["names"], codes, document["curve"], weights)


def _encode_array(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


def _decode_array(text: str, dtype: np.dtype[Any]) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)


@dataclass(frozen=True)
class PairedTestResult:
    """The metric of `leader` minus that of `runner_up` (`margin`), and its significance."""

    leader: str
    runner_up: str
    margin: float
    interval: intervals.ConfidenceInterval
    p_value: float
    is_real: bool  # the interval's lower bound is above 0, and `margin` exceeds `seed_spread`
    seed_spread: float = 0  # the margin that training seeds alone can cause
    is_spread_measured: bool = False  # if not, `seed_spread` is an assumption


def run_paired_test(
    predictions_by_model: dict[str, RowPredictions], metric: PairedMetric = "macro_f1"
) -> PairedTestResult | None:
    """Return a paired bootstrap test of two models, of which the first is the leader.

    Return None if their true labels differ, which means that they were tested on different rows.
    """
    leader, runner_up = predictions_by_model
    true_labels, leader_labels = predictions_by_model[leader].decode_labels()
    runner_up_true_labels, runner_up_labels = predictions_by_model[runner_up].decode_labels()
    if not true_labels.equals(runner_up_true_labels):
        return None
    stored_weights = predictions_by_model[leader].weights
    row_weights = np.ones(len(true_labels)) if stored_weights is None else stored_weights
    rows = pl.DataFrame(
        {
            "true_label": true_labels,
            "leader": leader_labels,
            "runner_up": runner_up_labels,
            "weight": row_weights.astype(np.float64, copy=False),
        }
    )
    groups = rows.group_by(pl.all()).len().sort(pl.all())
    counts, weights = groups["len"].to_numpy().astype(np.int64), groups["weight"].to_numpy()
    group_labels = groups["true_label"].to_list()

    def compute_margin(weighted_counts: np.ndarray) -> np.ndarray:
        if metric == "accuracy":
            is_correct = groups.select(pl.col("leader", "runner_up") == pl.col("true_label"))
            gains = is_correct.to_numpy() @ np.array([1, -1])
            return np.asarray(weighted_counts @ gains / weighted_counts.sum(axis=-1))
        leader_f1, runner_up_f1 = (
            intervals.compute_macro_f1(weighted_counts, group_labels, groups[column].to_list())
            for column in ("leader", "runner_up")
        )
        return leader_f1 - runner_up_f1

    resampled_margins = compute_margin(intervals.resample_counts(counts, group_labels, weights))
    interval = intervals.compute_percentile_interval(resampled_margins)
    tail_count = min((resampled_margins <= 0).sum(), (resampled_margins >= 0).sum())
    p_value = min(1.0, 2 * (tail_count + 1) / (len(resampled_margins) + 1))
    margin = float(compute_margin(counts * weights))
    return PairedTestResult(leader, runner_up, margin, interval, float(p_value), interval[0] > 0)
