"""The scoring pipeline: check compatibility, read, and score batches in parallel and in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from idskit.alerts.schema import SCORE, VERDICT
from idskit.contracts.loader import Batch
from idskit.contracts.rows import Matrix
from idskit.detector.detector import NO_VERDICT, Detector, Verdicts
from idskit.detector.manifest import Schema
from idskit.flows.inputs.batching import MergedBatch, merge_small_batches
from idskit.flows.inputs.input_file import InputFile, RecordView
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.compatibility import check_compatibility
from idskit.scoring.drift import DriftAccumulator
from idskit.scoring.missing_values import EmptyColumnTracker, has_too_many_nulls
from idskit.utils.factorize import find_representative_rows
from idskit.utils.prefetch import overlapped

TOO_MANY_NULLS_VERDICT = NO_VERDICT - 1
SKIP_CAUSES_BY_VERDICT = {
    NO_VERDICT: "the model gave no finite score",
    TOO_MANY_NULLS_VERDICT: "too many features are empty",
}
PROBABILITIES = "#probabilities"  # an Array column with one element per class
MAX_SCORING_THREAD_COUNT = 16  # each thread keeps one block in memory
MAX_DISTINCT_FRACTION = 0.9  # of a batch's rows; from here, selecting them saves no time

# Drops or skips rows before they are scored. It may stop reading before the end of the file.
RowFilter = Callable[[Iterable[Batch], InputFile], Iterator[Batch]]


class BatchReader(Protocol):
    """Selects the columns to read. Batches are merged only if their readers are equal."""

    def read_batches(self, file: InputFile, label_normalizer: LabelNormalizer) -> Iterator[Batch]:
        """Yield the batches of `file`, with the columns that this reader selects."""


@dataclass(frozen=True)
class FeatureReader:
    """Reads only features and labels, where no alert fields are needed."""

    view: RecordView
    feature_names: Sequence[str]

    @classmethod
    def from_schema(cls, schema: Schema) -> Self:
        """Return a reader of the model's input features."""
        return cls(schema.view, list(schema.kinds))

    def read_batches(self, file: InputFile, label_normalizer: LabelNormalizer) -> Iterator[Batch]:
        """Yield the batches of `file`, with the feature and label columns."""
        return file.read_batches(self.view, self.feature_names, label_normalizer)


def score_files[Reader: BatchReader](
    files: Iterable[tuple[InputFile, Reader]],
    detector: Detector,
    model: str,
    label_normalizer: LabelNormalizer,
    *,
    threshold: float | None = None,
    drift: DriftAccumulator | None = None,
    row_filter: RowFilter | None = None,
    partition_tracker: EmptyColumnTracker | None = None,
    include_probabilities: bool = False,
) -> Iterator[MergedBatch[Reader]]:
    """Check, read and score each file, and yield the batches. A file's reader is the `merge_key`.

    To score one partition of a file, pass `partition_tracker`. The caller then merges the
    partitions' trackers and checks the result for empty columns.
    """

    def read_all_batches() -> Iterator[MergedBatch[Reader]]:
        manifest = detector.manifest
        for file, reader in files:
            tracker = partition_tracker or EmptyColumnTracker.from_manifest(manifest)
            batches = read_compatible_batches(
                file, reader, manifest.inputs, model, label_normalizer, row_filter
            )
            for batch in tracker.track_batches(batches):
                yield MergedBatch.from_batch(batch, file.read_stats, reader)
            if partition_tracker is None:
                tracker.check_empty_columns(file.read_stats.path, model)

    return score_merged_batches(
        merge_small_batches(read_all_batches()), detector, threshold, drift, include_probabilities
    )


def read_compatible_batches(
    file: InputFile,
    reader: BatchReader,
    schema: Schema,
    model: str,
    label_normalizer: LabelNormalizer,
    row_filter: RowFilter | None = None,
) -> Iterator[Batch]:
    """Yield the batches of `file`, checking compatibility with `schema` before and after.

    This is the reading stage of `score_files`. Training calls it directly, because it reads the
    test files before a detector exists.
    """
    with check_compatibility(file, schema, model):
        batches = reader.read_batches(file, label_normalizer)
        yield from row_filter(batches, file) if row_filter else batches


def score_merged_batches[MergeKey](
    merged_batches: Iterable[MergedBatch[MergeKey]],
    detector: Detector,
    threshold: float | None = None,
    drift: DriftAccumulator | None = None,
    include_probabilities: bool = False,
) -> Iterator[MergedBatch[MergeKey]]:
    """Yield the batches in order with SCORE and VERDICT columns, skipping unscorable rows.

    `drift` is updated in place. Every metric that idskit reports is computed from this output.
    """

    def score_batch(
        merged_batch: MergedBatch[MergeKey],
    ) -> tuple[MergedBatch[MergeKey], DriftAccumulator | None]:
        frame = merged_batch.batch.frame
        encoded = detector.encode_features(frame)
        verdicts = _predict_distinct_rows(detector, encoded, threshold)
        verdicts.verdict[has_too_many_nulls(frame, detector.manifest)] = TOO_MANY_NULLS_VERDICT
        result_columns = [pl.Series(SCORE, verdicts.score), pl.Series(VERDICT, verdicts.verdict)]
        if include_probabilities:
            result_columns.append(pl.Series(PROBABILITIES, verdicts.probabilities))
        scored = replace(
            merged_batch, batch=replace(merged_batch.batch, frame=frame.hstack(result_columns))
        )
        return scored, drift and DriftAccumulator.from_batch(
            detector.manifest, frame, encoded, verdicts
        )

    for merged_batch, batch_drift in overlapped(
        score_batch, merged_batches, min(pl.thread_pool_size(), MAX_SCORING_THREAD_COUNT)
    ):
        if drift and batch_drift:
            drift.merge_counts(batch_drift)
        if not (merged_batch.batch.frame[VERDICT] < 0).any():
            yield merged_batch
            continue
        for batch, read_stats in merged_batch.split_by_file():
            causes = batch.frame[VERDICT].replace_strict(SKIP_CAUSES_BY_VERDICT, default=None)
            yield MergedBatch.from_batch(
                read_stats.skip_rows(batch, causes), read_stats, merged_batch.merge_key
            )


def _predict_distinct_rows(detector: Detector, x: Matrix, threshold: float | None) -> Verdicts:
    """Return the verdicts of `x`, computed once for identical rows, which are often the most."""
    representatives = find_representative_rows(x)
    is_distinct = representatives == np.arange(len(x))
    if np.count_nonzero(is_distinct) >= MAX_DISTINCT_FRACTION * len(x):
        return detector.predict_verdicts(x, threshold)
    distinct = detector.predict_verdicts(x.T.compress(is_distinct, axis=1).T, threshold)
    codes = np.cumsum(is_distinct).take(representatives) - 1
    return Verdicts(*(values.take(codes, axis=0) for values in vars(distinct).values()))


def score_batches[MergeKey](
    batches: Iterable[Batch],
    read_stats: FileReadStats,
    detector: Detector,
    model: str,
    threshold: float | None = None,
    drift: DriftAccumulator | None = None,
) -> Iterator[Batch]:
    """Score all `batches` of one file, as the scoring stage of `score_files` does."""
    tracker = EmptyColumnTracker.from_manifest(detector.manifest)
    merged_batches = (
        MergedBatch.from_batch(batch, read_stats, None) for batch in tracker.track_batches(batches)
    )
    yield from (
        merged_batch.batch
        for merged_batch in score_merged_batches(merged_batches, detector, threshold, drift)
    )
    tracker.check_empty_columns(read_stats.path, model)
