"""Conversion of raw cells to the column types that a loader declares."""

import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from idskit.contracts.columns import Column, LocalTime, Port, RawCells, Seconds
from idskit.contracts.errors import InputError
from idskit.contracts.loader import SKIP_CAUSE
from idskit.flows.parsing.downcast import DOWNCAST_DTYPE
from idskit.flows.parsing.durations import parse_unit_durations
from idskit.flows.parsing.null_tokens import TEXT_NULL_TOKENS
from idskit.flows.parsing.numbers import NumberFormat, has_ambiguous_separator
from idskit.flows.parsing.spreadsheet_times import (
    describe_invalid_times,
    get_rounding_seconds,
    has_serial_dates,
)
from idskit.flows.parsing.timestamps import (
    SERIAL_DATE_RANGE,
    UTC_DTYPE,
    TimestampParser,
    convert_epoch_times,
    convert_serial_dates,
)
from idskit.flows.sources.dataframe import format_cell
from idskit.utils.factorize import map_distinct_values

_MAX_NULL_TOKEN_LENGTH = max(map(len, TEXT_NULL_TOKENS))
INVALID_NUMBER_SUFFIX = "is not a number"  # of a skip cause
PADDING_CHARACTERS = " \t\r\n\xa0\u3000\ufeff"
_TIMEDELTA = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d+):(\d+\.?\d*)")
_HEADER_CELL_COUNT = 5  # cells of a row that are compared with the column names
_ROUND_TIME_COUNT = 20  # times of a block that are checked for rounding


def set_skip_cause(frame: pl.DataFrame, failed: pl.Series | pl.Expr, cause: str) -> pl.DataFrame:
    """Return `frame` with `cause` set on the `failed` rows that have no skip cause yet."""
    skip_cause = pl.coalesce(SKIP_CAUSE, pl.when(failed).then(pl.lit(cause)))
    return frame.with_columns(skip_cause.alias(SKIP_CAUSE))


@dataclass(frozen=True)
class CellConverter:
    """Converts cells with the number and timestamp formats of one file."""

    number_formats: Mapping[str, NumberFormat]  # by column name; others use the default format
    timestamp_parser: TimestampParser
    read_time_preview: Callable[[Column], pl.Series]  # returns a column's first unconverted cells
    # The file's column names if its types are inferred, as in `FormatSpec`, and otherwise empty.
    inferred_header: Sequence[str] = ()
    required_columns: set[str] = field(default_factory=set)  # as in `Table`
    downcast_columns: set[str] = field(default_factory=set)  # as in `DowncastingRead`
    _rounded_time_columns: set[str] = field(default_factory=set, init=False)

    def is_required(self, column: Column) -> bool:
        """Return whether an invalid value in `column` causes its record to be skipped."""
        return column.is_feature and (
            column.name in self.required_columns or not self.required_columns
        )

    def get_number_format(self, column: Column) -> NumberFormat:
        """Return the number format of `column`."""
        return self.number_formats.get(column.name, NumberFormat())

    def convert_columns(
        self, frame: pl.DataFrame, columns: Sequence[Column], has_padding: bool = True
    ) -> pl.DataFrame:
        """Return `frame` with `columns` converted to their types.

        A record with an invalid number in a required column gets a skip cause. If the types are
        inferred, the number is null instead.
        """
        frame = _skip_header_rows(frame, columns, self.inferred_header)
        converted, invalid_time_masks, raw_columns = [], {}, frame.to_dict()
        for column in columns:
            cells = raw_columns[column.name]
            if column.role == "label" or isinstance(column, RawCells):
                continue  # `LabelNormalizer` converts each distinct label once
            if column.value_type == "text":
                is_high_cardinality = column.role == "identity"
                converted.append(
                    normalize_text(cells, has_padding)
                    if is_high_cardinality
                    else map_distinct_values(cells, normalize_category, pl.String)
                )
            elif column.value_type == "time":
                times = self._parse_timestamps(cells, column, has_padding)
                converted.append(times.alias(column.name))
                if times.has_nulls() and column.name not in self._rounded_time_columns:
                    invalid_time_masks[column.name] = (
                        times.is_null() & normalize_text(cells).is_not_null()
                    )
            elif not self._has_parsed_dtype(cells):
                numbers, failed = self._parse_numbers(cells, column)
                converted.append(numbers)
                if failed is not None and self.is_required(column):
                    frame = self._report_invalid_numbers(frame, failed, column)
        frame = frame.with_columns(
            cells for cells in converted if cells is not raw_columns[cells.name]
        )
        frame = _skip_all_null_rows(
            frame, [column.name for column in columns if self.is_required(column)]
        )
        for name, is_invalid in invalid_time_masks.items():
            if (is_invalid & frame[SKIP_CAUSE].is_null()).any():
                cause = describe_invalid_times(raw_columns[name].filter(is_invalid))
                self.timestamp_parser.add_note(
                    f"Some values of {name} are invalid timestamps, and are read as null.{cause}"
                )
        return frame

    def _report_invalid_numbers(
        self, frame: pl.DataFrame, failed: pl.Series, column: Column
    ) -> pl.DataFrame:
        if not self.inferred_header:
            return set_skip_cause(frame, failed, f"{column.name} {INVALID_NUMBER_SUFFIX}")
        invalid_cells = frame[column.name].filter(failed & frame[SKIP_CAUSE].is_null())
        for cell in invalid_cells.filter(has_ambiguous_separator(invalid_cells.cast(pl.String))):
            raise InputError(
                f"{self.timestamp_parser.file_name}: {cell} in {column.name} is ambiguous: it has "
                "a decimal or a thousands separator. Save the file without thousands separators."
            )
        if len(invalid_cells):
            self.timestamp_parser.add_note(
                f"Some values of {column.name} are not numbers, and are read as null."
            )
        return frame

    def _has_parsed_dtype(self, cells: pl.Series) -> bool:
        dtype = cells.dtype
        return isinstance(dtype, pl.Float64) or (
            dtype == DOWNCAST_DTYPE and cells.name in self.downcast_columns
        )

    def _parse_numbers(
        self, cells: pl.Series, column: Column
    ) -> tuple[pl.Series, pl.Series | None]:
        """Return the numbers, and a mask of the invalid cells, or None if there are none."""
        column_type = Seconds if self.inferred_header else type(column)
        if issubclass(column_type, Seconds) and isinstance(cells.dtype, pl.Duration):
            return cells.dt.total_microseconds() / 1e6, None
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64), None
        number_format = self.get_number_format(column)
        numbers, failed = number_format.parse_numbers(cells := _cast_to_string(cells))
        if not number_format.is_determined and failed is not None and failed.any():
            # The first rows had no separator, so these cells are the first evidence of it.
            numbers, failed = NumberFormat.from_sample(cells, False).parse_numbers(cells)
        if failed is None:
            return numbers, None
        if failed.any() and issubclass(column_type, Seconds):
            numbers = numbers.fill_null(parse_unit_durations(cells))
            failed &= numbers.is_null()
        if failed.any() and (parse_fallback := _FALLBACK_PARSERS.get(column_type)):
            numbers = numbers.fill_null(
                map_distinct_values(cells.set(~failed, None), parse_fallback, pl.Float64)
            )
            failed &= numbers.is_null()
        return numbers, failed if failed.any() else None

    def _parse_timestamps(self, cells: pl.Series, column: Column, has_padding: bool) -> pl.Series:
        if isinstance(cells.dtype, pl.Datetime):
            return (
                cells.cast(UTC_DTYPE)
                if cells.dtype.time_zone
                else self.timestamp_parser.localize_timestamps(cells)
            )
        if cells.dtype.is_numeric():
            return self._convert_numeric_timestamps(cells.cast(pl.Float64), column)
        cells = normalize_text(cells, has_padding)
        is_formatted = cells.str.contains(":", literal=True)
        if is_formatted.all():
            return self.timestamp_parser.parse_timestamps(cells)
        numeric_times = self._convert_numeric_timestamps(
            self.get_number_format(column).parse_numbers(cells)[0], column
        )
        return self.timestamp_parser.parse_timestamps(
            cells.set(~is_formatted.fill_null(True), None)
        ).fill_null(numeric_times)

    def _convert_numeric_timestamps(self, numbers: pl.Series, column: Column) -> pl.Series:
        if not numbers.count():
            return convert_epoch_times(numbers)
        if numbers.is_between(*SERIAL_DATE_RANGE).any() and (
            isinstance(column, LocalTime) or has_serial_dates(self.read_time_preview(column))
        ):
            return self._convert_serial_dates(numbers, column)
        # Reading the preview is slow, so only a block of round numbers triggers it.
        if (numbers.drop_nulls().head(_ROUND_TIME_COUNT) % 10 == 0).all() and (
            step := get_rounding_seconds(self.read_time_preview(column))
        ):
            self._rounded_time_columns.add(column.name)
            self.timestamp_parser.add_note(
                f"A spreadsheet rounded the times in {column.name} to steps of {step:,} seconds, "
                "as in 1.76736E+09, so they are read as null. Use the original file, or format "
                "the column as a number before saving it."
            )
            return pl.repeat(None, len(numbers), dtype=UTC_DTYPE, eager=True)
        return convert_epoch_times(numbers)

    def _convert_serial_dates(self, numbers: pl.Series, column: Column) -> pl.Series:
        if not isinstance(column, LocalTime):
            self.timestamp_parser.add_note(
                f"The times in {column.name} are read as a spreadsheet's serial dates."
            )
        times = self.timestamp_parser.localize_timestamps(convert_serial_dates(numbers))
        return times.fill_null(convert_epoch_times(numbers))


def _skip_header_rows(
    frame: pl.DataFrame, columns: Sequence[Column], header: Sequence[str]
) -> pl.DataFrame:
    """Return `frame` with a skip cause on each row in which most cells are names in `header`."""
    if not (header and columns) or any(frame[column.name].dtype != pl.String for column in columns):
        return frame
    names = [name.strip(PADDING_CHARACTERS).lower() for name in header if name.strip()]
    is_name = [
        pl.col(column.name).str.strip_chars(PADDING_CHARACTERS).str.to_lowercase().is_in(names)
        for column in columns[:_HEADER_CELL_COUNT]
    ]
    return set_skip_cause(frame, 2 * pl.sum_horizontal(is_name) > len(is_name), "a repeated header")


def _skip_all_null_rows(frame: pl.DataFrame, features: Sequence[str]) -> pl.DataFrame:
    if not features or not all(frame[name].has_nulls() for name in features):
        return frame
    return set_skip_cause(
        frame, pl.all_horizontal(frame[name].is_null() for name in features), "no values"
    )


def _get_service_port(name: str | None) -> int | None:
    with suppress(OSError, ValueError):
        return socket.getservbyname(name.strip()) if name and name[0].isalpha() else None
    return None


def _parse_timedelta(text: str | None) -> float | None:
    if not (match := _TIMEDELTA.fullmatch(text or "")):
        return None
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


_FALLBACK_PARSERS: dict[type, Callable[[str | None], float | None]] = {
    Port: _get_service_port,
    Seconds: _parse_timedelta,
}


def _cast_to_string(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.Duration):
        return cells.dt.to_string()
    text = cells.cast(pl.String)
    return text.str.strip_suffix(".0") if cells.dtype.is_float() else text


def normalize_text(cells: pl.Series, has_padding: bool = True) -> pl.Series:
    text = _cast_to_string(cells).str.strip_chars(PADDING_CHARACTERS) if has_padding else cells
    if (text.str.len_bytes() > _MAX_NULL_TOKEN_LENGTH).all():  # typical of addresses and IDs
        return text
    is_null_token = text.is_in(TEXT_NULL_TOKENS)
    return text.set(is_null_token.fill_null(False), None) if is_null_token.any() else text


def normalize_category(value: object) -> str | None:
    """Return a category or label without ARFF or Python quotes or padding; None if null."""
    text = format_cell(value).removeprefix("b'").strip().strip(" \0'\ufeff")
    return None if text in TEXT_NULL_TOKENS else text
