"""The report of `explain`."""

from rich.console import Group, RenderableType

from idskit.alerts.schema import FeatureAttribution
from idskit.report import scoring_text
from idskit.report.terminal import (
    BLANK_LINE,
    format_count,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)
from idskit.workflows.scoring.explain import FlowExplanation

MIN_DISPLAYED_CONTRIBUTION = 0.02
FALLBACK_ATTRIBUTION_COUNT = 5  # shown if no feature reaches MIN_DISPLAYED_CONTRIBUTION
ATTRIBUTION_LEGEND = (
    "A contribution is the feature's fraction of the total change in score, relative to benign "
    "training flows: + raises the score and - lowers it. A typical range covers 90% of benign "
    "training flows."
)


def render_explanation_report(flow: FlowExplanation) -> RenderableType:
    """Return the verdict, identity and feature attributions of `flow`."""
    summary = [
        ("Verdict", flow.verdict),
        ("Score", f"{flow.score:.4g}"),
        ("Model", f"{flow.model}, alert threshold {flow.threshold:.4g}"),
        *scoring_text.describe_alert(flow),
    ]
    return Group(
        render_section("Flow", render_key_values(summary), *render_warnings(flow.notes)),
        render_section("Feature attributions", *_render_attributions(flow.why)),
    )


def _render_attributions(attributions: list[FeatureAttribution]) -> list[RenderableType]:
    if not attributions:
        return ["No feature distinguishes this flow from benign training flows."]
    displayed = [
        attribution
        for attribution in attributions
        if abs(attribution.share) >= MIN_DISPLAYED_CONTRIBUTION
    ] or attributions[:FALLBACK_ATTRIBUTION_COUNT]
    legend = ATTRIBUTION_LEGEND
    if omitted_count := len(attributions) - len(displayed):
        legend = (
            f"{format_count(omitted_count, 'more feature')} contributed less than "
            f"{MIN_DISPLAYED_CONTRIBUTION:.0%} each; see --json. {legend}"
        )
    rows = map(scoring_text.format_attribution_row, displayed)
    table = render_table(scoring_text.ATTRIBUTION_HEADER, rows, text_column_count=3)
    return [table, BLANK_LINE, legend]
