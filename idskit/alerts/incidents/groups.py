"""Bounded-size, mergeable summaries of alert groups."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from idskit.alerts.behaviors import MIN_INTERVAL_SECONDS, match_periodic_intervals
from idskit.alerts.incidents.patterns import AlertPattern
from idskit.alerts.incidents.profile import build_profiles
from idskit.alerts.incidents.row_sample import MAX_KEY
from idskit.alerts.incidents.traffic import (
    LISTED_COLUMNS,
    MAX_LISTED_VALUE_COUNT,
    SKETCH_SIZE,
    SKETCHED_COLUMNS,
    DistinctValueSketch,
    TrafficSummary,
)

GROUP_KEY_COLUMNS = ("pattern", "key", "episode")


@dataclass
class AlertGroup(TrafficSummary):
    """Aggregate statistics of the alerts in one episode of a pattern."""

    pattern: AlertPattern
    key: int
    idle_timeout: float  # seconds; a longer gap between alerts ends the group
    reply_count: int  # unidirectional records in the reverse direction
    total_score: float
    verdict_counts: Counter[int]
    total_duration: float  # seconds
    interval_count: int  # intervals between consecutive flows to the same service
    periodic_interval_count: int
    period: float | None  # median interval in seconds
    top_alert_key: tuple[float, int]  # the highest score, and that alert's negated `order`
    parts: list[int]  # the lowest `order` in each of the groups that were merged into this one
    unprofiled_parts: list[int]  # those of `parts` whose alerts are not in `profile` yet

    FIELD_REDUCERS: ClassVar[Mapping[str, Callable[[Any, Any], Any]]] = {
        **TrafficSummary.FIELD_REDUCERS,
        **dict.fromkeys(("reply_count", "total_score", "total_duration"), add),
        **dict.fromkeys(("interval_count", "periodic_interval_count"), add),
        **dict.fromkeys(("idle_timeout", "top_alert_key"), max),
    }

    def is_within_idle_timeout(self, later: Self) -> bool:
        """Return whether `later` starts within either group's idle timeout of the last flow."""
        if self.last_start_time is None or later.first_start_time is None:
            return True
        return later.first_start_time - self.last_start_time <= max(
            self.idle_timeout, later.idle_timeout
        )

    def merge_group(self, other: Self) -> None:
        """Merge the statistics of `other` into this group."""
        if other.interval_count > self.interval_count:
            self.period = other.period
        self.verdict_counts.update(other.verdict_counts)
        self.parts += other.parts
        self.unprofiled_parts += other.unprofiled_parts
        self.merge_summary(other)


def add_group_columns(alerts: pl.DataFrame) -> pl.DataFrame:
    """Return `alerts` with `group_hash`, `interval` and `part`, the lowest `order` of the group.

    `alerts` has PATTERN_COLUMNS and is sorted by time per group.
    """
    alerts = alerts.with_columns(group_hash=pl.struct(GROUP_KEY_COLUMNS).hash())
    return alerts.with_columns(
        interval=_compute_intervals(alerts), part=pl.min("order").over("group_hash")
    )


def summarize_groups(alerts: pl.DataFrame) -> Iterator[AlertGroup]:
    """Yield one summary per group, without a profile, from the result of `add_group_columns`."""
    hashes = {name: pl.col(f"{name} hash") for name in (*SKETCHED_COLUMNS, *LISTED_COLUMNS)}
    first_occurrence_columns = {
        f"{name} is first": (pl.col("group_hash") + value_hash).is_first_distinct()
        & pl.col(name).is_not_null()
        for name, value_hash in hashes.items()
    }
    alerts = (
        alerts.with_columns(pl.col(*hashes).hash().name.suffix(" hash"))
        .with_columns(**first_occurrence_columns)
        .with_columns(period=pl.median("interval").over("group_hash"))
        .with_columns(is_periodic=match_periodic_intervals(pl.col("interval"), pl.col("period")))
    )
    is_first_occurrence = {name: pl.col(f"{name} is first") for name in hashes}
    is_top = pl.col("score") == pl.max("score")
    summaries = alerts.group_by("group_hash", maintain_order=True).agg(
        pl.first("pattern", "key"),
        pl.max("idle_timeout", "period"),
        *(
            pl.col(name).filter(is_first_occurrence[name]).head(MAX_LISTED_VALUE_COUNT + 1)
            for name in hashes
        ),
        *(is_first_occurrence[name].sum().alias(f"{name} count") for name in SKETCHED_COLUMNS),
        *(
            hashes[name].filter(is_first_occurrence[name]).alias(f"{name} hashes")
            for name in SKETCHED_COLUMNS
        ),
        flow_count=pl.len(),
        reply_count=pl.sum("is_reply"),
        byte_count=pl.when(pl.count("bytes") > 0).then(pl.sum("bytes")),
        total_score=pl.col("score").cast(pl.Float64).sum(),
        verdict_counts=pl.col("verdict").value_counts(),
        first_start_time=pl.min("start_time"),
        last_start_time=pl.max("start_time"),
        end_time=(pl.col("start_time") + pl.col("duration")).max(),
        min_port=pl.min("dport"),
        max_port=pl.max("dport"),
        total_duration=pl.sum("duration"),
        interval_count=pl.count("interval"),
        periodic_interval_count=pl.sum("is_periodic"),
        first_order=pl.min("order"),
        top_score=pl.max("score"),
        top_order=pl.col("order").filter(is_top).min(),
    )
    sketches = {
        name: _select_min_hashes(summaries.drop_in_place(f"{name} hashes"))
        for name in SKETCHED_COLUMNS
    }
    for index, row in enumerate(summaries.drop("group_hash").iter_rows(named=True)):
        converted_fields: dict[str, Any] = {
            "pattern": AlertPattern(row["pattern"]),
            "verdict_counts": Counter(
                {entry["verdict"]: entry["count"] for entry in row["verdict_counts"]}
            ),
            "sketches": {
                name: DistinctValueSketch(
                    row.pop(f"{name} count"), row.pop(name), sketches[name][index]
                )
                for name in SKETCHED_COLUMNS
            },
            "listed_values": {name: row.pop(name) for name in LISTED_COLUMNS},
            "parts": [row["first_order"]],
            "unprofiled_parts": [row.pop("first_order")],
            "top_alert_key": (row.pop("top_score"), -row.pop("top_order")),
        }
        yield AlertGroup(**(row | converted_fields))


def update_group_profiles(groups: Sequence[AlertGroup], alerts: pl.DataFrame) -> None:
    """Add `alerts` to the profiles of the `groups` into which their summaries have been merged."""
    updated = [group for group in groups if group.unprofiled_parts]
    indices_by_part = {
        part: index for index, group in enumerate(updated) for part in group.unprofiled_parts
    }
    codes = alerts["part"].replace_strict(indices_by_part).to_numpy()
    rows = alerts.with_columns(
        key=pl.col("order").hash(), seconds="start_time", channel_interval="interval"
    )
    max_keys = [group.profile.sample.max_key if group.profile else MAX_KEY for group in updated]
    profiles = build_profiles(rows, codes, len(updated), max_keys)
    for group, profile in zip(updated, profiles, strict=True):
        group.add_profile(profile)
        group.unprofiled_parts = []


def _compute_intervals(alerts: pl.DataFrame) -> pl.Series:
    """Return the seconds since the group's previous flow with the same `service` key.

    The value is null for the first such flow, and for intervals below MIN_INTERVAL_SECONDS.
    """
    service_keys = (alerts["service"] + alerts["group_hash"]).to_numpy()
    start_times = alerts["start_time"].to_numpy()
    order, intervals = service_keys.argsort(kind="stable"), np.full(len(alerts), np.nan)
    is_same_service = np.diff(service_keys[order]) == 0
    intervals[order[1:][is_same_service]] = np.diff(start_times[order])[is_same_service]
    return pl.Series(
        np.where(intervals >= MIN_INTERVAL_SECONDS, intervals, np.nan), nan_to_null=True
    )


def _select_min_hashes(lists: pl.Series) -> list[np.ndarray]:
    """Return each list's SKETCH_SIZE smallest values, copied so that the rest can be freed."""
    values = lists.explode().drop_nulls().to_numpy()
    return [
        np.sort(part)[:SKETCH_SIZE].copy()
        for part in np.split(values, lists.list.len().cum_sum().to_numpy())
    ]
