"""Suppression of findings by the allow list's rules with a kind or an incident's id."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher, count_by_rule, select_complete_matches
from idskit.alerts.rules.syntax import normalize_kind
from idskit.alerts.schema import ALLOWED_BY
from idskit.analysis.findings import match_findings
from idskit.analysis.ranking import Activity
from idskit.analysis.store import EvidenceStore
from idskit.flows.records.direction import swap_endpoints
from idskit.utils.frames import create_null_series

RULE_COLUMNS = ("src", "sport", "dst", "dport", "protocol", "start", "name")


@dataclass
class Suppression:
    """Suppressed findings, with `ALLOWED_BY`."""

    findings: pl.DataFrame
    counts: Counter[str] = field(default_factory=Counter)  # of their rows, by rule
    partial_rules: set[str] = field(default_factory=set)  # that match some rows of another finding

    def match_rules(self, rows: pl.DataFrame, table: str = "flows") -> pl.Series:
        """Return the rule that suppressed a finding with each row, or null."""
        rules = create_null_series(len(rows), ALLOWED_BY)
        if (findings := self.findings.filter(table=table)).is_empty():
            return rules
        matches = match_findings(rows, findings, ALLOWED_BY)
        first = matches.group_by("index").agg(pl.min(ALLOWED_BY)).sort("index")
        return rules.scatter(first["index"], first[ALLOWED_BY])


def suppress_findings(
    findings: pl.DataFrame,
    activities: Sequence[Activity],
    store: EvidenceStore,
    allowlist: AllowlistMatcher,
) -> tuple[pl.DataFrame, Suppression]:
    """Return the ranked `findings` that remain, and the others.

    A rule with a kind suppresses a finding of that kind if rules match all of its rows.
    """
    ids = pl.Series([activity.id for activity in activities], dtype=pl.String)
    by_id = ids.replace_strict(allowlist.rules_by_id, default=None, return_dtype=pl.String)
    kinds = [kind for kind in findings["kind"].unique() if normalize_kind(kind) in allowlist.kinds]
    candidates = findings.with_row_index("finding").filter(pl.col("kind").is_in(kinds))
    totals = [pl.DataFrame(schema={"finding": pl.UInt32, ALLOWED_BY: pl.String})]
    for (table,), table_findings in candidates.group_by("table"):
        for rows in store.read_partitions(table):
            matches = match_findings(rows, table_findings, "finding")
            matched = rows.select(RULE_COLUMNS)[matches["index"]]
            context = findings.select("kind", "is_reversed")[matches["finding"]]
            matched = swap_endpoints(matched, context["is_reversed"])
            rules = allowlist.match_kind_rules(matched, context["kind"])
            totals.append(pl.DataFrame([matches["finding"], rules.alias(ALLOWED_BY)]).unique())
    by_kind, partial_rules = select_complete_matches(pl.concat(totals), "finding", len(findings))
    rules = by_id[findings["incident"]].fill_null(by_kind)
    suppression = Suppression(
        findings.with_columns(rules.alias(ALLOWED_BY)).drop_nulls(ALLOWED_BY),
        partial_rules=partial_rules,
    )
    for (table,), suppressed in suppression.findings.group_by("table"):
        for rows in store.read_partitions(table):
            matches = match_findings(rows, suppressed, ALLOWED_BY).unique()
            suppression.counts.update(count_by_rule(matches[ALLOWED_BY]))
    return findings.filter(rules.is_null()), suppression
