"""Encoded training rows, as steps and architectures receive them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
MAX_MATRIX_VALUE = 1e30  # maximum magnitude; sums and differences stay within float32's range


@dataclass(frozen=True)
class Feature:
    """One column of a matrix."""

    name: str
    # A category has codes 0..levels-1, most frequent first. The code `levels` means unseen.
    kind: Literal["number", "category", "indicator"] = "number"
    levels: int = 0


@dataclass(frozen=True)
class Rows:
    """Labeled rows. Treat the arrays as read-only."""

    x: Matrix  # finite, but raw values reach ±1e30: compute sums and squares in float64
    y: NDArray[np.int64]  # indices into `classes`
    weight: NDArray[np.float32]
    incomplete: NDArray[np.bool_]  # the input row had a null, NaN or infinite number
    features: tuple[Feature, ...]
    classes: tuple[str, ...]  # the first is benign

    def __len__(self) -> int:
        return len(self.y)

    def take(self, which: NDArray[Any]) -> Self:
        """Return the rows selected by `which`, a boolean mask or an array of indices."""
        return replace(
            self,
            x=self.x[which],
            y=self.y[which],
            weight=self.weight[which],
            incomplete=self.incomplete[which],
        )

    def counts(self) -> NDArray[np.intp]:
        """Return the row count of each class."""
        return np.bincount(self.y, minlength=len(self.classes))


@dataclass(frozen=True)
class Export:
    """A fitted function in two forms. idskit stores `graph` only if it agrees with `native`."""

    graph: bytes  # ONNX, with one float32 input and one float32 output, both [rows, columns]
    native: Callable[[Matrix], NDArray[Any]]
