"""A compact entry for every flow record of a run, and the search for entries that may repeat."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.contracts.errors import InputError

Entries = NDArray[Any]  # of ENTRY_DTYPE
ENTRY_DTYPE = np.dtype(
    [
        ("key", np.uint64),  # a hash of the protocol, addresses and ports
        ("start", np.int64),  # microseconds since 1970
        ("id", np.uint64),  # a hash of the exporter's id, or 0
        ("row", np.int64),
        ("file", np.uint32),
        ("duration", np.float32),
        ("packets", np.float32),
    ]
)
REQUIRED_FIELDS = ("start", "src", "sport", "dst", "dport")
MAX_CLOCK_OFFSET = 2_000_000  # microseconds between two sensors' start times of one flow
MAX_BUFFERED_ENTRY_COUNT = 400_000  # also the size of the parts that are searched
BUCKET_BITS = 10
TIME_SLICE = 60_000_000  # microseconds

# Exporters differ in the code of an ICMP flow, but not in its type.
_protocol = pl.col("protocol") * 256 + pl.col("icmp") // 256
_service = (_protocol * 65_536 + pl.col("sport")) * 65_536 + pl.col("dport")
_ENTRY_EXPRESSIONS = {
    "key": pl.col("src").hash(1) ^ pl.col("dst").hash(2) ^ _service.hash(3),
    "start": pl.col("start").to_physical(),
    "id": pl.col("id").hash(4) * pl.col("id").is_not_null(),
    "row": pl.col("row"),
    "duration": pl.col("duration"),
    "packets": pl.col("src_packets") + pl.col("dst_packets"),
}


def select_entry_fields(fields: Mapping[str, pl.Expr], has_ids: bool) -> dict[str, pl.Expr]:
    """Return the expressions that `compute_entries` needs, from the common `fields` of a file."""
    numbers = {
        name: fields[name].cast(pl.Float64).fill_null(0) if name in fields else pl.lit(0.0)
        for name in ("protocol", "icmp", "duration", "src_packets", "dst_packets")
    }
    ids = fields["id"] if has_ids and "id" in fields else pl.lit(None, pl.String)
    return {name: fields[name] for name in REQUIRED_FIELDS} | numbers | {"id": ids}


def compute_entries(row_numbers: pl.Series, fields: Mapping[str, pl.Series]) -> Entries:
    """Return the entries of the rows that have all of `REQUIRED_FIELDS`. `file` is 0."""
    flows = pl.DataFrame({**fields, "row": row_numbers})
    if any(fields[name].has_nulls() for name in REQUIRED_FIELDS):
        flows = flows.drop_nulls(REQUIRED_FIELDS)
    columns = flows.lazy().select(**_ENTRY_EXPRESSIONS).collect(engine="in-memory")
    entries = np.zeros(len(columns), ENTRY_DTYPE)
    with np.errstate(over="ignore"):  # a count may exceed float32
        for column in columns:
            entries[column.name] = column.to_numpy()
    return entries


class FlowIndex(ExitStack):
    """Entries in memory, or in a temporary file by bucket once they are many."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = [np.zeros(0, ENTRY_DTYPE)]
        self._buffered_count = 0
        self._file: IO[bytes] | None = None
        self._bucket_offsets: list[NDArray[np.intp]] = []  # in entries, for each written chunk

    def add_entries(self, entries: Entries) -> None:
        """Add `entries`, in any order."""
        self._buffer.append(entries)
        self._buffered_count += len(entries)
        if self._buffered_count > MAX_BUFFERED_ENTRY_COUNT:
            self._write_buffer()

    def iter_candidates(self) -> Iterator[pl.DataFrame]:
        """Yield the entries that have a neighbor in key and time, with those neighbors."""
        for entries in self._iter_parts():
            # Entries with one key have adjacent probes if they start within `step`.
            is_one_file = np.all(entries["file"] == entries["file"][:1])
            step = 1 if is_one_file else MAX_CLOCK_OFFSET
            probes = entries["key"] + (entries["start"] // step).view(np.uint64)
            ordered = np.sort(probes)
            if len(indices := np.flatnonzero(np.diff(ordered) <= 1)):
                matches = pl.Series(np.concatenate([ordered[indices], ordered[indices + 1]]))
                candidates = entries[pl.Series(probes).is_in(matches.implode()).to_numpy()]
                yield pl.DataFrame({name: candidates[name] for name in ENTRY_DTYPE.names or ()})

    def _take_buffer(self) -> Entries:
        entries = np.concatenate([part.view(np.uint8) for part in self._buffer]).view(ENTRY_DTYPE)
        self._buffer, self._buffered_count = [entries[:0].copy()], 0
        return entries

    def _write_buffer(self) -> None:
        entries = self._take_buffer()
        buckets = (entries["key"] >> (64 - BUCKET_BITS)).astype(np.uint16)
        counts = np.bincount(buckets, minlength=1 << BUCKET_BITS)
        written_count = self._bucket_offsets[-1][-1] if self._bucket_offsets else 0
        self._bucket_offsets.append(np.cumsum(np.append(written_count, counts)))
        try:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._file.write(entries.take(np.argsort(buckets, kind="stable")).view(np.uint8))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write the index of flows in the temporary directory: {error}. It needs "
                f"{ENTRY_DTYPE.itemsize} bytes a flow. Free some space, or set TMPDIR."
            ) from error

    def _iter_parts(self) -> Iterator[Entries]:
        """Yield the entries in parts of bounded size, each with all entries of its keys."""
        if not self._file:
            yield self._take_buffer()
            return
        self._write_buffer()
        counts = np.diff(self._bucket_offsets).sum(axis=0)
        is_large = counts > 2 * MAX_BUFFERED_ENTRY_COUNT
        part_numbers = np.cumsum(counts) // MAX_BUFFERED_ENTRY_COUNT
        is_boundary = (np.diff(part_numbers) > 0) | is_large[1:] | is_large[:-1]
        for first, end in pairwise([0, *(np.flatnonzero(is_boundary) + 1), len(counts)]):
            # A flood that reuses its ports fills one bucket, which is then divided by time.
            slice_count = math.ceil(counts[first] / MAX_BUFFERED_ENTRY_COUNT) * is_large[first]
            for slice_index in range(slice_count or 1):
                for entries in self._read_buckets(first, end):
                    if slice_count:
                        entries = entries[
                            entries["start"] // TIME_SLICE % slice_count == slice_index
                        ]
                    self._buffer.append(entries)
                yield self._take_buffer()

    def _read_buckets(self, first: int, end: int) -> Iterator[Entries]:
        assert self._file
        for offsets in self._bucket_offsets:
            self._file.seek(offsets[first] * ENTRY_DTYPE.itemsize)
            size = (offsets[end] - offsets[first]) * ENTRY_DTYPE.itemsize
            yield np.frombuffer(self._file.read(size), ENTRY_DTYPE)
