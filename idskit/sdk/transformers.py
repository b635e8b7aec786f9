"""The base class for steps that wrap a scikit-learn transformer."""

import warnings
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import MAX_MATRIX_VALUE, Export, Feature, Matrix, Rows
from idskit.contracts.step import FittedTransform, Transform
from idskit.sdk.features import columns_of

if TYPE_CHECKING:
    from idskit.sdk.graphs import GraphBuilder


class SklearnTransform(Transform):
    """Implement `transformer`. The output is its columns, then the columns it does not read."""

    reads: ClassVar[tuple[str, ...]] = ("number",)  # the `Feature.kind` values to transform

    @abstractmethod
    def transformer(self, seed: int) -> Any:
        """Return an unfitted transformer. It is fitted on float64 values and the labels."""

    def export(self, fitted: Any, graph: "GraphBuilder", source: str, x: Matrix) -> str:
        """Add `fitted`, which was fitted on `x`, to `graph`, and return its output's name."""
        from idskit.sdk.graphs import convert

        return graph.embed(convert(fitted, x.shape[1]), source)

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Fit the transformer on the columns that `reads` selects, and return its export."""
        from idskit.sdk.graphs import GraphBuilder

        graph, column_count = GraphBuilder(len(rows.features)), len(rows.features)
        input_indices = columns_of(rows.features, *self.reads)
        if not len(input_indices):
            identity_graph = graph.finish(graph.input, column_count)
            return FittedTransform(Export(identity_graph, np.asarray), rows.features)
        passthrough_indices = np.setdiff1d(np.arange(column_count), input_indices)
        x, fitted = rows.x[:, input_indices], self.transformer(seed)
        try:
            with warnings.catch_warnings(action="ignore"):
                fitted.fit(x.astype(np.float64), rows.y)
        except ValueError as error:
            raise ModelError(
                f"{type(fitted).__name__} cannot be fitted on these rows: {error} "
                "Change the step's settings, or remove it from the recipe."
            ) from error

        def apply_transformer(x: Matrix) -> Any:
            transformed = fitted.transform(x[:, input_indices].astype(np.float64))
            return np.hstack(
                [
                    np.clip(transformed, -MAX_MATRIX_VALUE, MAX_MATRIX_VALUE),
                    x[:, passthrough_indices],
                ]
            )

        if hasattr(fitted, "get_feature_names_out"):
            names = fitted.get_feature_names_out(
                [rows.features[index].name for index in input_indices]
            )
        else:
            output_count = apply_transformer(rows.x[:1]).shape[1] - len(passthrough_indices)
            names = [f"{type(fitted).__name__.lower()}{index}" for index in range(output_count)]
        features = (
            *(Feature(str(name)) for name in names),
            *(rows.features[index] for index in passthrough_indices),
        )
        output_name = self.export(fitted, graph, graph.select(graph.input, input_indices), x)
        parts = [graph.clip(output_name, -MAX_MATRIX_VALUE, MAX_MATRIX_VALUE)]
        if len(passthrough_indices):
            parts.append(graph.select(graph.input, passthrough_indices))
        return FittedTransform(
            Export(graph.finish(graph.join(parts), len(features)), apply_transformer), features
        )
