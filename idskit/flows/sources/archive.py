"""The members of tar and zip archives as byte streams. No member is written to its path."""

import io
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from stat import S_ISLNK
from typing import Any, Self

from idskit.contracts.errors import InputError
from idskit.flows import limits
from idskit.flows.sources.file import READ_ERRORS, RECOVERY_CHUNK_BYTES, FileSource

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive
DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of Office and OpenDocument files
ARCHIVE_ERRORS = (*READ_ERRORS, tarfile.TarError, zipfile.BadZipFile, zlib.error, struct.error)
ZIP_METHODS = {0, 8, 12, 14, 93}  # stored, deflate, bzip2, LZMA and zstd
MAX_LINK_BYTES = 4096


class CorruptArchiveError(InputError):
    """An archive is truncated or corrupt."""


class UnsupportedArchiveError(InputError):
    """An intact archive cannot be read. `reason` completes "FILE is ..."."""

    def __init__(self, name: str, reason: str, next_step: str) -> None:
        super().__init__(f"{name} is {reason}. {next_step}")
        self.reason = reason


@dataclass
class ExtractionBudget:
    """The totals of one archive and those inside it, which are checked against `limits`."""

    name: str
    file_bytes: int  # 0 for a pipe, whose size is unknown
    get_bytes_read: Callable[[], int]
    extracted_bytes: int = 0
    member_count: int = 0

    def count_bytes(self, byte_count: int) -> None:
        """Add `byte_count` extracted bytes, and raise `InputError` above the limit."""
        self.check_bytes(byte_count)
        self.extracted_bytes += byte_count

    def check_bytes(self, byte_count: int) -> None:
        """Raise `InputError` if `byte_count` more extracted bytes would exceed the limit."""
        max_bytes = limits.ARCHIVE_RATIO * max(self.file_bytes, self.get_bytes_read())
        if self.extracted_bytes + byte_count > max(limits.ARCHIVE_FREE_BYTES, max_bytes):
            self._raise_limit_error(f"expands to over {limits.ARCHIVE_RATIO:,} times its size")

    def count_member(self) -> None:
        """Add one member, and raise `InputError` above the limit."""
        self.member_count += 1
        if self.member_count > limits.ARCHIVE_MEMBERS:
            self._raise_limit_error(f"has over {limits.ARCHIVE_MEMBERS:,} members")

    def _raise_limit_error(self, cause: str) -> None:
        raise InputError(
            f"{self.name} {cause}, which is the limit. Extract the logs and captures from it."
        )


@dataclass(frozen=True)
class ArchiveMember:
    """A regular file, or a link to `link_target`."""

    path: str  # relative, with "/" between its components
    open_stream: Callable[[], io.RawIOBase]
    link_target: str | None = None  # relative to the archive's root


class Archive:
    """An opened archive. With `allow_truncation`, `error` is kept instead of being raised."""

    is_sequential = False  # a member can be opened only before the next one is listed

    def __init__(self, source: FileSource, budget: ExtractionBudget) -> None:
        self.source, self.budget = source, budget
        self.error: CorruptArchiveError | None = None

    def iter_members(self) -> Iterator[ArchiveMember]:
        """Yield the files and links."""
        raise NotImplementedError

    def get_completed_bytes(self) -> int:
        """Return the offset that reading has reached in the archive's file."""
        return self.source.get_raw_bytes_read()

    @contextmanager
    def wrap_read_errors(self, location: str = "") -> Iterator[None]:
        """Report an error of the archive format, which occurs at `location`."""
        try:
            yield
        except ARCHIVE_ERRORS as error:
            self.error = self.error or CorruptArchiveError(
                f"{self.source.name} is a truncated or corrupt archive{location} ({error}). "
                "Copy it again."
            )
            if not self.source.allow_truncation:
                raise self.error from error


class _MemberStream(io.RawIOBase):
    """The bytes of one member, which end at the first error if truncation is allowed."""

    def __init__(self, archive: Archive, path: str, open_file: Callable[[], Any]) -> None:
        self._archive, self._location = archive, f" in {path}"
        self._file = None
        with archive.wrap_read_errors(self._location):
            self._file = open_file()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # A decoder discards what it has decoded in a call that fails.
        size = RECOVERY_CHUNK_BYTES if self._archive.source.allow_truncation else len(buffer)
        data, file, self._file = b"", self._file, None
        with self._archive.wrap_read_errors(self._location):
            data = file.read(min(size, len(buffer))) if file else b""
            self._file = file
        buffer[: len(data)] = data
        return len(data)


class _TarHeader(tarfile.TarInfo):
    """Reports a damaged or missing header, which `tarfile` would take for the archive's end."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        is_after_end_marker, tar.has_end_marker = getattr(tar, "has_end_marker", False), False
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.has_end_marker = str(error) == "end of file header"
            if tar.has_end_marker or (is_after_end_marker and str(error) == "empty header"):
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from error


class _TarArchive(Archive):
    is_sequential = True

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes for `tarfile`, so that skipped members are counted too."""
        data = self.source.read(size)
        self.budget.count_bytes(len(data))
        return data

    def iter_members(self) -> Iterator[ArchiveMember]:
        with self.wrap_read_errors():
            tar = tarfile.TarFile.open(  # type: ignore[call-overload]
                fileobj=self,
                mode="r|",
                bufsize=RECOVERY_CHUNK_BYTES * 4,
                tarinfo=_TarHeader,
                ignore_zeros=True,  # archives may be concatenated
                stream=True,  # keeps no list of the members
            )
        while not self.error:
            header = None
            with self.wrap_read_errors():
                header = tar.next()
            if not header:
                return
            self.budget.count_member()
            path, target = _normalize_member_path(header.name), None
            if header.issym() or header.islnk():
                target = _resolve_link(path if header.issym() else "", header.linkname)
            elif not header.isreg():
                continue
            if header.issparse():  # its holes are not in the stream
                self.budget.count_bytes(header.size)
            elif self.budget.file_bytes:
                self.budget.check_bytes(header.size)
            open_file = partial(_open_tar_member, tar, header)
            open_stream = partial(_MemberStream, self, path, open_file)
            yield ArchiveMember(path, open_stream, target)


class _ZipArchive(Archive):
    """A zip archive has its directory at the end, so a stream is copied to a temporary file."""

    def __init__(self, source: FileSource, budget: ExtractionBudget) -> None:
        super().__init__(source, budget)
        self._file = source.seekable_copy()
        self.headers: list[zipfile.ZipInfo] = []
        with self.wrap_read_errors():
            try:
                self._zip = zipfile.ZipFile(self._file)
            except (NotImplementedError, ValueError) as error:  # a version or offset is invalid
                raise zipfile.BadZipFile(error) from error
            self.headers = self._zip.infolist()

    def get_completed_bytes(self) -> int:
        return self._file.tell()

    def iter_members(self) -> Iterator[ArchiveMember]:
        for header in self.headers:
            self.budget.count_member()
            if header.flag_bits & 1:
                raise UnsupportedArchiveError(
                    self.source.name, "an encrypted archive", "Extract it with its password."
                )
            if header.compress_type not in ZIP_METHODS:
                raise UnsupportedArchiveError(
                    self.source.name,
                    f"an archive with the unsupported compression method {header.compress_type}",
                    "Extract it with unzip or 7z.",
                )
        self.source.compute_fingerprint()  # the budget depends on the archive's size
        self.budget.count_bytes(sum(header.file_size for header in self.headers))
        for header in self.headers:
            if header.filename.endswith(("/", "\\")):
                continue
            path, target = _normalize_member_path(header.filename.replace("\\", "/")), None
            open_stream = partial(_MemberStream, self, path, partial(self._open_file, header))
            if S_ISLNK(header.external_attr >> 16):
                link_text = open_stream().read(MAX_LINK_BYTES) or b""
                target = _resolve_link(path, link_text.decode(errors="replace"))
            yield ArchiveMember(path, open_stream, target)

    def _open_file(self, header: zipfile.ZipInfo) -> Any:
        try:
            return self._zip.open(header)
        except (NotImplementedError, ValueError) as error:  # a flag or an offset is invalid
            raise zipfile.BadZipFile(error) from error


def open_archive(source: FileSource, budget: ExtractionBudget) -> Archive | None:
    """Return the archive in `source`, or None if it is a document or any other file."""
    with suppress(tarfile.HeaderError):
        if source.head[257:262] == b"ustar" or tarfile.TarInfo.frombuf(
            source.head[: tarfile.BLOCKSIZE], "utf-8", "replace"
        ):
            return _TarArchive(source, budget)
    if not source.head.startswith(ZIP_MAGIC):
        return None
    archive = _ZipArchive(source, budget)
    is_document = any(header.filename in DOCUMENT_MEMBERS for header in archive.headers)
    return None if is_document else archive


def _open_tar_member(tar: Any, header: tarfile.TarInfo) -> Any:
    """Return the member without a buffer, which would lose the bytes before a truncation."""
    return tar.extractfile(header).detach()


def _normalize_member_path(path: str) -> str:
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def _resolve_link(path: str, target: str) -> str:
    return _normalize_member_path(
        posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    )
