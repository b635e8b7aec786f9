"""One-hot encoding of categorical columns."""

from functools import partial

import numpy as np
from onnx import TensorProto
from pydantic import Field

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.steps import (
    MOST_LEVELS,
    Export,
    Feature,
    FittedTransform,
    Rows,
    Transform,
    columns_of,
    one_hot,
)


class OneHot(Transform):
    """Non-categorical columns come first. A value without an indicator column is all zeros."""

    most_levels: int = Field(MOST_LEVELS, ge=1)  # per category, for its most frequent values

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Return the encoder for the categorical features of `rows`."""
        graph = GraphBuilder(len(rows.features))
        numeric_indices = columns_of(rows.features, "number", "indicator")
        features = [rows.features[column_index] for column_index in numeric_indices]
        parts = [graph.select(graph.input, numeric_indices)] if features else []
        for column_index in columns_of(rows.features, "category"):
            category = rows.features[column_index]
            if level_count := min(category.levels, self.most_levels):
                code = graph.op("Gather", graph.input, np.array(column_index, np.int64), axis=1)
                code_indices = graph.op(
                    "Cast", graph.clip(code, 0, level_count), to=TensorProto.INT64
                )
                parts.append(
                    graph.op(
                        "Gather",
                        np.eye(level_count + 1, level_count, dtype=np.float32),
                        code_indices,
                    )
                )
                features += [
                    Feature(f"{category.name}#{level}", "indicator") for level in range(level_count)
                ]
        encode_native = partial(one_hot, features=rows.features, max_levels=self.most_levels)
        export = Export(graph.finish(graph.join(parts), len(features)), encode_native)
        return FittedTransform(export, tuple(features))
