"""Synthetic rows for checking steps and architectures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from idskit.contracts.rows import Feature, Rows

NUMERIC_COLUMN_COUNT = 6
CATEGORY_LEVEL_COUNT = 4
CLASS_NAMES = ("benign", "scan", "flood")
FEATURES = (
    *(Feature(f"number {index}") for index in range(NUMERIC_COLUMN_COUNT)),
    Feature("constant"),
    Feature("category", "category", CATEGORY_LEVEL_COUNT),
    Feature("indicator", "indicator"),
)
CATEGORY_COLUMN_INDEX = NUMERIC_COLUMN_COUNT + 1


def made_up_rows(counts: Sequence[int] = (360, 140, 100), seed: int = 0) -> Rows:
    """Return synthetic rows: `counts[i]` of class i, for up to three classes.

    Numeric values are in 0..1. Each class has higher values in two of the numeric columns.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    is_elevated = np.arange(NUMERIC_COLUMN_COUNT) // 2 == y[:, None]
    numbers = rng.uniform(0, 0.75, is_elevated.shape) + 0.25 * is_elevated
    codes = rng.integers(0, [1, CATEGORY_LEVEL_COUNT, 2], (len(y), 3))
    x = np.hstack([numbers, codes], dtype=np.float32)
    weight, incomplete = np.ones(len(y), np.float32), rng.random(len(y)) < 0.02
    return Rows(x, y, weight, incomplete, FEATURES, CLASS_NAMES[: len(counts)])


def simulate_raw_rows(rows: Rows) -> Rows:
    """Return `rows` as the first step receives them: with varied magnitudes and duplicate rows."""
    x = rows.x.copy()
    x[:, :NUMERIC_COLUMN_COUNT] = np.expm1(
        x[:, :NUMERIC_COLUMN_COUNT] * np.linspace(2, 16, NUMERIC_COLUMN_COUNT)
    )
    return replace(rows, x=x).take(np.arange(len(rows) + 10) % len(rows))


def inject_unseen_categories(rows: Rows) -> Rows:
    """Return `rows` with the unseen-category code in every ninth row."""
    x = rows.x.copy()
    x[::9, CATEGORY_COLUMN_INDEX] = CATEGORY_LEVEL_COUNT
    return replace(rows, x=x)


def copy_rows(rows: Rows) -> Rows:
    """Return `rows` with copies of its arrays."""
    return rows.take(np.arange(len(rows)))


def has_equal_arrays(first: Rows, second: Rows) -> bool:
    """Return whether `x`, `y`, `weight` and `incomplete` are equal in `first` and `second`."""
    array_names = ("x", "y", "weight", "incomplete")
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in array_names)
