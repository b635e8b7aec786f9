"""Fitting the feature encoder and the drift profile on training rows."""

from collections import Counter
from dataclasses import asdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.contracts.rows import Feature, Matrix, Rows
from idskit.contracts.step import Cleaner, Fill
from idskit.detector.encoder import (
    CategoryKey,
    FeatureEncoder,
    FeatureValue,
    canonicalize_category,
    get_category_key,
)
from idskit.detector.manifest import ColumnProfile, ImputationRule, Schema, Vocabulary

MAX_CATEGORY_COUNT = 254  # a vocabulary keeps the most frequent values
PROFILE_BIN_COUNT = 10
PROFILE_ROWS_PER_CLASS = 20_000
TYPICAL_BENIGN_FRACTION = 0.9  # the fraction of benign rows that `ColumnProfile.usual` covers
MAX_TYPICAL_CODE_COUNT = 4


def fit_encoder(frame: pl.DataFrame, schema: Schema, cleaner: Cleaner | None) -> FeatureEncoder:
    """Return an encoder fitted on `frame`.

    `frame` must come from a `Dataset`, whose finite values are within the encoder's bounds.
    """
    rules = {
        name: _fit_number_rule(frame[name], cleaner)
        if kind == "number"
        else _fit_vocabulary(frame[name], kind)
        for name, kind in schema.kinds.items()
    }
    return FeatureEncoder(schema.kinds, rules)


def _fit_number_rule(series: pl.Series, cleaner: Cleaner | None) -> ImputationRule:
    values = series.to_numpy()
    finite = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
    if not len(finite):
        finite = np.zeros(1)
    default_fill = Fill(empty=0, nan=0, above=float(finite.max()), below=float(finite.min()))
    fill = cleaner.fill(finite.astype(np.float64)) if cleaner else default_fill
    return ImputationRule(**asdict(fill))


def _fit_vocabulary(series: pl.Series, kind: str) -> Vocabulary:
    counts: Counter[FeatureValue] = Counter()
    spellings: dict[CategoryKey, FeatureValue] = {}  # the most frequent one of each key
    value_counts = series.alias("value").value_counts()
    for value, count in value_counts.sort("count", "value", descending=[True, False]).iter_rows():
        value = canonicalize_category(value, kind)
        counts[spellings.setdefault(get_category_key(value), value)] += count
    values = sorted(counts, key=lambda value: (-counts[value], repr(value)))
    return Vocabulary(
        values=values[:MAX_CATEGORY_COUNT], complete=len(values) <= MAX_CATEGORY_COUNT
    )


def build_column_profiles(frame: pl.DataFrame, rows: Rows) -> dict[str, ColumnProfile]:
    """Return the profile of each feature of `rows`, which is the encoded form of `frame`."""
    indices_by_class = (np.flatnonzero(rows.y == code) for code in range(len(rows.classes)))
    samples = [
        rows.x[indices[_sample_systematically(rows.weight[indices])]]
        for indices in indices_by_class
    ]
    # Benign rows and attacks contribute equally many bin edges, whatever the class balance.
    binary_samples = [samples[0], np.concatenate(samples[1:])] if samples[1:] else samples
    # A warm start's rows may lack one of its parent's attack classes.
    samples = [sample if len(sample) else binary_samples[-1] for sample in samples]
    levels = np.linspace(0, 1, PROFILE_BIN_COUNT + 1)
    quantiles = np.concatenate(
        [np.quantile(sample, levels, axis=0, method="lower") for sample in binary_samples]
    )
    profiles = {}
    minimums, maximums = rows.x.min(axis=0), rows.x.max(axis=0)
    for index, feature in enumerate(rows.features):
        edges = np.unique(quantiles[:, index])
        histograms = [
            np.bincount(np.searchsorted(edges, sample[:, index]), minlength=len(edges) + 1)
            for sample in samples
        ]
        profiles[feature.name] = ColumnProfile(
            low=minimums[index],
            high=maximums[index],
            empty_share=frame[feature.name].null_count() / len(frame),
            usual=_compute_typical_values(samples[0][:, index], feature),
            edges=edges.tolist(),
            shares=[
                (counts / max(1, float(counts.sum()))).round(4).tolist() for counts in histograms
            ],
        )
    return profiles


def _sample_systematically(weights: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return indices at equal steps of cumulative weight, to restore the attack-type ratios."""
    if not len(weights):
        return np.zeros(0, np.intp)
    cumulative = np.cumsum(weights, dtype=np.float64)
    step = max(1, len(weights) // PROFILE_ROWS_PER_CLASS) * cumulative[-1] / len(weights)
    indices = np.searchsorted(cumulative, np.arange(0, cumulative[-1], step), side="right")
    return indices.clip(max=len(weights) - 1)


def _compute_typical_values(benign_values: Matrix, feature: Feature) -> list[float]:
    if feature.kind != "category":
        levels = [(1 - TYPICAL_BENIGN_FRACTION) / 2, (1 + TYPICAL_BENIGN_FRACTION) / 2]
        return list(map(float, np.quantile(benign_values, levels, method="nearest")))
    counts = np.bincount(benign_values.astype(np.intp))
    codes = np.argsort(-counts, kind="stable")[:MAX_TYPICAL_CODE_COUNT]
    min_row_count = TYPICAL_BENIGN_FRACTION * len(benign_values)
    code_count = np.searchsorted(np.cumsum(counts[codes]), min_row_count) + 1
    return list(map(float, codes[:code_count]))
