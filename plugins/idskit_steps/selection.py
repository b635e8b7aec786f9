"""Selecting the columns that score highest against the classes."""

import math
import warnings
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from idskit.sdk import ModelError
from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.steps import Export, FittedTransform, Rows, Transform

DEFAULT_FRACTION = 0.5
MAX_SCORED_ROWS = 100_000
BIN_COUNT = 32  # quantile bins of a number, and the most frequent values of a category
TREE_COUNT = 50

Scores = NDArray[np.float64]


class SelectFeatures(Transform):
    """Keeps the `count` highest-scoring columns, or a `fraction` of them: by default half."""

    method: Literal["mutual-information", "anova", "trees"] = "mutual-information"
    count: int | None = Field(None, ge=1)
    fraction: float | None = Field(None, gt=0, le=1)  # the column count is rounded up

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.count and self.fraction:
            raise ValueError("set count or fraction, not both")
        return self

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return a transform that keeps the selected columns in order. Ties keep the first."""
        column_count = len(rows.features)
        # Without rounding, 0.28 * 25 exceeds 7.
        count = self.count or math.ceil(
            round((self.fraction or DEFAULT_FRACTION) * column_count, 9)
        )
        indices = np.arange(column_count)
        if count < column_count:
            scores = self._compute_scores(_sample_rows(rows, seed), seed)
            indices = np.sort(np.argsort(-scores, kind="stable")[: max(1, count)])
        graph = GraphBuilder(column_count)
        serialized = graph.finish(graph.select(graph.input, indices), len(indices))
        features = tuple(rows.features[index] for index in indices)
        return FittedTransform(Export(serialized, lambda x: x[:, indices]), features)

    def _compute_scores(self, rows: Rows, seed: int) -> Scores:
        if np.count_nonzero(rows.counts()) < 2:
            raise ModelError(
                "select-features scores columns against the labels, and the training rows have "
                "one class. Disable the step, or choose the columns with --without."
            )
        match self.method:
            case "mutual-information":
                return _compute_mutual_information(rows)
            case "anova":
                return _compute_anova_f(rows)
            case "trees":
                return _compute_tree_importance(rows, seed)


def _sample_rows(rows: Rows, seed: int) -> Rows:
    """Return at most `MAX_SCORED_ROWS` rows, which represent `rows` without their weights."""
    if len(rows) <= MAX_SCORED_ROWS and np.ptp(rows.weight) == 0:
        return rows
    probabilities = rows.weight.astype(np.float64) / rows.weight.sum(dtype=np.float64)
    size = min(len(rows), MAX_SCORED_ROWS)
    return rows.take(np.random.default_rng(seed).choice(len(rows), size, p=probabilities))


def _compute_mutual_information(rows: Rows) -> Scores:
    from sklearn.metrics import mutual_info_score

    scores, levels = [], np.linspace(0, 1, BIN_COUNT + 1)
    for feature, values in zip(rows.features, rows.x.T, strict=True):
        if feature.kind == "category":
            bins = np.minimum(values, BIN_COUNT).astype(np.intp)
        else:
            # An edge is its own bin, so that a frequent value is not merged with rare neighbors.
            edges = np.unique(np.quantile(values, levels, method="lower"))
            bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
        scores.append(mutual_info_score(rows.y, bins))
    return np.array(scores)


def _compute_anova_f(rows: Rows) -> Scores:
    """Return each column's F statistic. A category's is the highest of its values' indicators."""
    from sklearn.feature_selection import f_classif

    scores = []
    for feature, values in zip(rows.features, rows.x.T, strict=True):
        columns = values[:, None]
        if feature.kind == "category":
            columns = columns == np.arange(min(feature.levels + 1, BIN_COUNT))
        centered = columns - columns.mean(axis=0, dtype=np.float64)
        with warnings.catch_warnings(action="ignore"):  # a variance within the classes may be 0
            statistics = f_classif(centered, rows.y)[0]
        # If the classes determine the column, that variance can round to a negative number.
        scores.append(np.where(np.ptp(centered, axis=0) > 0, np.abs(statistics), 0).max())
    return np.array(scores)


def _compute_tree_importance(rows: Rows, seed: int) -> Scores:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(TREE_COUNT, min_samples_leaf=5, random_state=seed, n_jobs=-1)
    return np.asarray(forest.fit(rows.x, rows.y).feature_importances_)
