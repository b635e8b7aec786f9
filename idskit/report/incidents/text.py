"""Text about one incident. Everything that comes from the evidence is escaped and defanged."""

from collections import Counter
from collections.abc import Sequence

from idskit.alerts.behaviors import get_technique_name
from idskit.alerts.incidents.descriptions import format_byte_count
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT
from idskit.analysis.weights import SIGNAL_DESCRIPTIONS
from idskit.contracts.errors import format_name_list
from idskit.report import scoring_text
from idskit.report.defang import defang_names
from idskit.report.measurements import MeasurementRow, list_measurement_rows
from idskit.report.scoring_text import KeyValuePairs
from idskit.report.terminal import (
    MAX_NAME_LENGTH,
    escape_line,
    format_count,
    format_untrusted_text,
)
from idskit.workflows.scoring.results import ScoreReport

MAX_DESCRIPTION_LENGTH = 240  # characters
MAX_ENDPOINT_COUNT = 12
GENERAL_EXPLANATION = "Approved software or administration that behaves in the same way"
MODEL_EXPLANATION = "Benign traffic of a type that the model's training data lacked"
GENERAL_STEP = "Ask the owners of the hosts what ran at that time, and read the hosts' own logs."
UNMET_THRESHOLD_NOTE = "not met: another rule applied"


def format_host(host: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return an address or a name from the evidence, safe to display."""
    return defang_names(format_untrusted_text(host, max_length))


def format_kind(incident: Incident) -> str:
    """Return the incident's kind as its description spells it, such as "DNS tunnel"."""
    title = incident.description.partition(": ")[0]
    is_acronym = title.lower() == incident.kind and title[:2].isupper()
    return format_untrusted_text(title if is_acronym else incident.kind)


def format_description(incident: Incident) -> str:
    """Return the incident's description as one line, with a long name shortened."""
    description = incident.description
    for name in incident.names[:1]:
        description = description.replace(name, format_untrusted_text(name))
    return defang_names(format_untrusted_text(description, MAX_DESCRIPTION_LENGTH))


def get_row_noun(incident: Incident) -> str:
    """Return what `incident.flows` counts: DNS and HTTP records have no byte count."""
    return "flow" if incident.bytes is not None or not incident.analyzer else "record"


def format_extent(incident: Incident) -> str:
    """Return the incident's time range, row count and byte count."""
    parts = (
        scoring_text.format_time_range(incident.first, incident.last),
        scoring_text.format_flow_count(incident)
        if incident.replies
        else format_count(incident.flows, get_row_noun(incident)),
        format_byte_count(incident.bytes),
    )
    return ", ".join(filter(None, parts))


def format_values(values: Sequence[object], total_count: int, max_count: int) -> str:
    """Return the first `max_count` of `values`, and how many of `total_count` remain."""
    text = ", ".join(format_host(str(value)) for value in values[:max_count])
    omitted_count = total_count - len(values[:max_count])
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def describe_endpoints(incident: Incident) -> KeyValuePairs:
    """Return the hosts and ports of each side that the description only counts."""
    sides = (
        ("Sources", incident.sources, incident.source_count),
        ("Targets", incident.targets, incident.target_count),
        ("Ports", incident.ports, incident.port_count),
    )
    return [
        (title, format_values(values, count, MAX_ENDPOINT_COUNT))
        for title, values, count in sides
        if count > 1
    ]


def format_search_terms(incident: Incident) -> str:
    """Return the id, techniques, and listed hosts, names and ports of `incident`."""
    hosts = (*incident.sources, *incident.targets, *incident.names)
    ports = map(str, incident.ports)
    return " ".join([incident.id, *incident.techniques, *map(format_host, hosts), *ports])


def format_example(incident: Incident) -> str:
    """Return the location, endpoints and Community ID of the incident's example row."""
    pairs = scoring_text.describe_alert(incident.example)
    return "; ".join(
        f"{title} {format_untrusted_text(str(value), MAX_DESCRIPTION_LENGTH)}"
        for title, value in pairs
        if value and title != "Start time"
    )


def describe_identity(report: ScoreReport, incident: Incident, name_count: int) -> KeyValuePairs:
    """Return the incident's first `name_count` names, its techniques and the model's verdict."""
    names = format_values(incident.names, len(incident.names), name_count)
    if len(incident.names) >= MAX_LISTED_VALUE_COUNT > name_count:
        names = " and at least ".join(names.rsplit(" and ", 1))
    techniques = (
        f"{technique} {get_technique_name(technique, incident.behavior)}".strip()
        for technique in incident.techniques
    )
    return [
        ("Names", names),
        ("ATT&CK", escape_line("; ".join(techniques))),
        ("Model", _format_verdict(report, incident)),
    ]


def _format_verdict(report: ScoreReport, incident: Incident) -> str:
    if not incident.verdicts:
        return ""
    verdict = format_count(sum(incident.verdicts.values()), "alert")
    verdict += ", mostly " if len(incident.verdicts) > 1 else " of class "
    verdict += format_host(incident.verdict or "")
    if not report.has_heavy_drift:
        verdict += f", confidence {incident.confidence:.2f}"
    if report.analysis and not incident.analyzer:
        verdict += "; no analyzer ranks it as a lead"
    return verdict


def list_measurements(report: ScoreReport, incident: Incident) -> list[MeasurementRow]:
    """Return the analyzer's measurements, or the model's mean score, beside the thresholds."""
    rows = list_measurement_rows(incident.measurements, incident.thresholds)
    if incident.confidence is not None and not report.has_heavy_drift:
        bound = (f"above {report.threshold:.4g}", "alert threshold")
        rows.append(MeasurementRow("mean model score", f"{incident.confidence:.3f}", [bound]))
    return rows


def describe_measurement_scope(incident: Incident) -> str:
    """Return a note if the measurements may cover only a part of the incident."""
    is_merged = incident.measurements.get("activity_count", 1) > 1 or incident.target_count > 1
    return "Measured on the incident's strongest finding." * bool(incident.analyzer and is_merged)


def describe_signals(incident: Incident) -> KeyValuePairs:
    """Return the signals that raised and lowered the incident's score."""
    signals = sorted(incident.signals.items(), key=lambda item: -abs(item[1]))
    raised, lowered = (
        "; ".join(
            f"{SIGNAL_DESCRIPTIONS.get(name, name)} ({weight:+g})"
            for name, weight in signals
            if sign * weight > 0
        )
        for sign in (1, -1)
    )
    return [("Raised by", raised), ("Lowered by", lowered)]


def list_benign_explanations(incident: Incident) -> list[str]:
    """Return what must be ruled out before `incident` is called an attack."""
    explanations = [*incident.behavior.benign_explanations]
    explanations += [] if incident.analyzer else [MODEL_EXPLANATION]
    return [escape_line(text) for text in explanations or [GENERAL_EXPLANATION]]


def list_next_steps(incident: Incident) -> list[str]:
    """Return what to do about `incident`."""
    return [escape_line(text) for text in incident.behavior.next_steps or [GENERAL_STEP]]


def format_allow_rule(incident: Incident) -> str:
    """Return the allowlist line that suppresses `incident`. Allowlists accept defanged names."""
    return defang_names(escape_line(incident.allow_rule))


def format_omitted_incidents(incidents: Sequence[Incident], noun: str) -> str:
    """Return the count of `incidents` that a list omits, by kind."""
    counts = Counter(map(format_kind, incidents)).most_common()
    kinds = format_name_list((f"{kind} ({count:,})" for kind, count in counts), 5)
    return f"And {format_count(len(incidents), f'more {noun}')}: {kinds}"
