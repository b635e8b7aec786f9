"""Attributing attention over an autoencoder's code to the encoder's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from idskit.sdk.models import Feature, Matrix


def group_input_columns(features: Sequence[Feature]) -> dict[str, list[int]]:
    """Return the column indices of each input. A category's indicators, `NAME#CODE`, are one."""
    groups: dict[str, list[int]] = {}
    for index, feature in enumerate(features):
        name = feature.name.rsplit("#", 1)[0] if feature.kind == "indicator" else feature.name
        groups.setdefault(name, []).append(index)
    return groups


def attribute_attention(
    encode: Callable[[Matrix], Any],
    x: Matrix,
    attention: Matrix,
    baseline: Matrix,
    groups: Mapping[str, Sequence[int]],
) -> Matrix:
    """Return each group's fraction of `attention` [rows, code size], as [rows, groups].

    The attention of a code unit is divided among the groups in proportion to the unit's absolute
    change when a group's columns are set to `baseline`. Units that no group changes are omitted.
    """
    code = np.asarray(encode(x))
    changes = np.empty((len(groups), *code.shape), np.float32)
    for change, columns in zip(changes, groups.values(), strict=True):
        occluded = x.copy()
        occluded[:, columns] = baseline[list(columns)]
        change[:] = np.abs(np.asarray(encode(occluded)) - code)
    return _normalize_first_axis((_normalize_first_axis(changes) * attention).sum(axis=2)).T


def _normalize_first_axis(values: Matrix) -> Matrix:
    totals = values.sum(axis=0)
    return np.asarray(values / np.where(totals > 0, totals, 1), np.float32)
