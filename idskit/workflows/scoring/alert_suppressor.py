"""Suppression of a model's incidents by the allow list's rules with a kind or an id."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher, count_by_rule, select_complete_matches
from idskit.alerts.incidents.aggregator import IncidentAggregator
from idskit.alerts.incidents.descriptions import classify_group
from idskit.alerts.incidents.incident import compute_group_id
from idskit.alerts.schema import ALERT_SCHEMA, ALLOWED_BY
from idskit.alerts.timeline import TimelineAccumulator
from idskit.workflows.scoring.deferred_output import ROW_KEY
from idskit.workflows.scoring.grouped_alerts import GroupedAlerts

if TYPE_CHECKING:
    from idskit.analysis.flow_names import FlowNames


class AlertSuppressor:
    """Applies the rules with a kind or an id."""

    def __init__(self, allowlist: AllowlistMatcher, flow_names: FlowNames | None) -> None:
        self._allowlist, self._flow_names = allowlist, flow_names
        self._suppressed = [
            pl.DataFrame(
                schema={"key": pl.UInt64, "start": ALERT_SCHEMA["start"], ALLOWED_BY: pl.String}
            )
        ]
        self.counts: Counter[str] = Counter()  # by rule
        self.partial_rules: set[str] = set()

    def suppress_alerts(self, alerts: pl.DataFrame, rules: pl.Series) -> pl.DataFrame:
        """Record the alerts that have one of `rules`, and return the others."""
        matched = alerts.select(ROW_KEY, "start", rules.alias(ALLOWED_BY)).drop_nulls(ALLOWED_BY)
        self._suppressed.append(matched)
        self.counts.update(count_by_rule(rules))
        return alerts.filter(rules.is_null())

    def suppress_groups(self, aggregator: IncidentAggregator, alerts: GroupedAlerts) -> None:
        """Remove the groups that a rule names by id, or whose alerts all match by kind."""
        groups, allowlist = aggregator.groups, self._allowlist
        kinds = pl.Series([classify_group(group) for group in groups], dtype=pl.String)
        matches = []
        for rows in alerts.read_alerts(groups):
            named = self._flow_names.add_names(rows) if self._flow_names else rows
            rules = allowlist.match_kind_rules(named, kinds[rows["group"]])
            matches.append(rows.select("group", rules.alias(ALLOWED_BY)).unique())
        by_kind, self.partial_rules = select_complete_matches(
            pl.concat(matches), "group", len(groups)
        )
        by_id = [allowlist.rules_by_id.get(compute_group_id(group)) for group in groups]
        rules = pl.Series(by_id, dtype=pl.String).fill_null(by_kind)
        for rows in alerts.read_alerts(groups):
            self.suppress_alerts(rows, row_rules := rules[rows["group"]])
            aggregator.host_counter.remove_alerts(rows.filter(row_rules.is_not_null()))
        aggregator.groups = [group for group, rule in zip(groups, rules, strict=True) if not rule]

    def update_timeline(self, timeline: TimelineAccumulator) -> None:
        """Remove the suppressed alerts from `timeline`."""
        for rows in self._suppressed:
            timeline.remove_alerts(rows["start"].drop_nulls().dt.epoch("s").to_numpy())

    def filter_rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield output rows. Suppressed ones get their rule in `ALLOWED_BY`, or are omitted."""
        suppressed = pl.concat(self._suppressed).select("key", rule=ALLOWED_BY).unique("key")
        for rows in chunks:
            rules = rows.select(ROW_KEY).join(suppressed, "key", "left", maintain_order="left")
            yield (
                rows.with_columns(pl.col(ALLOWED_BY).fill_null(rules["rule"]))
                if ALLOWED_BY in rows
                else rows.filter(rules["rule"].is_null())
            )
