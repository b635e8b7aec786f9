"""Steps for missing values and duplicate rows."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from idskit.sdk.steps import Cleaner, Fill, Matrix, Rows, Sampler


class Clean(Cleaner):
    """DAE-BiLSTM's per-column imputation. Its paper omits -infinity, which becomes the minimum."""

    def fill(self, finite: NDArray[np.float64]) -> Fill:
        """Return the replacement values for a column, from its `finite` values."""
        return Fill(
            empty=float(finite.mean()), nan=0, above=float(finite.max()), below=float(finite.min())
        )


class RowFilter(Sampler):
    """Drops flagged rows, except from classes that are rare or would lose too many."""

    rare_rows: int = Field(50, ge=0)  # a class with at most this many rows is exempt
    most_lost: float = Field(0.5, gt=0, lt=1)  # as is one that would lose a larger fraction

    @abstractmethod
    def find_rows_to_drop(self, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Return a mask of the rows to drop."""

    def sample(self, rows: Rows, seed: int) -> Rows:
        """Return `rows` without the flagged rows of the classes that are not exempt."""
        class_counts = rows.counts()
        is_exempt = class_counts <= max(self.rare_rows, 1)
        if is_exempt.all():
            return rows
        is_flagged = self.find_rows_to_drop(rows, seed)
        is_exempt |= (
            np.bincount(rows.y[is_flagged], minlength=len(class_counts))
            > self.most_lost * class_counts
        )
        return rows.take(~is_flagged | is_exempt[rows.y])


class DropMissing(RowFilter):
    """Drops rows that had a null, NaN or infinite number in the input file."""

    rare_rows: int = Field(0, ge=0)

    def find_rows_to_drop(self, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Return the mask of incomplete rows."""
        return rows.incomplete


class DropDuplicates(Sampler):
    """Rows are duplicates if their features and their class are equal."""

    def sample(self, rows: Rows, seed: int) -> Rows:
        """Return the first occurrence of each row, in the original order."""
        _, first_indices = np.unique(
            find_first_occurrences(rows.x) * len(rows.classes) + rows.y, return_index=True
        )
        return rows.take(np.sort(first_indices))


def find_first_occurrences(x: Matrix) -> NDArray[np.intp]:
    """Return, for each row of `x`, the index of the first row that equals it."""
    first_index_by_key: dict[object, int] = {}
    normalized = np.add(x, 0, order="C")  # -0.0 becomes 0.0
    keys = normalized.view(np.dtype((np.void, normalized.itemsize * x.shape[1]))).ravel().tolist()
    return np.fromiter(
        map(first_index_by_key.setdefault, keys, range(len(x)), strict=False), np.intp, len(x)
    )
