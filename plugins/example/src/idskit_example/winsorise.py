"""A transform that builds its ONNX graph with `GraphBuilder`."""

import numpy as np
from pydantic import Field

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.steps import Export, FittedTransform, Rows, Transform

FLOAT32_MAX = np.finfo(np.float32).max


class Winsorise(Transform):
    """Clips each numeric feature to its `tail` and `1 - tail` training quantiles."""

    tail: float = Field(0.001, ge=0, lt=0.5)  # the fraction clipped in each tail

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Compute the quantiles of `rows`, and return the clipping graph."""
        low, high = np.quantile(rows.x, [self.tail, 1 - self.tail], axis=0).astype(np.float32)
        # Do not clip a near-constant column: all of its information is in the tails.
        is_clipped = (low < high) & [feature.kind == "number" for feature in rows.features]
        low, high = np.where(is_clipped, low, -FLOAT32_MAX), np.where(is_clipped, high, FLOAT32_MAX)

        graph = GraphBuilder(len(rows.features))
        clipped = graph.op("Min", graph.op("Max", graph.input, low), high)
        export = Export(graph.finish(clipped, len(rows.features)), lambda x: np.clip(x, low, high))
        return FittedTransform(export, rows.features)
