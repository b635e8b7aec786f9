"""Evaluating a newly trained detector through the same pipeline as `idskit score`."""

import hashlib
import time
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit.alerts.schema import SCORE, VERDICT
from idskit.contracts.errors import InputError
from idskit.contracts.loader import ROW, Batch
from idskit.detector.detector import Detector
from idskit.evaluation.accumulator import WEIGHT_COLUMN, MetricsAccumulator
from idskit.evaluation.metrics import Metrics
from idskit.evaluation.predictions import RowPredictions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.pipeline import FeatureReader, read_compatible_batches, score_batches
from idskit.training.dataset import FILE_INDEX, Dataset
from idskit.training.fitting import TransformedRows
from idskit.training.sampling import (
    DownsampleCounts,
    StratifiedReservoir,
    downcast_features,
    get_row_weights,
)

NEW_MODEL_DESCRIPTION = "the model being trained"
BATCH_ROWS = 32_768
THROUGHPUT_SAMPLE_ROWS = 8192


@dataclass(frozen=True)
class HoldoutSet:
    """The test rows of a training run: batches by file, or rows that are already transformed."""

    rows: list[tuple[FileReadStats, list[Batch]]] | TransformedRows
    fingerprint: str
    leaks: tuple[str, ...] = ()
    downsampled: dict[str, DownsampleCounts] = field(default_factory=dict)  # only for --test files


@dataclass(frozen=True)
class EvaluationResult:
    """A detector's results on a `HoldoutSet`."""

    metrics: Metrics | None  # None if no row has a label
    predictions: RowPredictions
    row_count: int
    alert_rate: float
    read_stats: list[FileReadStats]  # including the rows that this model skipped


def read_test_files(
    inputs: InputCollection,
    dataset: Dataset,
    label_normalizer: LabelNormalizer,
    seed: int,
    label_file: Callable[[InputFile], None] | None = None,
) -> HoldoutSet:
    """Return the rows of the --test files. Call it before training, so that errors come early.

    `label_file` applies the label rules of `dataset` to a file that has no labels.
    """
    rule_hashes = []
    schema, reservoir = dataset.schema, StratifiedReservoir(dataset.max_rows, seed)
    files: list[tuple[FileReadStats, list[Batch]]] = []
    reader = FeatureReader.from_schema(schema)
    for file_index, file in enumerate(inputs):
        if label_file and not file.table.labels:
            label_file(file)
            rule_hashes = _get_rule_hashes(dataset)
        for batch in read_compatible_batches(
            file, reader, schema, NEW_MODEL_DESCRIPTION, label_normalizer
        ):
            reservoir.add_rows(file_index, downcast_features(batch.frame, schema.kinds))
            inputs.report_file_progress("Reading the test files", file)
        files.append((file.read_stats, []))
    sample = reservoir.draw_sample()
    for file_index, frame in sample.frames:
        files[file_index][1].append(Batch(frame))
    read_stats = [stats for stats, _ in files]
    if not any(stats.labels for stats in read_stats):
        stats = read_stats[0]
        cause = f"{stats.path} has no labels" if stats.rows else stats.describe_empty_cause()
        raise InputError(f"{cause}, so it cannot be a test set. Pass a labeled file to --test.")
    leaks = tuple(
        f"{stats.path} is also a training file"
        for stats in read_stats
        if stats.is_duplicate_of_any(dataset.read_stats)
    )
    hashes = [stats.sha256.encode() for stats in read_stats] + rule_hashes
    if sample.downsampled:  # the sampled rows also depend on the file order, limit and seed
        fingerprint = _compute_digest([*hashes, f"{reservoir.max_rows} {seed}".encode()])
    else:
        fingerprint = _compute_digest(sorted(hashes))
    return HoldoutSet(files, fingerprint, leaks, sample.downsampled)


def build_holdout_set(rows: pl.DataFrame | TransformedRows, dataset: Dataset) -> HoldoutSet:
    """Return the holdout set for test `rows` that were split from `dataset`."""
    if isinstance(rows, TransformedRows):
        return HoldoutSet(rows, _compute_digest([rows.rows.x.tobytes()]))
    row_ids = rows.select(pl.col(FILE_INDEX, ROW).cast(pl.Int64)).to_numpy().tobytes()
    file_hashes = (stats.sha256.encode() for stats in dataset.read_stats)
    fingerprint = _compute_digest([*file_hashes, *_get_rule_hashes(dataset), row_ids])
    batches = [Batch(frame) for frame in rows.iter_slices(BATCH_ROWS)]
    return HoldoutSet([(FileReadStats("the test rows", "", ""), batches)], fingerprint)


def evaluate_detector(holdout: HoldoutSet, detector: Detector) -> EvaluationResult:
    """Score `holdout` with `detector` and return the metrics and predictions."""
    files = []
    frames: Iterable[pl.DataFrame]
    if isinstance(holdout.rows, TransformedRows):
        frames = [_score_transformed_rows(holdout.rows, detector)]
    else:
        # Scoring mutates the read statistics, and several models may share one holdout set.
        files = [(deepcopy(stats), batches) for stats, batches in holdout.rows]
        frames = (
            scored.frame
            for stats, batches in files
            for scored in score_batches(batches, stats, detector, NEW_MODEL_DESCRIPTION)
        )
    accumulator = MetricsAccumulator(detector.manifest, keep_row_predictions=True)
    row_count = 0
    total_weights = np.zeros(2)  # benign verdicts, alerts
    for frame in frames:
        accumulator.add_rows(frame)
        row_count += len(frame)
        total_weights += np.bincount(frame[VERDICT].to_numpy() > 0, get_row_weights(frame), 2)
    return EvaluationResult(
        metrics=accumulator.compute_metrics(),
        predictions=accumulator.build_row_predictions(),
        row_count=row_count,
        alert_rate=float(total_weights[1] / max(total_weights.sum(), 1)),
        read_stats=[stats for stats, _ in files],
    )


def measure_throughput(detector: Detector, frame: pl.DataFrame) -> float:
    """Return the graphs' throughput in rows per second of thread CPU time.

    Unlike wall-clock time, CPU time is nearly independent of system load.
    """
    x = detector.encode_features(
        frame.sample(THROUGHPUT_SAMPLE_ROWS, with_replacement=True, seed=0)
    )
    durations = []
    for _ in range(3):
        start_time = time.thread_time()
        detector.predict_verdicts(x)
        durations.append(time.thread_time() - start_time)
    clock_resolution = time.get_clock_info("thread_time").resolution
    return THROUGHPUT_SAMPLE_ROWS / max(min(durations), clock_resolution)


def _score_transformed_rows(transformed: TransformedRows, detector: Detector) -> pl.DataFrame:
    rows = transformed.rows
    verdicts = detector.predict_verdicts(rows.x, first_graph_index=transformed.first_graph_index)
    true_labels = pl.Series(rows.classes).gather(rows.y)
    # Encoded rows have no attack type. None of them is unseen, so any trained type will do.
    attack_type = next(iter(detector.manifest.kinds), "")
    scored = {VERDICT: verdicts.verdict, SCORE: verdicts.score, WEIGHT_COLUMN: rows.weight}
    return pl.DataFrame({CLASS_COLUMN: true_labels, ATTACK_TYPE_COLUMN: attack_type, **scored})


def _get_rule_hashes(dataset: Dataset) -> list[bytes]:
    """Return what distinguishes the same rows under other label rules."""
    return [dataset.label_rules.sha256.encode()] if dataset.label_rules else []


def _compute_digest(chunks: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()
