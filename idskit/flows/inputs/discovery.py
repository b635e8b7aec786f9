"""The input files of one run, opened one at a time."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import InputError, UnknownFormatError, format_name_list
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.duplicates.index import REQUIRED_FIELDS, FlowIndex
from idskit.flows.duplicates.tracker import DuplicateTracker
from idskit.flows.inputs.file_groups import group_sources, open_file_group
from idskit.flows.inputs.format_detection import RecordFileError, open_input_file
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.paths import discover_inputs
from idskit.flows.inputs.source_walker import OpenedSource, SourceWalker
from idskit.flows.parsing.timestamps import AmbiguousDateError, validate_timezone
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.flows.sources.pipes import ReplayablePipe

if TYPE_CHECKING:
    from pandas import DataFrame
else:
    DataFrame = Any

UNKNOWN_TEXT_REASON = "text in no known flow format"
RECORD_FILE_REASON = "application records, which are not flows"
INSPECT_HINT = "Run idskit inspect on one of these files to see the cause."

type Input = str | Path | DataFrame | ReplayablePipe


class InputCollection:
    """Files, directories, archives, pipes and DataFrames, opened one at a time by iteration."""

    def __init__(
        self,
        paths: Sequence[Input],
        options: ReadOptions,
        progress: ProgressCallback = ignore_progress,
        accept_record_files: bool = False,  # as in `open_input_file`
    ) -> None:
        self._accept_record_files = accept_record_files
        if options.timezone:
            validate_timezone(options.timezone)
        if options.format:
            get_catalog().get_entry("loader", options.format)
        self._options, self._progress = options, progress
        self._explicit_paths = dict.fromkeys(
            str(path) for path in paths if not is_pandas_dataframe(path)
        )
        self._inputs, broken_links = discover_inputs(paths)
        self._walker = SourceWalker(self._inputs, self._explicit_paths, options.allow_truncation)
        self._total_bytes = (
            None
            if any(entry.is_pipe for entry in self._inputs)
            else sum(entry.size_bytes for entry in self._inputs)
        )
        self.truncation_notes = self._walker.truncation_notes
        self.ignored_files = self._walker.ignored_files  # path: description of its content
        self.ignored_files.update(broken_links)
        self._tracker: DuplicateTracker | None = None
        self._notes: list[str] = []

    def get_paths(self) -> list[str]:
        """Return the paths of the input files. DataFrames are omitted."""
        return [entry.name for entry in self._inputs if entry.frame is None]

    def read_distinct_flows[Result](self, read_files: Callable[[], Result]) -> Result:
        """Return the result of `read_files`, which iterates this collection, without duplicates.

        The record to keep is known only after the last file. So if there are duplicates, this calls
        `read_files` again, with those skipped. It must therefore start from a new state.
        """
        self._walker.keep_pipes()
        with self._walker, FlowIndex() as flow_index:
            self._tracker = DuplicateTracker(flow_index)
            try:
                result = read_files()
            except AmbiguousDateError as error:
                # If `read_files` needs the times too, it raises this again.
                self._tracker = None
                self._notes.append(f"Duplicate flows were not detected. {error}")
            else:
                if not self._tracker.resolve_duplicates():
                    return result
                del result  # it may hold every row
            return read_files()

    def _add_duplicate_filter(self, file: InputFile) -> None:
        is_only_file = len(self._inputs) == 1 and not file.read_stats.archives
        if (
            self._tracker
            and file.table.common.keys() >= set(REQUIRED_FIELDS)
            and not (is_only_file and file.source_loader.has_distinct_flows)
        ):
            file.duplicate_filter = self._tracker.create_filter(
                file.source, file.table, file.source_loader
            )
        elif is_only_file:
            self._walker.discard_pipes()

    def _open_file(self, format_errors: list[str], opened: OpenedSource) -> InputFile | None:
        """Return the file in its detected format. If it has none, add to `format_errors`."""
        source = opened.source
        options = replace(self._options, open_next_file=opened.open_next_file)
        try:
            return open_input_file(
                source, options, not opened.is_explicit, self._accept_record_files
            )
        except UnknownFormatError as error:
            if opened.is_explicit:
                raise
            format_errors.append(str(error))
            self.ignored_files[source.name] = (
                RECORD_FILE_REASON
                if isinstance(error, RecordFileError)
                else _describe_unknown_content(source.head)
            )
            return None

    def __iter__(self) -> Generator[InputFile]:
        file_count = 0
        format_errors: list[str] = []
        open_file = partial(self._open_file, format_errors)
        with closing(self._walker.iter_sources()) as sources:
            for group in group_sources(sources, self._options.block_bytes):
                for opened, file in open_file_group(group, open_file, self._options):
                    file.read_stats.archives += opened.archives
                    if opened.continuation:
                        file.mark_as_read(*opened.continuation)
                    self._add_duplicate_filter(file)
                    file_count += 1
                    yield file
        if not file_count:
            # One file's error is more specific than a note.
            causes = format_errors
            if not len(format_errors) == len(self.ignored_files) == 1:
                causes = [*self.get_notes(), *[INSPECT_HINT] * bool(format_errors)]
            paths = format_name_list(self._explicit_paths)
            raise InputError(" ".join([f"No flow file or capture was found in {paths}.", *causes]))

    def report_file_progress(self, stage: str, file: InputFile) -> None:
        """Report the bytes read so far, including those of the open `file`."""
        self.report_progress(stage, self._walker.get_completed_bytes())

    def report_progress(self, stage: str, completed_bytes: int) -> None:
        """Pass `completed_bytes` and the total input size to the progress callback."""
        self._progress(stage, completed_bytes, self._total_bytes)

    def get_notes(self) -> list[str]:
        """Return notes that list the ignored files, one per content description."""
        paths_by_reason = defaultdict(list)
        for name, reason in self.ignored_files.items():
            paths_by_reason[reason].append(name)
        notes = list(self._notes)
        for reason, names in sorted(paths_by_reason.items()):
            name_list = format_name_list(
                names, 3 if reason in (UNKNOWN_TEXT_REASON, RECORD_FILE_REASON) else 10
            )
            notes.append(f"Ignored ({reason}): {name_list}.{get_catalog().get_failure_hint()}")
        return notes


def _describe_unknown_content(head: bytes) -> str:
    """Return a description of `head`. Empty or binary content may indicate a destroyed log."""
    if not head.strip():
        return "empty"
    return "binary data in no known format" if b"\0" in head else UNKNOWN_TEXT_REASON
