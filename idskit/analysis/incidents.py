"""Incidents from ranked activities and their traffic."""

from collections.abc import Mapping, Sequence

import polars as pl

from idskit.alerts.behaviors import INDICATOR_MATCH
from idskit.alerts.incidents.descriptions import describe_traffic
from idskit.alerts.incidents.incident import Incident, build_incident
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT
from idskit.alerts.schema import Alert, build_alert_rows
from idskit.analysis.indicators.descriptions import describe_match
from idskit.analysis.ranking import Activity
from idskit.analysis.summary import ActivityTraffic
from idskit.analysis.thresholds import list_thresholds
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.behavior import LEAD_SCORE

BACKGROUND_TEMPLATE = "{source} on the Internet sent {flows} to {target}"
FOLDED_TEMPLATE = "{activity_count:,} {rank} findings, from {source} to {target}"


def convert_alert_rows(
    rows: pl.DataFrame, file_names: Sequence[str], verdicts: tuple[str, ...]
) -> pl.DataFrame:
    """Return rows with `ROW_COLUMNS`, `verdict` and `score` as the rows of an alert file."""
    names = pl.Series("file", file_names, pl.String)[rows["file"]]
    return build_alert_rows(rows.with_columns(names), verdicts)


def build_activity_incidents(
    activities: Sequence[Activity],
    traffic: Mapping[int, ActivityTraffic],
    analyzers: Mapping[str, Analyzer],
    file_names: Sequence[str],
) -> dict[int, Incident]:
    """Return the incident of each activity that has rows, by its index."""
    if not (indices := sorted(traffic)):
        return {}
    rows = pl.concat(traffic[index].example for index in indices).with_columns(
        verdict=0, score=None
    )
    examples = (
        convert_alert_rows(rows, file_names, ("",)).with_columns(verdict=None).iter_rows(named=True)
    )
    incidents = {}
    for index, example in zip(indices, examples, strict=True):
        activity, summary = activities[index], traffic[index].summary
        summary.listed_values["file"] = [file_names[file] for file in summary.listed_values["file"]]
        analyzer = analyzers[activity.analyzer]
        behavior = analyzer.behavior
        template, values = behavior.template, activity.measurements
        # An attacker's Host header says nothing of its victim.
        has_names = analyzer.weighs_destination or analyzer.table != "flows"
        names = summary.listed_values["name"] if has_names and not activity.folded_count else []
        if behavior is INDICATOR_MATCH and not activity.folded_count:
            template, names = describe_match(values, activity.names, summary.listed_values["name"])
            summary.listed_values["name"] = names = names[: MAX_LISTED_VALUE_COUNT + 1]
        if activity.folded_count:
            template = BACKGROUND_TEMPLATE if activity.is_background else FOLDED_TEMPLATE
            rank = "further" if activity.score >= LEAD_SCORE else "minor"
            values = {"activity_count": activity.folded_count, "rank": rank}
        incidents[index] = build_incident(
            summary,
            id=activity.id,
            kind=activity.kind,
            description=describe_traffic(activity.kind, template, summary, values, names),
            score=activity.score,
            behavior=behavior,
            example=Alert(**example),
            analyzer=activity.analyzer,
            measurements=activity.measurements | {"activity_count": activity.folded_count or 1},
            signals=activity.signals,
            thresholds=list_thresholds(activity.analyzer, analyzer, activity.measurements),
        )
    return incidents
