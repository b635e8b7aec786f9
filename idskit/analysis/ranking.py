"""Ranking: from findings to activities, each of which becomes one incident."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import polars as pl

from idskit.alerts import behaviors
from idskit.alerts.incidents.incident import compute_incident_id
from idskit.analysis.findings import match_findings, parse_measurements
from idskit.analysis.signals import build_destination_signals
from idskit.analysis.weights import RankingSettings
from idskit.contracts.analyzer import SELECTOR_COLUMNS
from idskit.contracts.behavior import HIGH_SCORE, LEAD_SCORE
from idskit.contracts.evidence import CHANNEL_KEY

MIN_BACKGROUND_PROBER_COUNT = 20  # on a network open to the Internet
MAX_BACKGROUND_LEAD_SOURCE_COUNT = 12
MAX_LEAD_COUNT = 480
MAX_NEAR_MISS_COUNT = 3
MIN_NEAR_MISS_SCORE = 4
MIN_CORROBORATING_SCORE = 3.5
MAX_PERIOD_RATIO = 1.1  # between beacons of one host that are taken for one implant
CHANNEL_KINDS = (behaviors.BEACON.kind, behaviors.LONG_CONNECTION.kind)  # a channel is only one
BACKGROUND_KINDS = (
    behaviors.PORT_SCAN.kind,
    behaviors.HOST_SWEEP.kind,
    behaviors.PASSWORD_GUESSING.kind,
)
# A total order, so that no tie depends on the order of rows.
FINDING_ORDER = ("score", "kind", "analyzer", *SELECTOR_COLUMNS, "activity", "measurements")

_is_lead = pl.col("score") >= LEAD_SCORE
_is_indicator = pl.col("kind") == behaviors.INDICATOR_MATCH.kind


@dataclass
class Activity:
    """Findings that make one incident, described by the highest-scoring of them."""

    id: str
    kind: str
    analyzer: str
    score: float
    signals: dict[str, float]  # what each added to the score
    measurements: dict[str, Any]
    folded_count: int  # of unrelated activities that it stands for; 0 if it is one activity
    is_background: bool
    names: list[str] = field(default_factory=list)  # that matched an indicator


def rank_findings(
    findings: pl.DataFrame, settings: RankingSettings, prober_count: int
) -> tuple[list[Activity], pl.DataFrame]:
    """Return the activities in rank order, and the findings with the index of their `incident`.

    `prober_count` is the number of external hosts with a failed probe of an internal one.
    """
    findings = _score_findings(findings, settings, prober_count)
    findings = _sort_findings(findings).with_columns(
        activity=pl.concat_str("kind", "activity", separator=":")
    )
    return group_findings(_fold_activities(_merge_related_leads(findings)), settings)


def group_findings(
    findings: pl.DataFrame, settings: RankingSettings
) -> tuple[list[Activity], pl.DataFrame]:
    """Return what `rank_findings` does, for any subset of the findings that it returned."""
    findings = findings.drop("incident", strict=False)
    groups = findings.group_by("group", maintain_order=True).agg(
        pl.all().first(),
        clients=pl.col("src").filter(~pl.col("src").is_in(pl.col("dst").implode())).unique(),
        activity_count=pl.col("activity").n_unique(),
        names=pl.col("name").drop_nulls().unique().sort() if "name" in findings else pl.lit(None),
    )
    groups = groups.with_columns(
        score=pl.when("is_background")
        .then(pl.col("score").clip(None, HIGH_SCORE - 1))
        .otherwise("score")
    ).sort("score", descending=True, maintain_order=True)
    activities = [_build_activity(group, settings) for group in groups.iter_rows(named=True)]
    indices = groups.select("group").with_row_index("incident")
    return activities, findings.join(indices, "group", maintain_order="left")


def _sort_findings(findings: pl.DataFrame) -> pl.DataFrame:
    return findings.sort(FINDING_ORDER, descending=[name == "score" for name in FINDING_ORDER])


def _add_signals(
    findings: pl.DataFrame, signals: dict[str, pl.Expr], settings: RankingSettings
) -> pl.DataFrame:
    """Return `findings` with a column for each signal, and its weight added to `score`."""
    flagged = findings.with_columns(
        value.fill_null(False).alias(name) for name, value in signals.items()
    )
    terms = (pl.col(name) * getattr(settings, name) for name in signals)
    return flagged.with_columns(score=pl.sum_horizontal("score", *terms).round(2))


def _score_findings(
    findings: pl.DataFrame, settings: RankingSettings, prober_count: int
) -> pl.DataFrame:
    is_weighed = pl.col("weighs_destination")
    signals = {name: is_weighed & value for name, value in build_destination_signals().items()}
    signals["internet_background"] = (
        (pl.col("kind").is_in(BACKGROUND_KINDS) | (_is_indicator & pl.col("is_mostly_failed")))
        & ~pl.col("is_src_internal")
        & pl.col("is_dst_internal").ne_missing(False)
        & (prober_count >= MIN_BACKGROUND_PROBER_COUNT)
    )
    if "is_new" in findings:
        signals |= {"in_baseline": pl.col("is_in_baseline"), "new_since_baseline": pl.col("is_new")}
    if "is_on_indicator" in findings:
        signals["indicator"] = pl.col("is_on_indicator")
    is_explicit = _is_lead & ~is_weighed & ~_is_indicator
    findings = findings.with_columns(is_explicit=is_explicit)
    findings = _remove_explained_findings(_add_signals(findings, signals, settings))

    # An attack from a host makes its other traffic suspect. A beacon or an upload is weaker
    # evidence, and supports only findings with the same server.
    is_attack = is_explicit & pl.col("is_src_internal") & pl.col("is_reversed").ne_missing(True)
    is_notable = is_weighed & (pl.col("score") >= MIN_CORROBORATING_SCORE)
    is_corroborated = _has_other_kind(is_attack, ["src"]) | _has_other_kind(
        is_notable, ["src", "dst"]
    )
    is_corroborated &= pl.col("src").is_not_null()
    return _add_signals(findings, {"corroborated": is_corroborated}, settings)


def _has_other_kind(is_support: pl.Expr, key: list[str]) -> pl.Expr:
    return is_support.sum().over(key) > is_support.sum().over([*key, "kind"])


def _remove_explained_findings(findings: pl.DataFrame) -> pl.DataFrame:
    """Drop findings whose flows are another's: guessing is periodic too, and a flood is long."""
    attacks = findings.filter("is_explicit", pl.col("table") != "dns").with_row_index("attack")
    # An attack on any port explains only failed flows: a scanner may also control its target.
    is_failed = pl.when(pl.col("dport").is_null()).then(True).otherwise("is_failed")
    attacks = attacks.with_columns(is_failed=is_failed)
    channels = findings.select(*CHANNEL_KEY, is_failed="is_mostly_failed", start="first_start")
    is_explained = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(
        match_findings(channels, attacks, "attack")["index"].implode()
    )
    findings = _sort_findings(findings.filter(~(pl.col("weighs_destination") & is_explained)))
    is_channel_kind = pl.col("kind").is_in(CHANNEL_KINDS)
    best_kind = pl.first("kind").over(*CHANNEL_KEY, is_channel_kind)
    return findings.filter(~is_channel_kind | (pl.col("kind") == best_kind))


def _merge_related_leads(findings: pl.DataFrame) -> pl.DataFrame:
    """Give one `activity` to a host's leads that share a kind and a server, domain or period."""
    leads = findings.filter(_is_lead, "weighs_destination").sort("period", maintain_order=True)
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = node = parents[parent]
        return node

    def merge_nodes(first: str, second: str) -> None:
        root, other = sorted([find_root(first), find_root(second)])
        parents[other] = root

    for (kind, src), group in leads.group_by("kind", "src"):
        rows = group.select("activity", "dst", "top_domain", "is_proxied", "period").rows()
        for activity, dst, domain, is_proxied, _ in rows:
            for destination in filter(None, (None if is_proxied else dst, domain)):
                merge_nodes(activity, f"~{kind} {src} {destination}")
        for (first, *_, shorter), (second, *_, longer) in pairwise(rows):
            if shorter and longer and longer <= MAX_PERIOD_RATIO * shorter:
                merge_nodes(first, second)
    return findings.with_columns(
        pl.col("activity").replace({node: find_root(node) for node in parents})
    )


def _fold_activities(findings: pl.DataFrame) -> pl.DataFrame:
    """Return sorted `findings` with their incident's `group`, and whether it `is_folded`."""
    is_background = pl.col("internet_background")
    is_near_miss = (
        ~_is_lead
        & (pl.col("score") >= MIN_NEAR_MISS_SCORE)
        & ~is_background
        & ~pl.col("many_clients")
    )
    is_own_lead = _is_lead & ~is_background
    is_listed = (is_own_lead & (is_own_lead.cum_sum() <= MAX_LEAD_COUNT)) | (
        is_near_miss & (is_near_miss.cum_sum() <= MAX_NEAR_MISS_COUNT)
    )
    is_strongest = is_background.cum_sum().over("kind") <= MAX_BACKGROUND_LEAD_SOURCE_COUNT
    is_folded_lead = _is_lead & (~is_background | is_strongest)
    groups = findings.unique("activity", keep="first", maintain_order=True).select(
        "activity",
        is_background=is_background,
        is_folded=~is_listed,
        group=pl.when(is_listed)
        .then("activity")
        .otherwise(pl.format("{} {} {}", "kind", is_background, is_folded_lead)),
        max_score=pl.when(_is_lead & ~is_folded_lead).then(LEAD_SCORE - 0.01),
    )
    folded = findings.join(groups, "activity", maintain_order="left")
    return folded.with_columns(score=pl.min_horizontal("score", "max_score"))


def _build_activity(top: dict[str, Any], settings: RankingSettings) -> Activity:
    folded_count = top["activity_count"] if top["is_folded"] and top["activity_count"] > 1 else 0
    measurements = parse_measurements(top["measurements"])
    if top["client_count"] is not None:
        measurements["client_count"] = top["client_count"]
    if top["table"] == "dns" and len(top["clients"]) == 1:  # its resolver repeats the queries
        measurements["source"] = top["clients"][0]

    return Activity(
        id=compute_incident_id([top["group"] if folded_count else top["activity"]]),
        kind=top["kind"],
        analyzer=top["analyzer"],
        score=top["score"],
        signals={name: weight for name, weight in settings if top.get(name) and weight},
        measurements=measurements,
        folded_count=folded_count,
        is_background=top["is_background"],
        names=top["names"] or [],
    )
