"""Running one analyzer on rows or files, through the evidence store that `score` uses."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from idskit.analysis.declaration import check_declaration
from idskit.analysis.findings import collect_raw_findings
from idskit.analysis.flow_table import FLOW_SCHEMA, SOURCE_FIELDS, convert_flows
from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.networks import parse_networks
from idskit.analysis.runner import list_destination_columns
from idskit.analysis.selection import assess_coverage
from idskit.analysis.store import TABLE_NAMES, EvidenceStore, open_evidence_store
from idskit.contracts.analyzer import SELECTOR_COLUMNS, Analyzer
from idskit.contracts.errors import InputError, create_unknown_name_error
from idskit.contracts.evidence import Evidence
from idskit.contracts.loader import ROW, ReadOptions
from idskit.contracts.progress import ignore_progress
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records.application import RECORD_SCHEMAS

InputRows = Sequence[Mapping[str, Any]]
INPUT_SCHEMAS = {
    "flows": pl.Schema(
        {ROW: pl.Int64()} | {name: FLOW_SCHEMA.get(name, pl.Float64()) for name in SOURCE_FIELDS}
    ),
    **RECORD_SCHEMAS,
}


def run_analyzer(
    analyzer: Analyzer,
    *paths: str | Path,
    internal_networks: Sequence[str] = (),
    **tables: InputRows,
) -> pl.DataFrame:
    """Return the findings of `analyzer`, before ranking and with the highest score first.

    The evidence is the files at `paths` and the rows in `tables`. A row of `flows` has fields of
    the common flow record, and any other has fields of `RECORD_SCHEMAS`. Raise `InputError` if
    `score` would skip the analyzer on this evidence.
    """
    check_declaration(type(analyzer))
    name = type(analyzer).__name__
    with open_evidence_store() as store:
        reader = EvidenceReader(store, TimeRange())
        if paths:
            reader.read_inputs(list(map(str, paths)), ReadOptions(), ignore_progress)
        add_input_rows(store, tables, len(reader.read_stats))
        summary = store.finalize_tables(parse_networks(internal_networks), None)
        coverage = assess_coverage(name, analyzer, store.fields, summary.span_seconds)
        if coverage.status == "skipped":
            raise InputError(f"{name} cannot run: {coverage.reason}.")
        frames = [
            collect_raw_findings(analyzer, part) for part in _read_partitions(store, analyzer)
        ]
    findings = pl.concat(frames, how="diagonal_relaxed")
    order = ["score", *(column for column in SELECTOR_COLUMNS if column in findings)]
    return findings.sort(order, descending=[column == "score" for column in order], nulls_last=True)


def add_input_rows(store: EvidenceStore, tables: Mapping[str, InputRows], file_index: int) -> None:
    """Add the rows of each table to `store`, converted as a loader's are."""
    for table, rows in tables.items():
        if table not in TABLE_NAMES:
            raise create_unknown_name_error("table", table, TABLE_NAMES)
        if not rows:
            continue
        frame = _build_input_frame(table, rows)
        if table == "flows":
            # `convert_flows` estimates payload bytes only if their columns are absent.
            present = frame.select(column for column in frame if column.count())
            file_indices = np.full(len(present), file_index)
            store.add_flows(convert_flows(present, is_unidirectional=False), file_indices)
        else:
            store.add_records(table, frame, file_index)


def _read_partitions(store: EvidenceStore, analyzer: Analyzer) -> Iterator[Evidence]:
    for partition in store.enrich_partitions(analyzer.required_fields):
        if analyzer.partition_key == "src":
            yield partition
    if analyzer.partition_key != "src":
        yield from store.partition_by_destination(
            analyzer.table, list_destination_columns(analyzer)
        )


def _build_input_frame(table: str, rows: InputRows) -> pl.DataFrame:
    schema = INPUT_SCHEMAS[table]
    records = []
    for number, row in enumerate(rows, 1):
        if unknown_fields := row.keys() - schema.keys():
            raise create_unknown_name_error(f"{table} field", min(unknown_fields), schema)
        if not (row.get("src") and row.get("dst")):
            raise InputError(f"Row {number} of {table} needs src and dst.")
        start = row.get("start")
        if isinstance(start, int | float):
            start = datetime.fromtimestamp(start, UTC)
        records.append({**row, ROW: number, "start": start})
    return pl.DataFrame(records, schema)
