"""Reweighting the training rows of tree models."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.sdk.models import Rows


def get_sample_weights(rows: Rows) -> NDArray[np.float32] | None:
    """Return the weights of `rows`, or None if all are 1."""
    return None if (rows.weight == 1).all() else rows.weight


def balance_attack_weights(rows: Rows, power: float) -> Rows:
    """Return `rows` with weight moved from frequent to rare attack types, keeping their total."""
    class_weight_sums = np.bincount(rows.y, rows.weight)[1:]
    factors = np.where(class_weight_sums > 0, class_weight_sums, 1) ** -power
    factors *= class_weight_sums.sum() / (class_weight_sums * factors).sum()
    return replace(rows, weight=(rows.weight * np.append(1, factors)[rows.y]).astype(np.float32))


def merge_repeated_rows(rows: Rows, power: float) -> Rows:
    """Return the distinct `rows`, each weighted by its number of copies to the `power`.

    The total weights of benign rows and of attacks are unchanged.
    """
    keys = pl.DataFrame({"hash": pl.DataFrame(rows.x).hash_rows(), "y": rows.y})
    first_indices = keys.with_row_index().select(pl.first("index").over("hash", "y")).to_series()
    counts, weight_sums = (np.bincount(first_indices, values) for values in (None, rows.weight))
    kept = np.flatnonzero(counts)
    weights, is_attack = weight_sums[kept] * counts[kept] ** (power - 1), rows.y[kept] > 0
    factors = np.bincount(is_attack, weight_sums[kept]) / np.bincount(is_attack, weights)
    weights *= factors[is_attack.astype(np.intp)]
    return replace(rows.take(kept), weight=weights.astype(np.float32))
