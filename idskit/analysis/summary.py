"""Totals of the traffic behind each activity, gathered one partition at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from idskit.alerts.fields import ALERT_FIELD_DTYPES, swap_reversed_endpoints
from idskit.alerts.incidents.traffic import (
    LISTED_COLUMNS,
    MAX_LISTED_VALUE_COUNT,
    SKETCH_SIZE,
    SKETCHED_COLUMNS,
    DistinctValueSketch,
    TrafficSummary,
)
from idskit.analysis.findings import match_findings
from idskit.contracts.behavior import LEAD_SCORE
from idskit.utils.frames import copy_string_buffers

ROW_COLUMNS = ("file", "row", *ALERT_FIELD_DTYPES, "bytes")
EXAMPLE_ORDER = ("start", "file", "row")


@dataclass
class ActivityTraffic:
    """The rows behind one activity."""

    summary: TrafficSummary
    example: pl.DataFrame  # the earliest row, with `ROW_COLUMNS`

    def merge_traffic(self, other: ActivityTraffic) -> None:
        """Add the rows of another partition."""
        self.summary.merge_summary(other.summary)
        both = pl.concat([self.example, other.example], how="vertical_relaxed")
        self.example = both.sort(EXAMPLE_ORDER, nulls_last=True).head(1)


def assign_rows(
    rows: pl.DataFrame, findings: pl.DataFrame, scores: Sequence[float]
) -> pl.DataFrame:
    """Return `index` into `rows`, `incident`, `is_reversed` and `is_lead` for each match.

    They are sorted by `index`. A row may be in several leads, but in an incident of low
    severity only if it is in no lead.
    """
    lead_count = sum(score >= LEAD_SCORE for score in scores)
    tagged = findings.with_columns(
        tag=2 * pl.col("incident") + pl.col("is_reversed").fill_null(False)
    )
    matches = match_findings(rows, tagged, "tag")
    # Sorting one integer is several times faster than hashing two.
    pairs = (
        (matches["index"].cast(pl.UInt64) * 2**32 + matches["tag"])
        .sort()
        .unique(maintain_order=True)
    )
    tag = (pl.col("index") % 2**32).cast(pl.UInt32)
    matches = pairs.to_frame().select(
        index=(pl.col("index") // 2**32).cast(pl.UInt32),
        incident=tag // 2,
        is_reversed=tag % 2 == 1,
        is_lead=tag // 2 < lead_count,
    )
    # Leads have the lowest indices, so a row's first match is a lead if any is.
    is_first = pl.col("index").ne_missing(pl.col("index").shift())
    return matches.filter(pl.col("is_lead") | ~pl.when(is_first).then("is_lead").forward_fill())


def select_row_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `ROW_COLUMNS` of any table, with null for those that it lacks."""
    dtypes = ALERT_FIELD_DTYPES | {"bytes": pl.Float64()}
    return rows.select(
        "file",
        "row",
        *(
            (pl.col(name) if name in rows else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in dtypes.items()
        ),
    )


def gather_matches(rows: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """Return what summaries need of the matched rows, with the attacker as `src`."""
    columns = [
        name
        for name in (*SKETCHED_COLUMNS, *LISTED_COLUMNS, "start", "duration", "bytes", "name")
        if name in rows
    ]
    gathered = rows.select(columns)[matches["index"]].hstack(matches)
    if "query_type" in rows:  # a tunnel's names are its data
        gathered = gathered.with_columns(name=pl.coalesce(rows["domain"][matches["index"]], "name"))
    gathered = swap_reversed_endpoints(gathered)
    missing = (name for name in ("duration", "bytes") if name not in rows)
    return gathered.with_columns(
        pl.lit(0.0 if name == "duration" else None, pl.Float64).alias(name) for name in missing
    )


def summarize_matches(
    rows: pl.DataFrame, gathered: pl.DataFrame
) -> Iterator[tuple[int, ActivityTraffic]]:
    """Yield each incident's index and traffic, from the result of `gather_matches`."""
    seconds = pl.col("start").dt.epoch("us") / 1e6
    totals = (
        gathered.with_columns(seconds=seconds, end=seconds + pl.col("duration"))
        .group_by("incident")
        .agg(
            flow_count=pl.len(),
            byte_count=pl.when(pl.count("bytes") > 0).then(pl.sum("bytes")),
            first_start_time=pl.min("seconds"),
            last_start_time=pl.max("seconds"),
            end_time=pl.max("end"),
            min_port=pl.min("dport"),
            max_port=pl.max("dport"),
        )
    )
    # Source ports matter only to the filter of a small incident.
    small = totals.filter(pl.col("flow_count") <= MAX_LISTED_VALUE_COUNT)["incident"].implode()
    values = {
        name: _count_values(
            gathered.filter(pl.col("incident").is_in(small)) if name == "sport" else gathered, name
        )
        for name in (*SKETCHED_COLUMNS, *LISTED_COLUMNS, "name")
    }
    earliest = gathered.join(totals.select("incident", "first_start_time"), "incident").filter(
        seconds.eq_missing(pl.col("first_start_time"))
    )
    examples = select_row_columns(rows[earliest["index"]]).with_columns(
        incident=earliest["incident"]
    )
    examples_by_incident = (
        examples.sort(EXAMPLE_ORDER)
        .unique("incident", keep="first")
        .partition_by("incident", as_dict=True, include_key=False)
    )
    no_values = DistinctValueSketch(0, [], pl.Series(dtype=pl.UInt64).to_numpy())
    for total in totals.iter_rows(named=True):
        incident = total.pop("incident")
        sketches = {
            name: DistinctValueSketch(**vars(by_incident.get(incident, no_values)))
            for name, by_incident in values.items()
        }
        listed: dict[str, list[Any]] = {
            name: sketches.pop(name).first_values for name in (*LISTED_COLUMNS, "name")
        }
        summary = TrafficSummary(**total, sketches=sketches, listed_values=listed)
        yield (
            incident,
            ActivityTraffic(summary, copy_string_buffers(examples_by_incident[incident,])),
        )


def _count_values(gathered: pl.DataFrame, name: str) -> dict[int, DistinctValueSketch]:
    """Return each incident's distinct values of a column, the most frequent first."""
    # Strings are gathered only for the listed values: a flood has as many sources as rows.
    values = (
        gathered.select("incident", hash=pl.col(name).hash())
        .with_row_index()
        .filter(gathered[name].is_not_null())
    )
    counts = (
        values.group_by(key=pl.col("hash") + pl.col("incident"))
        .agg(pl.first("incident", "hash", "index"), pl.len())
        .group_by("incident")
        .agg(
            distinct_count=pl.len(),
            indices=pl.col("index").top_k_by(["len", "hash"], MAX_LISTED_VALUE_COUNT + 1),
            min_hashes=pl.col("hash").bottom_k(SKETCH_SIZE).sort(),
        )
    )
    return {
        incident: DistinctValueSketch(
            count, gathered[name][indices].to_list(), hashes.to_numpy().copy()
        )
        for incident, count, indices, hashes in zip(*counts, strict=True)
    }
