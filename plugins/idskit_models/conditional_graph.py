"""Conditional execution: an expensive subgraph runs only on the rows that need it.

The weight of its output rises from 0 to 1 as a cheap `criterion` rises from `low` to `high`, so
rounding near either bound cannot cause a discontinuity in the result.
"""

import numpy as np
from numpy.typing import NDArray

from idskit.sdk.graphs import GraphBuilder

Float64Array = NDArray[np.float64]


def blend_outputs(
    criterion: Float64Array, low: float, high: float, cheap: Float64Array, expensive: Float64Array
) -> Float64Array:
    """Return what a `ConditionalBranch` computes, in NumPy. Each array has one row per flow."""
    return np.asarray(cheap + np.clip((criterion - low) / (high - low), 0, 1) * (expensive - cheap))


class ConditionalBranch:
    """Selects the active rows, whose `criterion` exceeds `low`, and merges their results back."""

    def __init__(self, graph: GraphBuilder, criterion: str, low: float, high: float) -> None:
        self._graph = graph
        # ONNX Runtime processes a vector several times as fast as a matrix of one column.
        vector = graph.op("Squeeze", criterion, np.ones(1, np.int64))
        active_indices = graph.op("NonZero", graph.op("Greater", vector, np.array(low, np.float32)))
        self._active_indices = graph.op("Transpose", active_indices)
        excess = graph.op("Sub", self.gather_active_rows(criterion), np.array(low, np.float32))
        self._blend_weights = graph.clip(
            graph.op("Div", excess, np.array(high - low, np.float32)), 0, 1
        )

    def gather_active_rows(self, source: str) -> str:
        """Add a node that selects the active rows of `source`, and return its output name."""
        return self._graph.op("GatherND", source, self._active_indices)

    def blend_outputs(self, cheap: str, expensive: str) -> str:
        """Return the name of the blend of `cheap` (all rows) and `expensive` (active rows)."""
        op, active_cheap = self._graph.op, self.gather_active_rows(cheap)
        blended = op(
            "Add", active_cheap, op("Mul", op("Sub", expensive, active_cheap), self._blend_weights)
        )
        return op("ScatterND", cheap, self._active_indices, blended)
