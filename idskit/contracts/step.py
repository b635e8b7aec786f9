"""The preprocessing step contracts. A step's pydantic fields are its settings."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.rows import Export, Feature, Rows
from idskit.contracts.settings import Settings


@dataclass(frozen=True)
class Fill:
    """The values that the encoder substitutes for null, NaN and infinite values in one column."""

    empty: float
    nan: float
    above: float  # +infinity
    below: float  # -infinity


@dataclass(frozen=True)
class FittedTransform:
    """The result of `Transform.fit`."""

    export: Export
    features: tuple[Feature, ...]  # the graph's output columns


class Cleaner(Settings):
    """Sets the encoder's fill values, while null, NaN and infinite values are still distinct."""

    @abstractmethod
    def fill(self, finite: NDArray[np.float64]) -> Fill:
        """Return one column's fill values, given its `finite` training values (at least one)."""


class Sampler(Settings):
    """Drops, adds or weights training rows. It is not stored in the detector."""

    @abstractmethod
    def sample(self, rows: Rows, seed: int) -> Rows:
        """Return the resampled rows. Every class must keep at least one row."""


class Transform(Settings):
    """A feature transform that is fitted on training rows and stored as a graph in the detector."""

    @abstractmethod
    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        """Fit on `rows`, and return the exported transform. idskit applies it through the graph."""


Step = Cleaner | Sampler | Transform
