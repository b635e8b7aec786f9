"""An input as a byte stream, which is hashed in its raw form and then decompressed."""

import bz2
import codecs
import hashlib
import io
import lzma
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from isal import igzip, igzip_lib

from idskit.contracts.errors import InputError
from idskit.flows import limits

STDIN_PATH = "-"
RECOVERY_CHUNK_BYTES = 1 << 14
CHUNK_BYTES = 1 << 20

STREAM_CODECS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", igzip.open),
    "bzip2": (rb"BZh[1-9]", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
    "UTF-16": (rb"\xff\xfe|\xfe\xff", lambda f: codecs.EncodedFile(f, "utf-8", "utf-16")),
}
READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, UnicodeError, lzma.LZMAError, zstd.ZstdError)
READ_ERRORS += (igzip_lib.IsalError,)


class _HashingReader(io.RawIOBase):
    def __init__(
        self, raw_file: Any, max_bytes: int = sys.maxsize, compute_hash: bool = True
    ) -> None:
        self._raw_file, self._max_bytes = raw_file, max_bytes
        self.digest = hashlib.sha256() if compute_hash else None
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: self._max_bytes - self.bytes_read]
        count: int = self._raw_file.readinto(view)
        if self.digest:
            self.digest.update(view[:count])
        self.bytes_read += count
        return count


class _TruncatingReader(io.RawIOBase):
    """Decompressed data up to the first error, which it keeps in `error`."""

    def __init__(self, stream: Any) -> None:
        self._read_chunk = getattr(stream, "read1", stream.read)  # `read` fills a larger buffer
        self.bytes_read = 0
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            # A decoder discards what it has decoded in a call that fails.
            data = b"" if self.error else self._read_chunk(min(len(buffer), RECOVERY_CHUNK_BYTES))
        except READ_ERRORS as error:
            self.error, data = error, b""
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        return len(data)


class HeadSource:
    """A `Source` that holds only the head of a file."""

    def __init__(self, name: str, head: bytes, open_copy: Callable[[], IO[bytes]] | None) -> None:
        self.name, self.head = name, head
        self._stream, self._open_copy = io.BytesIO(head), open_copy

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes of the head."""
        return self._stream.read(size)

    def seekable_copy(self) -> IO[bytes]:
        """Return the whole input as a file if `open_copy` was provided, or else the head."""
        return self._open_copy() if self._open_copy else io.BytesIO(self.head)


class FileSource:
    """The `Source` of a file or of standard input."""

    def __init__(
        self, name: str, raw_file: IO[bytes], exit_stack: ExitStack, allow_truncation: bool
    ) -> None:
        self.name, self.allow_truncation = name, allow_truncation
        self._raw_file, self._exit_stack = raw_file, exit_stack
        self._hashing_reader = _HashingReader(raw_file)
        self._stream = self._raw_stream = io.BufferedReader(self._hashing_reader)
        self._copy: IO[bytes] | None = None
        self.codec_chain = ""
        self._truncating_reader: _TruncatingReader | None = None
        with self._wrap_read_errors():
            for codec_name, (magic, open_decoder) in STREAM_CODECS.items():
                if re.match(magic, self._stream.peek(8)):
                    self.codec_chain = f"{self.codec_chain} {codec_name}".lstrip()
                    self._stream = open_decoder(self._stream)
                    if allow_truncation and not self._truncating_reader:
                        self._truncating_reader = _TruncatingReader(self._stream)
                        self._stream = io.BufferedReader(self._truncating_reader)  # type: ignore[arg-type]
            self.head = self._unread_head = self._stream.read(limits.HEAD_BYTES)

    def read(self, size: int) -> bytes:
        """Return the next `size` decompressed bytes; fewer only at the end of the input."""
        data, self._unread_head = self._unread_head[:size], self._unread_head[size:]
        if len(data) < size:
            with self._wrap_read_errors():
                data += self._stream.read(size - len(data))
        return data

    def peek(self, size: int) -> bytes:
        """Return what `read(size)` would, and consume nothing."""
        data = self.read(size)
        self._unread_head = data + self._unread_head
        return data

    def detach_file(self) -> None:
        """Keep this unread source valid after its file is closed. `head` must be all of it."""
        self.compute_fingerprint()
        self._stream = self._raw_stream = io.BufferedReader(io.BytesIO())  # type: ignore[arg-type]
        self._copy = io.BytesIO(self.head)

    def describe_truncation(self) -> str | None:
        """Return where reading ended early, under `allow_truncation`, or None if it did not."""
        if not (reader := self._truncating_reader) or not reader.error:
            return None
        return (
            f"{self.name} is truncated or corrupt {self.codec_chain} data ({reader.error}). "
            f"Only its first {reader.bytes_read:,} decompressed bytes were read. Copy it again."
        )

    def set_byte_range(self, start: int, end: int, compute_hash: bool) -> None:
        """Restrict further reads to the raw bytes [start, end). `head` is unchanged."""
        self._raw_file.seek(start)
        self._hashing_reader = _HashingReader(self._raw_file, end - start, compute_hash)
        self._stream = self._raw_stream = io.BufferedReader(self._hashing_reader)
        self._unread_head = b""

    def seekable_copy(self) -> IO[bytes]:
        """Return the whole input as a file at offset 0. A stream is spooled to a temporary file."""
        if self._copy is None:
            if self._is_stream():
                self._copy = self._exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._copy.writelines(iter(lambda: self.read(CHUNK_BYTES), b""))
                self._stream = self._copy  # type: ignore[assignment]
            else:
                self._copy = self._exit_stack.enter_context(Path(self._raw_file.name).open("rb"))  # noqa: SIM115
        self._copy.seek(0)
        return self._copy

    def create_head_source(self) -> HeadSource:
        """Return a source that reads only `head`, and consumes nothing of this one."""
        # Parquet has its column names at the end, so the copy is shared unless it drains a stream.
        can_copy = self._copy is not None or not self._is_stream()
        return HeadSource(self.name, self.head, self.seekable_copy if can_copy else None)

    def _is_stream(self) -> bool:
        """Return whether the input can be read only once."""
        return bool(self.codec_chain) or self.name == STDIN_PATH or not self._raw_file.seekable()

    @cached_property
    def head_sha256(self) -> str:
        """The SHA-256 of the decompressed head."""
        return hashlib.sha256(self.head).hexdigest()

    def get_raw_bytes_read(self) -> int:
        """Return the number of bytes read so far, before decompression."""
        return self._hashing_reader.bytes_read

    def compute_fingerprint(self) -> tuple[str, int]:
        """Return the SHA-256 and size in bytes of the raw input. This consumes the input."""
        with self._wrap_read_errors():
            while self._raw_stream.read(CHUNK_BYTES):
                pass
        digest = self._hashing_reader.digest
        return digest.hexdigest() if digest else "", self._hashing_reader.bytes_read

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            problem = (
                f"truncated or corrupt {self.codec_chain} data"
                if self.codec_chain
                else "unreadable"
            )
            raise InputError(f"{self.name} is {problem} ({error}). Copy the file again.") from error


@contextmanager
def open_raw_file(name: str, path: str | None = None) -> Iterator[IO[bytes]]:
    """Yield the file named `name`, read from `path` if provided. "-" is standard input."""
    if name == STDIN_PATH and sys.stdin is None:
        raise InputError("Standard input is closed. Pipe a file to it, or pass a path.")
    with ExitStack() as exit_stack:
        try:
            raw_file = (
                sys.stdin.buffer
                if name == STDIN_PATH
                else exit_stack.enter_context(Path(path or name).open("rb"))
            )
        except OSError as error:
            raise InputError(f"Cannot open {name}: {error.strerror}. Check the path.") from error
        yield raw_file


@contextmanager
def open_source(
    name: str, path: str | None = None, allow_truncation: bool = False, stream: Any = None
) -> Iterator[FileSource]:
    """Yield the source named `name`. It reads `stream` if provided, or else `open_raw_file`."""
    with ExitStack() as exit_stack:
        raw_file = stream or exit_stack.enter_context(open_raw_file(name, path))
        yield FileSource(name, raw_file, exit_stack, allow_truncation)
