"""Merging of small files' batches, to amortize the fixed cost of scoring a batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from idskit.contracts.loader import Batch
from idskit.flows.inputs.read_stats import FileReadStats

MIN_MERGED_ROW_COUNT = 8192
MAX_MERGED_BATCH_COUNT = 128


@dataclass(frozen=True)
class MergedBatch[MergeKey]:
    """One batch, or the concatenation of several that have no skipped records."""

    batch: Batch
    file_row_counts: tuple[tuple[FileReadStats, int], ...]  # each file's rows, in frame order
    merge_key: MergeKey  # only batches with equal keys are merged

    @classmethod
    def from_batch(cls, batch: Batch, read_stats: FileReadStats, merge_key: MergeKey) -> Self:
        """Return `batch`, from the file of `read_stats`, as a merged batch of one part."""
        return cls(batch, ((read_stats, len(batch.frame)),), merge_key)

    def split_by_file(self) -> Iterator[tuple[Batch, FileReadStats]]:
        """Yield each file's slice of the batch with that file's read statistics."""
        offset = 0
        for read_stats, row_count in self.file_row_counts:
            yield replace(self.batch, frame=self.batch.frame.slice(offset, row_count)), read_stats
            offset += row_count

    def can_merge_with(self, other: Self) -> bool:
        """Return whether `other` is small, has the same columns and key, and neither has skips."""
        return (
            not (len(self.batch.skipped) or len(other.batch.skipped))
            and len(other.batch.frame) < MIN_MERGED_ROW_COUNT
            and self.batch.frame.columns == other.batch.frame.columns
            and self.merge_key == other.merge_key
        )


def merge_small_batches[MergeKey](
    batches: Iterable[MergedBatch[MergeKey]],
) -> Iterator[MergedBatch[MergeKey]]:
    """Yield `batches` in order, merging consecutive ones until they reach MIN_MERGED_ROW_COUNT."""
    buffered: list[MergedBatch[MergeKey]] = []
    for merged_batch in batches:
        if buffered and not buffered[0].can_merge_with(merged_batch):
            yield _concatenate_batches(buffered)
            buffered = []
        buffered.append(merged_batch)
        if (
            len(buffered) == MAX_MERGED_BATCH_COUNT
            or sum(len(pending.batch.frame) for pending in buffered) >= MIN_MERGED_ROW_COUNT
        ):
            yield _concatenate_batches(buffered)
            buffered = []
    if buffered:
        yield _concatenate_batches(buffered)


def _concatenate_batches[MergeKey](batches: list[MergedBatch[MergeKey]]) -> MergedBatch[MergeKey]:
    if len(batches) == 1:
        return batches[0]
    frame = pl.concat(
        (merged_batch.batch.frame for merged_batch in batches), how="vertical_relaxed", rechunk=True
    )
    return MergedBatch(
        Batch(frame),
        tuple(entry for merged_batch in batches for entry in merged_batch.file_row_counts),
        batches[0].merge_key,
    )
