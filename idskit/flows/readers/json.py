"""The reader of JSON records: JSON Lines or an array, compact or indented."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import polars as pl

from idskit.contracts.columns import Column, JsonText, fold
from idskit.contracts.loader import LINE, SKIP_CAUSE, PartitionState, Source
from idskit.flows import limits
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.readers.base import FormatSpec
from idskit.flows.readers.delimited.dialect import parse_header_line
from idskit.flows.readers.json_keys import (
    KeyPath,
    collect_value_types,
    is_numeric_type,
    is_object_type,
    read_key_paths,
)
from idskit.flows.readers.line_blocks import (
    IndexArray,
    LineBlock,
    create_line_limit_error,
    get_head_lines,
    read_line_blocks,
)
from idskit.utils.prefetch import overlapped

_JSON_START = re.compile(rb'(?:\s*+(?:#|//|```).*\n)*+\s*+(\[\s*)?(?P<brace>\{)\s*"')
_NON_RECORD_LINE = re.compile(rb"[\s\[\],]*$|\s*(#|//|```)")
_COMPACT_ARRAY = re.compile(rb'\{("[^"]*")[^\n]*?\}(, ?\{)\1')
_SYSLOG_START = rb"(?:<\d+>|[A-Z][a-z]{2} [ \d]\d |\d{4}-\d\d-\d\dT)"  # RFC 3164 and RFC 5424
_SYSLOG_RECORD = re.compile(_SYSLOG_START + rb'[^{\t,;|]* (?:@cee:|\xef\xbb\xbf)?\{"')
_SYSLOG_PREFIX = re.compile(rb"\n" + _SYSLOG_START + rb"[^{\n]*")
_RECORD_PADDING = b" \t\r\n,[]"
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_MAX_POLARS_BRACKETS = 500  # per record; the standard library parses records with more
_TOO_DEEP_CAUSE = f"nested over {limits.JSON_DEPTH:,} levels"
_INDEX_COLUMN = "#index"  # of a line in its block
_NULL_CAUSE = pl.lit(None, pl.String).alias(SKIP_CAUSE)


@lru_cache(maxsize=1)
def is_json(head: bytes) -> bool:
    """Return whether `head` is the start of JSON records, with or without syslog prefixes."""
    # If the first line is truncated, as by `tail -c`, the second identifies the format.
    is_second_line_json = head.startswith(b'{"', head.find(b"\n") + 1)
    return bool(_JSON_START.match(head)) or is_second_line_json or _is_syslog(head)


@lru_cache(maxsize=1)
def _unwrap_syslog_head(head: bytes) -> tuple[bytes, bool]:
    return (_strip_syslog_prefixes(head), True) if _is_syslog(head) else (head, False)


def _is_syslog(head: bytes) -> bool:
    first_lines = head.split(b"\n", limits.TITLE_LINES)[: limits.TITLE_LINES]
    return any(b'{"' in line and _SYSLOG_RECORD.match(line) for line in first_lines)


def _strip_syslog_prefixes(text: bytes) -> bytes:
    """Return `text` with each syslog line stripped up to its first brace, or emptied if none."""
    return _SYSLOG_PREFIX.sub(b"\n", b"\n" + text)[1:]


class JsonReader:
    """The `TableReader` of JSON. Members of nested objects become columns named `a.b.key`."""

    has_ambiguous_decimal_separator = False

    def __init__(self, source: Source, spec: FormatSpec) -> None:
        self._source, self._spec = source, spec
        self._head, self._is_syslog = _unwrap_syslog_head(get_head_lines(source))
        self._types_by_path = _collect_head_value_types(self._head)
        # An object is a column only if the format declares it. Otherwise its members stand for it.
        declared_names = {
            fold(name) for column in spec.columns for name in (column.name, *column.aliases)
        }
        self._key_paths = [
            path
            for path, value_types in self._types_by_path.items()
            if not is_object_type(value_types)
            or (len(path) > 1 and fold(".".join(path)) in declared_names)
        ]
        self.column_names: Sequence[str] = [".".join(path) for path in self._key_paths]
        if spec.has_signature(self.column_names):
            folded_names = set(map(fold, self.column_names))
            missing_keys = [name for name in spec.optional_keys if fold(name) not in folded_names]
            self._key_paths += [tuple(name.split(".")) for name in missing_keys]
            self.column_names = [*self.column_names, *missing_keys]
        self.dialect = "JSON"
        self._state = PartitionState(is_line_independent=True)
        self.partition_state = None if _detect_record_delimiter(self._head) else self._state

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        self._state.is_line_independent = False
        delimiter = _detect_record_delimiter(self._head)
        blocks = _split_records([self._head], delimiter, PartitionState())
        return pl.concat(
            self.parse_block(lines, line_numbers, columns) for lines, line_numbers in blocks
        )

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        delimiter = _detect_record_delimiter(self._head)

        def convert_block(block: tuple[LineBlock, IndexArray]) -> pl.DataFrame:
            if block[0].get_max_line_length() > limits.LINE_BYTES:
                raise create_line_limit_error(self._source.name)
            records = self.parse_block(*block, columns)
            if records[SKIP_CAUSE].count() and _has_header_line(block[0], self._spec):
                converter.timestamp_parser.add_note(
                    "Delimited records follow the JSON ones, and are skipped. To read them, "
                    "split the file before their header."
                )
            return converter.convert_columns(records, columns)

        blocks = read_line_blocks(
            self._source, block_bytes, self._state.is_file_start, delimiter or b"\n"
        )
        if self._is_syslog:
            blocks = map(_strip_syslog_prefixes, blocks)
        return overlapped(convert_block, _split_records(blocks, delimiter, self._state))

    def parse_block(
        self, lines: LineBlock, line_numbers: IndexArray, columns: Sequence[Column]
    ) -> pl.DataFrame:
        """Return the records in `lines`, one per line, with `columns` unconverted."""
        column_indices = self._spec.get_column_indices(self.column_names)
        paths = {column.name: self._key_paths[column_indices[column.name]] for column in columns}
        numeric_columns = {
            column.name
            for column in columns
            if column.value_type != "text"
            and (
                is_numeric_type(value_types)
                if (value_types := self._types_by_path.get(paths[column.name]))
                else column.value_type == "number"
            )
        }
        # Polars has no recursion limit, so it must not parse a line that may be deeply nested.
        is_shallow = lines.count_matches_per_line(lines.find_bytes(b"{[")) <= _MAX_POLARS_BRACKETS
        use_polars = is_shallow & (lines.byte_array[lines.start_offsets] == ord("{"))
        try:
            text = lines.select_lines(use_polars)
            frame = read_key_paths(text, paths, numeric_columns)
            if nested_paths := {
                column.name: paths[column.name]
                for column in columns
                if isinstance(column, JsonText)
            }:
                frame = _restore_nested_escapes(frame, text, nested_paths)
        except pl.exceptions.ComputeError, pl.exceptions.SchemaError:
            frame = pl.DataFrame()
        if len(frame) != use_polars.sum():
            use_polars[:] = False
        records = _parse_lines_individually(lines, np.flatnonzero(~use_polars), paths)
        if use_polars.any():
            frame = frame.with_columns(
                pl.Series(_INDEX_COLUMN, np.flatnonzero(use_polars)), _NULL_CAUSE
            )
            frames = [frame, records]
            records = (
                pl.concat(frames, how="diagonal_relaxed").sort(_INDEX_COLUMN)
                if len(records)
                else frame
            )
        line_column = pl.Series(LINE, line_numbers[records[_INDEX_COLUMN].to_numpy()])
        return records.drop(_INDEX_COLUMN).with_columns(line_column)


@lru_cache(maxsize=1)
def _detect_record_delimiter(head: bytes) -> bytes:
    """Return the bytes that start each record, or b"" if `head` is JSON Lines."""
    if not (start := _JSON_START.match(head)):
        return b""
    brace_offset = start.start("brace")
    if b"\n" not in head[brace_offset : start.end()]:
        if not start[1]:
            return b""
        if compact := _COMPACT_ARRAY.match(head, brace_offset):
            return compact[2] + compact[1]
    indent = head[head.rfind(b"\n", 0, brace_offset) + 1 : brace_offset].lstrip(b"[")
    return b"\n" + indent + b"{"


def _split_records(
    blocks: Iterable[bytes], delimiter: bytes, state: PartitionState
) -> Iterator[tuple[LineBlock, IndexArray]]:
    """Yield blocks with one record per line, and each record's first line number in the file."""
    record_prefix = b""
    for block in blocks:
        if not delimiter:
            lines = LineBlock(block if block.endswith(b"\n") else block + b"\n")
            line_counts = np.ones(len(lines), np.intp)
        else:
            records = block.removesuffix(delimiter).split(delimiter)
            line_counts = np.array(
                [fragment.count(b"\n") for fragment in records]
            ) + delimiter.count(b"\n")
            for index, fragment in enumerate(records):
                record = (
                    (record_prefix + fragment)
                    .lstrip(_RECORD_PADDING)
                    .rstrip(_RECORD_PADDING + b"`")
                )
                records[index] = record.replace(b"\n", b" ")
                record_prefix = delimiter[delimiter.index(b"{") :]
            lines = LineBlock(b"\n".join([*records, b""]))
        yield lines, state.line_count + 1 + np.cumsum(line_counts) - line_counts
        state.line_count += int(line_counts.sum())


def _has_header_line(lines: LineBlock, spec: FormatSpec) -> bool:
    """Return whether one of the first lines that are not JSON is a delimited header of `spec`."""
    indices = np.flatnonzero(lines.byte_array[lines.start_offsets] != ord("{"))
    return any(parse_header_line(lines[index], spec) for index in indices[: limits.TITLE_LINES])


def _is_too_deep(line: bytes) -> bool:
    if line.count(b"{") + line.count(b"[") <= limits.JSON_DEPTH:
        return False
    structure = np.frombuffer(_STRING.sub(b"", line.strip(_RECORD_PADDING)), np.uint8)
    depth_changes = np.isin(structure, list(b"{[")).astype(np.int32) - np.isin(
        structure, list(b"}]")
    )
    return bool(depth_changes.cumsum().max(initial=0) > limits.JSON_DEPTH)


def _parse_object(line: bytes) -> dict[str, Any] | None:
    if _is_too_deep(line):
        return None
    try:
        record = json.loads(line.strip(_RECORD_PADDING).decode("utf-8-sig", errors="replace"))
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


@lru_cache(maxsize=1)
def _collect_head_value_types(head: bytes) -> dict[KeyPath, set[type]]:
    lines, _ = next(_split_records([head], _detect_record_delimiter(head), PartitionState()))
    return collect_value_types(filter(None, map(_parse_object, lines.data.split(b"\n"))))


def _restore_nested_escapes(
    frame: pl.DataFrame, text: bytes, paths: dict[str, KeyPath]
) -> pl.DataFrame:
    """Return `frame` with valid JSON text in the columns of `paths`.

    Polars formats an array or object as text without escaping backslashes. So `text` is parsed
    again with each backslash escaped twice.
    """
    if b"\\\\" not in text:
        return frame
    escaped = read_key_paths(text.replace(b"\\\\", b"\\\\" * 2), paths, set())
    return frame.with_columns(
        pl.when(pl.col(name).str.contains(r"^[\[{]"))
        .then(escaped[name])
        .otherwise(name)
        .alias(name)
        for name in paths
    )


def _parse_lines_individually(
    lines: LineBlock, indices: IndexArray, paths: dict[str, KeyPath]
) -> pl.DataFrame:
    """Return the records at `indices`, parsed one at a time to isolate the malformed ones."""
    rows = []
    for index in indices.tolist():
        record = _parse_object(lines[index])
        if record is not None or not _NON_RECORD_LINE.match(lines[index]):
            values = (reduce(_get_member, path, record) for path in paths.values())
            cause = None
            if record is None:
                cause = _TOO_DEEP_CAUSE if _is_too_deep(lines[index]) else "not a JSON object"
            rows.append((index, cause, *map(_format_value, values)))
    schema = {_INDEX_COLUMN: pl.Int64, SKIP_CAUSE: pl.String, **dict.fromkeys(paths, pl.String)}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _get_member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can encode a lone surrogate
