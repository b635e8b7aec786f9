"""DataFrame operations whose Polars equivalents are slow or retain memory."""

import numpy as np
import polars as pl


def create_null_series(count: int, name: str = "") -> pl.Series:
    """Return a String series of `count` nulls. `Series.clear` would plan a query."""
    return pl.Series(name, [None], pl.String).new_from_index(0, count)


def gather_rows(rows: pl.DataFrame, mask: np.ndarray) -> pl.DataFrame:
    """Return the rows where `mask` is true. Intended for sparse masks.

    `DataFrame.filter` would align the chunks of all columns first, and wake other threads.
    """
    indices = pl.Series(np.flatnonzero(mask).astype(np.uint32))
    return pl.DataFrame([column[indices] for column in rows])


def copy_string_buffers(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with its string columns copied, so the source block's buffers can be freed."""
    string_columns = [column + "" for column in rows if column.dtype == pl.String]
    struct_columns = [
        copy_string_buffers(column.struct.unnest()).to_struct(column.name)
        for column in rows
        if column.dtype == pl.Struct
    ]
    return rows.with_columns(*string_columns, *struct_columns)
