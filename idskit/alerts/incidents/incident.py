"""The `Incident` of the score report."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import polars as pl

from idskit.alerts.behaviors import get_behavior
from idskit.alerts.fields import FEATURES_COLUMN
from idskit.alerts.incidents.aggregator import IncidentAggregator
from idskit.alerts.incidents.descriptions import classify_group, compute_priority, describe_group
from idskit.alerts.incidents.display_filter import build_display_filter
from idskit.alerts.incidents.groups import AlertGroup
from idskit.alerts.incidents.profile import TrafficProfile
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT, TrafficSummary
from idskit.alerts.schema import Alert, FeatureAttribution, build_alert_rows
from idskit.contracts.behavior import HIGH_SCORE, LEAD_SCORE, Behavior
from idskit.utils.public_fields import RENDERING_ONLY

TOP_ENTRY_COUNT = 10  # incidents with attributions
MAX_ATTRIBUTION_COUNT = 3
MIN_CONTRIBUTION_FRACTION = 0.05
MODEL_BASE_SCORE = 3  # plus a group's priority: 7 confident alerts are a lead, and 150 high

Severity = Literal["high", "medium", "low"]

# Maps a frame of features to each row's attributions, largest first.
AttributionFunction = Callable[[pl.DataFrame], list[list[FeatureAttribution]]]


@dataclass(frozen=True, kw_only=True)
class Threshold:
    """A numeric setting of an analyzer, as it was in force."""

    setting: str  # the key of `--set`
    value: float
    measurement: str | None  # that it bounds, if the incident has one
    is_default: bool


@dataclass(frozen=True, kw_only=True)
class Incident:
    """One activity, or a group of related alerts. The field names are keys of `--json`."""

    id: str  # derived from the activity
    severity: Severity
    score: float  # orders the incidents; `severity` follows from it
    description: str
    kind: str
    verdict: str | None = None  # the most frequent verdict; this and the next two need a model
    verdicts: dict[str, int] | None = None  # alert count by verdict
    confidence: float | None = None  # mean score of the alerts
    flows: int  # an analyzer's rows, or a model's alerts including replies
    replies: int = 0  # unidirectional records in the reverse direction
    bytes: int | None
    first: datetime | None  # `first` and `last` are flow start times
    last: datetime | None
    sources: list[str]  # this and the next three lists are truncated to MAX_LISTED_VALUE_COUNT
    targets: list[str]
    ports: list[int]
    files: list[str]
    names: list[str]  # domain names, likewise truncated
    source_count: int
    target_count: int
    port_count: int
    estimated: bool  # whether any of the three counts above is an estimate
    protocols: list[int]
    filter: str | None  # display filter for Wireshark and tshark
    techniques: list[str]  # MITRE ATT&CK ids
    example: Alert  # the highest-scoring alert, or an analyzer's earliest row
    why: list[FeatureAttribution] | None = None  # of `example`, in a model's top incidents
    analyzer: str | None = None  # that gave its highest-scoring finding
    measurements: dict[str, Any] = field(default_factory=dict)  # of that finding
    signals: dict[str, float] = field(default_factory=dict)  # what each added to `score`
    thresholds: list[Threshold] = field(default_factory=list)  # of `analyzer`
    allow_rule: str = ""  # the line of an allow list that suppresses it
    behavior: Behavior = field(repr=False, metadata=RENDERING_ONLY)
    profile: TrafficProfile | None = field(repr=False, compare=False, metadata=RENDERING_ONLY)


def build_incidents(
    aggregator: IncidentAggregator,
    verdict_names: tuple[str, ...],
    compute_attributions: AttributionFunction | None = None,
) -> list[Incident]:
    """Return incidents in priority order. `compute_attributions` requires FEATURES_COLUMN."""
    if not aggregator.groups:
        return []
    top_alerts = aggregator.get_top_alerts()
    examples = [
        Alert(**row) for row in build_alert_rows(top_alerts, verdict_names).iter_rows(named=True)
    ]
    attributions_by_rank = []
    if compute_attributions:
        attributions_by_rank = [
            [
                attribution
                for attribution in attributions[:MAX_ATTRIBUTION_COUNT]
                if attribution.share >= MIN_CONTRIBUTION_FRACTION
            ]
            for attributions in compute_attributions(
                top_alerts[FEATURES_COLUMN].head(TOP_ENTRY_COUNT).struct.unnest()
            )
        ]
    return [
        _build_incident(
            group,
            verdict_names,
            example,
            attributions_by_rank[rank] if rank < len(attributions_by_rank) else [],
        )
        for rank, (group, example) in enumerate(zip(aggregator.groups, examples, strict=True))
    ]


def _build_incident(
    group: AlertGroup,
    verdict_names: tuple[str, ...],
    example: Alert,
    attributions: list[FeatureAttribution],
) -> Incident:
    counts = sorted(group.verdict_counts.items(), key=lambda item: (-item[1], item[0]))
    verdicts = {verdict_names[index]: count for index, count in counts}
    kind = classify_group(group)
    return build_incident(
        group,
        id=compute_group_id(group),
        kind=kind,
        score=round(MODEL_BASE_SCORE + compute_priority(group), 2),
        description=describe_group(group, next(iter(verdicts))),
        behavior=get_behavior(kind),
        verdict=next(iter(verdicts)),
        verdicts=verdicts,
        confidence=round(group.total_score / group.flow_count, 6),
        replies=group.reply_count,
        example=example,
        why=attributions,
    )


def compute_group_id(group: AlertGroup) -> str:
    """Return the id of the incident of `group`."""
    min_hashes = [sketch.min_hashes[:1].tolist() for sketch in group.sketches.values()]
    return compute_incident_id(
        [classify_group(group), group.key, group.first_start_time, *min_hashes]
    )


def compute_incident_id(identity: list[Any]) -> str:
    """Return 12 hexadecimal digits that depend only on the JSON values of `identity`."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]


def get_severity(score: float) -> Severity:
    """Return the severity of an incident with `score`."""
    return "high" if score >= HIGH_SCORE else "medium" if score >= LEAD_SCORE else "low"


def build_incident(
    traffic: TrafficSummary, *, score: float, behavior: Behavior, **fields: Any
) -> Incident:
    """Return an incident with the hosts, totals and filter of `traffic`, and `fields`."""
    sources, targets, ports = traffic.sketches.values()
    first, last = (
        None if time is None else datetime.fromtimestamp(time, UTC)
        for time in (traffic.first_start_time, traffic.last_start_time)
    )
    return Incident(
        score=score,
        severity=get_severity(score),
        flows=traffic.flow_count,
        names=traffic.listed_values.get("name", [])[:MAX_LISTED_VALUE_COUNT],
        bytes=None if traffic.byte_count is None else round(traffic.byte_count),
        first=first,
        last=last,
        sources=sources.first_values[:MAX_LISTED_VALUE_COUNT],
        targets=targets.first_values[:MAX_LISTED_VALUE_COUNT],
        ports=sorted(ports.first_values[:MAX_LISTED_VALUE_COUNT]),
        files=traffic.listed_values["file"][:MAX_LISTED_VALUE_COUNT],
        source_count=sources.distinct_count,
        target_count=targets.distinct_count,
        port_count=ports.distinct_count,
        estimated=not (sources.is_exact and targets.is_exact and ports.is_exact),
        protocols=sorted(traffic.listed_values["protocol"]),
        filter=build_display_filter(traffic),
        techniques=list(behavior.techniques),
        behavior=behavior,
        profile=traffic.profile,
        **fields,
    )
