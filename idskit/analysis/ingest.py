"""Reading input files into an evidence store, in the one pass that also hashes them."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from idskit.alerts.timeline import TimelineAccumulator
from idskit.analysis.flow_table import SOURCE_FIELDS, convert_flows
from idskit.analysis.store import EvidenceStore
from idskit.contracts.errors import InputError
from idskit.contracts.loader import ROW, Batch, ReadOptions
from idskit.contracts.progress import ProgressCallback
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.batching import MergedBatch, merge_small_batches
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.utils.prefetch import overlapped

NO_ADDRESS_CAUSE = "no source or destination address"


@dataclass
class EvidenceReader:
    """Reads files into `store`, and keeps what the report says about them."""

    store: EvidenceStore
    time_range: TimeRange
    read_stats: list[FileReadStats] = field(default_factory=list)
    timeline: TimelineAccumulator = field(default_factory=TimelineAccumulator)
    read_errors: list[str] = field(default_factory=list)  # files that were read only in part
    notes: list[str] = field(default_factory=list)
    ignored_files: dict[str, str] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def read_inputs(
        self, paths: Sequence[Input], options: ReadOptions, progress: ProgressCallback
    ) -> None:
        """Read all files, sorted by path so that the order of arguments changes nothing."""
        ordered = sorted(paths, key=lambda path: "" if is_pandas_dataframe(path) else str(path))
        inputs = InputCollection(
            ordered,
            replace(options, record_sink=self._add_records, allow_truncation=True),
            progress,
        )
        inputs.read_distinct_flows(partial(self._read_files, inputs, options.benign))

    def _read_files(self, inputs: InputCollection, benign_labels: Sequence[str]) -> None:
        self.store.delete_rows()
        self.read_stats, self.timeline, unusable = [], TimelineAccumulator(), []
        self._file_indices: dict[int, int] = {}  # by the `id` of a file's statistics

        def read_batches() -> Iterator[MergedBatch[bool]]:
            for file in self._iterate_files(inputs):
                if file.table.record_tables or {"src", "dst"} <= file.table.common.keys():
                    self._file_indices[id(file.read_stats)] = len(self.read_stats)
                    yield from self._read_file(file, inputs, LabelNormalizer(benign_labels))
                    self.read_stats.append(file.read_stats)
                else:
                    unusable.append(
                        f"{file.name} is {file.loader.title} without source and destination "
                        "addresses"
                    )
                    self.ignored_files[file.name] = "flows without addresses"

        for _ in overlapped(self._store_flows, merge_small_batches(read_batches())):
            pass
        if not self.read_stats:
            raise InputError(
                f"{unusable[0]}, which analyzers need, as does --iocs. Score it with --model alone."
            )
        self.ignored_files |= inputs.ignored_files
        self.notes = [
            f"{reason}, so it was not analyzed." for reason in unusable
        ] + inputs.get_notes()

    def _iterate_files(self, inputs: InputCollection) -> Iterator[InputFile]:
        self.read_errors = inputs.truncation_notes
        try:
            yield from inputs
        except InputError as error:
            if self.read_errors:  # too little was left to detect a format
                raise InputError(self.read_errors[-1]) from error
            raise

    def _read_file(
        self, file: InputFile, inputs: InputCollection, labels: LabelNormalizer
    ) -> Iterator[MergedBatch[bool]]:
        """Yield the flows of `file`. The merge key is whether its records are unidirectional."""
        table = file.table
        fields = [name for name in SOURCE_FIELDS if name in table.common]
        if "has_syn" in fields:  # nothing else is taken from the flags
            fields = [name for name in fields if name != "tcp_flags"]
        if table.one_way and not file.can_merge_biflows:  # replies are unknown, not absent
            fields = [name for name in fields if not name.startswith("dst_")]
        if fields:
            self.time_range.check_timestamps(file)

        if "icmp" in fields:  # the exporter would show ICMP, even if this file has none
            self.store.fields["flows"].add("icmp")

        def filter_batch(batch: Batch) -> pl.DataFrame:
            if self.time_range:
                batch = file.read_stats.skip_rows(
                    batch, self.time_range.compute_skip_causes(batch.frame)
                )
            if batch.frame["#src"].has_nulls() or batch.frame["#dst"].has_nulls():
                is_missing = pl.col("#src").is_null() | pl.col("#dst").is_null()
                causes = batch.frame.select(pl.when(is_missing).then(pl.lit(NO_ADDRESS_CAUSE)))
                batch = file.read_stats.skip_rows(batch, causes.to_series())
            inputs.report_file_progress("Reading", file)
            return (
                batch.frame.filter(~pl.col(IS_REPLY_COLUMN))
                if file.can_merge_biflows
                else batch.frame
            )

        batches = file.read_batches(
            "common" if file.can_merge_biflows else "native", [], labels, fields
        )
        for batch in batches:
            if len(batch.frame):
                frame = filter_batch(batch)
                yield MergedBatch.from_batch(Batch(frame), file.read_stats, table.one_way)

    def _store_flows(self, merged_batch: MergedBatch[bool]) -> None:
        frame = merged_batch.batch.frame
        fields = (frame[f"#{name}"].alias(name) for name in SOURCE_FIELDS if f"#{name}" in frame)
        flows = convert_flows(pl.DataFrame([frame[ROW], *fields]), merged_batch.merge_key)
        self.timeline.add_flows(flows["start"].drop_nulls().dt.epoch("s").to_numpy())
        files, row_counts = zip(*merged_batch.file_row_counts, strict=True)
        file_indices = np.array([self._file_indices[id(stats)] for stats in files], np.uint32)
        with self._lock:
            self.store.add_flows(flows, np.repeat(file_indices, row_counts))

    def _add_records(self, table: str, records: pl.DataFrame) -> None:
        if self.time_range:
            causes = self.time_range.compute_skip_causes(
                records.select(pl.col("start").alias("#start"))
            )
            records = records.filter(causes.is_null())
        with self._lock:
            self.store.add_records(table, records, len(self.read_stats))
