"""Feature selection and dimensionality reduction."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from pydantic import Field

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.steps import (
    Export,
    FittedTransform,
    Matrix,
    Rows,
    SklearnTransform,
    Transform,
    columns_of,
)
from idskit_steps.scaling import compute_mean_and_std

# Sums of products of larger values lose the small components in float32.
MAX_FLOAT32_INPUT_MAGNITUDE = 100


class Correlation(Transform):
    """Selects columns by Pearson correlation. Categories are kept: their codes are unordered."""

    # The minimum |r| with any class, one-vs-rest so that the order of classes has no effect.
    relevance: float = Field(0.01, ge=0, lt=1)
    # Of two columns with a higher |r|, the more relevant one is kept.
    redundancy: float = Field(0.9, gt=0, le=1)

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return a transform that keeps the relevant, non-redundant columns: at least one."""
        numeric_indices = columns_of(rows.features, "number", "indicator")
        x = _normalize_columns(rows.x[:, numeric_indices])
        class_indicators = _normalize_columns(np.eye(len(rows.classes), dtype=np.float32)[rows.y])
        # Round, so that the first of two identical columns is kept despite floating-point error.
        relevance = np.abs(x.T @ class_indicators).max(axis=1).round(9)
        correlations = np.abs(x.T @ x).round(9)
        selected: list[int] = []
        for index in np.argsort(-relevance, kind="stable"):
            if relevance[index] > self.relevance and np.all(
                correlations[index, selected] <= self.redundancy
            ):
                selected.append(int(index))
        output_indices = np.union1d(
            numeric_indices[selected], columns_of(rows.features, "category")
        )
        if not len(output_indices):
            output_indices = numeric_indices[[relevance.argmax()]]
        graph = GraphBuilder(len(rows.features))
        serialized = graph.finish(graph.select(graph.input, output_indices), len(output_indices))
        features = tuple(rows.features[index] for index in output_indices)
        return FittedTransform(Export(serialized, lambda x: x[:, output_indices]), features)


def _normalize_columns(x: Matrix) -> NDArray[np.float64]:
    """Return columns whose dot products are their correlations. A constant one is all zeros."""
    mean, std = compute_mean_and_std(x)
    centered = x - mean
    centered /= np.where(std > 0, std * np.sqrt(len(x)), np.inf)
    return centered


class PrincipalComponents(SklearnTransform):
    """Principal component analysis of the numeric and indicator columns."""

    reads: ClassVar[tuple[str, ...]] = ("number", "indicator")

    variance: float = Field(0.9998, gt=0, lt=1)  # the fraction that the kept components explain

    def transformer(self, seed: int) -> Any:
        """Return an unfitted PCA."""
        from sklearn.decomposition import PCA

        return PCA(self.variance, svd_solver="covariance_eigh")

    def export(self, fitted: Any, graph: GraphBuilder, source: str, x: Matrix) -> str:
        """Add the projection of `source` to `graph`, and return its output name."""
        needs_float64 = max(x.max(), -x.min()) > MAX_FLOAT32_INPUT_MAGNITUDE
        dtype = np.float64 if needs_float64 else np.float32
        source = graph.op(
            "Cast", source, to=TensorProto.DOUBLE if needs_float64 else TensorProto.FLOAT
        )
        centered = graph.op("Sub", source, fitted.mean_.astype(dtype))
        projected = graph.op("MatMul", centered, fitted.components_.T.astype(dtype))
        return graph.op("Cast", projected, to=TensorProto.FLOAT)
