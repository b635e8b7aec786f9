"""A pandas DataFrame as an input. Only its methods are used, so pandas is never imported here."""

import hashlib
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import IO, Any, Self

import numpy as np
import polars as pl

from idskit.contracts.columns import fold

PREVIEW_ROW_COUNT = 5  # rows used to detect the format of a frame without column names
_STRING_DTYPE = pl.String()


def is_pandas_dataframe(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


class DataFrameSource:
    """The `Source` of a DataFrame. Its bytes are only a header: `DataFrameReader` reads cells."""

    codec_chain = ""

    def __init__(self, name: str, frame: Any) -> None:
        self.name, self.row_count = name, len(frame)
        columns = _merge_duplicate_columns(_convert_columns(frame))
        self.column_names = tuple(name for name, _ in columns)
        self.columns = [cells for _, cells in columns]
        self.head = ",".join(self.column_names).encode() + b"\n"
        self._stream = io.BytesIO(self.head)
        self.rows_read = 0

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes of the header."""
        return self._stream.read(size)

    def seekable_copy(self) -> IO[bytes]:
        """Return the header as a file."""
        return io.BytesIO(self.head)

    def create_head_source(self) -> Self:
        """Return a source with the same columns and its own read offset."""
        source = copy(self)
        source._stream = io.BytesIO(self.head)
        return source

    def get_raw_bytes_read(self) -> int:
        """Return the nominal size in bytes of the rows read so far."""
        return estimate_dataframe_bytes(self.rows_read, len(self.columns))

    def compute_fingerprint(self) -> tuple[str, int]:
        """Return the frame's SHA-256 and nominal size in bytes."""
        return self.head_sha256, estimate_dataframe_bytes(self.row_count, len(self.columns))

    @cached_property
    def head_sha256(self) -> str:
        """The SHA-256 of all names and values, since a frame has no compressed copy to match."""
        digest = hashlib.sha256(self.head)
        for cells in self.columns:
            digest.update(cells.is_null().to_numpy().data if cells.has_nulls() else b"\n")
            values = cells.drop_nulls() if cells.has_nulls() else cells
            if values.dtype.is_(_STRING_DTYPE):
                digest.update(values.str.join("\0").item().encode())
            else:
                digest.update(values.to_numpy().view(np.uint8).data)
        return digest.hexdigest()

    @cached_property
    def preview_rows(self) -> list[tuple[str, ...]]:
        """The first PREVIEW_ROW_COUNT rows, formatted as in a text file."""
        column_heads = (cells.slice(0, PREVIEW_ROW_COUNT).to_list() for cells in self.columns)
        return [tuple(map(format_cell, row)) for row in zip(*column_heads, strict=True)]


def estimate_dataframe_bytes(row_count: int, column_count: int) -> int:
    """Return a frame's nominal size in bytes, for progress and read statistics."""
    return 8 * row_count * column_count


def format_cell(value: object) -> str:
    """Return `value` formatted as in a text file. None becomes an empty string."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas casts an integer column with nulls to float
    elif isinstance(value, list):
        value = ",".join(map(str, value))
    elif isinstance(value, bytes):
        value = value.decode(errors="replace")
    return "" if value is None else str(value).encode(errors="replace").decode()


def _convert_columns(frame: Any) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and values of each named index level, and then of each column."""
    index_columns = [
        (name, frame.index.get_level_values(level).to_series())
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    for label, values in (*index_columns, *frame.items()):
        name = ".".join(filter(None, map(format_cell, label if type(label) is tuple else [label])))
        if values.dtype == object and isinstance(next(iter(values.dropna()), None), dict):
            objects = [value if isinstance(value, dict) else {} for value in values]
            for key, members in type(frame)(objects, dtype=object).items():
                yield f"{name}.{format_cell(key)}", _convert_to_strings(members)
        else:
            yield name, _convert_series(values)


def _merge_duplicate_columns(
    columns: Iterator[tuple[str, pl.Series]],
) -> list[tuple[str, pl.Series]]:
    """Return `columns`, merging those with equal folded names and no overlapping values.

    `pd.concat` creates such columns from frames that use different variants of a name.
    """
    merged: list[tuple[str, pl.Series]] = []
    indices_by_name: dict[str, int] = {}
    for name, cells in columns:
        index = indices_by_name.setdefault(fold(name), len(merged))
        if index < len(merged) and not (merged[index][1].is_not_null() & cells.is_not_null()).any():
            merged[index] = (
                merged[index][0],
                pl.select(pl.coalesce(merged[index][1], cells)).to_series(),
            )
        else:
            merged.append((name, cells))
    return merged


def _convert_series(values: Any) -> pl.Series:
    """Return `values` as a Polars series, with null for every pandas missing value."""
    dtype = values.dtype
    if dtype.kind == "f":
        floats = values.to_numpy(np.float64, na_value=np.nan)
        return pl.Series(floats, nan_to_null=bool(np.isnan(floats).any()))
    if dtype.kind in "iub":
        numpy_dtype = np.dtype(bool if dtype.kind == "b" else f"{dtype.kind}8")
        if isinstance(dtype, np.dtype):
            return pl.Series(np.asarray(values.array, numpy_dtype))
        series = pl.Series(values.fillna(numpy_dtype.type(0).item()).to_numpy(numpy_dtype))
        return series.scatter(np.flatnonzero(values.isna()), None)
    if dtype.kind in "mM":
        has_timezone = getattr(dtype, "tz", None) is not None
        times = (values.dt.tz_convert(None) if has_timezone else values).to_numpy(
            f"{dtype.kind}8[us]"
        )
        return pl.Series(times).dt.replace_time_zone("UTC") if has_timezone else pl.Series(times)
    if dtype.name == "category":
        categories = _convert_series(values.cat.categories.to_series())
        return categories.extend_constant(None, 1).gather(values.cat.codes.to_numpy(np.int64))
    return _convert_to_strings(values)


def _convert_to_strings(values: Any) -> pl.Series:
    cells = values.array.to_numpy(object, na_value=None, copy=True).tolist()
    if set(map(type, cells)) <= {str, type(None)}:
        with suppress(TypeError, UnicodeError):  # a lone surrogate
            return pl.Series(cells, dtype=pl.String)
    return pl.Series(
        [None if cell is None else format_cell(cell) for cell in cells], dtype=pl.String
    )
