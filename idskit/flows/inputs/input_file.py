"""An input file of a detected format, read as native columns or as the common flow record."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from idskit.contracts.builds import Build
from idskit.contracts.catalog import get_catalog
from idskit.contracts.columns import Column
from idskit.contracts.loader import (
    SKIP_CAUSE,
    Batch,
    Conversion,
    Loader,
    ReadOptions,
    Table,
)
from idskit.flows.duplicates.tracker import DuplicateFilter
from idskit.flows.enrichment import biflow, host_features
from idskit.flows.inputs.mapped_reader import (
    CLASS_COLUMN,
    MappedReader,
    ReadRequest,
    get_root_names,
)
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.parsing.downcast import DowncastingRead
from idskit.flows.records import common, direction
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.file import FileSource
from idskit.utils.factorize import count_distinct_rows

RecordView = Literal["native", "common"]

IDENTITY_COLUMNS = {name: f"#{name}" for name in common.IDENTITY_FIELDS}  # identify the flow


@dataclass(frozen=True)
class BatchTransform:
    """Skips or labels the rows of each batch before they are counted."""

    fields: Sequence[str]  # the common fields that `transform_batch` reads, as "#" + name
    transform_batch: Callable[[Batch], Batch]


class InputFile:
    """An opened input with its loader, table and read statistics. It can be read once."""

    def __init__(
        self,
        source: FileSource | DataFrameSource,
        format_name: str,
        loader: Loader,
        options: ReadOptions,
        table: Table | None = None,  # if None, `loader` opens `source`
    ) -> None:
        self.name, self.format, self.loader = source.name, format_name, loader
        self.source_loader = loader
        # In a profile, `format` and `loader` describe the columns, and `read_stats` the file.
        self.profile = options.profile if options.profile in loader.profiles else None
        if self.profile:
            get_catalog().get_entry("loader", self.profile.format)  # raises if it is disabled
            self.format = self.profile.format
            self.loader = get_catalog().get_loaders()[self.format]
        self.table = table = table or get_catalog().open_table(format_name, source, options)
        self.source = source
        # Labeled rows that were skipped for an invalid or missing value, by class and cause.
        self.skipped_class_counts: Counter[tuple[str, ...]] = Counter()
        self.transforms: list[BatchTransform] = []  # applied in order by `read_batches`
        self.duplicate_filter = DuplicateFilter()  # replaced in `read_distinct_flows`
        self.is_in_series = bool(options.open_next_file)
        self._fingerprint: tuple[str, int] | None = None
        self.is_entire_file = (
            True  # False for a partition: `PartitionMerger` finalizes its metadata
        )
        self.can_merge_biflows = table.one_way and table.common.keys() >= set(
            biflow.REQUIRED_FIELDS
        )
        if self.can_merge_biflows:  # merging sets it, and analyzers must not reverse such a flow
            table.common.setdefault("is_initiator", Conversion(pl.lit(None, pl.Boolean)))
        dialect = ", ".join(filter(None, (table.dialect, source.codec_chain)))
        self.read_stats = FileReadStats(
            self.name, format_name, dialect, tallies=table.tallies, notes=table.notes
        )
        self.read_stats.head_sha256 = source.head_sha256
        self.read_stats.profile = self.profile.format if self.profile else None

    def get_build(self) -> Build | None:
        """Return the exporter build that wrote the file, or that its profile reproduces."""
        if self.profile:
            return self.loader.builds.get(self.profile.variant)
        return self.table.get_build()

    def finalize_metadata(self) -> None:
        """Update the table and `read_stats` with what only the entire file shows."""
        self.table.finalize_metadata()
        if build := self.get_build():
            self.read_stats.dialect += f"; build {build.title}"
            self.read_stats.build = None if build.names[1:] else build.names[0]

    def mark_as_read(self, first_name: str, fingerprint: tuple[str, int]) -> None:
        """Leave this file without rows, because the table of `first_name` has read it."""
        self.table = replace(self.table, read=lambda _: iter(()))
        self.is_in_series, self._fingerprint = True, fingerprint
        self.read_stats.continues = first_name
        self.read_stats.notes.append(f"Continues {first_name}, whose counts include this file.")

    def get_columns(self, view: RecordView) -> tuple[Column, ...]:
        """Return the columns that the file has in `view`."""
        if view == "native":
            return self.table.columns
        field_names = set(self.table.common)
        if self.table.one_way and not self.can_merge_biflows:
            # Without biflow merging, the reverse direction would wrongly appear to have no traffic.
            field_names = {name for name in field_names if not name.startswith("dst_")}
        return tuple(column for column in common.COLUMNS if column.name in field_names)

    def get_available_columns(self, view: RecordView) -> tuple[Column, ...]:
        """Return the columns of `view`, plus the per-host features if the file has their inputs."""
        has_host_features = self.table.common.keys() >= set(host_features.REQUIRED_FIELDS)
        return self.get_columns(view) + (host_features.COLUMNS if has_host_features else ())

    def get_assumptions(self, fields: Collection[str]) -> list[str]:
        """Return the distinct assumptions that computing the common `fields` makes."""
        assumptions = [
            conversion.assumption
            for name, conversion in self.table.common.items()
            if name in fields
        ]
        return list(
            dict.fromkeys(
                filter(None, assumptions + [biflow.BIFLOW_ASSUMPTION] * self.can_merge_biflows)
            )
        )

    def get_raw_bytes_read(self) -> int:
        """Return the number of bytes read so far, before decompression."""
        return self.source.get_raw_bytes_read()

    def get_field_expression(self, view: RecordView, name: str) -> pl.Expr:
        """Return the expression of common field `name`, for batches that had it as deferred."""
        return self.table.common[name].value if view == "native" else pl.col(f"#{name}")

    def read_batches(
        self,
        view: RecordView,
        column_names: Sequence[str],
        label_normalizer: LabelNormalizer,
        identity_fields: Sequence[str] = (),
        deferred_fields: Sequence[str] = (),
        downcast: bool = False,
    ) -> Iterator[Batch]:
        """Yield the file's batches and update `read_stats`. Call it only once.

        Each frame has ROW and `column_names`, and CLASS_COLUMN and ATTACK_TYPE_COLUMN if the file
        has labels. Each of `identity_fields` that the file has is in column "#" + name, with null
        where it cannot be computed. Frames also have the inputs of `get_field_expression` for
        `deferred_fields`, which are computed for only a few rows.

        With `downcast`, pass each frame to `upcast_integers` before any arithmetic.
        """
        table_column_names = [
            name for name in column_names if name not in host_features.FEATURE_EXPRESSIONS
        ]
        needs_host_features = len(table_column_names) < len(column_names)
        requested_fields = dict.fromkeys(
            (*identity_fields, *(host_features.REQUIRED_FIELDS if needs_host_features else ()))
        )
        kept_fields = {*requested_fields, *(deferred_fields if view == "common" else ())}
        transform_fields = [name for transform in self.transforms for name in transform.fields]
        temporary_columns = {f"#{name}" for name in transform_fields if name not in kept_fields}
        requested_fields |= dict.fromkeys(transform_fields)
        fields = [name for name in requested_fields if name in self.table.common]
        if view == "native":
            batches = self._read_native_batches(
                table_column_names,
                fields,
                deferred_fields,
                downcast and not needs_host_features,
                label_normalizer,
            )
        else:
            batches = self._read_common_batches(
                table_column_names,
                list(dict.fromkeys([*fields, *deferred_fields])),
                label_normalizer,
            )
        for batch in host_features.add_host_features(batches) if needs_host_features else batches:
            for transform in self.transforms:
                batch = transform.transform_batch(batch)
            if temporary_columns:
                batch = replace(batch, frame=batch.frame.drop(temporary_columns, strict=False))
            self.read_stats.rows += len(batch.frame)
            if len(batch.skipped):
                self.read_stats.count_skipped_rows(batch.skipped)
            if CLASS_COLUMN in batch.frame:
                self.read_stats.count_labels(batch.frame[CLASS_COLUMN])
            yield batch
        if self.is_entire_file:
            self.finalize_metadata()
        fingerprint = self._fingerprint or self.source.compute_fingerprint()
        self.read_stats.sha256, self.read_stats.bytes = fingerprint

    def _read_native_batches(
        self,
        column_names: Sequence[str],
        identity_fields: Sequence[str],
        deferred_fields: Sequence[str],
        downcast: bool,
        label_normalizer: LabelNormalizer,
    ) -> Iterator[Batch]:
        identity_expressions = {
            f"#{name}": self.get_field_expression("native", name) for name in identity_fields
        }
        deferred_inputs = get_root_names(
            self.get_field_expression("native", name) for name in deferred_fields
        ).difference(column_names)
        native_columns = [*column_names, *sorted(deferred_inputs)]
        self.table.required_columns.update(column_names)
        if downcast and isinstance(self.table.read, DowncastingRead):
            self.table.read.downcast_columns.update(
                {*native_columns} - get_root_names(identity_expressions.values())
            )
        request = self._create_request(native_columns, identity_expressions, label_normalizer)
        return self._read_mapped_batches(request)

    def _read_common_batches(
        self,
        column_names: Sequence[str],
        identity_fields: Sequence[str],
        label_normalizer: LabelNormalizer,
    ) -> Iterator[Batch]:
        required_expressions = self._get_field_expressions(column_names)
        self.read_stats.notes += self.get_assumptions(required_expressions)
        self.table.required_columns.update(get_root_names(required_expressions.values()))

        direction_fields = self._list_direction_fields([*column_names, *identity_fields])
        request = self._create_request(
            [],
            self._get_field_expressions([*column_names, *identity_fields, *direction_fields]),
            label_normalizer,
        )
        features = [
            column.name
            for column in common.COLUMNS
            if column.name in column_names and column.role != "identity"
        ]
        features += ["start"] * self.can_merge_biflows
        batches = (
            self._skip_null_feature_rows(batch, features)
            for batch in self._read_mapped_batches(request)
        )
        for batch in biflow.merge_biflows(batches) if self.can_merge_biflows else batches:
            frame = batch.frame
            if direction_fields:
                frame = direction.orient_flows(frame, self.table.one_way)
            identity_expressions = {f"#{name}": pl.col(name) for name in identity_fields}
            yield replace(batch, frame=frame.with_columns(**identity_expressions))

    def _list_direction_fields(self, fields: Collection[str]) -> list[str]:
        """Return the further fields that orienting `fields` needs; none if that is impossible."""
        available_fields = self.table.common
        opposite_fields = [direction.get_opposite_field(name) for name in fields]
        has_both_directions = (self.can_merge_biflows or not self.table.one_way) and all(
            name in available_fields for name in opposite_fields
        )
        input_fields = direction.list_input_fields(available_fields)
        return [*input_fields, *opposite_fields] if input_fields and has_both_directions else []

    def _get_field_expressions(self, fields: Sequence[str]) -> dict[str, pl.Expr]:
        """Return the expressions of the common `fields`, and of those that biflow merging needs."""
        if self.can_merge_biflows:
            reverse_fields = (name.replace("dst_", "src_") for name in fields)
            fields = [*fields, *biflow.REQUIRED_FIELDS, *biflow.OPTIONAL_FIELDS, *reverse_fields]
        return {
            name: conversion.value
            for name, conversion in self.table.common.items()
            if name in fields
        }

    def _create_request(
        self,
        native_columns: Sequence[str],
        expressions: dict[str, pl.Expr],
        label_normalizer: LabelNormalizer,
    ) -> ReadRequest:
        return ReadRequest(
            native_columns,
            expressions,
            label_normalizer,
            self.duplicate_filter,
            self.skipped_class_counts,
        )

    def _read_mapped_batches(self, request: ReadRequest) -> Iterator[Batch]:
        return MappedReader(self.table, self.loader, self.source_loader).read_batches(request)

    def _skip_null_feature_rows(self, batch: Batch, features: Sequence[str]) -> Batch:
        """Return `batch` with the rows that have a null in `features` skipped, never imputed."""
        conditions = [
            pl.when(pl.col(name).is_null()).then(pl.lit(f"no value for {name}"))
            for name in features
            if batch.frame[name].has_nulls()
        ]
        if not conditions:
            return batch
        causes = batch.frame.select(pl.coalesce(conditions).alias(SKIP_CAUSE))
        if CLASS_COLUMN in batch.frame:
            pairs = pl.DataFrame([batch.frame[CLASS_COLUMN], *causes]).drop_nulls()
            self.skipped_class_counts.update(dict(count_distinct_rows(pairs)))
        return batch.skipping(causes.to_series())
