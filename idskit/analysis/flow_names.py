"""The names of flows, for passes that read flows alone, such as a model's or training's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.store import open_evidence_store
from idskit.contracts.errors import InputError
from idskit.contracts.evidence import Evidence
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback
from idskit.flows.inputs.discovery import Input
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.utils.frames import copy_string_buffers

NO_NAMES_CAUSE = "the evidence has no DNS, HTTP or TLS records"
TIME_MARGIN = timedelta(seconds=1)  # exporters round timestamps
NAMED_FLOW_SCHEMA = pl.Schema(
    {"connection": pl.UInt64(), "begin": UTC_DTYPE, "end": UTC_DTYPE, "name": pl.String()}
)

# The same for both directions.
_connection = (
    pl.struct(host="src", port=pl.col("sport").cast(pl.Int32, strict=False)).hash()
    + pl.struct(host="dst", port=pl.col("dport").cast(pl.Int32, strict=False)).hash()
).alias("connection")


@dataclass(frozen=True)
class FlowNames:
    """The periods in which some connections had a name."""

    table: pl.DataFrame  # with `NAMED_FLOW_SCHEMA`, sorted by `begin`
    missing_cause: str = ""  # why no flow has a name

    def add_names(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Return `flows`, which have endpoints and `start`, with a `name` or null."""
        named = _join_periods(flows, self.table).filter(pl.col("start") <= pl.col("end"))
        names = pl.Series("name", [None], pl.String).new_from_index(0, len(flows))
        return flows.with_columns(names.scatter(named["index"], named["name"]))


def read_flow_names(
    paths: Sequence[Input],
    options: ReadOptions,
    is_relevant: Callable[[pl.Series], pl.Series],
    progress: ProgressCallback,
) -> FlowNames:
    """Read `paths`, and return the names that analyzers see, where `is_relevant` is true.

    This is a pass of its own, so `paths` must come from `make_pipes_replayable`.
    """
    frames = [NAMED_FLOW_SCHEMA.to_frame()]
    with open_evidence_store() as store:
        try:
            EvidenceReader(store, TimeRange()).read_inputs(paths, options, progress)
        except InputError as error:  # such as flows without addresses, which a model can score
            return FlowNames(frames[0], str(error).partition(", which analyzers")[0].rstrip("."))
        if not store.has_names:
            return FlowNames(frames[0], NO_NAMES_CAUSE)
        store.finalize_tables([], None)
        for evidence in store.enrich_partitions():
            named = _list_named_flows(evidence)
            frames.append(copy_string_buffers(named.filter(is_relevant(named["name"]))))
    return FlowNames(pl.concat(frames).sort("begin", "end", "name"))


def _list_named_flows(evidence: Evidence) -> pl.DataFrame:
    """Return the flows with a name. That of a DNS flow is a query for its most frequent domain."""
    seconds = pl.col("duration").cast(pl.Float64).fill_null(0)
    flows = evidence.flows.select(
        _connection,
        begin=pl.col("start") - TIME_MARGIN,
        end=pl.col("start") + pl.duration(microseconds=seconds * 1e6) + TIME_MARGIN,
        name="name",
    ).with_row_index("flow")
    dns = evidence.dns.drop_nulls("name")
    queries = _join_periods(dns, flows.drop("name").drop_nulls().sort("begin", "end"))
    query_names = (
        queries.select("flow")
        .hstack(dns.select("name", "domain")[queries["index"]])
        .drop_nulls("flow")
        .group_by("flow", "domain")
        .agg(pl.len(), pl.min("name"))
        .sort("len", "name", descending=[True, False])
        .unique("flow", keep="first")
    )
    return flows.update(query_names.select("flow", "name"), "flow").drop("flow").drop_nulls()


def _join_periods(rows: pl.DataFrame, periods: pl.DataFrame) -> pl.DataFrame:
    """Return `index` and `start` of each row, with the last period that its connection began."""
    keys = rows.select(_connection, "start").with_row_index().drop_nulls()
    periods = periods.filter(pl.col("connection").is_in(keys["connection"].implode()))
    keys = keys.filter(pl.col("connection").is_in(periods["connection"].implode()))
    return keys.sort("start").join_asof(
        periods, left_on="start", right_on="begin", by="connection", check_sortedness=False
    )
