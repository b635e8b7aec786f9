"""Integer columns that skip the cast to Float64 when only a model reads them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from idskit.contracts.loader import Batch

DOWNCAST_DTYPE = pl.UInt32()


@dataclass(frozen=True)
class DowncastingRead:
    """A `Table.read` that may yield integers. A loader that wraps it always gets Float64."""

    read_batches: Callable[[Collection[str]], Iterator[Batch]]
    downcast_columns: set[str]  # set before reading: the columns that may have DOWNCAST_DTYPE

    def __call__(self, column_names: Collection[str]) -> Iterator[Batch]:
        return self.read_batches(column_names)


def upcast_integers(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return `columns` with DOWNCAST_DTYPE as Float64, since unsigned subtraction wraps."""
    return pl.DataFrame(
        [
            column.cast(pl.Float64) if column.dtype == DOWNCAST_DTYPE else column
            for column in columns
        ]
    )
