"""The `--allow` file: the traffic and the incidents that are suppressed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from idskit.alerts.rules.matcher import RuleMatcher
from idskit.alerts.rules.rule_file import format_line_numbers, read_rule_file
from idskit.alerts.rules.syntax import Rule, normalize_kind
from idskit.alerts.schema import ALLOWED_BY
from idskit.utils.factorize import map_distinct_values
from idskit.utils.frames import create_null_series

ALLOW_RULE_EXAMPLES = (
    "10.0.0.5, 192.0.2.0/24, port 123, example.com, or: port scan from 10.0.0.9 to 10.0.1.0/24 tcp"
)


@dataclass
class AllowlistUsage:
    """What the rules did in one run, and what they had to work with."""

    counts: Counter[str]  # of suppressed rows, by rule
    partial_rules: set[str]  # with a kind, that match some rows of an incident which remains
    kinds: set[str]  # of the incidents that the run can report
    missing_fields: dict[str, str]  # the cause, by field of `Rule.fields`

    def merge_analyzer_usage(self, other: AllowlistUsage) -> None:
        """Add the usage by analyzers to a model's, whose counts take precedence."""
        self.counts = Counter({**other.counts, **self.counts})
        self.partial_rules |= other.partial_rules
        self.kinds |= other.kinds


class AllowlistMatcher:
    """The rules of one allow list.

    A traffic rule suppresses flows. A rule with a kind or an id suppresses incidents, so it
    applies after detection.
    """

    def __init__(self, path: Path, timezone: str | None = None) -> None:
        file = read_rule_file(path, "--allow", ALLOW_RULE_EXAMPLES, _validate_rule, timezone)
        self.path, self.sha256, self.rules = file.path, file.sha256, file.rules
        self._traffic_matcher = RuleMatcher(
            [rule for rule in self.rules if not (rule.kind or rule.incident_id)]
        )
        self._kind_matcher = RuleMatcher([rule for rule in self.rules if rule.kind])
        self.rules_by_id = {rule.incident_id: rule.text for rule in self.rules if rule.incident_id}
        self.kinds = {rule.kind for rule in self._kind_matcher.rules}
        self.domain_rules = [rule for rule in self.rules if "domain" in rule.fields]
        self.has_incident_rules = bool(self.kinds or self.rules_by_id)

    def match_rules(self, rows: pl.DataFrame) -> pl.Series:
        """Return the text of the first traffic rule that matches each row, or null."""
        return self._traffic_matcher.match_first_rules(rows)

    def match_kind_rules(self, rows: pl.DataFrame, kinds: pl.Series) -> pl.Series:
        """Return the first rule that matches each row and its incident's kind, or null."""
        matcher = self._kind_matcher
        rule_kinds = pl.Series([rule.kind for rule in matcher.rules], dtype=pl.String)
        row_kinds = map_distinct_values(kinds, normalize_kind, pl.String)
        matches = matcher.match_rows(rows)
        matches = matches.filter(rule_kinds[matches["rule"]] == row_kinds[matches["index"]])
        return matcher.scatter_first_rules(matches, len(rows))

    def match_names(self, names: pl.Series) -> pl.Series:
        """Return whether each name is under the domain of any rule."""
        matchers = (self._traffic_matcher, self._kind_matcher)
        first, second = (matcher.match_domains(names).is_not_null() for matcher in matchers)
        return first | second

    def describe_inapplicable_rules(self, usage: AllowlistUsage) -> list[str]:
        """Return notes on the rules that suppressed nothing because they could not."""
        kinds = {None, *map(normalize_kind, usage.kinds)}
        rules_by_cause = defaultdict(list)
        for rule in (rule for rule in self.rules if not usage.counts[rule.text]):
            causes = (
                *(cause for name, cause in usage.missing_fields.items() if name in rule.fields),
                rule.kind not in kinds and "nothing in this run reports that kind of incident",
                rule.incident_id and "no incident has that id",
                rule.text in usage.partial_rules
                and "it matches only a part of an incident. Widen it, or omit its kind",
            )
            if cause := next(filter(None, causes), None):
                rules_by_cause[cause].append(rule)
        return [
            f"{self.path}, {format_line_numbers(rules)}, cannot apply: {cause}."
            for cause, rules in rules_by_cause.items()
        ]


def count_by_rule(rules: pl.Series) -> Counter[str]:
    """Return how often each rule's text occurs in `rules`."""
    return Counter(dict(rules.drop_nulls().value_counts().rows()))


def select_complete_matches(
    matches: pl.DataFrame, key: str, key_count: int
) -> tuple[pl.Series, set[str]]:
    """Return a rule for each `key` whose rows all have `ALLOWED_BY`, and the other keys' rules."""
    is_complete = pl.col(ALLOWED_BY).is_not_null().all().over(key)
    complete = matches.filter(is_complete).group_by(key).agg(pl.min(ALLOWED_BY)).sort(key)
    return (
        create_null_series(key_count, ALLOWED_BY).scatter(complete[key], complete[ALLOWED_BY]),
        set(matches.filter(~is_complete)[ALLOWED_BY].drop_nulls()),
    )


def _validate_rule(rule: Rule) -> None:
    if rule.class_name or rule.is_fallback or "is_failed" in rule.fields:
        raise ValueError("as, remaining and failed belong in the file of --label-rules")
