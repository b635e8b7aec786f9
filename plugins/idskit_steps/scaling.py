"""Scaling of numeric columns. Categories and indicators are unchanged."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.steps import Export, FittedTransform, Matrix, Rows, Transform

MIN_SCALE = 1e-30  # a smaller range or deviation counts as constant; 1 / MIN_SCALE fits float32


class MinMax(Transform):
    """Scales the training range of each numeric column to 0..1."""

    margin: float = Field(0, ge=0, le=1e30)  # values are clipped to -margin..1 + margin

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return the scaler for the minimum and maximum of each column of `rows`."""
        low, high = rows.x.min(axis=0), rows.x.max(axis=0)
        return _build_scaling_transform(
            rows, low, high.astype(np.float64) - low, -self.margin, 1 + self.margin
        )


class ZScore(Transform):
    """Scales each numeric column to mean 0 and standard deviation 1."""

    limit: float = Field(1000, ge=1, le=1e30)  # z-scores are clipped to this magnitude

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return the scaler for the mean and standard deviation of each column of `rows`."""
        mean, std = compute_mean_and_std(rows.x)
        return _build_scaling_transform(rows, mean.astype(np.float32), std, -self.limit, self.limit)


class SignedLog(Transform):
    """Maps each number x to sign(x) ln(1 + |x|)."""

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return the transform, which depends only on the feature kinds of `rows`."""
        numeric_mask = _get_numeric_mask(rows)
        graph = GraphBuilder(len(numeric_mask))
        parts = []
        for is_number, column_indices in groupby(
            range(len(numeric_mask)), numeric_mask.__getitem__
        ):
            part = graph.select(graph.input, list(column_indices))
            parts.append(graph.signed_log(part) if is_number else part)

        def transform_native(x: Matrix) -> Matrix:
            return np.where(numeric_mask, np.sign(x) * np.log1p(np.abs(x)), x)

        export = Export(graph.finish(graph.join(parts), len(numeric_mask)), transform_native)
        return FittedTransform(export, rows.features)


def compute_mean_and_std(x: Matrix) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's mean and standard deviation, which is exactly 0 if it is constant."""
    centered = np.subtract(x, x[0], dtype=np.float64)
    shift = centered.mean(axis=0)
    centered -= shift
    return x[0] + shift, np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(x))


def _get_numeric_mask(rows: Rows) -> NDArray[np.bool_]:
    return np.array([feature.kind == "number" for feature in rows.features])


def _build_scaling_transform(
    rows: Rows, origin: Matrix, divisor: NDArray[np.float64], low: float, high: float
) -> FittedTransform:
    """Return the transform (x - origin) / divisor, clipped to low..high.

    A column that is constant in training carries no information, and always maps to 0.
    """
    numeric_mask = _get_numeric_mask(rows)
    origin = np.where(numeric_mask, origin, 0)
    scale = np.where(numeric_mask, 1 / np.where(divisor < MIN_SCALE, np.inf, divisor), 1)
    upper_bounds = np.array([max(high, feature.levels) for feature in rows.features], np.float32)

    graph = GraphBuilder(len(numeric_mask))
    scaled = graph.op("Mul", graph.op("Sub", graph.input, origin), scale.astype(np.float32))
    scaled = graph.clip(scaled, low, float(upper_bounds.max()))
    # Clip takes a scalar bound, and category codes need a higher one.
    if upper_bounds.min() < upper_bounds.max():
        scaled = graph.op("Min", scaled, upper_bounds)

    def transform_native(x: Matrix) -> NDArray[np.float64]:
        return np.asarray(np.clip((x.astype(np.float64) - origin) * scale, low, upper_bounds))

    return FittedTransform(
        Export(graph.finish(scaled, len(numeric_mask)), transform_native), rows.features
    )
