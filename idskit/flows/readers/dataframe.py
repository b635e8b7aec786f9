"""The reader of pandas DataFrames, which yields the same records as their source files."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.loader import LINE, SKIP_CAUSE
from idskit.flows.parsing.converter import CellConverter, set_skip_cause
from idskit.flows.readers.base import FormatSpec
from idskit.flows.readers.delimited.dialect import (
    TOTALS_ROW_PATTERN,
    is_range_index_header,
    match_column_order,
)
from idskit.flows.readers.parquet import PREVIEW_ROW_COUNT, estimate_batch_row_count
from idskit.flows.sources.dataframe import DataFrameSource, format_cell
from idskit.utils.factorize import map_distinct_values


class DataFrameReader:
    """The `TableReader` of a `DataFrameSource`."""

    dialect = "DataFrame"
    has_ambiguous_decimal_separator = True  # in the columns that pandas left as text
    partition_state = None

    def __init__(self, source: DataFrameSource, spec: FormatSpec) -> None:
        self._source, self._spec = source, spec
        self._columns, self.column_names = source.columns, _detect_column_names(source, spec)
        if (
            spec.has_signature(self.column_names)
            and self._repair_and_split_cell(last_name := self.column_names[-1])[1:]
        ):
            # The exporter's defect joins the last columns, so pandas has read them as one.
            parts = self._repair_and_split_cell(last_name)
            joined_column = self._columns[len(self.column_names) - 1]
            split_columns = [
                map_distinct_values(
                    joined_column, partial(self._get_repaired_field, index), pl.String
                )
                for index in range(len(parts))
            ]
            self._columns = [*self._columns[: len(self.column_names) - 1], *split_columns]
            self.column_names = [*self.column_names[:-1], *parts]

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        return self._select_columns(columns).head(PREVIEW_ROW_COUNT)

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        records = self._select_columns(columns)
        if (first_column := self._columns[0]).dtype == pl.String:
            is_totals_row = first_column.str.contains(f"^{TOTALS_ROW_PATTERN}")
            if is_totals_row.any():
                records = set_skip_cause(records, is_totals_row, "a row of totals")
        if self._spec.prose:
            records = set_skip_cause(records, self._find_summary_rows(), "the exporter's summary")
        for frame in records.iter_slices(estimate_batch_row_count(columns, block_bytes)):
            self._source.rows_read += len(frame)
            yield converter.convert_columns(frame, columns)

    def _select_columns(self, columns: Sequence[Column]) -> pl.DataFrame:
        column_indices = self._spec.get_column_indices(self.column_names)
        selected = {column.name: self._columns[column_indices[column.name]] for column in columns}
        nulls = self._columns[0].is_null().clear(self._source.row_count)
        return pl.DataFrame(
            selected | {LINE: nulls.cast(pl.Int64), SKIP_CAUSE: nulls.cast(pl.String)}
        )

    def _find_summary_rows(self) -> pl.Series:
        """Return a mask of the rows that match `FormatSpec.prose`. pandas pads them with nulls."""
        mask = self._columns[-1].is_null()
        indices, pattern = mask.arg_true(), self._spec.prose
        rows = zip(*(cells.gather(indices).to_list() for cells in self._columns), strict=True)
        lines = (",".join(map(format_cell, row)).encode() for row in rows)
        matches = [bool(pattern and pattern.match(line)) for line in lines]
        return mask.scatter(indices, matches) if matches else mask

    def _repair_and_split_cell(self, text: str) -> list[str]:
        return self._spec.mend(f"\t{text}".encode()).decode().split("\t")[1:]

    def _get_repaired_field(self, index: int, text: object) -> str | None:
        parts = self._repair_and_split_cell(format_cell(text))
        return parts[index] if index < len(parts) else None


def _detect_column_names(source: DataFrameSource, spec: FormatSpec) -> Sequence[str]:
    """Return the frame's column names. If they are a range index, infer them from its rows."""
    names = source.column_names
    if is_range_index_header(names) and not spec.has_signature(names):
        candidates = (
            row if spec.has_signature(row) else match_column_order(row, spec)
            for row in source.preview_rows
        )
        names = next(filter(None, candidates), names)
    return spec.strip_header_prefix(names)
