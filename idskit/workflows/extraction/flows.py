"""Extraction of flows as common flow records: a host's, or those at an incident's row numbers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import polars as pl

from idskit.alerts.community_id import compute_community_ids
from idskit.alerts.fields import ALERT_FIELD_DTYPES
from idskit.alerts.row_output import RowOutput
from idskit.alerts.schema import FLOW_IDENTITY_DTYPES
from idskit.analysis.host.selection import HostSelector
from idskit.contracts.loader import ROW, ReadOptions
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.input_file import InputFile, RecordView
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records import common
from idskit.flows.records.labels import LabelNormalizer
from idskit.workflows.extraction.sources import SearchedSources

FLOW_TABLE = "flows"
EXTRACTED_SCHEMA = pl.Schema(
    {"file": pl.String(), "row": pl.Int64(), "table": pl.String()}
    | FLOW_IDENTITY_DTYPES
    | {column.name: ALERT_FIELD_DTYPES.get(column.name, pl.Int64()) for column in common.COLUMNS}
    | {"name": pl.String(), "community_id": pl.String()}
)


class FlowExtractor:
    """Writes rows with EXTRACTED_SCHEMA, and counts them in `sources`."""

    def __init__(self, sources: SearchedSources, output: RowOutput) -> None:
        self._sources, self._output = sources, output
        self._index_parts: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)  # by file

    def add_incident_rows(self, table: str, rows: pl.DataFrame) -> None:
        """Write application records at once, and index flows for `write_indexed_flows`.

        `rows` have `file` and `row`, and may have `name`. Neither the evidence store nor an alert
        has all fields of a flow, so those are read from the file again.
        """
        name = pl.col("name") if "name" in rows else pl.lit(None, pl.String)
        for (file_name,), part in rows.group_by("file", maintain_order=True):
            if table == FLOW_TABLE:
                self._index_parts[file_name].append(
                    part.select("row", name=name.cast(pl.Categorical))
                )
            else:
                self._write_table_rows(file_name, table, part.sort("row"))
                self._sources.notes.append(
                    f"The incident consists of {table} records, so those are written. "
                    "They have no packet or byte counts."
                )

    def write_indexed_flows(self, options: ReadOptions, merges_biflows: bool) -> None:
        """Read the files that hold the indexed flows, and write those flows."""
        self._sources.open_inputs(options)
        for name, file in self._sources.iterate_files():
            if name in self._index_parts:
                index = pl.concat(self._index_parts.pop(name)).sort("row")
                for flows in self._read_flows(file, options, merges_biflows):
                    is_in_batch = pl.col("row").is_between(flows["row"].min(), flows["row"].max())
                    selected = flows.join(index.filter(is_in_batch), "row", maintain_order="left")
                    self._write_table_rows(name, FLOW_TABLE, selected)
            elif self._sources.counts[name]:
                self._sources.record_file(file)
        self._sources.check_not_empty("flow", "of the incident could be read again")

    def write_host_flows(self, address: str, time_range: TimeRange, options: ReadOptions) -> None:
        """Write the distinct flows from and to `address` that start within `time_range`."""
        self._sources.open_inputs(options).read_distinct_flows(
            partial(self._write_host_pass, address, time_range, options)
        )
        self._sources.check_not_empty("flow", f"is from or to {address}")

    def _write_host_pass(self, address: str, time_range: TimeRange, options: ReadOptions) -> None:
        self._output.discard_rows()
        self._sources.clear_statistics()
        selector = HostSelector(address)
        for name, file in self._sources.iterate_files():
            if {"src", "dst"} & file.table.common.keys():
                time_range.restrict_file(file)
                for flows in self._read_flows(file, options, merges_biflows=True):
                    self._write_table_rows(
                        name, FLOW_TABLE, flows.filter(selector.match_rows(flows))
                    )
            elif not file.table.record_tables:
                self._sources.notes.append(f"{name} has no addresses, so it was not searched.")

    def _read_flows(
        self, file: InputFile, options: ReadOptions, merges_biflows: bool
    ) -> Iterator[pl.DataFrame]:
        batches = _read_common_fields(file, LabelNormalizer(options.benign), merges_biflows)
        return self._sources.track_batches(file, batches)

    def _write_table_rows(self, file_name: str, table: str, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self._sources.counts[file_name] += len(rows)
        rows = rows.with_columns(file=pl.lit(file_name), table=pl.lit(table))
        rows = rows.select(
            (pl.col(name) if name in rows else pl.lit(None)).cast(dtype, strict=False).alias(name)
            for name, dtype in EXTRACTED_SCHEMA.items()
        )
        self._output.write_rows(rows.with_columns(community_id=compute_community_ids(rows)))


def _read_common_fields(
    file: InputFile, label_normalizer: LabelNormalizer, merges_biflows: bool
) -> Iterator[pl.DataFrame]:
    """Yield batches with `row` and the file's common fields.

    With `merges_biflows`, two unidirectional records are one row, as analyzers count them.
    """
    fields = [column.name for column in file.get_columns("common")]
    view: RecordView = "common"
    if file.can_merge_biflows and not merges_biflows:
        view, fields = "native", [name for name in fields if not name.startswith("dst_")]
    if not merges_biflows:  # a model scores a row with malformed values in columns that it ignores
        file.table.required_columns.add(ROW)
    for batch in file.read_batches(view, [], label_normalizer, fields):
        frame = batch.frame
        if IS_REPLY_COLUMN in frame:
            frame = frame.filter(~pl.col(IS_REPLY_COLUMN))
        yield pl.DataFrame(
            [frame[ROW].alias("row"), *(frame[f"#{name}"].alias(name) for name in fields)]
        )
