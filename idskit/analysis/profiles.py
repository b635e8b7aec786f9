"""The plot data of each activity, gathered one partition at a time."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from idskit.alerts.behaviors import MIN_INTERVAL_SECONDS
from idskit.alerts.incidents.profile import TrafficProfile, build_profiles
from idskit.analysis.findings import match_findings
from idskit.analysis.store import EvidenceStore
from idskit.analysis.summary import gather_matches
from idskit.contracts.analyzer import Analyzer

SIDE_COLUMNS = ("is_src_internal", "is_dst_internal")
INTERVAL_KEYS = {
    "source_interval": ("incident", "src"),
    "channel_interval": ("incident", "src", "dst", "dport"),
}


def build_activity_profiles(
    rows: pl.DataFrame, gathered: pl.DataFrame, periodic_incidents: Collection[int]
) -> list[TrafficProfile]:
    """Return a profile for each incident index, given the result of `gather_matches` on `rows`.

    Intervals need a sort, so only `periodic_incidents` have them.
    """
    if gathered.is_empty():
        return []
    details = rows.select(
        *(name for name in (*SIDE_COLUMNS, "src_packets", "is_failed") if name in rows),
        "row",
        *([pl.col("name").str.len_bytes().alias("name_length")] if "query_type" in rows else []),
    )[gathered["index"]]
    profiled = gathered.hstack(details).with_columns(
        seconds=pl.col("start").dt.epoch("us") / 1e6,
        # Not the file's index, which depends on the order of the arguments.
        key=(pl.col("start").dt.epoch("us").fill_null(0) + pl.col("row") * 2**20).hash(),
    )
    if gathered["is_reversed"].any():
        profiled = profiled.with_columns(
            pl.when("is_reversed").then(other).otherwise(name).alias(name)
            for name, other in (SIDE_COLUMNS, SIDE_COLUMNS[::-1])
            if name in rows
        )
    if periodic_incidents:
        profiled = _add_intervals(profiled, periodic_incidents)
    incidents = profiled["incident"].to_numpy().astype(np.intp)
    return build_profiles(profiled, incidents, int(incidents.max()) + 1)


def build_request_profiles(
    store: EvidenceStore, findings: pl.DataFrame, analyzers: Mapping[int, Analyzer]
) -> dict[int, TrafficProfile]:
    """Return profiles of the requests inside long flows, by incident index.

    An analyzer that times such requests reads them from its `alternative_tables`. The one with
    the most rows of an incident is used.
    """
    largest: dict[int, TrafficProfile] = {}
    for table in sorted({name for item in analyzers.values() for name in item.alternative_tables}):
        indices = [index for index, item in analyzers.items() if table in item.alternative_tables]
        selectors = findings.filter(pl.col("incident").is_in(indices))
        profiles: dict[int, TrafficProfile] = {}
        for rows in store.read_partitions(table):
            matches = match_findings(rows, selectors, "incident").unique()
            gathered = gather_matches(rows, matches.with_columns(is_reversed=False))
            for index, profile in enumerate(build_activity_profiles(rows, gathered, indices)):
                if index in profiles:
                    profiles[index].merge_profile(profile)
                elif len(profile.sample):
                    profiles[index] = profile
        largest |= {
            index: profile
            for index, profile in profiles.items()
            if index not in largest or profile.row_counts.sum() > largest[index].row_counts.sum()
        }
    return largest


def _add_intervals(rows: pl.DataFrame, incidents: Collection[int]) -> pl.DataFrame:
    """Return `rows` with the seconds since the previous call, on the first row of each call."""
    events = (
        rows.lazy()
        .with_row_index("position")
        .filter(pl.col("incident").is_in(list(incidents)), pl.col("seconds").is_not_null())
        .select(
            "position",
            "seconds",
            **{name: pl.struct(key).hash() for name, key in INTERVAL_KEYS.items()},
        )
        .collect(engine="in-memory")
    )
    for name in INTERVAL_KEYS:
        interval = pl.when(pl.col(name) == pl.col(name).shift()).then(pl.col("seconds").diff())
        calls = (
            events.sort(name, "seconds")
            .filter((interval > MIN_INTERVAL_SECONDS).fill_null(True))
            .select("position", interval=interval)
        )
        intervals = np.full(len(rows), np.nan)
        intervals[calls["position"].to_numpy()] = calls["interval"].to_numpy()
        rows = rows.with_columns(pl.Series(name, intervals))
    return rows
