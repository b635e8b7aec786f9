"""Selecting matrix columns by feature kind, and one-hot encoding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.rows import Feature, Matrix

MOST_LEVELS = 256


def columns_of(features: Sequence[Feature], *kinds: str) -> NDArray[np.intp]:
    """Return the indices of the `features` whose kind is in `kinds`."""
    return np.flatnonzero([feature.kind in kinds for feature in features])


def one_hot(x: Matrix, features: Sequence[Feature], max_levels: int = MOST_LEVELS) -> Matrix:
    """Return the non-categorical columns of `x`, then the indicator columns of each category.

    A category gets at most `max_levels` indicators. They are all 0 for a rarer or unseen value.
    """
    category_indices = columns_of(features, "category")
    if not len(category_indices):
        return x
    indicators = [
        x[:, [index]] == np.arange(min(features[index].levels, max_levels))
        for index in category_indices
    ]
    return np.hstack([np.delete(x, category_indices, axis=1), *indicators], dtype=np.float32)


def decode_one_hot(encoded: Matrix, features: Sequence[Feature]) -> Matrix:
    """Return the inverse of `one_hot` for interpolated rows.

    Each category and indicator gets the value that has the largest weight in `encoded`.
    """
    x = np.empty((len(encoded), len(features)), np.float32)
    non_category_indices = columns_of(features, "number", "indicator")
    offset = len(non_category_indices)
    x[:, non_category_indices] = encoded[:, :offset]
    indicator_indices = columns_of(features, "indicator")
    x[:, indicator_indices] = x[:, indicator_indices] > 0.5
    for index in columns_of(features, "category"):
        levels = features[index].levels
        level_weights = encoded[:, offset : offset + min(levels, MOST_LEVELS)]
        width = level_weights.shape[1]
        codes = np.column_stack([level_weights, 1 - level_weights.sum(axis=1)]).argmax(axis=1)
        x[:, index] = np.where(codes == width, levels, codes)
        offset += width
    return x
