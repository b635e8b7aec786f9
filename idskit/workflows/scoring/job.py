"""One scoring pass over input files, run identically in this process and on cluster workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher, count_by_rule
from idskit.alerts.fields import AlertFieldExtractor, swap_reversed_endpoints
from idskit.alerts.schema import ALLOWED_BY, SCORE, VERDICT, add_skipped_rows, build_alert_rows
from idskit.alerts.timeline import TimelineAccumulator
from idskit.contracts.loader import Batch, ReadOptions
from idskit.contracts.text import escape_surrogates
from idskit.detector.detector import Detector
from idskit.evaluation.accumulator import MetricsAccumulator
from idskit.flows.inputs.batching import MergedBatch, merge_small_batches
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS, InputFile
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.drift import DriftAccumulator
from idskit.scoring.missing_values import EmptyColumnTracker
from idskit.scoring.pipeline import score_files
from idskit.scoring.score_histogram import SCORE_BIN_EDGES, count_scores_per_bin
from idskit.utils.frames import copy_string_buffers, create_null_series, gather_rows

if TYPE_CHECKING:
    from idskit.analysis.flow_names import FlowNames


@dataclass
class ScoringTotals:
    """Aggregate statistics of the scored flows. They can be merged across file partitions."""

    metrics_accumulator: MetricsAccumulator
    drift: DriftAccumulator = field(default_factory=DriftAccumulator)
    timeline: TimelineAccumulator = field(default_factory=TimelineAccumulator)
    score_histogram: np.ndarray = field(
        default_factory=lambda: np.zeros(len(SCORE_BIN_EDGES) - 1, np.int64)
    )
    suppressed_counts: Counter[str] = field(default_factory=Counter)  # by allowlist rule
    read_stats: list[FileReadStats] = field(default_factory=list)

    def merge_totals(self, other: Self, normalize_class_name: Callable[[str], str]) -> None:
        """Add a partition's totals. `normalize_class_name` maps its class names to this run's."""
        self.metrics_accumulator.merge_counts(other.metrics_accumulator, normalize_class_name)
        self.drift.merge_counts(other.drift)
        self.timeline.merge_counts(other.timeline)
        self.score_histogram += other.score_histogram
        self.suppressed_counts.update(other.suppressed_counts)


@dataclass(frozen=True)
class BatchResult:
    """One batch's alerts, and its output rows if `ScoringJob.emit_rows` is set."""

    alerts: pl.DataFrame  # with the columns of `AlertFieldExtractor.extract_fields`
    output_rows: pl.DataFrame | None


@dataclass(frozen=True)
class ScoringJob:
    """The detector and options of one scoring pass. It is serialized for cluster workers."""

    model_ref: str
    detector: Detector
    options: ReadOptions
    threshold: float | None = None
    time_range: TimeRange = field(default_factory=TimeRange)
    allowlist: AllowlistMatcher | None = None
    emit_rows: bool = False  # build `BatchResult.output_rows`
    include_all_flows: bool = False  # include non-alert flows in the output rows
    flow_names: FlowNames | None = None  # for the allow list's domains

    def score_files(
        self,
        inputs: InputCollection,
        totals: ScoringTotals,
        files: Iterable[InputFile] | None = None,
    ) -> Iterator[BatchResult]:
        """Yield the batch results of `inputs`, or of its `files`, and add them to `totals`."""

        def iter_files() -> Iterator[InputFile]:
            for file in files or inputs:
                yield file
                totals.read_stats.append(file.read_stats)

        return self.score_batches(
            iter_files(), totals, partial(inputs.report_file_progress, "Scoring")
        )

    def create_label_normalizer(self) -> LabelNormalizer:
        """Return a normalizer that maps labels to the model's class and attack type names."""
        manifest = self.detector.manifest
        return LabelNormalizer(self.options.benign, (*manifest.classes, *manifest.kinds))

    def score_batches(
        self,
        files: Iterable[InputFile],
        totals: ScoringTotals,
        report_progress: Callable[[InputFile], None] | None = None,
        partition_tracker: EmptyColumnTracker | None = None,
    ) -> Iterator[BatchResult]:
        """Yield the batch results of `files`, or of one partition if `partition_tracker` is set."""

        def filter_rows(batches: Iterable[Batch], file: InputFile) -> Iterator[Batch]:
            for batch in self._filter_time_range(batches, file) if self.time_range else batches:
                yield batch if self.include_all_flows else Batch(batch.frame)
                if report_progress:
                    report_progress(file)

        schema = self.detector.manifest.inputs
        scored_batches = score_files(
            ((file, AlertFieldExtractor(file, schema.view, list(schema.kinds))) for file in files),
            self.detector,
            self.model_ref,
            self.create_label_normalizer(),
            threshold=self.threshold,
            drift=totals.drift,
            row_filter=filter_rows,
            partition_tracker=partition_tracker,
        )
        output_batches = (
            self._accumulate_batch(merged_batch, totals) for merged_batch in scored_batches
        )
        return (
            self._build_batch_result(merged_batch, totals)
            for merged_batch in merge_small_batches(output_batches)
        )

    def _filter_time_range(self, batches: Iterable[Batch], file: InputFile) -> Iterator[Batch]:
        self.time_range.check_timestamps(file)
        for batch in batches:
            yield file.read_stats.skip_rows(batch, self.time_range.compute_skip_causes(batch.frame))

    def _accumulate_batch(
        self, merged_batch: MergedBatch[AlertFieldExtractor], totals: ScoringTotals
    ) -> MergedBatch[AlertFieldExtractor]:
        """Add all flows to `totals`, and return the alerts, or all flows if `include_all_flows`."""
        frame = merged_batch.batch.frame
        totals.metrics_accumulator.add_rows(frame)
        totals.score_histogram += count_scores_per_bin(frame[SCORE].to_numpy())
        if IDENTITY_COLUMNS["start"] in frame:
            totals.timeline.add_flows(_to_epoch_seconds(frame[IDENTITY_COLUMNS["start"]]))
        if self.include_all_flows:
            return merged_batch
        alerts = _copy_alert_rows(frame, frame[VERDICT] > 0)
        return MergedBatch.from_batch(
            Batch(alerts), merged_batch.file_row_counts[0][0], merged_batch.merge_key
        )

    def _build_batch_result(
        self, merged_batch: MergedBatch[AlertFieldExtractor], totals: ScoringTotals
    ) -> BatchResult:
        flows = merged_batch.merge_key.extract_fields(merged_batch.batch.frame)
        is_alert = flows["verdict"] > 0
        alerts = _copy_alert_rows(flows, is_alert) if self.include_all_flows else flows
        matched_rules = None
        if self.allowlist:
            named = self.flow_names.add_names(alerts) if self.flow_names else alerts
            matched_rules = self.allowlist.match_rules(swap_reversed_endpoints(named))
            totals.suppressed_counts.update(count_by_rule(matched_rules))
            alerts = alerts.filter(matched_rules.is_null())
        totals.timeline.add_alerts(_to_epoch_seconds(alerts["start"]))

        verdicts = self.detector.manifest.verdicts
        if not (self.emit_rows and self.include_all_flows):
            return BatchResult(
                alerts, build_alert_rows(alerts, verdicts) if self.emit_rows else None
            )
        rows = build_alert_rows(flows, verdicts)
        if matched_rules is not None:
            allowed_by = create_null_series(len(rows), ALLOWED_BY)
            rows = rows.with_columns(allowed_by.scatter(is_alert.arg_true(), matched_rules))
        return BatchResult(
            alerts,
            add_skipped_rows(
                rows,
                merged_batch.batch.skipped,
                escape_surrogates(merged_batch.file_row_counts[0][0].path),
            ),
        )


def _copy_alert_rows(flows: pl.DataFrame, is_alert: pl.Series) -> pl.DataFrame:
    """Return the alert rows. If they are not all, strings are copied, to free the source block."""
    if is_alert.all():
        return flows
    return copy_string_buffers(gather_rows(flows, is_alert.to_numpy()))


def _to_epoch_seconds(timestamps: pl.Series) -> np.ndarray:
    non_null_times = timestamps.drop_nulls() if timestamps.has_nulls() else timestamps
    return non_null_times.to_numpy().view(np.int64) // 1_000_000
