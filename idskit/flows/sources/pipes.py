"""Pipes that can be read repeatedly, because what they delivered is kept in a temporary file."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from idskit.contracts.errors import InputError
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.flows.sources.file import STDIN_PATH, open_raw_file

MAX_MEMORY_BYTES = 16 << 20


class ReplayablePipe(ExitStack):
    """The pipe `name`, which is opened on first use and copied as it is read.

    It can replace its path in a list of inputs, and `str` returns that path.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._copy = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._copy_error: OSError | None = None
        self._bytes_read = 0
        self._is_at_end = False  # reading again would wait for a terminal, or for a new writer
        self.callback(self.discard_copy)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def _raw_file(self) -> Any:
        return self.enter_context(open_raw_file(self.name))

    def open_stream(self) -> io.RawIOBase:
        """Return a stream from the pipe's first byte, whose offset is independent of others'."""
        return _PipeStream(self)

    def read_into(self, buffer: Any, offset: int) -> int:
        """Read the bytes at `offset` into `buffer`, and return their count."""
        if offset < self._bytes_read:
            return self._read_copy(buffer, offset)
        count: int = 0 if self._is_at_end else self._raw_file.readinto(buffer)
        self._is_at_end |= len(buffer) > count == 0
        self._bytes_read += count
        try:
            if not self._copy.closed:
                self._copy.seek(offset)
                self._copy.write(memoryview(buffer)[:count])
                self._copy.flush()
        except OSError as error:  # most input is read only once, so this is no error yet
            self._copy_error = error
            self.discard_copy()
        return count

    def _read_copy(self, buffer: Any, offset: int) -> int:
        if self._copy.closed:
            raise InputError(
                f"{self.name} is a pipe that must be read twice, and the temporary directory "
                f"cannot hold it ({self._copy_error}). Pass a file, or set TMPDIR to a larger disk."
            )
        self._copy.seek(offset)
        return int(self._copy.readinto(buffer))

    def discard_copy(self) -> None:
        """Stop copying. Only the stream that has read the furthest can continue."""
        try:
            self._copy.close()
        except OSError as error:  # closing flushes
            self._copy_error = error


class _PipeStream(io.RawIOBase):
    def __init__(self, pipe: ReplayablePipe) -> None:
        self._pipe, self._offset = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._pipe.read_into(buffer, self._offset)
        self._offset += count
        return count


def is_pipe(item: object) -> bool:
    """Return whether the input `item` is standard input, a FIFO or a device."""
    if is_pandas_dataframe(item):
        return False
    if isinstance(item, ReplayablePipe) or str(item) == STDIN_PATH:
        return True
    path = Path(str(item))
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def make_pipes_replayable[Item](
    inputs: Sequence[Item], is_needed: bool = True
) -> Iterator[list[Item | ReplayablePipe]]:
    """Yield `inputs`, with each pipe as a `ReplayablePipe` if `is_needed`, for several passes."""
    with ExitStack() as stack:
        pipes = {
            str(item): stack.enter_context(ReplayablePipe(str(item)))
            for item in inputs
            if is_needed and is_pipe(item) and not isinstance(item, ReplayablePipe)
        }
        yield [item if is_pandas_dataframe(item) else pipes.get(str(item), item) for item in inputs]
