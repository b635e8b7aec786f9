"""Tables of NumPy columns, and vectorized reads of fixed-size headers from a buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
ColumnArrays = dict[str, Array]  # all columns have the same length, and 1 or 2 dimensions


def count_rows(rows: ColumnArrays) -> int:
    """Return the number of rows."""
    return len(next(iter(rows.values())))


def take_rows(rows: ColumnArrays, selector: Array | slice) -> ColumnArrays:
    """Return the rows that `selector` selects: an index array, a boolean mask or a slice."""
    if isinstance(selector, slice):
        return {name: column[selector] for name, column in rows.items()}
    indices = np.flatnonzero(selector) if selector.dtype == bool else selector
    return {name: column.take(indices, axis=0) for name, column in rows.items()}


def split_rows(rows: ColumnArrays, index: int) -> tuple[ColumnArrays, ColumnArrays]:
    """Return the rows before `index`, and the rows from `index` on."""
    return take_rows(rows, slice(index)), take_rows(rows, slice(index, None))


def concat_rows(parts: Sequence[ColumnArrays]) -> ColumnArrays:
    """Return the concatenation of `parts`, with the columns of the first part."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def put_rows(rows: ColumnArrays, indices: Array, values: ColumnArrays) -> None:
    """Overwrite the rows at `indices` with `values`, which may have fewer columns than `rows`."""
    for name, column in values.items():
        _view_rows_as_items(rows[name])[indices] = _view_rows_as_items(column)


def _view_rows_as_items(column: Array) -> Array:
    """Return `column` with one opaque item per row, which NumPy assigns faster than a subarray."""
    if column.ndim == 1:
        return column
    return column.view(f"V{column.shape[1] * column.itemsize}")[:, 0]


def build_header_dtype(**fields: tuple[int, str]) -> np.dtype[Any]:
    """Return a structured dtype from the (byte offset, format) of each field in `fields`."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": list(offsets), "formats": list(formats)})


def read_at_offsets(buffer: bytes, offsets: Array, dtype: DTypeLike) -> Array:
    """Return one value of `dtype` from each of the byte `offsets` in `buffer`."""
    item_bytes = np.dtype(dtype).itemsize
    # Gathering a void dtype costs one copy per row; a structured dtype costs one per field.
    windows: Array = np.ndarray(
        len(buffer) - item_bytes + 1, f"V{item_bytes}", buffer, strides=(1,)
    )
    gathered: Array = windows[offsets].view(dtype)
    return gathered
