"""The base class for steps that wrap an imbalanced-learn sampler."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Matrix, Rows
from idskit.contracts.step import Sampler
from idskit.sdk.features import decode_one_hot, one_hot


class ImblearnSampler(Sampler):
    """Implement `sampler`.

    The sampler receives categories one-hot encoded, so that their codes are neither used as
    distances nor interpolated. A synthetic row gets the mean weight of its class. If the sampler
    drops every row of a class, all of those rows are kept.
    """

    @abstractmethod
    def sampler(self, rows: Rows, seed: int) -> Any:
        """Return an unfitted sampler with `fit_resample`."""

    def sample(self, rows: Rows, seed: int) -> Rows:
        """Return the resampled rows, or `rows` itself if it has fewer than two classes."""
        if np.count_nonzero(rows.counts()) < 2:
            return rows
        sampler, encoded = self.sampler(rows, seed), one_hot(rows.x, rows.features)
        try:
            with warnings.catch_warnings(action="ignore"):
                x, y = sampler.fit_resample(encoded, rows.y)
        except (ValueError, RuntimeError) as error:
            raise ModelError(
                f"{type(sampler).__name__} cannot resample these rows: {error} "
                "Change the step's settings, or remove it from the recipe."
            ) from error
        dropped_class_indices = np.flatnonzero(np.isin(rows.y, y, invert=True))
        if hasattr(sampler, "sample_indices_"):
            return rows.take(
                np.sort(np.concatenate([sampler.sample_indices_, dropped_class_indices]))
            )
        row_count = len(rows)
        if np.array_equal(y[:row_count], rows.y) and np.array_equal(x[:row_count], encoded):
            return _concat_rows(rows, _build_synthetic_rows(rows, x[row_count:], y[row_count:]))
        return _concat_rows(rows.take(dropped_class_indices), _build_synthetic_rows(rows, x, y))


def _build_synthetic_rows(rows: Rows, encoded: Matrix, y: NDArray[np.int64]) -> Rows:
    class_weight_sums = np.bincount(rows.y, rows.weight, len(rows.classes))
    weight = (class_weight_sums[y] / rows.counts()[y]).astype(np.float32)
    x = decode_one_hot(encoded, rows.features)
    return replace(rows, x=x, y=y, weight=weight, incomplete=np.zeros(len(y), np.bool_))


def _concat_rows(first: Rows, second: Rows) -> Rows:
    return replace(
        first,
        x=np.concatenate([first.x, second.x]),
        y=np.concatenate([first.y, second.y]),
        weight=np.concatenate([first.weight, second.weight]),
        incomplete=np.concatenate([first.incomplete, second.incomplete]),
    )
