"""Partitioning of a file into line ranges that other processes read in parallel.

The caller opens the file and calls `partition_file`. A worker reads a partition as an `InputFile`:

    with open_partition(partition) as file:
        for batch in file.read_batches(...): ...  # ROW and LINE are relative to the partition
        stats = get_partition_stats(file, partition)

The caller merges the results in order, which leaves its `InputFile` as a sequential read would:

    merger = PartitionMerger(file, label_normalizer)
    for partition in partition_file(file, options, partition_bytes):
        if not stats.has_valid_boundary:     # later partitions started in the wrong parser state:
            ...                              # discard from here; read `partition.extend_to_eof()`
        merger.row_count, merger.line_count  # the offsets for this partition's ROW and LINE
        merger.add_partition(stats)
    merger.finalize_file(compute_file_fingerprint(partition))  # a worker can hash concurrently

A partition that reaches the end of the file always has a valid boundary. A partition's error counts
only if all earlier boundaries were valid. The compatibility check must enclose all of this, since
`finalize_file` may correct `Table.meanings`.

Biflow merging and per-host features depend on other rows. Omit `partition_bytes` if the model uses
per-host features, or reads the common view of a file with `can_merge_biflows`.

Each worker names an unknown class by the first variant that it reads, and
`PartitionMerger.normalize_class_name` returns the run's variant. `FilePartition` and
`PartitionStats` can be pickled.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.flows import limits
from idskit.flows.duplicates.index import Entries
from idskit.flows.duplicates.matching import RowMask
from idskit.flows.inputs.format_detection import open_input_file
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.sources.file import STDIN_PATH, FileSource, open_source


@dataclass(frozen=True)
class FilePartition:
    """A byte range of a file that starts and ends at line boundaries."""

    name: str  # as passed by the user
    path: str  # absolute
    options: ReadOptions
    head_sha256: str
    file_size: int  # bytes at partitioning time; data appended later is not read
    start_offset: int
    end_offset: int
    # As in the file's `DuplicateFilter`, with row numbers that are relative to the partition.
    needs_index_entries: bool = False
    duplicate_mask: RowMask | None = None

    @property
    def is_entire_file(self) -> bool:
        """Whether the range covers the whole file."""
        return (self.start_offset, self.end_offset) == (0, self.file_size)

    def extend_to_eof(self) -> FilePartition:
        """Return a partition from `start_offset` to the end of the file."""
        return replace(self, end_offset=self.file_size)


@dataclass(frozen=True)
class PartitionStats:
    """The statistics from reading one partition."""

    read_stats: FileReadStats
    line_count: int
    indicator_counts: Counter[str]
    has_valid_boundary: bool  # the parser ended in the state that every partition starts in
    start_offset: int
    index_entries: list[Entries]


def partition_file(
    file: InputFile, options: ReadOptions, partition_bytes: int | None = None
) -> list[FilePartition]:
    """Return partitions of about `partition_bytes` each.

    A file that cannot be split has one partition. A pipe or a DataFrame has none.
    """
    source, path = file.source, Path(file.name).absolute()
    if not isinstance(source, FileSource) or file.name == STDIN_PATH or not path.is_file():
        return []
    file_size, start_offsets = path.stat().st_size, [0]
    if partition_bytes:
        partition_bytes = file.duplicate_filter.partition_bytes or partition_bytes
        file.duplicate_filter.partition_bytes = partition_bytes
    if partition_bytes and file.table.passage and not source.codec_chain and b"\n" in source.head:
        with path.open("rb") as raw_file:
            while (
                raw_file.seek(start_offsets[-1] + partition_bytes) < file_size
                and raw_file.readline(limits.LINE_BYTES).endswith(b"\n")
                and raw_file.tell() < file_size
            ):
                start_offsets.append(raw_file.tell())
    options = replace(options, format=file.read_stats.format)  # not a profile's format
    duplicate_filter = file.duplicate_filter
    return [
        FilePartition(
            *(file.name, str(path), options, source.head_sha256, file_size, start, end),
            bool(duplicate_filter.add_entries),
            duplicate_filter.get_partition_mask(start),
        )
        for start, end in pairwise([*start_offsets, file_size])
    ]


@contextmanager
def open_partition(partition: FilePartition) -> Iterator[InputFile]:
    """Yield an `InputFile` that reads only the byte range of `partition`."""
    with _open_verified_source(partition) as source:
        file = open_input_file(source, partition.options)
        file.is_entire_file = False
        file.duplicate_filter.mask = partition.duplicate_mask
        if partition.needs_index_entries:
            file.duplicate_filter.add_entries = file.duplicate_filter.pending_entries.append
        if not partition.is_entire_file:
            assert file.table.passage
            file.table.passage.is_file_start = not partition.start_offset
            source.set_byte_range(partition.start_offset, partition.end_offset, compute_hash=False)
        yield file


def get_partition_stats(file: InputFile, partition: FilePartition) -> PartitionStats:
    """Return the statistics of `partition`, after all batches of `file` have been read."""
    partition_state = file.table.passage
    has_valid_boundary = partition.end_offset == partition.file_size or bool(
        partition_state and partition_state.has_valid_boundary
    )
    return PartitionStats(
        file.read_stats,
        partition_state.line_count if partition_state else 0,
        file.table.indicator_counts,
        has_valid_boundary,
        partition.start_offset,
        file.duplicate_filter.pending_entries,
    )


def compute_file_fingerprint(partition: FilePartition) -> tuple[str, int]:
    """Return the SHA-256 and the size in bytes of the file that contains `partition`."""
    with _open_verified_source(partition) as source:
        source.set_byte_range(0, partition.file_size, compute_hash=True)
        return source.compute_fingerprint()


class PartitionMerger:
    """Merges the statistics of partitions into the `read_stats` of their file."""

    def __init__(self, file: InputFile, label_normalizer: LabelNormalizer) -> None:
        self._file, self._label_normalizer = file, label_normalizer
        self.row_count = self.line_count = 0  # totals of the partitions added so far

    def normalize_class_name(self, name: str) -> str:
        """Return the run's variant of a class `name` that a worker reported."""
        return self._label_normalizer.normalize_class_name(name, self._file.loader)

    def add_partition(self, stats: PartitionStats) -> None:
        """Merge the `stats` of the next partition in file order."""
        labels: Counter[str] = Counter()
        for name, count in stats.read_stats.labels.items():
            labels[self.normalize_class_name(name)] += count
        self._file.read_stats.merge_partition(
            replace(stats.read_stats, labels=labels), self.line_count
        )
        self._file.duplicate_filter.add_partition(
            stats.start_offset, self.row_count, stats.index_entries
        )
        self._file.table.indicator_counts.update(stats.indicator_counts)
        self.row_count += stats.read_stats.rows + stats.read_stats.skipped
        self.line_count += stats.line_count

    def finalize_file(self, fingerprint: tuple[str, int] | None = None) -> None:
        """Store `fingerprint` and finalize the table's metadata.

        A file read as a single partition needs no `fingerprint`: its statistics include it.
        """
        if fingerprint:
            self._file.read_stats.sha256, self._file.read_stats.bytes = fingerprint
        self._file.finalize_metadata()


@contextmanager
def _open_verified_source(partition: FilePartition) -> Iterator[FileSource]:
    with open_source(partition.name, partition.path) as source:
        if (
            source.head_sha256 != partition.head_sha256
            or Path(partition.path).stat().st_size < partition.file_size
        ):
            raise InputError(
                f"{partition.path} has changed, or is a different file on a worker. "
                "Mount the same storage at the same path on every worker."
            )
        yield source
