"""The label rules of a model, in its training report and its card."""

from collections import Counter

from rich.console import Group, RenderableType

from idskit.alerts.rules.usage import LabelRuleUsage
from idskit.report.terminal import render_key_values, render_section, render_table, render_warnings
from idskit.training.record import TrainingRecord

MAX_LISTED_RULE_COUNT = 100
ANALYST_ORIGIN = "the analyst"


def render_label_sources(record: TrainingRecord) -> RenderableType:
    """Return the flows that the rules gave each label, by who proposed it."""
    if not (usage := record.label_rules):
        return Group()
    counts: Counter[tuple[str, str]] = Counter()
    for rule in usage.rules:
        counts[rule.label or "(unlabeled)", rule.origin or ANALYST_ORIGIN] += rule.flows
    rows = ((*key, f"{count:,}") for key, count in sorted(counts.items()) if count)
    is_unconfirmed = any(rule.origin and rule.label and rule.flows for rule in usage.rules)
    caveat = (
        "Labels by an analyzer or a model can be wrong. "
        "Metrics on rows with such labels measure agreement with them."
    )
    return render_section(
        f"Labels from {usage.path}",
        render_table(("Label", "By", "Flows"), rows, text_column_count=2),
        *render_warnings([caveat] * is_unconfirmed),
    )


def render_label_rules(usage: LabelRuleUsage | None) -> RenderableType:
    """Return the first rules, each with the number of flows that it labeled."""
    if not usage:
        return Group()
    rules = [
        (f"line {rule.line}", f"{rule.text} ({rule.flows:,})")
        for rule in usage.rules[:MAX_LISTED_RULE_COUNT]
    ]
    if omitted_count := len(usage.rules) - len(rules):
        rules.append(("", f"and {omitted_count:,} more, in --json"))
    return render_section(
        "Label rules, with their flows", render_key_values([*rules, ("SHA-256", usage.sha256)])
    )
