"""Keeping members of a sequential archive, so that they can be read in another order."""

import io
import shutil
import tempfile
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any

from idskit.contracts.errors import InputError

PREFIX_BYTES = 1 << 20  # holds a block of bzip2, which decodes only as a whole


class PrefixedStream(io.RawIOBase):
    """All bytes of `stream`, of which `prefix` can be examined in advance."""

    def __init__(self, stream: io.RawIOBase) -> None:
        self._stream = io.BufferedReader(stream)
        self.prefix = self._stream.read(PREFIX_BYTES)
        self._unread_prefix = io.BytesIO(self.prefix)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread_prefix.readinto(buffer) or self._stream.readinto(buffer)


class _RangeStream(io.RawIOBase):
    def __init__(self, file: IO[bytes], start_offset: int, end_offset: int) -> None:
        self._file, self._offset, self._end_offset = file, start_offset, end_offset

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset)
        data = self._file.read(min(len(buffer), self._end_offset - self._offset))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


class MemberSpool(ExitStack):
    """An unnamed temporary file, created on first use. Add all members before opening any."""

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def add_member(self, name: str, stream: io.RawIOBase) -> tuple[int, int]:
        """Copy `stream`, and return the arguments of `open_member` for it."""
        try:
            start_offset = self._file.tell()
            shutil.copyfileobj(stream, self._file, PREFIX_BYTES)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot copy {name} to the temporary directory: {error.strerror}. "
                "Extract the archive, or set TMPDIR to a larger disk."
            ) from error
        return start_offset, self._file.tell()

    def open_member(self, start_offset: int, end_offset: int) -> io.RawIOBase:
        """Return a new stream of one member."""
        return _RangeStream(self._file, start_offset, end_offset)
