"""Streaming aggregation of alerts into groups, in bounded memory.

Alerts are processed in windows of WINDOW_ALERT_COUNT, so the result does not depend on the input
block size. Alerts that match no pattern yet stay pending for the next window.
"""

from collections import defaultdict
from collections.abc import Callable

import polars as pl

from idskit.alerts.fields import FEATURES_COLUMN, swap_reversed_endpoints
from idskit.alerts.host_counts import HostCounter
from idskit.alerts.incidents import patterns
from idskit.alerts.incidents.descriptions import classify_group, compute_priority
from idskit.alerts.incidents.groups import (
    GROUP_KEY_COLUMNS,
    AlertGroup,
    add_group_columns,
    summarize_groups,
    update_group_profiles,
)
from idskit.alerts.incidents.patterns import (
    MIN_FAN_DEGREE,
    MIN_REPEAT_COUNT,
    PATTERN_COLUMNS,
    AlertPattern,
)
from idskit.utils.frames import copy_string_buffers, gather_rows
from idskit.utils.rebatch import create_frame_rebatcher

WINDOW_ALERT_COUNT = 32_768
MAX_PENDING_ALERT_COUNT = 4096
MAX_GROUP_COUNT = 500
MAX_ISOLATED_GROUP_COUNT = 20  # the others are merged into the scattered group
NON_GROUPING_COLUMNS = (FEATURES_COLUMN, "id", "icmp")


class IncidentAggregator:
    """Groups alerts by pattern. Call `add_alerts` in input order, then `finalize_groups`."""

    def __init__(self, on_grouped: Callable[[pl.DataFrame], None] | None = None) -> None:
        """`on_grouped` receives each alert once, with `part`: one of its group's `parts`."""
        self._on_grouped = on_grouped
        self.alert_count = 0
        self.groups: list[AlertGroup] = []
        self.host_counter = HostCounter()
        self._rebatcher = create_frame_rebatcher(WINDOW_ALERT_COUNT)
        self._processed_count = 0
        self._pending_alerts: list[pl.DataFrame] = []
        # All columns of the pending alerts and of each group's highest-scoring alert.
        self._retained_rows: list[pl.DataFrame] = []

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        """Buffer `alerts`, the output of `extract_fields`, and aggregate each full window."""
        self.alert_count += len(alerts)
        for window in self._rebatcher.add_batch(alerts):
            self._aggregate_window(window, is_last=False)

    def finalize_groups(self) -> None:
        """Aggregate the remaining alerts, and sort `groups` by descending priority."""
        if self.alert_count:
            self._aggregate_window(self._rebatcher.get_remainder(), is_last=True)
            isolated = [group for group in self.groups if classify_group(group) == "isolated"]
            self._demote_groups(
                isolated[MAX_ISOLATED_GROUP_COUNT:]
                if isolated[MAX_ISOLATED_GROUP_COUNT + 1 :]
                else []
            )

    def get_top_alerts(self) -> pl.DataFrame:
        """Return the highest-scoring alert of each group, in the order of `groups`."""
        (retained,) = self._retained_rows
        return retained[retained["order"].search_sorted(self._get_top_alert_indices())]

    def _get_top_alert_indices(self) -> pl.Series:
        return pl.Series([-group.top_alert_key[1] for group in self.groups], dtype=pl.Int64)

    def _aggregate_window(self, window: pl.DataFrame, is_last: bool) -> None:
        order = pl.int_range(
            self._processed_count, self._processed_count + len(window), eager=True
        ).alias("order")
        window = window.hstack([order])
        self._processed_count += len(window)
        # Avoid `drop`, which would first rechunk all columns, including the dropped ones.
        grouping_rows = pl.DataFrame(
            [column.rechunk() for column in window if column.name not in NON_GROUPING_COLUMNS]
        )
        grouping_rows = swap_reversed_endpoints(grouping_rows).drop("is_reversed")
        self.host_counter.add_alerts(grouping_rows)
        grouping_rows = (
            patterns.add_grouping_keys(grouping_rows).drop("start").with_columns(is_counted=False)
        )
        matched, pending = _assign_patterns(
            pl.concat([*self._pending_alerts, grouping_rows]), is_last
        )

        if len(uncounted := matched.filter(~pl.col("is_counted"))):
            uncounted = add_group_columns(uncounted)
            self._merge_groups([*self.groups, *summarize_groups(uncounted)])
            update_group_profiles(self.groups, uncounted)
            if self._on_grouped:
                self._on_grouped(uncounted)
        self._pending_alerts = [
            copy_string_buffers(_select_carryover_alerts(matched)),
            copy_string_buffers(pending),
        ]
        retained_indices = self._get_top_alert_indices().append(pending["order"]).implode()
        retained = (
            gather_rows(rows, rows["order"].is_in(retained_indices).to_numpy())
            for rows in (*self._retained_rows, window)
        )
        self._retained_rows = [copy_string_buffers(pl.concat(retained, rechunk=True))]

    def _merge_groups(self, groups: list[AlertGroup]) -> None:
        episodes: dict[tuple[AlertPattern, int], list[AlertGroup]] = defaultdict(list)
        for group in sorted(groups, key=lambda group: group.first_start_time or 0):
            key_episodes = episodes[group.pattern, group.key]
            if key_episodes and key_episodes[-1].is_within_idle_timeout(group):
                key_episodes[-1].merge_group(group)
            else:
                key_episodes.append(group)
        merged = (group for key_episodes in episodes.values() for group in key_episodes)
        self.groups = sorted(
            merged, key=lambda group: (-compute_priority(group), -group.top_alert_key[1])
        )
        self._demote_groups(
            [
                group
                for group in self.groups[MAX_GROUP_COUNT:]
                if group.pattern < AlertPattern.UNADDRESSED
            ]
        )

    def _demote_groups(self, minor_groups: list[AlertGroup]) -> None:
        """Merge `minor_groups` into the single scattered group."""
        for group in minor_groups:
            group.pattern, group.key, group.idle_timeout = AlertPattern.SCATTERED, 0, float("inf")
        if minor_groups:
            self._merge_groups(self.groups)


def _assign_patterns(alerts: pl.DataFrame, is_last: bool) -> patterns.PatternMatchResult:
    """Return the alerts that are assigned to a group, and those that stay pending."""
    matched_frames = []
    for match_pattern in (
        patterns.match_unaddressed_alerts,
        patterns.match_fan_patterns,
        patterns.match_repeated_services,
        patterns.match_host_fan_in,
    ):
        if len(alerts) and (
            is_last
            or match_pattern != patterns.match_host_fan_in
            or len(alerts) > MAX_PENDING_ALERT_COUNT
        ):
            matched, alerts = match_pattern(alerts)
            matched_frames.append(matched)
    alerts = alerts.filter(~pl.col("is_counted")).sort("order")
    if (excess_count := len(alerts) - (0 if is_last else MAX_PENDING_ALERT_COUNT)) > 0:
        matched_frames.append(patterns.group_by_source(alerts[:excess_count]))
        alerts = alerts[excess_count:]
    return _collapse_minor_groups(pl.concat(matched_frames, how="diagonal")), alerts


def _select_carryover_alerts(matched: pl.DataFrame) -> pl.DataFrame:
    """Return each group's most recent alerts, marked `is_counted`, for the next window.

    They let a group's last few alerts match its pattern, which they would be too few to do alone.
    """
    open_alerts = matched.filter(pl.col("pattern") <= AlertPattern.HOST_FAN_IN.value).with_columns(
        is_last_of_service=pl.col("service").is_last_distinct(), is_counted=True
    )
    alert_rank, service_rank = (
        pl.col(name).cum_sum(reverse=True).over(GROUP_KEY_COLUMNS)
        for name in ("is_counted", "is_last_of_service")
    )
    is_recent = (alert_rank <= MIN_REPEAT_COUNT) | (
        pl.col("is_last_of_service") & (service_rank <= 2 * MIN_FAN_DEGREE)
    )
    return open_alerts.filter(is_recent).drop(*PATTERN_COLUMNS, "is_last_of_service")


def _collapse_minor_groups(alerts: pl.DataFrame) -> pl.DataFrame:
    """Return `alerts` with all but the top MAX_GROUP_COUNT groups merged, before summarizing."""
    group_scores = alerts.group_by(GROUP_KEY_COLUMNS).agg(pl.sum("score"), pl.min("order"))
    if len(group_scores) <= MAX_GROUP_COUNT:
        return alerts
    minor_groups = group_scores.sort("score", "order", descending=[True, False])[MAX_GROUP_COUNT:]
    minor_groups = minor_groups.filter(pl.col("pattern") < AlertPattern.UNADDRESSED.value)
    minor_alerts = alerts.join(minor_groups, GROUP_KEY_COLUMNS, "semi", maintain_order="left")
    major_alerts = alerts.join(minor_groups, GROUP_KEY_COLUMNS, "anti", maintain_order="left")
    return pl.concat(
        [
            major_alerts,
            patterns.assign_single_episode(minor_alerts, AlertPattern.SCATTERED, pl.lit(0)),
        ]
    )
