"""The evidence store: tables that are written in one pass and then read by partition."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher
from idskit.alerts.fields import ALERT_FIELD_DTYPES
from idskit.analysis import names, partitioning
from idskit.analysis.enrichment import EXCLUDED_TABLE, Enricher
from idskit.analysis.flow_table import FLOW_SCHEMA, TCP
from idskit.analysis.networks import InternalNetworks, infer_internal_networks
from idskit.analysis.partitioning import Partitioner
from idskit.analysis.spool import NO_SPILLING, SpillDirectory, Spool
from idskit.contracts.evidence import Evidence
from idskit.contracts.loader import ROW
from idskit.flows.records.application import RECORD_SCHEMAS
from idskit.utils.frames import copy_string_buffers

TABLE_NAMES = ("flows", *RECORD_SCHEMAS)
# What ranking and reports read after the analyzers have run.
STORED_FLOW_COLUMNS = (
    *("file", "row", *ALERT_FIELD_DTYPES, "bytes", "channel", "name", "domain"),
    *("src_packets", "has_syn", "is_failed", "is_src_internal", "is_dst_internal"),
)
MIN_SAMPLED_ROW_COUNT = 50_000  # smaller evidence is its own sample
MIN_REPLY_FRACTION = 0.2  # of flows that are bidirectional, on a sensor that sees both directions
MIN_REPLY_SAMPLE_COUNT = 5

Partition = dict[str, Spool]  # by table
# Receives a partition's tables as they were read, and as `Enricher.enrich_tables` returns them.
PartitionObserver = Callable[[Mapping[str, pl.DataFrame], Mapping[str, pl.DataFrame]], None]


@dataclass
class EvidenceSummary:
    """What the evidence holds. The counts are final once all partitions have been read."""

    row_counts: dict[str, int]  # by table, as read
    span_seconds: float
    internal_networks: InternalNetworks
    has_replies: bool
    split_hosts: list[str]  # analyzed in parts, having more rows than a partition holds
    excluded_counts: Counter[str] = field(default_factory=Counter)  # flows, by cause
    suppressed_counts: Counter[str] = field(default_factory=Counter)  # by allow list rule
    direction_counts: Counter[str] = field(default_factory=Counter)  # of the analyzed flows

    def count_flows(self, flows: pl.DataFrame, excluded: pl.DataFrame) -> None:
        """Add one partition's flows to the counts."""
        self.direction_counts.update(_count_directions(flows))
        self.excluded_counts.update(dict(excluded["cause"].value_counts().rows()))


class EvidenceStore:
    """Call `add_flows` and `add_records`, then `finalize_tables`, and then read partitions."""

    def __init__(
        self, directory: SpillDirectory, on_partition: PartitionObserver | None = None
    ) -> None:
        self._directory, self._on_partition = directory, on_partition
        self._tables: dict[str, Spool] = {}
        self.delete_rows()

    def delete_rows(self) -> None:
        """Make every table empty."""
        for spool in self._tables.values():
            spool.delete_rows()
        empty = {"flows": FLOW_SCHEMA.to_frame()} | {
            table: _convert_records(table, schema.to_frame())
            for table, schema in RECORD_SCHEMAS.items()
        }
        self._tables = {
            table: Spool(self._directory, _add_file(rows, 0), NO_SPILLING)
            for table, rows in empty.items()
        }
        self._samples = {table: [spool.empty] for table, spool in self._tables.items()}
        self._time_bounds: list[int] = []  # microseconds since 1970
        self.fields: dict[str, set[str]] = {table: set() for table in TABLE_NAMES}  # not all null
        self._partitions: list[Partition] = []
        self._is_on_disk = False

    def add_flows(self, flows: pl.DataFrame, file_indices: np.ndarray) -> None:
        """Add flows with `FLOW_SCHEMA`. `file_indices` has the index of each flow's file."""
        self._add_rows("flows", flows.hstack([pl.Series("file", file_indices, pl.UInt32)]))

    def add_records(self, table: str, records: pl.DataFrame, file_index: int) -> None:
        """Add application records with the schema `RECORD_SCHEMAS[table]`."""
        records = _convert_records(table, records).drop_nulls(["src", "dst"])
        self._add_rows(table, _add_file(records, file_index))

    def _add_rows(self, table: str, rows: pl.DataFrame) -> None:
        self.fields[table].update(column.name for column in rows if column.null_count() < len(rows))
        if len(starts := rows["start"].to_physical().drop_nulls()):
            bounds = [*self._time_bounds, starts.min(), starts.max()]
            self._time_bounds = [min(bounds), max(bounds)]  # type: ignore[type-var, list-item]
        self._samples[table].append(copy_string_buffers(partitioning.sample_rows(rows)))
        self._tables[table].append_rows(rows)
        if (
            sum(self.row_counts.values()) > partitioning.get_max_memory_rows()
            and not self._is_on_disk
        ):
            self._is_on_disk = True
            for spool in self._tables.values():
                spool.spill_rows(partitioning.MAX_PARTITION_ROWS)

    def finalize_tables(
        self, declared_networks: Sequence[str], allowlist: AllowlistMatcher | None
    ) -> EvidenceSummary:
        """Partition the tables by source, and return what they hold."""
        row_counts = self.row_counts
        sample = self._get_flow_sample()
        inferred = [] if declared_networks else infer_internal_networks(sample)
        networks = InternalNetworks(list(declared_networks), inferred)
        samples = (rows for frames in self._samples.values() for rows in frames)
        partitioner = Partitioner("src", sum(row_counts.values()), samples)
        span_seconds = (max(self._time_bounds, default=0) - min(self._time_bounds, default=0)) / 1e6
        self.summary = EvidenceSummary(
            row_counts, span_seconds, networks, _has_replies(sample), partitioner.split_hosts
        )
        address_names = names.build_address_names(self._read_address_names())
        self._enricher = Enricher(
            networks.build_network_set(), address_names, self.summary.has_replies, allowlist
        )
        if self.has_names:
            for table in ("flows", "dns", "http"):
                self.fields[table].update(names.NAME_DTYPES if row_counts[table] else ())
        self._partitions = [dict(self._tables)]
        if partitioner.partition_count > 1:
            self._partitions = [{} for _ in range(partitioner.partition_count)]
            for table, spool in self._tables.items():
                parts = Spool.split_spools(
                    [spool], spool.empty.columns, partitioner.index, partitioner.partition_count
                )
                spool.delete_rows()
                for partition, part in zip(self._partitions, parts, strict=True):
                    partition[table] = part
        return self.summary

    @property
    def has_names(self) -> bool:
        """Whether any DNS, HTTP or TLS record has a name."""
        return any("name" in self.fields[table] for table in names.NAME_COLUMNS)

    @property
    def first_start_time(self) -> datetime | None:
        """The earliest start time in any table."""
        return (
            datetime.fromtimestamp(self._time_bounds[0] / 1e6, UTC) if self._time_bounds else None
        )

    @property
    def row_counts(self) -> dict[str, int]:
        """The rows added to each table."""
        return {table: spool.row_count for table, spool in self._tables.items()}

    @property
    def partition_count(self) -> int:
        """The number of partitions by source."""
        return len(self._partitions)

    def enrich_partitions(self, kept_flow_columns: Collection[str] = ()) -> Iterator[Evidence]:
        """Yield each partition by source, and store it in that form. Call this once.

        Of the flows, it stores only `STORED_FLOW_COLUMNS` and `kept_flow_columns`.
        """
        max_buffered_rows = 0 if self._is_on_disk else NO_SPILLING
        for partition in self._partitions:
            raw_tables = {table: spool.read_rows() for table, spool in partition.items()}
            tables, suppressed_counts = self._enricher.enrich_tables(raw_tables)
            if self._on_partition:
                self._on_partition(raw_tables, tables)
            del raw_tables  # the generator would keep it while the analyzers run
            for spool in partition.values():
                spool.delete_rows()
            for table, rows in tables.items():
                if table == "flows":
                    kept = {*STORED_FLOW_COLUMNS, *kept_flow_columns}
                    rows = rows.select(name for name in rows.columns if name in kept)
                partition[table] = Spool(self._directory, rows.clear(), max_buffered_rows)
                partition[table].append_rows(rows)
            self.summary.suppressed_counts.update(suppressed_counts)
            self.summary.count_flows(tables["flows"], tables.pop(EXCLUDED_TABLE))
            yield Evidence(**tables, span_seconds=self.summary.span_seconds)

    def read_partitions(
        self, table: str, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield an enriched table's rows, one partition by source at a time."""
        return (partition[table].read_rows(columns) for partition in self._partitions)

    def partition_by_destination(self, table: str, columns: Sequence[str]) -> Iterator[Evidence]:
        """Yield partitions by destination, in which only `columns` of `table` have rows."""
        empty = {name: self._partitions[0][name].empty for name in TABLE_NAMES}
        partitioner = Partitioner("dst", self.summary.row_counts[table], self._samples[table])
        spools = [partition[table] for partition in self._partitions]
        if self.partition_count > 1:
            spools = Spool.split_spools(
                spools, columns, partitioner.index, partitioner.partition_count
            )
        for spool in spools:
            rows = spool.read_rows(columns)
            yield Evidence(**empty | {table: rows}, span_seconds=self.summary.span_seconds)

    def _get_flow_sample(self) -> pl.DataFrame:
        flows = self._tables["flows"]
        is_small = flows.row_count < MIN_SAMPLED_ROW_COUNT
        return flows.read_rows() if is_small else pl.concat(self._samples["flows"])

    def read_dns_answers(self) -> Iterator[pl.DataFrame]:
        """Yield the `src`, `name` and answered `address` of lookups, before `finalize_tables`."""
        for chunk in self._tables["dns"].read_chunks(["src", "name", "answers"]):
            answers = chunk.explode("answers").rename({"answers": "address"})
            yield answers.filter(pl.col("address").str.contains(names.ADDRESS_PATTERN))

    def _read_address_names(self) -> Iterator[pl.DataFrame]:
        """Yield addresses with the names that resolved to them, or that they served."""
        for answers in self.read_dns_answers():
            yield answers.select(dst="address", name="name")
        for table in ("http", "tls"):
            yield from self._tables[table].read_chunks(["dst", "name"])


@contextmanager
def open_evidence_store(on_partition: PartitionObserver | None = None) -> Iterator[EvidenceStore]:
    """Yield an empty store, whose files are removed on exit."""
    with SpillDirectory() as directory:
        yield EvidenceStore(directory, on_partition)


def _add_file(rows: pl.DataFrame, file_index: int) -> pl.DataFrame:
    return rows.with_columns(file=pl.lit(file_index, pl.UInt32))


def _convert_records(table: str, records: pl.DataFrame) -> pl.DataFrame:
    records = records.rename({ROW: "row"}).cast({"protocol": FLOW_SCHEMA["protocol"]}, strict=False)
    if column := names.NAME_COLUMNS.get(table):
        named = records.lazy().with_columns(name=names.normalize_name(pl.col(column)))
        return named.drop(column).collect(engine="in-memory")  # lazy, to compute the name once
    return records


def _has_replies(flows: pl.DataFrame) -> bool:
    """Return false if few flows are bidirectional, even among TCP flows that carry payload.

    Either set suffices: probes may be unanswered, and a few sessions may be unrepresentative.
    """
    sessions = flows.filter(pl.col("protocol") == TCP, ~pl.col("is_failed"))
    is_bidirectional = (pl.col("src_packets") > 0) & (pl.col("dst_packets") > 0)
    return len(sessions) < MIN_REPLY_SAMPLE_COUNT or any(
        rows.select(is_bidirectional.sum()).item() >= MIN_REPLY_FRACTION * len(rows)
        for rows in (sessions, flows)
    )


def _count_directions(flows: pl.DataFrame) -> dict[str, int]:
    src, dst = flows["is_src_internal"], flows["is_dst_internal"]
    masks = {
        "outbound": src & ~dst,
        "inbound": ~src & dst,
        "internal": src & dst,
        "external": ~src & ~dst,
    }
    return {direction: int(mask.sum()) for direction, mask in masks.items()}
