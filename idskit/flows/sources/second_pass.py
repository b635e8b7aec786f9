"""An additional pass over an input, for a loader that must see past its head before it reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from idskit.contracts.loader import Source
from idskit.flows import limits
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.file import FileSource


class _CopySource:
    def __init__(self, source: Source, copy: IO[bytes]) -> None:
        self.name, self.head = source.name, source.head
        self._source, self._copy = source, copy

    def read(self, size: int) -> bytes:
        return self._copy.read(size)

    def seekable_copy(self) -> IO[bytes]:
        return self._source.seekable_copy()


@contextmanager
def open_source_copy(source: Source) -> Iterator[Source]:
    """Yield a `Source` with all the content of `source`, which can be read after the context."""
    if isinstance(source, DataFrameSource):
        yield source.create_head_source()
        return
    copy = source.seekable_copy()
    yield _CopySource(source, copy)
    copy.seek(0)  # a spooled stream is read from its copy


def peek_source(source: Source) -> Iterator[bytes]:
    """Yield ever longer prefixes of an unread `source`, up to `limits.LOOKAHEAD_BYTES`."""
    size = limits.HEAD_BYTES
    yield (prefix := source.head)
    while isinstance(source, FileSource) and len(prefix) == size < limits.LOOKAHEAD_BYTES:
        size = min(4 * size, limits.LOOKAHEAD_BYTES)
        yield (prefix := source.peek(size))
