"""Drift detection: differences between the scored flows and the model's training data."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, Self

import numpy as np
import polars as pl

from idskit.contracts.errors import format_name_list
from idskit.contracts.loader import ROW
from idskit.contracts.rows import Matrix
from idskit.detector.detector import Verdicts
from idskit.detector.manifest import ColumnProfile, Manifest, Vocabulary
from idskit.scoring.attribution import format_feature_value

# Histograms use each file's first HEAD_ROW_COUNT rows, then every SAMPLE_STRIDE-th row.
HEAD_ROW_COUNT = 16_384
SAMPLE_STRIDE = 67
MIN_OUT_OF_RANGE_FRACTION = 0.01
MIN_SHIFT_DISTANCE = 0.3  # total variation distance, in excess of the sampling error
MIN_HEAVY_DRIFT_SHARE = 0.25  # from here, test metrics and confidence do not apply to the flows
MAX_UNSEEN_EXAMPLE_COUNT = 4

DriftKind = Literal["empty", "unseen", "range", "shift"]


@dataclass(frozen=True)
class DriftFinding:
    """One kind of drift in one feature column."""

    column: str
    kind: DriftKind
    share: float  # fraction of the flows; for "shift", the total variation distance
    text: str


@dataclass
class DriftAccumulator:
    """Per-feature drift counts, mergeable across batches."""

    row_count: int = 0
    sampled_row_count: int = 0
    verdict_weights: Counter[int] = field(default_factory=Counter)  # sample weight by verdict
    drift_counts: Counter[tuple[str, DriftKind]] = field(default_factory=Counter)
    bin_counts: dict[str, np.ndarray] = field(default_factory=dict)
    unseen_examples: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_batch(
        cls, manifest: Manifest, frame: pl.DataFrame, encoded: Matrix, verdicts: Verdicts
    ) -> Self:
        """Return the counts of one batch. `encoded` is `frame` as the detector encodes it."""
        row_numbers = frame[ROW].to_numpy()
        drift, is_head, is_scored = (
            cls(len(frame)),
            row_numbers <= HEAD_ROW_COUNT,
            verdicts.verdict >= 0,
        )
        for weight, is_sampled in (
            (1, is_head),
            (SAMPLE_STRIDE, ~is_head & (row_numbers % SAMPLE_STRIDE == 0)),
        ):
            if len(sampled_indices := np.flatnonzero(is_sampled & is_scored)):
                drift._update_histograms(
                    manifest,
                    encoded.T.take(sampled_indices, axis=1),
                    verdicts.verdict[sampled_indices],
                    weight,
                )
        for index, (name, encoding) in enumerate(manifest.encoder.items()):
            if not isinstance(encoding, Vocabulary):
                drift.drift_counts[name, "empty"] = frame[name].null_count()
            elif encoding.complete and len(
                unseen_indices := np.flatnonzero(encoded[:, index] == len(encoding.values))
            ):
                drift.drift_counts[name, "unseen"] = len(unseen_indices)
                values = dict.fromkeys(frame[name][unseen_indices].to_list())
                drift.unseen_examples[name] = list(
                    map(format_feature_value, islice(values, MAX_UNSEEN_EXAMPLE_COUNT))
                )
        return drift

    def _update_histograms(
        self, manifest: Manifest, columns: Matrix, verdicts: np.ndarray, weight: int
    ) -> None:
        self.sampled_row_count += len(verdicts)
        self.verdict_weights.update(dict(enumerate((np.bincount(verdicts) * weight).tolist())))
        columns.sort(axis=1)
        for values, (name, profile) in zip(columns, manifest.profile.items(), strict=True):
            boundaries = np.array((profile.high, -np.inf, *profile.edges, np.inf), np.float32)
            cumulative_counts = values.searchsorted(boundaries, "right") * weight
            self.bin_counts[name] = (
                self.bin_counts.get(name, 0) + cumulative_counts[2:] - cumulative_counts[1:-1]
            )
            if not isinstance(manifest.encoder[name], Vocabulary):
                below_range_count = values.searchsorted(np.float32(profile.low)) * weight
                self.drift_counts[name, "range"] += int(
                    below_range_count + cumulative_counts[-1] - cumulative_counts[0]
                )

    def merge_counts(self, other: Self) -> None:
        """Add the counts and unseen examples of `other` to this accumulator."""
        self.row_count += other.row_count
        self.sampled_row_count += other.sampled_row_count
        self.verdict_weights.update(other.verdict_weights)
        self.drift_counts.update(other.drift_counts)
        for name, bins in other.bin_counts.items():
            self.bin_counts[name] = self.bin_counts.get(name, 0) + bins
        for name, examples in other.unseen_examples.items():
            self.unseen_examples[name] = list(
                dict.fromkeys(self.unseen_examples.get(name, []) + examples)
            )[:MAX_UNSEEN_EXAMPLE_COUNT]

    def build_calibrated_profile(self, manifest: Manifest) -> dict[str, ColumnProfile]:
        """Return the manifest's column profiles, with these flows as the benign baseline."""
        total_weight = sum(self.verdict_weights.values())
        return {
            name: profile.model_copy(
                update={
                    "shares": (
                        tuple((self.bin_counts[name] / total_weight).round(4).tolist()),
                        *profile.shares[1:],
                    ),
                    "empty_share": max(
                        profile.empty_share, self.drift_counts[name, "empty"] / self.row_count
                    ),
                    "unseen_share": self.drift_counts[name, "unseen"] / self.row_count,
                    "outside_share": float(self.drift_counts[name, "range"] / total_weight),
                }
            )
            for name, profile in manifest.profile.items()
        }

    def compute_findings(self, manifest: Manifest) -> list[DriftFinding]:
        """Return the findings that exceed their thresholds, in descending order of `share`."""
        if not (total_weight := sum(self.verdict_weights.values())):
            return []
        # Compare each flow with its predicted class, so that a change of class mix is not drift.
        class_weights = [self.verdict_weights[index] for index in range(len(manifest.classes))]
        class_mix = np.array(class_weights) / total_weight
        class_mix[0] += 1 - class_mix.sum()  # alerts without a class are compared with benign
        findings = []
        for name, profile in manifest.profile.items():
            null_count = self.drift_counts[name, "empty"]
            if null_count and not profile.empty_share:
                text = f"null in {null_count:,} flows but never in training; imputed"
                findings.append(DriftFinding(name, "empty", null_count / self.row_count, text))

            unseen_count = self.drift_counts[name, "unseen"]
            if unseen_count > 2 * profile.unseen_share * self.row_count:
                examples = format_name_list(self.unseen_examples[name])
                text = f"values not seen in training, such as {examples}"
                findings.append(DriftFinding(name, "unseen", unseen_count / self.row_count, text))

            outside_fraction = self.drift_counts[name, "range"] / total_weight
            if outside_fraction >= MIN_OUT_OF_RANGE_FRACTION + 2 * profile.outside_share:
                text = f"outside the training range, {profile.low:.6g} to {profile.high:.6g}"
                findings.append(DriftFinding(name, "range", outside_fraction, text))

            observed = self.bin_counts[name] / total_weight
            distance = np.abs(observed - class_mix @ np.array(profile.shares)).sum() / 2
            sampling_error = np.sqrt(len(observed) / self.sampled_row_count) / 2
            if distance > MIN_SHIFT_DISTANCE + sampling_error:
                text = "distribution differs from training flows of the predicted classes"
                findings.append(DriftFinding(name, "shift", min(1, float(distance)), text))
        return sorted(findings, key=lambda finding: -finding.share)
