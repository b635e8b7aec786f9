"""Reading a loader's sample, or a file derived from it, into memory."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.loader import (
    ROW,
    SKIP_CAUSE,
    SKIPPED_SCHEMA,
    Batch,
    Loader,
    ReadOptions,
    Table,
)
from idskit.contracts.plugin_entry import assert_contract
from idskit.flows.records import common
from idskit.flows.records.application import RECORD_SCHEMAS
from idskit.flows.sources.file import open_source
from idskit.sdk.line_loader import LineLoader


@dataclass(frozen=True)
class SampleReadResult:
    """A file's table, with all its valid records in `frame` and the others in `skipped`."""

    table: Table
    frame: pl.DataFrame
    skipped: pl.DataFrame
    records: dict[str, pl.DataFrame]  # application records, by table

    @property
    def valid_rows(self) -> pl.Series:
        """The row numbers of the valid flows, or of the records in a file without flows."""
        if not self.table.record_tables:
            return self.frame[ROW]
        return pl.concat(records[ROW] for records in self.records.values()).unique().sort()

    def has_same_records(self, other: "SampleReadResult") -> bool:
        """Return whether `other` has equal valid and skipped records."""
        return (
            self.frame.equals(other.frame)
            and self.skipped.equals(other.skipped)
            and self.records.keys() == other.records.keys()
            and all(frame.equals(other.records[name]) for name, frame in self.records.items())
        )


def common_flows(loader: Loader, path: Path) -> pl.DataFrame:
    """Return the records of `path` as common flow record fields, before biflow merging."""
    result = read_sample(loader, path, ReadOptions())
    fields = {
        name: conversion.value
        for name, conversion in result.table.common.items()
        if name not in common.CONTEXT_FIELDS
    }
    return result.frame.select(ROW, **fields)


def read_sample(loader: Loader, path: Path, options: ReadOptions) -> SampleReadResult:
    """Return all records of `path`. Raise `ContractViolationError` if none is valid."""
    emitted: list[tuple[str, pl.DataFrame]] = []
    options = replace(options, record_sink=lambda name, frame: emitted.append((name, frame)))
    table, batches = read_sample_batches(loader, path, options)
    records = _concatenate_records(emitted)
    skipped = pl.concat(
        [SKIPPED_SCHEMA.to_frame(), *(batch.skipped for batch in batches)], how="diagonal_relaxed"
    )
    frames = [batch.frame for batch in batches if len(batch.frame)]
    causes = format_name_list(map(str, skipped[SKIP_CAUSE].unique(maintain_order=True))) or "none"
    assert_contract(
        records if table.record_tables else frames,
        f"No valid record was read from {path.name}. Skip causes: {causes}.",
    )
    return SampleReadResult(table, pl.concat(frames or [pl.DataFrame()]), skipped, records)


def _concatenate_records(emitted: list[tuple[str, pl.DataFrame]]) -> dict[str, pl.DataFrame]:
    """Return the `emitted` frames by table. Raise `ContractViolationError` for a wrong schema."""
    frames_by_table = defaultdict(list)
    for name, frame in emitted:
        assert_contract(
            name in RECORD_SCHEMAS,
            f"record_sink got the table {name!r}. Choose from: {', '.join(RECORD_SCHEMAS)}.",
        )
        assert_contract(
            frame.schema == RECORD_SCHEMAS[name],
            f"A frame for record_sink must have RECORD_SCHEMAS[{name!r}], not {frame.schema}.",
        )
        frames_by_table[name].append(frame)
    # The sink may be called from several threads, so the order of frames is unspecified.
    return {
        name: pl.concat(frames).sort(ROW, maintain_order=True)
        for name, frames in frames_by_table.items()
    }


def read_sample_batches(
    loader: Loader, path: Path, options: ReadOptions
) -> tuple[Table, list[Batch]]:
    """Return the table of `path`, and its batches with all columns."""
    with open_source(str(path)) as source:
        table = loader.open(source, options)
        return table, list(table.read([column.name for column in table.columns]))


def read_sample_with_diagnostics(
    loader: Loader, path: Path, options: ReadOptions
) -> SampleReadResult:
    """Return `read_sample`'s result. On `InputError`, raise any exception from `parse` instead."""
    try:
        return read_sample(loader, path, options)
    except InputError:
        # A bug in `parse` would otherwise be reported as a malformed line.
        if isinstance(loader, LineLoader):
            for line in read_file_head(path).decode(errors="replace").splitlines():
                loader.parse(line)
        raise


def read_file_head(path: Path) -> bytes:
    """Return the decompressed head of `path`."""
    with open_source(str(path)) as source:
        return source.head


@contextmanager
def create_temporary_file(content: bytes) -> Iterator[Path]:
    """Yield the path of a temporary file that contains `content`."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, "synthetic")).write_bytes(content)
        yield path
