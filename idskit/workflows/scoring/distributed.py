"""Distributed `ScoringJob.score_files`: workers score partitions, merged in file order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, tee

import polars as pl

from idskit.contracts.errors import IdskitError, SettingError
from idskit.evaluation.accumulator import MetricsAccumulator
from idskit.flows.enrichment import host_features
from idskit.flows.inputs import partitions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.compatibility import check_compatibility
from idskit.scoring.missing_values import EmptyColumnTracker
from idskit.workflows.executor import Executor
from idskit.workflows.scoring.job import BatchResult, ScoringJob, ScoringTotals

PARTITION_BYTES_RANGE = 1 << 20, 96 << 20  # minimum and maximum
PARTITIONS_PER_WORKER = 4


@dataclass
class _PartitionResult:
    """The result of one partition. `partition_stats` is set once `batch_results` is exhausted."""

    totals: ScoringTotals
    empty_columns: EmptyColumnTracker
    batch_results: Iterable[BatchResult] = ()
    partition_stats: partitions.PartitionStats | None = None


@dataclass
class _FileState:
    """The state of one input file while its partitions are merged."""

    file: InputFile
    merger: partitions.PartitionMerger
    wait_for_hash: Callable[[], tuple[str, int] | None]
    empty_columns: EmptyColumnTracker
    is_done: bool = False


def score_partitions(
    job: ScoringJob, inputs: InputCollection, totals: ScoringTotals, executor: Executor
) -> Iterator[BatchResult]:
    """Yield the batch results of `inputs` in row order, and accumulate them in `totals`."""
    label_normalizer = job.create_label_normalizer()
    # An archive or a rotated capture is one stream, so this process scores its files.
    for is_stream, files in groupby(
        inputs, lambda file: bool(file.read_stats.archives) or file.is_in_series
    ):
        if is_stream:
            yield from job.score_files(inputs, totals, files)
        else:
            file_partitions = _iter_partitions(job, files, executor, label_normalizer)
            yield from _score_on_workers(job, file_partitions, inputs, totals, executor)


def _score_on_workers(
    job: ScoringJob,
    file_partitions: Iterable[tuple[_FileState, partitions.FilePartition]],
    inputs: InputCollection,
    totals: ScoringTotals,
    executor: Executor,
) -> Iterator[BatchResult]:
    schema = job.detector.manifest.inputs
    processed_bytes = sum(stats.bytes for stats in totals.read_stats)
    task_partitions, merge_partitions = tee(file_partitions)
    results = executor.map_tasks(
        partial(_score_partition_on_worker, job), (partition for _, partition in task_partitions)
    )
    for (state, partition), result in zip(merge_partitions, results, strict=True):
        if state.is_done:
            continue
        if isinstance(result, IdskitError):
            raise result
        if not (result.partition_stats and result.partition_stats.has_valid_boundary):
            # The dialect changes in this partition, so later partitions were parsed incorrectly.
            # Read the rest of the file in this process.
            result = _score_partition_lazily(job, partition := partition.extend_to_eof())
        for batch_result in result.batch_results:
            yield _offset_row_numbers(batch_result, state.merger.row_count)
        assert result.partition_stats
        state.merger.add_partition(result.partition_stats)
        state.empty_columns.merge_tracker(result.empty_columns)
        totals.merge_totals(result.totals, state.merger.normalize_class_name)
        if partition.end_offset == partition.file_size:
            with check_compatibility(state.file, schema, job.model_ref):
                state.merger.finalize_file(state.wait_for_hash())
            state.empty_columns.check_empty_columns(state.file.read_stats.path, job.model_ref)
            totals.read_stats.append(state.file.read_stats)
            state.is_done = True
        processed_bytes += partition.end_offset - partition.start_offset
        inputs.report_progress("Scoring", processed_bytes)


def _iter_partitions(
    job: ScoringJob,
    files: Iterable[InputFile],
    executor: Executor,
    label_normalizer: LabelNormalizer,
) -> Iterator[tuple[_FileState, partitions.FilePartition]]:
    schema = job.detector.manifest.inputs
    for file in files:
        if not (entire_file := partitions.partition_file(file, job.options)):
            raise SettingError(
                f"Workers cannot read {file.name}. "
                "Save it to their shared storage, or omit --cluster."
            )
        min_bytes, max_bytes = PARTITION_BYTES_RANGE
        partition_bytes = min(
            max(
                min_bytes,
                entire_file[0].file_size // (PARTITIONS_PER_WORKER * executor.worker_count),
            ),
            max_bytes,
        )
        # Biflow merging and per-host features depend on neighboring rows.
        needs_entire_file = (
            file.can_merge_biflows and schema.view == "common"
        ) or host_features.FEATURE_EXPRESSIONS.keys() & schema.kinds
        file_partitions = (
            entire_file
            if needs_entire_file
            else partitions.partition_file(file, job.options, partition_bytes)
        )
        wait_for_hash = (
            executor.submit_task(partitions.compute_file_fingerprint, file_partitions[0])
            if file_partitions[1:]
            else lambda: None
        )
        state = _FileState(
            file,
            partitions.PartitionMerger(file, label_normalizer),
            wait_for_hash,
            EmptyColumnTracker.from_manifest(job.detector.manifest),
        )
        yield from ((state, partition) for partition in file_partitions if not state.is_done)


def _score_partition_lazily(
    job: ScoringJob, partition: partitions.FilePartition
) -> _PartitionResult:
    def iter_batch_results() -> Iterator[BatchResult]:
        with partitions.open_partition(partition) as file:
            yield from job.score_batches(
                [file], result.totals, partition_tracker=result.empty_columns
            )
            result.partition_stats = partitions.get_partition_stats(file, partition)

    manifest = job.detector.manifest
    result = _PartitionResult(
        ScoringTotals(MetricsAccumulator(manifest)),
        EmptyColumnTracker.from_manifest(manifest),
        iter_batch_results(),
    )
    return result


def _score_partition_on_worker(
    job: ScoringJob, partition: partitions.FilePartition
) -> _PartitionResult | IdskitError:
    """Return the partition's result, or its error.

    The error is returned, not raised: it applies only if every earlier partition ended on a valid
    boundary.
    """
    try:
        result = _score_partition_lazily(job, partition)
        result.batch_results = list(result.batch_results)
    except IdskitError as error:
        return error
    return result


def _offset_row_numbers(batch_result: BatchResult, row_offset: int) -> BatchResult:
    row_number = pl.col("row") + row_offset
    output_rows = (
        None
        if batch_result.output_rows is None
        else batch_result.output_rows.with_columns(row_number)
    )
    return BatchResult(batch_result.alerts.with_columns(row_number), output_rows)
