"""The two passes over a run's files: the first indexes records, and the second skips duplicates."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ROW, Batch, Loader, Table
from idskit.flows.duplicates import index
from idskit.flows.duplicates.index import Entries, FlowIndex
from idskit.flows.duplicates.matching import IndexedFile, RowMask, find_duplicates
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.file import FileSource

DUPLICATE_CAUSE = "logged more than once"


@dataclass
class DuplicateFilter:
    """One file's part in a pass: it reports entries to `add_entries`, or skips `mask`."""

    add_entries: Callable[[Entries], None] | None = None
    mask: RowMask | None = None
    # For a file that workers read in byte ranges, which both passes must choose alike.
    partition_bytes: int | None = None
    row_offsets: dict[int, int] = field(default_factory=dict)  # by a range's first byte
    pending_entries: list[Entries] = field(default_factory=list)  # on a worker, for the client

    def build_expressions(self, table: Table, loader: Loader) -> dict[str, pl.Expr]:
        """Return the expressions of the fields that `index.compute_entries` needs."""
        if not self.add_entries:
            return {}
        fields = {name: conversion.value for name, conversion in table.common.items()}
        return index.select_entry_fields(fields, loader.has_flow_ids)

    def skip_duplicates(self, batch: Batch) -> Batch:
        """Return `batch`, with its duplicates skipped if they are known."""
        if self.mask is None:
            return batch
        rows = batch.frame[ROW].to_numpy()  # a live log may have grown since the first pass
        is_duplicate = np.zeros(len(rows), bool)
        is_indexed = rows < len(self.mask)
        is_duplicate[is_indexed] = self.mask[rows[is_indexed]]
        causes = pl.when(pl.Series(is_duplicate)).then(pl.lit(DUPLICATE_CAUSE))
        return batch.skipping(pl.select(causes).to_series())

    def add_partition(self, start_offset: int, row_offset: int, batches: list[Entries]) -> None:
        """Add a worker's entries of the byte range at `start_offset`, after `row_offset` rows."""
        if self.add_entries:
            self.row_offsets[start_offset] = row_offset
            for entries in map(np.copy, batches):  # a received array is read-only
                entries["row"] += row_offset
                self.add_entries(entries)

    def get_partition_mask(self, start_offset: int) -> RowMask | None:
        """Return the mask of the byte range at `start_offset`, by its own row numbers."""
        if self.mask is None or (first := self.row_offsets.get(start_offset)) is None:
            return None
        ends = (row + 1 for offset, row in self.row_offsets.items() if offset > start_offset)
        return self.mask[first : min(ends, default=None)]


class DuplicateTracker:
    """Creates the filter of each file. Both passes must open the files in the same order."""

    def __init__(self, flow_index: FlowIndex) -> None:
        self._index = flow_index
        self._files: list[IndexedFile] = []
        self._filters: list[DuplicateFilter] = []
        self._heads: list[tuple[int, str]] = []  # the size and hash of each file's head
        self._next_file_index: int | None = None  # None in the first pass

    def create_filter(
        self, source: FileSource | DataFrameSource, table: Table, loader: Loader
    ) -> DuplicateFilter:
        """Return the filter of the next file, whose table has `index.REQUIRED_FIELDS`."""
        if self._next_file_index is not None:
            return self._get_resolved_filter(source, self._next_file_index)
        file_index = len(self._files)
        file = IndexedFile(
            source.name, bool(table.labels), loader.has_flow_ids, loader.has_distinct_flows
        )

        def add_entries(entries: Entries) -> None:
            entries["file"] = file_index
            file.count_entries(entries)
            self._index.add_entries(entries)

        self._files.append(file)
        self._filters.append(DuplicateFilter(add_entries))
        self._heads.append((len(source.head), source.head_sha256))
        return self._filters[-1]

    def resolve_duplicates(self) -> bool:
        """End the first pass, and return whether any record is a duplicate."""
        masks = find_duplicates(self._index.iter_candidates(), self._files)
        for file_index, duplicate_filter in enumerate(self._filters):
            duplicate_filter.add_entries, duplicate_filter.mask = None, masks.get(file_index)
        self._next_file_index = 0
        return bool(masks)

    def _get_resolved_filter(
        self, source: FileSource | DataFrameSource, file_index: int
    ) -> DuplicateFilter:
        self._next_file_index = file_index + 1
        if file_index < len(self._files) and self._files[file_index].name == source.name:
            size, digest = self._heads[file_index]
            # The head of a live log may have grown.
            if digest in (source.head_sha256, hashlib.sha256(source.head[:size]).hexdigest()):
                return self._filters[file_index]
        raise InputError(
            f"{source.name} changed while it was read, as when a log is rotated. "
            "Run the command again, or on a copy."
        )
