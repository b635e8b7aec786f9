"""Tables that stay in memory while small, and spill to a private temporary directory."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import batched, count
from pathlib import Path

import polars as pl

from idskit.contracts.errors import InputError

NO_SPILLING = sys.maxsize  # as `max_buffered_rows`
SPLIT_FILE_COUNT = 2
PARTITION_BATCH_ROWS = 16_000  # buffered for each partition while a table is split


class SpillDirectory(ExitStack):
    """A temporary directory that is created on first use and removed on exit."""

    def __init__(self) -> None:
        super().__init__()
        self._path_numbers = count()

    @cached_property
    def _path(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="idskit-")))

    @contextmanager
    def create_path(self) -> Iterator[Path]:
        """Yield a new path, and report a failure to write to it as an `InputError`."""
        try:
            yield self._path / str(next(self._path_numbers))
        except (OSError, pl.exceptions.ComputeError) as error:
            raise InputError(
                f"Cannot write the evidence store in the temporary directory: {error}. It needs "
                "about 350 bytes a flow. Free some space, or set TMPDIR to a larger disk."
            ) from error


class Spool:
    """An append-only table. It writes a file whenever it buffers over `max_buffered_rows`."""

    def __init__(self, directory: SpillDirectory, empty: pl.DataFrame, max_buffered_rows: int):
        self._directory, self._max_buffered_rows = directory, max_buffered_rows
        self.empty = empty
        self.row_count = 0  # appended
        self._paths: list[Path] = []
        self._buffer: list[pl.DataFrame] = []
        self._buffered_row_count = 0

    def append_rows(self, rows: pl.DataFrame) -> None:
        """Add `rows`, which have the columns of `empty`."""
        if rows.is_empty():
            return
        self._buffer.append(rows)
        self.row_count += len(rows)
        self._buffered_row_count += len(rows)
        if self._buffered_row_count > self._max_buffered_rows:
            self._write_buffer()

    def spill_rows(self, max_buffered_rows: int) -> None:
        """Lower `max_buffered_rows`, and write the buffered rows in files of about that size."""
        buffer, self._buffer = self._buffer, []
        self.row_count -= self._buffered_row_count
        self._max_buffered_rows, self._buffered_row_count = max_buffered_rows, 0
        while buffer:
            self.append_rows(buffer.pop(0))

    def _write_buffer(self) -> None:
        if self._buffer:
            with self._directory.create_path() as path:
                pl.concat(self._buffer).write_ipc(path)
            self._paths.append(path)
            self._buffer, self._buffered_row_count = [], 0

    def read_chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the rows a file at a time, and then the buffered ones, even if there are none."""
        for path in self._paths:
            yield _scan_files([path]).select(columns).collect()
        yield pl.concat([self.empty, *self._buffer]).select(columns)

    def read_rows(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return all rows."""
        names = list(columns or self.empty.columns)
        stored = [_scan_files(self._paths).select(names).collect()] if self._paths else []
        buffered = (rows.select(names) for rows in (self.empty, *self._buffer))
        return pl.concat([*buffered, *stored], rechunk=True)

    def delete_rows(self) -> None:
        """Free the memory and the files."""
        for path in self._paths:
            path.unlink()
        self._paths, self._buffer = [], []

    @classmethod
    def split_spools(
        cls, spools: Sequence[Spool], columns: Sequence[str], index: pl.Expr, count: int
    ) -> list[Spool]:
        """Return `count` spools with `columns` of the rows for which `index` is theirs.

        They are in memory if `spools` cannot spill, and otherwise on disk.
        """
        directory, empty = spools[0]._directory, spools[0].empty.select(columns)
        if all(spool._max_buffered_rows == NO_SPILLING for spool in spools):
            parts = [cls(directory, empty, NO_SPILLING) for _ in range(count)]
            for spool in spools:
                rows = spool.read_rows(columns).with_columns(partition=index)
                groups = rows.partition_by("partition", include_key=False, as_dict=True)
                for (part_index,), group in groups.items():
                    parts[part_index].append_rows(group)
            return parts
        parts = [cls(directory, empty, 0) for _ in range(count)]
        for spool in spools:
            spool._write_buffer()
        paths = [path for spool in spools for path in spool._paths]
        # Polars reads ahead without bound, so it gets a few files at a time.
        for batch in batched(paths, SPLIT_FILE_COUNT, strict=False):
            with directory.create_path() as output_directory:
                _scan_files(list(batch)).select(*columns, partition=index).sink_ipc(
                    pl.PartitionBy(output_directory, key="partition", include_key=False),
                    record_batch_size=PARTITION_BATCH_ROWS,
                    maintain_order=False,
                    mkdir=True,
                )
            for path in output_directory.glob("partition=*/*"):
                parts[int(path.parent.name.partition("=")[2])]._paths.append(path)
        return parts


def _scan_files(paths: list[Path]) -> pl.LazyFrame:
    return pl.scan_ipc(paths, glob=False, hive_partitioning=False)
