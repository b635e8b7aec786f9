"""The reader of delimited text, which parses one block at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.errors import InputError
from idskit.contracts.loader import PartitionState, Source
from idskit.flows import limits
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.parsing.null_tokens import DASH
from idskit.flows.readers.base import FormatSpec
from idskit.flows.readers.delimited import quoting
from idskit.flows.readers.delimited.dialect import SEPARATOR_NAMES, Dialect
from idskit.flows.readers.delimited.line_parser import LineParser, ParseResult
from idskit.flows.readers.delimited.truncation import terminate_last_line
from idskit.flows.readers.line_blocks import (
    ByteBitmap,
    IndexArray,
    LineBlock,
    create_line_limit_error,
    get_head_lines,
    read_line_blocks,
)
from idskit.utils.prefetch import overlapped

# Each thread buffers a block, and Polars parses one block on several threads.
PARSER_THREAD_COUNT = min(max(2, pl.thread_pool_size() // 4), 4)
DASH_SEARCH_BYTES = 1 << 14

NumberedBlock = tuple[LineBlock, IndexArray]


class DelimitedReader:
    """The `TableReader` of delimited text in a known dialect."""

    def __init__(self, source: Source, spec: FormatSpec, dialect: Dialect) -> None:
        if len(dialect.column_names) > limits.COLUMNS:
            raise InputError(
                f"{source.name} has {len(dialect.column_names):,} columns; "
                f"the limit is {limits.COLUMNS:,}."
            )
        self._source, self._spec, self._dialect = source, spec, dialect
        self.partition_state = PartitionState(is_line_independent=True)
        self.column_names: Sequence[str] = dialect.column_names
        self.dialect = f"{SEPARATOR_NAMES[dialect.separator]}, {dialect.header_description}"

    @cached_property
    def has_ambiguous_decimal_separator(self) -> bool:
        separator, head = self._dialect.separator, self._source.head
        can_fields_have_commas = separator != "," or b'"' in head
        return separator == ";" or (
            can_fields_have_commas and bool(re.search(rb",\d(?<=\d,\d)", head))
        )

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        self.partition_state.is_line_independent = False
        parser = LineParser(self._spec, self._dialect, columns, converter=None)
        return pl.concat(
            self._parse_blocks([get_head_lines(self._source)], parser, PartitionState()),
            how="diagonal",
        )

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        dialect, head = self._dialect, get_head_lines(self._source)
        # Parsing dashes as null is slow, so it is enabled only once a dash has been seen.
        has_dash_nulls = (
            f"{dialect.separator}{DASH}{dialect.separator}".encode() in head[:DASH_SEARCH_BYTES]
        )
        parser = LineParser(self._spec, dialect, columns, converter, has_dash_nulls)
        column_indices = self._spec.get_column_indices(dialect.column_names)
        last_column = next(
            (
                column
                for column in columns
                if column_indices.get(column.name) == len(dialect.column_names) - 1
            ),
            None,
        )
        blocks = read_line_blocks(self._source, block_bytes, self.partition_state.is_file_start)
        terminated_blocks = (
            terminate_last_line(block, head, dialect, last_column, converter) for block in blocks
        )
        return self._parse_blocks(terminated_blocks, parser, self.partition_state)

    def _parse_blocks(
        self, blocks: Iterable[bytes], parser: LineParser, state: PartitionState
    ) -> Iterator[pl.DataFrame]:
        dialect, initial_parser = self._dialect, parser
        first_line = dialect.first_record_line if state.is_file_start else 1

        def parse_block(
            block: NumberedBlock, assumed_parser: LineParser
        ) -> tuple[NumberedBlock, LineParser, ParseResult]:
            lines, line_numbers = block
            if lines.get_max_line_length() > limits.LINE_BYTES:
                raise create_line_limit_error(self._source.name)
            return (
                block,
                assumed_parser,
                assumed_parser.parse_block(lines, line_numbers, line_numbers >= first_line),
            )

        repaired_blocks = map(self._spec.mend, map(_normalize_line_endings, blocks))
        records = quoting.join_multiline_records(
            repaired_blocks, dialect.separator.encode(), len(dialect.column_names), state
        )
        # Blocks are parsed concurrently, and parsed again if an earlier one changed the dialect.
        jobs = ((block, parser) for block in records)
        for block, assumed_parser, result in overlapped(
            lambda job: parse_block(*job), jobs, PARSER_THREAD_COUNT
        ):
            frames, parser = result if assumed_parser is parser else parse_block(block, parser)[2]
            del block  # free the text before the frames are scored
            yield from frames
        state.has_valid_boundary &= parser is initial_parser and state.line_count + 1 >= first_line


def _normalize_line_endings(block: bytes) -> bytes:
    """Return `block` with each lone carriage return replaced by a line feed."""
    if b"\r" not in block:
        return block
    text = np.frombuffer(block, np.uint8)
    return_offsets = ByteBitmap(text, b"\r").get_offsets()
    next_bytes = text[return_offsets + 1]
    lone_offsets = return_offsets[(next_bytes != ord("\n")) & (next_bytes != ord("\r"))]
    if not len(lone_offsets):
        return block
    text = text.copy()
    text[lone_offsets] = ord("\n")
    return text.tobytes()
