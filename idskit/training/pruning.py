"""Pruning the input columns that a step drops, because parsing is much of the scoring time."""

from dataclasses import dataclass, replace

import numpy as np

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Feature, Matrix, Rows
from idskit.contracts.step import Transform
from idskit.training.parity import load_verified_graph


@dataclass(frozen=True)
class AppliedTransform:
    """A transform whose output features are a subset of its input features."""

    id: str
    step: Transform
    input_rows: Rows
    output_rows: Rows


def prune_graphs(transforms: list[AppliedTransform], seed: int) -> dict[str, bytes] | None:
    """Return the graphs by step id, refitted on only the last transform's output features.

    Return None if refitting fails or changes any output value. A transform that only selects
    columns, and would now select fewer, needs no graph.
    """
    features, graphs = transforms[-1].output_rows.features, {}
    for transform in transforms:
        x = _select_columns(transform.input_rows, features)
        try:
            fitted = transform.step.fit(replace(transform.input_rows, x=x, features=features), seed)
            output = load_verified_graph(fitted.export, x, transform.id)(x)
        except ModelError:  # the step requires the dropped columns
            return None
        expected = _select_columns(transform.output_rows, features)
        if fitted.features != features and np.array_equal(x, expected):
            continue
        if fitted.features != features or not np.array_equal(output, expected):
            return None
        graphs[transform.id] = fitted.export.graph
    return graphs


def _select_columns(rows: Rows, features: tuple[Feature, ...]) -> Matrix:
    return rows.x.take([rows.features.index(feature) for feature in features], axis=1)
