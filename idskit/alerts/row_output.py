"""An output file, which a second pass over the input can start again."""

from contextlib import ExitStack, suppress
from pathlib import Path

import polars as pl

from idskit.alerts.writer import open_alert_writer


class _OutputDiscardedError(Exception):
    """Makes an atomic writer remove its partial file."""


class RowOutput:
    """Writes rows atomically to `path`, which `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._file_stack = path, stack.enter_context(ExitStack())
        self._write_file = self._file_stack.enter_context(open_alert_writer(path))

    def write_rows(self, rows: pl.DataFrame) -> None:
        """Append `rows`."""
        self._write_file(rows)

    def discard_rows(self) -> None:
        """Remove all rows that were added."""
        with suppress(_OutputDiscardedError), self._file_stack.pop_all():
            raise _OutputDiscardedError
        self._write_file = self._file_stack.enter_context(open_alert_writer(self._path))
