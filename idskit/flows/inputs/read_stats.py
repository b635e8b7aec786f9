"""Read statistics of one file. Every record is either delivered, or counted as skipped."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from idskit.contracts.loader import BENIGN, LINE, ROW, SKIP_CAUSE, Batch
from idskit.flows.duplicates.tracker import DUPLICATE_CAUSE
from idskit.flows.records.application import RECORD_COUNTER_NAMES
from idskit.utils.factorize import SMALL_SERIES_LENGTH

MAX_LOCATION_COUNT = 20


@dataclass
class SkipStats:
    """The count of records skipped for one cause, and the locations of the first ones."""

    count: int = 0
    rows: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


@dataclass
class ArchiveFingerprint:
    """An archive's own hash and size, which are set once all its members have been read."""

    path: str
    sha256: str = ""
    bytes: int = 0


@dataclass
class FileReadStats:
    """The read statistics of one file. The field names are stored keys and JSON keys."""

    path: str
    format: str
    dialect: str
    sha256: str = ""
    head_sha256: str = ""  # of the decompressed head, so a compressed copy has the same value
    bytes: int = 0
    rows: int = 0  # records delivered, excluding skipped ones
    skipped: int = 0
    skipped_by_cause: dict[str, SkipStats] = field(default_factory=dict)
    labels: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0  # rows with a null class, in a file that has labels
    tallies: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    build: str | None = None  # of the exporter, if the file shows it, or of a capture's profile
    profile: str | None = None  # the format whose columns were computed from this capture
    # The archives that contain the file, the outermost first.
    archives: list[ArchiveFingerprint] = field(default_factory=list)
    continues: str | None = None  # the first file of its rotated capture, which has the counts

    @property
    def record_count(self) -> int:
        """The number of application records delivered, such as DNS records."""
        return sum(self.tallies.get(name, 0) for name in RECORD_COUNTER_NAMES.values())

    @property
    def is_record_file(self) -> bool:
        """Whether the file was read for application records, and has no flows."""
        return not self.rows and not self.tallies.keys().isdisjoint(RECORD_COUNTER_NAMES.values())

    @property
    def is_empty(self) -> bool:
        """Whether the file had no usable record, not even one that another file accounts for."""
        is_counted_in_other_file = self.continues or DUPLICATE_CAUSE in self.skipped_by_cause
        return not (self.rows or self.is_record_file or is_counted_in_other_file)

    def count_skipped_rows(self, skipped: pl.DataFrame) -> None:
        """Add the `skipped` records to the counts and locations of their causes."""
        self.skipped += len(skipped)
        for (cause,), records in skipped.group_by(SKIP_CAUSE, maintain_order=True):
            skips = self.skipped_by_cause.setdefault(cause, SkipStats())
            skips.count += len(records)
            first_records = records.head(MAX_LOCATION_COUNT - len(skips.rows))
            skips.rows += first_records[ROW].to_list()
            skips.lines += first_records[LINE].drop_nulls().to_list()

    def skip_rows(self, batch: Batch, causes: pl.Series) -> Batch:
        """Return `batch` with the rows that have a non-null cause skipped, and recount them.

        The rows of `batch` must already have been counted as delivered.
        """
        updated_batch = batch.skipping(causes)
        if updated_batch is not batch:
            is_new = ~updated_batch.skipped[ROW].is_in(batch.skipped[ROW].implode())
            self.rows -= causes.count()
            self.count_skipped_rows(updated_batch.skipped.filter(is_new))
        return updated_batch

    def count_labels(self, classes: pl.Series) -> None:
        """Add `classes` to the per-class counts, and its nulls to `unlabelled`."""
        self.unlabelled += classes.null_count()
        if len(classes) <= SMALL_SERIES_LENGTH:
            counts = Counter(filter(None, classes.to_list())).most_common()
            self.labels.update(dict(sorted(counts, key=lambda item: item[0] != BENIGN)))
            return
        attacks = classes.filter(classes != BENIGN)  # most rows are benign, and need no hashing
        self.labels += Counter({BENIGN: classes.count() - len(attacks)})
        self.labels.update(dict(attacks.value_counts(sort=True).rows()))

    def merge_partition(self, partition: FileReadStats, line_offset: int) -> None:
        """Add the statistics of the next `partition`, whose locations are relative to its start."""
        row_offset = self.rows + self.skipped
        for cause, partition_skips in partition.skipped_by_cause.items():
            skips = self.skipped_by_cause.setdefault(cause, SkipStats())
            skips.count += partition_skips.count
            rows = [*skips.rows, *(row + row_offset for row in partition_skips.rows)]
            lines = [*skips.lines, *(line + line_offset for line in partition_skips.lines)]
            skips.rows, skips.lines = rows[:MAX_LOCATION_COUNT], lines[:MAX_LOCATION_COUNT]
        self.sha256, self.bytes = partition.sha256, self.bytes + partition.bytes
        self.rows += partition.rows
        self.skipped += partition.skipped
        self.labels.update(partition.labels)
        self.unlabelled += partition.unlabelled
        for counter_name, count in partition.tallies.items():
            self.tallies[counter_name] = self.tallies.get(counter_name, 0) + count
        self.notes += [note for note in partition.notes if note not in self.notes]

    def is_duplicate_of_any(self, others: Iterable[FileReadStats]) -> bool:
        """Return whether this file is not empty, and has the `head_sha256` of one of `others`."""
        return not self.is_empty and any(self.head_sha256 == other.head_sha256 for other in others)

    def describe_empty_cause(self) -> str:
        """Return a message that explains why the file yielded no rows."""
        if self.profile and self.notes and not self.skipped:
            causes = " ".join(self.notes).removesuffix(".")
            return f"{self.path} has no flows in the profile {self.profile}. {causes}"
        if not self.skipped:
            other_counts = ", ".join(
                f"{count:,} {counter_name}" for counter_name, count in self.tallies.items() if count
            )
            return f"{self.path} contains no flows" + (f" ({other_counts})" if other_counts else "")
        cause = max(self.skipped_by_cause, key=lambda cause: self.skipped_by_cause[cause].count)
        return f"{self.path} contains no usable flows: {self.skipped:,} skipped ({cause})"
