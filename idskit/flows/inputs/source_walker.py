"""Opening of discovered inputs as sources, with each archive replaced by its members."""

import posixpath
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO, RawIOBase
from pathlib import PurePosixPath
from typing import Any

from idskit.contracts.errors import InputError
from idskit.contracts.loader import Source
from idskit.flows import limits
from idskit.flows.inputs.paths import BROKEN_LINK_REASON, DiscoveredInput
from idskit.flows.inputs.read_stats import ArchiveFingerprint
from idskit.flows.inputs.rotation import get_series_name, group_series, read_start_time
from idskit.flows.sources.archive import (
    Archive,
    ArchiveMember,
    ExtractionBudget,
    UnsupportedArchiveError,
    open_archive,
)
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.file import FileSource, open_raw_file, open_source
from idskit.flows.sources.member_spool import MemberSpool, PrefixedStream
from idskit.flows.sources.pipes import ReplayablePipe

HIDDEN_REASON = "in a hidden directory"
MIN_LOG_BYTES = 2048  # a shorter file may lack a start time only because it has no records
MACOS_METADATA_DIRECTORY = "__MACOSX"


@dataclass(frozen=True)
class OpenedSource:
    """A source that is no archive. It is closed when the next one is requested."""

    source: FileSource | DataFrameSource
    is_explicit: bool  # named by an argument, and not found in a directory or an archive
    archives: tuple[ArchiveFingerprint, ...] = ()  # that contain it, the outermost first
    open_next_file: Callable[[int, int], Source | None] | None = None  # as in `ReadOptions`
    # If it was read through `open_next_file`: the series' first file, and its own fingerprint.
    continuation: tuple[str, tuple[str, int]] | None = None


@dataclass(frozen=True)
class _Parent:
    """What the members of one archive share."""

    archives: tuple[ArchiveFingerprint, ...] = ()
    budget: ExtractionBudget | None = None
    member_paths: tuple[str, ...] = ()  # as in `DiscoveredInput`


@dataclass(frozen=True)
class _Entry:
    """A file or an archive's member that is not open yet."""

    name: str
    open_file: Callable[[], AbstractContextManager[FileSource | DataFrameSource]]
    parent: _Parent
    open_raw: Callable[[], AbstractContextManager[Any]] | None = None  # if it can be reopened


class SourceWalker(ExitStack):
    """Opens `inputs` in order. After `keep_pipes`, it can do so repeatedly until it is closed."""

    def __init__(
        self,
        inputs: Sequence[DiscoveredInput],
        explicit_paths: Iterable[str],
        allow_truncation: bool,
    ) -> None:
        super().__init__()
        self._inputs, self._allow_truncation = inputs, allow_truncation
        self._explicit_paths = {str(PurePosixPath(path)) for path in explicit_paths}
        self._pipes: dict[str, ReplayablePipe] = {}  # without those that the caller owns
        self._started_names: set[str] = set()
        self._completed_bytes = self._current_size = 0
        self._get_current_bytes: Callable[[], int] = lambda: 0
        self.truncation_notes: list[str] = []
        self.ignored_files: dict[str, str] = {}  # path: the reason

    def get_completed_bytes(self) -> int:
        """Return the bytes of `inputs` that have been read, before decompression."""
        return self._completed_bytes + self._get_current_bytes()

    def keep_pipes(self) -> None:
        """Make the pipes among `inputs` replayable."""
        for entry in self._inputs:
            if entry.is_pipe and not entry.replayable_pipe:
                self._pipes[entry.name] = self.enter_context(ReplayablePipe(entry.name))

    def discard_pipes(self) -> None:
        """Stop copying the pipes of `keep_pipes`, which will not be read again."""
        for pipe in self._pipes.values():
            pipe.discard_copy()

    def iter_sources(self) -> Generator[OpenedSource]:
        """Yield each source while it is open."""
        self._started_names.clear()
        self._completed_bytes = self._current_size = 0
        self.truncation_notes.clear()
        entries = (
            _Entry(
                entry.name,
                partial(self._open_input, entry),
                _Parent(member_paths=entry.member_paths),
                None
                if entry.is_pipe or entry.frame is not None
                else partial(open_raw_file, entry.name),
            )
            for entry in self._inputs
        )
        found_names = set()
        for opened in self._expand_entries(entries):
            found_names.add(opened.source.name)
            yield opened
        for entry in self._inputs:
            _check_members_found(entry, found_names)

    @contextmanager
    def _open_input(self, entry: DiscoveredInput) -> Iterator[FileSource | DataFrameSource]:
        pipe = entry.replayable_pipe or self._pipes.get(entry.name)
        with (
            open_source(entry.name, None, self._allow_truncation, pipe and pipe.open_stream())
            if entry.frame is None
            else nullcontext(DataFrameSource(entry.name, entry.frame))
        ) as source:
            if entry.name not in self._started_names:  # a series' files are opened again
                self._started_names.add(entry.name)
                self._completed_bytes += self._current_size
                self._current_size = entry.size_bytes
                self._get_current_bytes = source.get_raw_bytes_read
            yield source
            # Small files are read after they are closed.
            current_bytes = self._get_current_bytes()
            self._get_current_bytes = lambda: current_bytes

    def _expand_entries(self, entries: Iterable[_Entry]) -> Iterator[OpenedSource]:
        probe = partial(_probe_start_time, text_series_names=set())
        for series in group_series(((entry.name, entry) for entry in entries), probe):
            queue = deque(series)
            while queue:
                entry, _ = queue.popleft()
                yield from self._expand_series(entry, queue) if queue else self._expand_entry(entry)

    def _expand_series(
        self, first: _Entry, queue: deque[tuple[_Entry, int | None]]
    ) -> Iterator[OpenedSource]:
        """Yield `first`, and then the entries that its table took from `queue` and has read."""
        continuations: list[tuple[_Entry, tuple[str, int]]] = []
        open_file: Iterator[Source] = iter(())

        def read_next_file(entry: _Entry) -> Iterator[Source]:
            for opened in self._expand_entry(entry):
                yield opened.source
                continuations.append((entry, opened.source.compute_fingerprint()))

        def open_next_file(earliest_time: int, latest_time: int) -> Source | None:
            nonlocal open_file
            next(open_file, None)
            if not (queue and earliest_time <= (queue[0][1] or 0) <= latest_time):
                return None
            return next(open_file := read_next_file(queue.popleft()[0]))

        for opened in self._expand_entry(first):
            yield replace(opened, open_next_file=open_next_file)
        next(open_file, None)
        for entry, fingerprint in continuations:
            for opened in self._expand_entry(entry):
                yield replace(opened, continuation=(first.name, fingerprint))

    def _expand_entry(self, entry: _Entry) -> Iterator[OpenedSource]:
        parent = entry.parent
        with entry.open_file() as source:
            if isinstance(source, DataFrameSource):
                yield OpenedSource(source, is_explicit=True)
                return
            is_explicit = str(PurePosixPath(source.name)) in self._explicit_paths
            budget = parent.budget or ExtractionBudget(
                source.name, self._current_size, source.get_raw_bytes_read
            )
            archive = None
            try:
                if archive := open_archive(source, budget):
                    yield from self._expand_archive(archive, parent)
                elif _is_selected(source.name, parent.member_paths):
                    yield OpenedSource(source, is_explicit, parent.archives)
            except UnsupportedArchiveError as error:
                if is_explicit or parent.member_paths:
                    raise
                self.ignored_files[source.name] = error.reason
            finally:
                note = source.describe_truncation() or (archive and archive.error)
                if note and str(note) not in self.truncation_notes:
                    self.truncation_notes.append(str(note))

    def _expand_archive(self, archive: Archive, parent: _Parent) -> Iterator[OpenedSource]:
        name = archive.source.name
        if len(parent.archives) == limits.ARCHIVE_DEPTH:
            raise InputError(
                f"{name} is an archive inside {limits.ARCHIVE_DEPTH} others, and the limit is "
                f"{limits.ARCHIVE_DEPTH} levels. Extract the outer ones."
            )
        if not parent.archives:
            self._get_current_bytes = archive.get_completed_bytes
        fingerprint = ArchiveFingerprint(name)
        parent = _Parent((*parent.archives, fingerprint), archive.budget, parent.member_paths)
        members = self._select_members(archive, parent.member_paths)
        with MemberSpool() as spool:
            entries = []
            for member in members if archive.is_sequential else sorted(members, key=_get_order):
                entry = self._create_entry(f"{name}/{member.path}", member.open_stream, parent)
                if archive.is_sequential:
                    entry = self._spool_series_member(entry, member, spool)
                if entry.open_raw:
                    entries.append(entry)
                else:
                    yield from self._expand_entry(entry)
            yield from self._expand_entries(entries)
        fingerprint.sha256, fingerprint.bytes = archive.source.compute_fingerprint()

    def _spool_series_member(
        self, entry: _Entry, member: ArchiveMember, spool: MemberSpool
    ) -> _Entry:
        """Return `entry` in `spool` if it can be in a series, whose earlier files may come later.

        Any other entry must be read at once.
        """
        stream = PrefixedStream(member.open_stream())
        prefix_entry = replace(entry, open_raw=partial(BytesIO, stream.prefix))
        if _probe_start_time(prefix_entry, text_series_names=set()) is None:
            return replace(
                self._create_entry(entry.name, lambda: stream, entry.parent), open_raw=None
            )
        open_stream = partial(spool.open_member, *spool.add_member(entry.name, stream))
        return self._create_entry(entry.name, open_stream, entry.parent)

    def _create_entry(
        self, name: str, open_stream: Callable[[], RawIOBase], parent: _Parent
    ) -> _Entry:
        def open_file() -> AbstractContextManager[FileSource]:
            return open_source(name, None, self._allow_truncation, open_stream())

        return _Entry(name, open_file, parent, open_stream)

    def _select_members(
        self, archive: Archive, member_paths: Sequence[str]
    ) -> Iterator[ArchiveMember]:
        """Yield the files to read. A link's target is among them, or else the link is reported."""
        targets_by_link, present_paths = {}, {""}
        for member in archive.iter_members():
            name = f"{archive.source.name}/{member.path}"
            *directories, file_name = member.path.split("/")
            path = member.path
            while path not in present_paths:
                present_paths.add(path)
                path = posixpath.dirname(path)
            if member_paths:
                is_parent = any(path.startswith(f"{name}/") for path in member_paths)
                if not (is_parent or _is_selected(name, member_paths)):
                    continue
            elif file_name.startswith(".") or MACOS_METADATA_DIRECTORY in directories:
                continue
            elif any(part.startswith(".") and part != ".." for part in directories):
                self.ignored_files[name] = HIDDEN_REASON
                continue
            if member.link_target is None:
                yield member
            else:
                targets_by_link[name] = member.link_target
        for name, target in targets_by_link.items():
            if target not in present_paths:
                self.ignored_files[name] = BROKEN_LINK_REASON


def _probe_start_time(entry: _Entry, text_series_names: set[str]) -> int | None:
    """Return `read_start_time` of `entry`. An error is left to the pass that reads the file.

    `text_series_names` collects the series of text logs, whose other files need no probe.
    """
    series_name = get_series_name(entry.name)
    if entry.open_raw and series_name not in text_series_names:
        with (
            suppress(InputError),
            entry.open_raw() as raw_file,
            open_source(entry.name, None, True, raw_file) as source,
        ):
            start_time = read_start_time(source)
            if start_time is None and len(source.head) > MIN_LOG_BYTES and source.head.isascii():
                text_series_names.add(series_name)
            return start_time
    return None


def _get_order(member: ArchiveMember) -> tuple[list[str], str]:
    """Return the sort key that orders members as the files of a directory tree are ordered."""
    *directories, file_name = member.path.split("/")
    return directories, file_name


def _is_selected(name: str, member_paths: Sequence[str]) -> bool:
    return not member_paths or any(f"{name}/".startswith(f"{path}/") for path in member_paths)


def _check_members_found(entry: DiscoveredInput, found_names: set[str]) -> None:
    for path in entry.member_paths:
        if not any(_is_selected(name, [path]) for name in found_names):
            raise InputError(
                f"Cannot open {path}: {entry.name} is not an archive that holds it. Check the path."
            )
