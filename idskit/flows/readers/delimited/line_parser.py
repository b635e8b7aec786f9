"""Parsing of a block of delimited lines to records.

Polars silently pads a short row, ignores a long row's extra fields and merges the rows between two
stray quotes. So each line's fields are counted first, and Polars parses only the valid lines.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.loader import LINE, SKIP_CAUSE
from idskit.flows.parsing.converter import CellConverter, set_skip_cause
from idskit.flows.readers.base import FormatSpec
from idskit.flows.readers.delimited import quoting
from idskit.flows.readers.delimited.dialect import (
    TOTALS_ROW_PATTERN,
    Dialect,
    is_non_record_line,
    parse_header_line,
)
from idskit.flows.readers.delimited.field_parser import FieldParser
from idskit.flows.readers.json import JsonReader
from idskit.flows.readers.line_blocks import BoolArray, IndexArray, LineBlock
from idskit.flows.sources.file import HeadSource
from idskit.utils.frames import create_null_series

PARTIAL_LABELS_NOTE = (
    "Only some of the concatenated files have labels. Labels are read only if the first has them."
)

ParseResult = tuple[list[pl.DataFrame], "LineParser"]

_TOTALS_ROW = re.compile(TOTALS_ROW_PATTERN.encode())


class LineParser:
    """Parses lines of one dialect. Without a `converter`, cells remain text."""

    def __init__(
        self,
        format_spec: FormatSpec,
        dialect: Dialect,
        columns: Sequence[Column],
        converter: CellConverter | None,
        has_dash_nulls: bool = False,
    ) -> None:
        self._spec, self._dialect = format_spec, dialect
        self._columns, self._converter = columns, converter
        self._column_indices = format_spec.get_column_indices(dialect.column_names)
        self._has_labels = any(
            column.role == "label" and column.name in self._column_indices
            for column in format_spec.columns
        )
        names_by_index = {
            self._column_indices[column.name]: column.name
            for column in columns
            if column.name in self._column_indices
        }
        numeric_columns = {
            column.name
            for column in columns
            if converter
            and converter.get_number_format(column).has_decimal_point
            and column.value_type != "text"
        }
        field_count = len(dialect.column_names)
        downcast_columns = converter.downcast_columns if converter else set()
        self._field_parser = FieldParser(
            names_by_index,
            field_count,
            dialect.separator,
            numeric_columns,
            downcast_columns,
            has_dash_nulls,
        )

    def parse_block(
        self, lines: LineBlock, line_numbers: IndexArray, mask: BoolArray
    ) -> ParseResult:
        """Return the records in the lines that `mask` selects, and the next block's parser."""
        frame, headers = self._parse_records(lines, line_numbers, mask)
        if not headers:
            return [frame], self
        # Concatenated files have different columns, so each section needs its own parser.
        frames = [frame.filter(pl.col(LINE) < line_numbers[min(headers)])]
        for header_index, end in zip(headers, [*list(headers)[1:], len(lines)], strict=True):
            parser = LineParser(self._spec, headers[header_index], self._columns, self._converter)
            if self._converter and parser._has_labels and not self._has_labels:
                self._converter.timestamp_parser.add_note(PARTIAL_LABELS_NOTE)
            section = LineBlock(
                lines.data[lines.end_offsets[header_index] + 1 : lines.end_offsets[end - 1] + 1]
            )
            frames.append(
                parser._parse_records(
                    section, line_numbers[header_index + 1 : end], mask[header_index + 1 : end]
                )[0]
            )
        return frames, parser

    def _parse_records(
        self, lines: LineBlock, line_numbers: IndexArray, mask: BoolArray
    ) -> tuple[pl.DataFrame, dict[int, Dialect]]:
        """Return the records in the current dialect, and the new dialects by line index."""
        field_count = len(self._dialect.column_names)
        actual_counts, is_misquoted = quoting.count_fields(lines, self._dialect.separator.encode())
        is_totals_row = _find_totals_rows(lines)
        is_valid = mask & (actual_counts == field_count) & ~is_misquoted & ~is_totals_row
        frame = self._parse_valid_lines(
            lines.select_lines(is_valid), line_numbers[is_valid], lines.has_quotes
        )
        needs_review = mask & ~is_valid
        is_json_line = needs_review & (lines.byte_array[lines.start_offsets] == ord("{"))
        if (json_records := self._parse_json_lines(lines, line_numbers, is_json_line)) is not None:
            needs_review &= ~is_json_line
        if frame[SKIP_CAUSE].count():
            needs_review[is_valid] = frame[SKIP_CAUSE].is_not_null().to_numpy()

        is_record, headers = self._classify_lines(lines, needs_review)
        if not is_record[is_valid].all():
            frame = frame.filter(is_record[is_valid])
        if len(invalid_indices := np.flatnonzero(needs_review & is_record & ~is_valid)):
            causes = np.select(
                [
                    is_misquoted[invalid_indices],
                    is_totals_row[invalid_indices],
                    actual_counts[invalid_indices] < field_count,
                ],
                ["a stray quote", "a row of totals", f"fewer than {field_count} fields"],
                f"more than {field_count} fields",
            )
            malformed = pl.DataFrame({LINE: line_numbers[invalid_indices], SKIP_CAUSE: causes})
            frame = pl.concat([frame, malformed], how="diagonal").sort(LINE)
        if json_records is not None:
            frame = pl.concat([frame, json_records], how="diagonal_relaxed").sort(LINE)
        return frame, headers

    def _parse_json_lines(
        self, lines: LineBlock, line_numbers: IndexArray, mask: BoolArray
    ) -> pl.DataFrame | None:
        """Return the records in the `mask` lines, or None unless they are JSON of this format.

        They follow delimited ones if an exporter was reconfigured, or logs were concatenated.
        """
        if not (self._converter and mask.any()):
            return None
        text = lines.select_lines(mask)
        reader = JsonReader(HeadSource("", text, None), self._spec)
        if reader.partition_state is None or not self._spec.has_signature(reader.column_names):
            return None
        present_names = self._spec.get_column_indices(reader.column_names)
        present_columns = [column for column in self._columns if column.name in present_names]
        records = reader.parse_block(LineBlock(text), line_numbers[mask], present_columns)
        null_columns = [
            create_null_series(len(records), column.name)
            for column in self._columns
            if column.name not in present_names
        ]
        return self._converter.convert_columns(records.hstack(null_columns), self._columns)

    def _classify_lines(
        self, lines: LineBlock, needs_review: BoolArray
    ) -> tuple[BoolArray, dict[int, Dialect]]:
        """Return a mask of the records, valid or malformed, and the new dialects by line index."""
        is_empty = needs_review & (lines.start_offsets == lines.end_offsets)
        is_record, headers, current = ~is_empty, {}, self._dialect
        for index in np.flatnonzero(needs_review & is_record).tolist():
            line = lines[index]
            header = parse_header_line(line, self._spec)
            if header and not (header.has_numeric_names() or self._dialect.is_comment_line(line)):
                is_record[index] = False
                if not self._is_same_dialect(header, current):
                    headers[index] = current = header
            elif is_non_record_line(line, self._dialect, self._spec):
                is_record[index] = False
        return is_record, headers

    def _is_same_dialect(self, header: Dialect, current: Dialect) -> bool:
        get_column_indices = self._spec.get_column_indices
        return (
            header.separator == current.separator
            and not any(current.column_names[len(header.column_names) :])
            and len(header.column_names) <= len(current.column_names)
            and get_column_indices(header.column_names) == get_column_indices(current.column_names)
        )

    def _parse_valid_lines(
        self, text: bytes, line_numbers: IndexArray, has_quotes: bool
    ) -> pl.DataFrame:
        frame, has_padding = self._field_parser.parse_fields(text, has_quotes)
        missing_columns = [
            column for column in self._columns if column.name not in self._column_indices
        ]
        null_columns = (
            create_null_series(len(line_numbers), name)
            for name in (SKIP_CAUSE, *(column.name for column in missing_columns))
        )
        extra_columns = [pl.Series(LINE, line_numbers), *null_columns]
        frame = frame.hstack(extra_columns) if frame.width else pl.DataFrame(extra_columns)
        if self._converter is None:
            return frame
        if missing_required := [
            column.name for column in missing_columns if self._converter.is_required(column)
        ]:
            frame = set_skip_cause(
                frame, pl.lit(True), f"under a header without {missing_required[0]}"
            )
        return self._converter.convert_columns(frame, self._columns, has_padding)


def _find_totals_rows(lines: LineBlock) -> BoolArray:
    """Return a mask of a spreadsheet's totals rows, which could otherwise parse as flows."""
    start_offsets = lines.start_offsets
    if lines.has_quotes:
        start_offsets = start_offsets + (lines.byte_array[start_offsets] == quoting.QUOTE)
    is_totals_row: BoolArray = lines.byte_array[start_offsets] | 0x20 == ord("t")
    is_totals_row[is_totals_row] = lines.byte_array[start_offsets[is_totals_row] + 1] | 0x20 == ord(
        "o"
    )
    for index in np.flatnonzero(is_totals_row).tolist():
        is_totals_row[index] = _TOTALS_ROW.match(lines[index]) is not None
    return is_totals_row
