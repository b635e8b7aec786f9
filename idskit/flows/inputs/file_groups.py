"""Small files with one layout, which are parsed together and delivered one by one.

Parsing a hundred rows costs as much as parsing ten thousand. So the files are concatenated, read
once, and the rows are sliced by line number. A file is read again alone if the result could
differ, or if anything must be reported about it.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import InputError
from idskit.contracts.loader import LINE, ROW, Batch, ReadOptions, Table
from idskit.flows import limits
from idskit.flows.duplicates.index import ENTRY_DTYPE, Entries
from idskit.flows.duplicates.tracker import DuplicateFilter
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.mapped_reader import MappedReader, ReadRequest
from idskit.flows.inputs.rotation import get_series_name
from idskit.flows.inputs.source_walker import OpenedSource
from idskit.flows.sources.file import FileSource, HeadSource

MIN_GROUP_FILE_COUNT = 4
MAX_GROUP_FILE_COUNT = 1000

_COMMENT_LINES = re.compile(rb"(?:#.*\n)+")
_DIGITS = b"0123456789"
_COLUMN_NAMES = re.compile(rb"(?:\W*+\w++){8}")  # fewer words may be a title above the header
_JSON_KEY = re.compile(rb'"[^"]*":')
_COMMA_IN_NUMBER = re.compile(rb",\d(?<=\d,\d)")


def group_sources(sources: Iterable[OpenedSource], max_bytes: int) -> Iterator[list[OpenedSource]]:
    """Yield `sources` in order: small ones of one layout together, and any other alone.

    Those that are yielded together are in memory, and have about `max_bytes` at most.
    """
    group: list[OpenedSource] = []
    group_layout, group_bytes = None, 0
    for opened in sources:
        layout = _get_layout(opened)
        is_full = group_bytes >= max_bytes or len(group) == MAX_GROUP_FILE_COUNT
        if group and (layout != group_layout or is_full):
            yield group
            group, group_bytes = [], 0
        if layout is None:
            yield [opened]
            continue
        assert isinstance(opened.source, FileSource)
        opened.source.detach_file()
        group.append(opened)
        group_layout, group_bytes = layout, group_bytes + len(opened.source.head)
    if group:
        yield group


def _get_layout(opened: OpenedSource) -> Hashable:
    """Return what files must share to be concatenated, or None if this one cannot be."""
    text = opened.source.head
    if (
        not isinstance(opened.source, FileSource)
        or opened.open_next_file
        or opened.continuation
        or len(text) >= limits.HEAD_BYTES
        or not text.endswith(b"\n")
        or b"\0" in text
        or (b"\r" in text and text.count(b"\r") != text.count(b"\r\n"))
        or (b'"' in text and text.count(b'"') % 2)
    ):
        return None
    header: Hashable
    if text.startswith(b'{"'):
        try:
            json.loads(text[: text.index(b"\n")])
        except ValueError, RecursionError:
            return None
        header = frozenset(_JSON_KEY.findall(text))
    else:
        comments = _COMMENT_LINES.match(text)  # their digits hold the time of writing
        header = comments[0].translate(None, _DIGITS) if comments else text[: text.index(b"\n")]
        if not _COLUMN_NAMES.match(header):
            return None
    number_marks = b'"' in text, bool(_COMMA_IN_NUMBER.search(text))
    series_name = get_series_name(opened.source.name.rpartition("/")[2])
    return series_name, header, number_marks, opened.is_explicit


def open_file_group(
    sources: Sequence[OpenedSource],
    open_file: Callable[[OpenedSource], InputFile | None],
    options: ReadOptions,
) -> Iterator[tuple[OpenedSource, InputFile]]:
    """Yield each of `sources` with its file. `open_file` opens one alone, or ignores it."""
    first_file, group = open_file(sources[0]), None
    if first_file and len(sources) >= MIN_GROUP_FILE_COUNT and _is_concatenable(first_file.table):
        with suppress(InputError):
            group = _FileGroup([opened.source.head for opened in sources], first_file, options)
    for index, opened in enumerate(sources):
        if group and group.is_usable:
            yield opened, _GroupedFile(opened, options, group, index)
        elif file := open_file(opened) if index else first_file:
            yield opened, file


def _is_concatenable(table: Table) -> bool:
    """Return whether nothing so far makes the reading of a line depend on the file's others."""
    return bool(
        table.passage
        and table.passage.is_line_independent
        and table.passage.has_valid_boundary
        and not (table.has_inferred_columns or table.record_tables or table.notes)
        and not (any(table.tallies.values()) or table.indicator_counts)
    )


@dataclass(frozen=True)
class _FileRows:
    """One file's part of its group's result, with the file's own row and line numbers."""

    frame: pl.DataFrame
    entries: Entries


class _FileGroup:
    """The concatenation of `texts`. It is read once, for the first request."""

    def __init__(self, texts: Sequence[bytes], first_file: InputFile, options: ReadOptions) -> None:
        self._line_offsets = np.cumsum([0, *(text.count(b"\n") for text in texts)])
        source = HeadSource(first_file.name, b"".join(texts), None)
        source.head = source.head[: limits.HEAD_BYTES]
        # Application records are counted in `tallies`, so their files are read again.
        options = replace(options, record_sink=options.record_sink and (lambda *_: None))
        self.format, self.loader = first_file.read_stats.format, first_file.source_loader
        self.table = get_catalog().open_table(self.format, source, options)
        self.is_usable = _is_concatenable(self.table)
        self._request_key: object = None
        self._parts: dict[int, _FileRows] = {}

    def pop_rows(self, index: int, request: ReadRequest) -> _FileRows | None:
        """Return the rows of the file at `index`, or None if it must be read alone."""
        key = (request.native_columns, list(request.expressions), set(self.table.required_columns))
        if self._request_key is None:
            with suppress(InputError):  # its message would locate the cause in the wrong file
                self._parts = self._read_parts(request)
            self.is_usable = bool(self._parts)
            self._request_key = (*key[:2], set(self.table.required_columns))
            return self._parts.pop(index, None)
        return self._parts.pop(index, None) if key == self._request_key else None

    def _read_parts(self, request: ReadRequest) -> dict[int, _FileRows]:
        entry_batches = [np.zeros(0, ENTRY_DTYPE)]
        duplicate_filter = DuplicateFilter(
            entry_batches.append if request.duplicate_filter.add_entries else None
        )
        request = replace(
            request, duplicate_filter=duplicate_filter, skipped_class_counts=Counter()
        )
        batches = list(MappedReader(self.table, self.loader, self.loader).read_batches(request))
        skipped_lines = pl.concat(batch.skipped[LINE] for batch in batches)
        if not _is_concatenable(self.table) or skipped_lines.has_nulls():
            return {}
        frame = pl.concat((batch.frame for batch in batches), how="vertical_relaxed", rechunk=True)
        lines, rows = frame[LINE].to_numpy(), frame[ROW].to_numpy()
        bounds = lines.searchsorted(self._line_offsets, "right")
        row_counts = np.diff(bounds)
        own_rows = np.arange(1, len(frame) + 1) - np.repeat(bounds[:-1], row_counts)
        own_lines = lines - np.repeat(self._line_offsets[:-1], row_counts)
        frame = frame.with_columns(pl.Series(ROW, own_rows), pl.Series(LINE, own_lines))
        entries = np.concatenate(entry_batches)
        entry_indices = rows.searchsorted(entries["row"])
        entries["row"] = own_rows[entry_indices]
        entry_bounds = entry_indices.searchsorted(bounds).tolist()
        indices_with_skips = set(self._line_offsets.searchsorted(skipped_lines.to_numpy()) - 1)
        return {
            index: _FileRows(
                frame.slice(start, end - start), entries[slice(*entry_bounds[index : index + 2])]
            )
            for index, (start, end) in enumerate(pairwise(bounds.tolist()))
            if index not in indices_with_skips
        }


class _GroupedFile(InputFile):
    """The file at `index` in `group`, whose table it shares."""

    def __init__(
        self,
        opened: OpenedSource,
        options: ReadOptions,
        group: _FileGroup,
        index: int,
    ) -> None:
        table = replace(group.table, notes=[], tallies={})
        super().__init__(opened.source, group.format, group.loader, options, table)
        self._group, self._index, self._options = group, index, options

    def _read_mapped_batches(self, request: ReadRequest) -> Iterator[Batch]:
        if rows := self._group.pop_rows(self._index, request):
            self.table.tallies.update(self._group.table.tallies)
            if self.duplicate_filter.add_entries:
                self.duplicate_filter.add_entries(rows.entries)
            yield self.duplicate_filter.skip_duplicates(Batch(rows.frame))
            return
        table = get_catalog().open_table(self.read_stats.format, self.source, self._options)
        table.required_columns.update(self.table.required_columns)
        table.notes.extend(self.read_stats.notes)
        self.table, self.read_stats.notes, self.read_stats.tallies = (
            replace(table, common=self.table.common),
            table.notes,
            table.tallies,
        )
        yield from super()._read_mapped_batches(request)
