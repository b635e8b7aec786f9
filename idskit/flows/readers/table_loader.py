"""The base class of declarative loaders, which leave parsing to the shared table readers."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import ClassVar, Literal

import polars as pl

from idskit.contracts.columns import Column, Label, RawCells, fold
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.loader import (
    SKIP_CAUSE,
    Batch,
    Loader,
    ReadOptions,
    Source,
    Table,
)
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.parsing.downcast import DowncastingRead
from idskit.flows.parsing.timestamps import TimestampParser, detect_date_order
from idskit.flows.readers import parquet
from idskit.flows.readers.arff import ArffReader, parse_attribute_names
from idskit.flows.readers.base import FormatSpec, TableReader
from idskit.flows.readers.batches import build_batches
from idskit.flows.readers.dataframe import DataFrameReader
from idskit.flows.readers.delimited.dialect import detect_dialect
from idskit.flows.readers.delimited.reader import DelimitedReader
from idskit.flows.readers.inference import roles
from idskit.flows.readers.json import JsonReader, is_json
from idskit.flows.readers.line_blocks import get_head_lines
from idskit.flows.readers.number_formats import detect_number_formats
from idskit.flows.readers.record_mapping import RecordMapping, extract_records
from idskit.flows.records.mapping import Way, can_compute, conversions
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.second_pass import open_source_copy


@dataclass(frozen=True)
class Glimpse:
    """A preview of a file, from which a loader can detect its exporter's version."""

    names: Sequence[str]  # the column names, exactly as in the file
    # Returns the first valid records, with the requested columns that exist. Times remain text.
    rows: Callable[[Collection[str]], pl.DataFrame]


class TableLoader(Loader):
    """Reads its declared columns from delimited text, ARFF, JSON or Parquet."""

    columns: tuple[Column, ...] = ()
    signature: tuple[str, ...] = ()  # column names that other formats lack: two identify this one
    orders: tuple[tuple[str, ...], ...] = ()  # the columns of files that have no header
    optional_keys: tuple[str, ...] = ()  # columns that JSON records omit when null
    prose: re.Pattern[bytes] | None = None  # matches the non-record lines that the exporter writes
    # First fields that mark a header line and name no column. Released plugins rely on the default.
    header_prefixes: tuple[str, ...] = ("#fields",)
    # Each common field's mappings, best first. The first whose columns a file has is used.
    common: ClassVar[Mapping[str, Way | list[Way]]] = {}
    labels: tuple[str, ...] = ()  # as in `Table`
    one_way: ClassVar[bool] = False
    usual_date_order: ClassVar[Literal["dmy", "mdy"] | None] = None
    flows_are: ClassVar[pl.Expr | None] = None  # selects the flows in a log of several record types
    skips: ClassVar[Mapping[str, pl.Expr]] = {}  # records to skip, by cause
    # Further columns, none a feature, that only `get_record_mappings` reads.
    record_columns: ClassVar[tuple[Column, ...]] = ()

    @cached_property
    def format_spec(self) -> FormatSpec:
        """The declared attributes. Use `dataclasses.replace` to vary them for one file."""
        return FormatSpec(
            columns=self.columns,
            signature=self.signature,
            labels=self.labels,
            orders=self.orders,
            optional_keys=self.optional_keys,
            prose=self.prose,
            header_prefixes=self.header_prefixes,
            mend=self.mend,
        )

    def mend(self, text: bytes) -> bytes:
        """Return delimited `text` with a known exporter defect repaired, keeping line numbers."""
        return text

    def get_record_mappings(self) -> tuple[RecordMapping, ...]:
        """Return the mappings of the application records that a flow log also holds.

        This is called only if there is a record sink.
        """
        return ()

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table`, updated with what only the file's values can determine."""
        return table

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if its format differs."""
        return len(self.list_present_columns(source))

    def list_present_columns(self, source: Source) -> list[str]:
        """Return the names of the declared columns in `source`; none if its format differs."""
        reader = self.create_reader(source, self.format_spec)
        return list(self.format_spec.get_column_indices(reader.column_names)) if reader else []

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the `Table` of `source`."""
        return self.open_table(source, options, self.format_spec)

    def open_table(self, source: Source, options: ReadOptions, spec: FormatSpec) -> Table:
        """Return the `Table` of `source`, with `spec` in place of `format_spec`."""
        file_spec = _replace_label_column(spec, options.label) if options.label else spec
        if options.record_sink and self.record_columns:
            file_spec = _add_optional_columns(file_spec, self.record_columns)
        if not (reader := self.create_reader(source, file_spec)):
            raise InputError(
                f"{source.name} is not {self.title}: it has no header with columns such as "
                f"{format_name_list(spec.signature, 3)}. Add its header line, or omit --format."
            )
        names = reader.column_names
        if options.label and file_spec.labels[0] not in file_spec.get_column_indices(names):
            if not options.is_label_optional:
                raise InputError(f"{source.name} has no column {options.label}. Check --label.")
            return self.open_table(source, replace(options, label=None), spec)
        return self._build_table(reader, file_spec, source.name, options)

    def infer_columns(
        self, source: Source, options: ReadOptions, spec: FormatSpec, names: Sequence[str]
    ) -> tuple[tuple[Column, ...], dict[str, str]]:
        """Return declarations of the columns `names`, and the reason for each non-feature.

        This reads a copy of all of `source`.
        """
        raw_spec = replace(spec, columns=(*map(RawCells, names), *spec.columns))
        with open_source_copy(source) as copy:
            table = self.open_table(copy, options, raw_spec)
            frames = (batch.frame for batch in table.read(names)) if names else ()
            return roles.infer_columns(names, frames, has_label=bool(table.labels))

    def create_reader(self, source: Source, spec: FormatSpec) -> TableReader | None:
        """Return a reader for `source`, or None if it does not match `spec`."""
        reader: TableReader
        if isinstance(source, DataFrameSource):
            reader = DataFrameReader(source, spec)
        elif source.head.startswith(parquet.MAGIC):
            reader = parquet.ParquetReader(source, spec)
        elif is_json(head := get_head_lines(source)):
            reader = JsonReader(source, spec)
        elif names := parse_attribute_names(repaired_head := spec.mend(head)):
            if not spec.has_signature(names):
                return None
            return ArffReader(source, spec, repaired_head, names)
        else:
            dialect = detect_dialect(head, spec)
            return DelimitedReader(source, spec, dialect) if dialect else None
        return reader if spec.has_signature(reader.column_names) else None

    def _build_table(
        self, reader: TableReader, spec: FormatSpec, file_name: str, options: ReadOptions
    ) -> Table:
        column_indices = spec.get_column_indices(reader.column_names)
        present_names = column_indices.keys()
        used_names = {"", *(fold(reader.column_names[index]) for index in column_indices.values())}
        present_columns = [column for column in spec.columns if column.name in present_names]
        columns = tuple(column for column in present_columns if column not in self.record_columns)
        record_mappings = self.get_record_mappings() if options.record_sink else ()
        get_preview = cache(partial(reader.read_preview, columns))
        # Always parse one numeric column: a repeated header row is detected by its parse failure.
        sentinel_columns = [column.name for column in columns if column.role == "number"][:1]
        notes: list[str] = []
        tallies: dict[str, int] = {}

        @cache
        def read_time_preview(column: Column) -> pl.Series:
            return reader.read_preview([column])[column.name]

        @cache
        def get_date_order() -> str | None:
            time_column = next(column for column in columns if column.value_type == "time")
            return (
                options.date_order
                or detect_date_order(read_time_preview(time_column).cast(pl.String))
                or self.usual_date_order
            )

        timestamp_parser = TimestampParser(file_name, options.timezone, get_date_order, notes)
        converter = CellConverter(
            detect_number_formats(reader, columns, get_preview, file_name),
            timestamp_parser,
            read_time_preview,
            reader.column_names if spec.has_inferred_types else (),
        )

        def read_batches(column_names: Collection[str]) -> Iterator[Batch]:
            skip_rules = {
                cause: rule
                for cause, rule in self.skips.items()
                if can_compute(rule, present_names)
            }
            flows_are = self.flows_are
            if flows_are is None or not can_compute(flows_are, present_names):
                flows_are = None
            elif isinstance(reader, DataFrameReader):  # row numbers must match positions
                skip_rules, flows_are = {**skip_rules, "not a flow": ~flows_are}, None
            rules = [*skip_rules.values(), *([] if flows_are is None else [flows_are])]
            rule_columns = {name for rule in rules for name in rule.meta.root_names()}
            rule_columns.update(*(mapping.get_column_names() for mapping in record_mappings))
            needed_names = {*column_names, *rule_columns, *sentinel_columns}
            converter.downcast_columns.difference_update(rule_columns)
            converter.required_columns.update(
                sentinel_columns if converter.required_columns else ()
            )
            selected_columns = [column for column in present_columns if column.name in needed_names]
            records = reader.read_records(selected_columns, converter, options.block_bytes)
            if record_mappings:
                records = extract_records(
                    records, record_mappings, spec.columns, options, tallies, notes
                )
            return build_batches(records, flows_are, skip_rules, tallies, spec.labels)

        def read_first_rows(column_names: Collection[str]) -> pl.DataFrame:
            selected_columns = [
                column for column in columns if column.name in {*column_names, *sentinel_columns}
            ]
            non_time_columns = [
                column for column in selected_columns if column.value_type != "time"
            ]
            preview = converter.convert_columns(
                reader.read_preview(selected_columns or columns), non_time_columns
            )
            return preview.filter(pl.col(SKIP_CAUSE).is_null())

        table = Table(
            columns,
            DowncastingRead(read_batches, converter.downcast_columns),
            dialect=reader.dialect,
            common=conversions(self.common, present_names),
            ignored_columns=tuple(
                name.strip() for name in reader.column_names if fold(name) not in used_names
            ),
            one_way=self.one_way,
            labels=tuple(name for name in spec.labels if name in present_names),
            notes=notes,
            tallies=tallies,
            required_columns=converter.required_columns,
            passage=reader.partition_state,
        )
        return self.refine(table, Glimpse(reader.column_names, read_first_rows))


def _add_optional_columns(spec: FormatSpec, columns: Sequence[Column]) -> FormatSpec:
    optional_keys = (*spec.optional_keys, *(column.name for column in columns))
    return replace(spec, columns=(*spec.columns, *columns), optional_keys=optional_keys)


def _replace_label_column(spec: FormatSpec, name: str) -> FormatSpec:
    """Return `spec` with the column `name` as its primary label."""
    matches = [column for column in spec.columns if column.has_name(name)]
    label = Label(matches[0].name, *matches[0].aliases) if matches else Label(name)
    other_columns = [column for column in spec.columns if column not in matches]
    labels = spec.labels if spec.labels[:1] == (label.name,) else (label.name,)
    return replace(spec, columns=(*other_columns, label), labels=labels)
