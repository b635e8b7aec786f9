"""Parsing of valid delimited lines to columns, each with the cheapest type valid so far.

The types affect only speed. A numeric column is returned as Float64, as text for `CellConverter`,
or as DOWNCAST_DTYPE if it is in `downcast_columns`.
"""

from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from idskit.flows.parsing.downcast import DOWNCAST_DTYPE
from idskit.flows.parsing.null_tokens import DASH

MIN_INFERENCE_ROWS = 2000  # integer detection costs more than it saves on fewer rows
MAX_NON_NUMERIC_CELLS = 8  # per column and block; with more, the column is parsed as text

_FLOAT_DTYPE, _STRING_DTYPE = pl.Float64(), pl.String()
_PARSE_ERRORS = (pl.exceptions.ComputeError, OSError)


class FieldParser:
    """Parses the blocks of one dialect, and adapts the column types from block to block."""

    def __init__(
        self,
        names_by_index: Mapping[int, str],
        field_count: int,
        separator: str,
        numeric_columns: Set[str],
        downcast_columns: Set[str],
        has_dash_nulls: bool,
    ) -> None:
        self._names_by_index, self._field_count, self._separator = (
            names_by_index,
            field_count,
            separator,
        )
        self._numeric_columns, self._downcast_columns = frozenset(numeric_columns), downcast_columns
        self._is_first_block = True
        self._integer_columns: frozenset[str] | None = None  # None until detection has run
        self._has_dash_nulls = has_dash_nulls  # slow, so enabled only once a dash has been seen

    def parse_fields(self, text: bytes, has_quotes: bool) -> tuple[pl.DataFrame, bool]:
        """Return the columns in `names_by_index`, and whether a cell may have padding."""
        if self._is_first_block and text:  # a failed numeric parse of a time column is costly
            self._numeric_columns -= {
                name for name, cell in self._split_first_line(text).items() if b":" in cell
            }
            self._is_first_block = False
        is_ascii = text.isascii()
        options = {"quote_char": '"' if has_quotes else None}
        options["encoding"] = "utf8" if is_ascii else "utf8-lossy"
        whitespace = b" \t".replace(self._separator.encode(), b"")
        has_padding = has_quotes or not is_ascii or any(byte in text for byte in whitespace)
        # Polars strips only one carriage return from the end of a line.
        has_padding = has_padding or (b"\r" in text and b"\r\r" in text)
        return self._parse_with_inferred_types(text, options), has_padding

    def _parse_with_inferred_types(self, text: bytes, options: Mapping[str, Any]) -> pl.DataFrame:
        float_types: dict[str, pl.DataType] = dict.fromkeys(self._numeric_columns, _FLOAT_DTYPE)
        if integer_columns := self._numeric_columns & (self._integer_columns or set()):
            with suppress(*_PARSE_ERRORS):
                frame = self._read_csv(
                    text, float_types | dict.fromkeys(integer_columns, DOWNCAST_DTYPE), options
                )
                upcast_columns = integer_columns - self._downcast_columns
                return frame.with_columns(
                    frame[name].rechunk().cast(_FLOAT_DTYPE) for name in upcast_columns
                )
        try:
            frame = self._read_csv(text, float_types, options)
        except _PARSE_ERRORS:
            self._has_dash_nulls = self._has_dash_nulls or DASH.encode() in text
            # The blank line stops Polars from detecting text that starts with "x^" as zlib data.
            frame = self._read_csv(b"\n" + text, {}, options, skip_lines=1)
            self._numeric_columns -= {
                cells.name
                for cells in frame
                if _has_many_non_numeric_cells(cells, self._numeric_columns)
            }
            return frame
        if integer_columns:
            remaining = frozenset(name for name in integer_columns if _can_downcast(frame[name]))
            # If all values are still integers, their format (such as 5.0) caused the failure.
            self._integer_columns = remaining if remaining != integer_columns else frozenset()
        elif self._integer_columns is None and len(frame) >= MIN_INFERENCE_ROWS:
            self._integer_columns = frozenset(
                name
                for name, cell in self._split_first_line(text).items()
                if cell.isdigit() and _can_downcast(frame[name])
            )
        return frame

    def _split_first_line(self, text: bytes) -> dict[str, bytes]:
        """Return the first line's cells, ignoring quotes. A wrong split only costs speed."""
        cells = text[: text.index(b"\n")].split(self._separator.encode())
        return {name: cells[index].strip(b'"\r') for index, name in self._names_by_index.items()}

    def _read_csv(
        self,
        text: bytes,
        types: Mapping[str, pl.DataType],
        options: Mapping[str, Any],
        skip_lines: int = 0,
    ) -> pl.DataFrame:
        names = (self._names_by_index.get(index, f"#{index}") for index in range(self._field_count))
        schema = {name: types.get(name, _STRING_DTYPE) for name in names}
        if len(text) == skip_lines:
            return pl.DataFrame(schema=schema).select(self._names_by_index.values())
        return pl.read_csv(
            text,
            has_header=False,
            schema=schema,
            columns=list(self._names_by_index),
            separator=self._separator,
            null_values=DASH if self._has_dash_nulls else None,
            skip_lines=skip_lines,
            **options,
        )


def _can_downcast(cells: pl.Series) -> bool:
    if cells.dtype != _FLOAT_DTYPE:
        return False
    values = cells.drop_nulls().to_numpy()
    return bool(((values >= 0) & (values < 2**32) & (values == np.floor(values))).all())


def _has_many_non_numeric_cells(cells: pl.Series, numeric_columns: Set[str]) -> bool:
    if cells.name not in numeric_columns:
        return False
    return (
        cells.cast(_FLOAT_DTYPE, strict=False).null_count() - cells.null_count()
        > MAX_NON_NUMERIC_CELLS
    )
