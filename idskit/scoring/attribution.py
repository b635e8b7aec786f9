"""Model-agnostic feature attributions, computed by querying the stored detector.

The features of a benign reference flow are replaced by those of the explained flow, one at a time
in random order. A feature's contribution is the mean change in the score's log-odds at its
replacement: a sampled Shapley value.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.alerts.schema import FeatureAttribution
from idskit.contracts.rows import Matrix
from idskit.detector.detector import Detector
from idskit.detector.encoder import FeatureValue
from idskit.detector.graph import INFERENCE_BATCH_SIZE
from idskit.detector.manifest import Manifest, Vocabulary

SCORE_EPSILON = 1e-7  # float32 cannot distinguish a score closer than this to 1 from 1


def compute_attributions(detector: Detector, flows: pl.DataFrame) -> list[list[FeatureAttribution]]:
    """Return each flow's nonzero attributions, in descending order of signed contribution."""
    manifest = detector.manifest
    references = np.array(manifest.references, np.float32)
    attributions = []
    for encoded, values in zip(
        detector.encode_features(flows), flows.iter_rows(named=True), strict=True
    ):
        contributions = _sample_shapley_values(
            detector, np.tile(encoded, (len(references), 1)), references
        )
        fractions = _normalize_contributions(manifest, contributions.mean(axis=0))
        attributions.append(
            [
                FeatureAttribution(
                    name, values[name], *_describe_typical_values(manifest, name), fraction
                )
                for name, fraction in fractions.items()
            ]
        )
    return attributions


def compute_feature_importance(detector: Detector, flows: Matrix) -> dict[str, float]:
    """Return each feature's fraction of the mean absolute contribution on the encoded `flows`."""
    references = np.resize(np.array(detector.manifest.references, np.float32), flows.shape)
    return _normalize_contributions(
        detector.manifest, np.abs(_sample_shapley_values(detector, flows, references)).mean(axis=0)
    )


def format_feature_number(value: float) -> str:
    """Return `value` with enough digits to find it in the input file."""
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:.0f}"
    return f"{value:.4g}"


def format_feature_value(value: FeatureValue) -> str:
    """Return `value` for display, truncating a string to 40 characters."""
    if value is None:
        return "(empty)"
    return value[:40] if isinstance(value, str) else format_feature_number(value)


def _describe_typical_values(
    manifest: Manifest, name: str
) -> tuple[str, tuple[float, float] | None]:
    """Return the typical benign values of feature `name` as text, and as a range if numeric."""
    typical_values, encoding = manifest.profile[name].usual, manifest.encoder[name]
    if isinstance(encoding, Vocabulary):
        categories = dict(enumerate(encoding.values))
        return ", ".join(
            format_feature_value(categories.get(int(code), "(rare)")) for code in typical_values
        ), None
    low, high = typical_values
    return " to ".join(dict.fromkeys(map(format_feature_number, typical_values))), (low, high)


def _normalize_contributions(
    manifest: Manifest, contributions: NDArray[np.float64]
) -> dict[str, float]:
    total = np.abs(contributions).sum()
    ranked = sorted(zip(manifest.encoder, contributions, strict=True), key=lambda pair: -pair[1])
    return {
        name: round(float(contribution / total), 4) for name, contribution in ranked if contribution
    }


def _sample_shapley_values(
    detector: Detector, flows: Matrix, references: Matrix
) -> NDArray[np.float64]:
    """Return the per-feature contributions for each pair of `flows[i]` and `references[i]`.

    Each is the mean over one random permutation of the features and its reverse.
    """
    pair_count, feature_count = flows.shape
    # positions[permutation, feature] is the feature's position in that permutation.
    positions = np.random.default_rng(0).permuted(
        np.tile(np.arange(feature_count), (pair_count, 1)), axis=1
    )
    positions = np.concatenate([positions, feature_count - 1 - positions])
    flows, references = np.tile(flows, (2, 1)), np.tile(references, (2, 1))

    # Step 0 scores the unchanged reference. Features equal in both flows need no step.
    feature_order = positions.argsort(axis=1)
    is_different = np.take_along_axis(flows != references, feature_order, axis=1)
    permutations, steps = np.nonzero(np.hstack([np.ones((len(flows), 1), bool), is_different]))
    batch_scores = []
    for offset in range(0, len(permutations), INFERENCE_BATCH_SIZE):
        batch = slice(offset, offset + INFERENCE_BATCH_SIZE)
        rows = permutations[batch]
        mixed_flows = np.where(positions[rows] < steps[batch, None], flows[rows], references[rows])
        batch_scores.append(detector.predict_verdicts(mixed_flows).score)
    scores = np.concatenate(batch_scores).astype(np.float64).clip(SCORE_EPSILON, 1 - SCORE_EPSILON)
    log_odds_changes = np.nan_to_num(np.diff(np.log(scores / (1 - scores)), prepend=0))

    contributions, is_replacement = np.zeros(flows.shape), steps > 0
    rows = permutations[is_replacement]
    replaced_features = feature_order[rows, steps[is_replacement] - 1]
    contributions[rows, replaced_features] = log_odds_changes[is_replacement]
    return (contributions[:pair_count] + contributions[pair_count:]) / 2
