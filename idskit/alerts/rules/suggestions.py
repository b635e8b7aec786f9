"""The allow list line of each incident."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from idskit.alerts import behaviors
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT
from idskit.alerts.rules.formatting import format_conditions, format_kind

MAX_ALTERNATIVE_COUNT = 8  # of sources, domains, protocols or ports
MAX_SCANNED_HOST_COUNT = 4  # a scanner with more targets has different ones in each run
SCAN_KINDS = (behaviors.PORT_SCAN.kind, behaviors.HOST_SWEEP.kind)
# Benign software does these too, so only the destination tells one from another.
DESTINATION_KINDS = (behaviors.BEACON.kind, behaviors.UPLOAD.kind, behaviors.LONG_CONNECTION.kind)
REMAINDER_KINDS = ("scattered", "class")  # whose alerts have nothing in common

Conditions = dict[str, Sequence[Any]]  # the arguments of `format_conditions`


def add_allow_rules(
    incidents: Sequence[Incident], domains_by_id: Mapping[str, Sequence[str]]
) -> list[Incident]:
    """Return `incidents` with `allow_rule`.

    `domains_by_id` has the domains of the incidents that were found by name, not by address.
    """
    conditions = [_build_conditions(item, domains_by_id.get(item.id, ())) for item in incidents]
    indices_by_host: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for index, incident in enumerate(incidents):
        indices_by_host[incident.kind, None, None].append(index)
        indices_by_host[incident.kind, "dst", next(iter(incident.targets), None)].append(index)
        for source in incident.sources[:1]:
            indices_by_host[incident.kind, "src", source].append(index)

    def covers_another(incident: Incident, own: Conditions) -> bool:
        # A covered incident has its first source, or else its first target, among those of `own`.
        field = next((name for name in ("src", "dst") if name in own), None)
        hosts = [(field, host) for host in own[field]] if field else []
        return any(
            conditions[index] != own and _is_covered(incidents[index], own)
            for host in (*hosts, (field, None))
            for index in indices_by_host[incident.kind, *host]
        )

    def format_rule(incident: Incident, own: Conditions) -> str:
        if own and not covers_another(incident, own) and (text := format_conditions(**own)):
            return f"{format_kind(incident.kind)} {text}"
        return f"incident {incident.id}"

    return [
        replace(incident, allow_rule=format_rule(incident, own))
        for incident, own in zip(incidents, conditions, strict=True)
    ]


def _build_conditions(incident: Incident, domains: Sequence[str]) -> Conditions:
    """Return the values that are few enough to list, or none if they would include no host."""
    if incident.kind in REMAINDER_KINDS or incident.measurements.get("activity_count", 1) > 1:
        return {}
    is_scan = incident.kind in SCAN_KINDS
    max_target_count = MAX_SCANNED_HOST_COUNT if is_scan else MAX_LISTED_VALUE_COUNT
    has_few_domains = 0 < len(domains) <= MAX_ALTERNATIVE_COUNT
    candidates: list[tuple[str, Sequence[Any], bool]] = [
        ("src", incident.sources, incident.source_count <= MAX_ALTERNATIVE_COUNT),
        ("dst", incident.targets, incident.target_count <= max_target_count),
        ("domain", domains, has_few_domains),
        ("protocol", incident.protocols, len(incident.protocols) <= MAX_ALTERNATIVE_COUNT),
        ("dport", incident.ports, incident.port_count <= MAX_ALTERNATIVE_COUNT),
    ]
    conditions: Conditions = {
        name: sorted(values) for name, values, is_listed in candidates if values and is_listed
    }
    if has_few_domains:  # its addresses change, or are those of a proxy or a resolver
        conditions.pop("dst", None)
    host_fields = {"dst", "domain"} | ({"src"} if incident.kind not in DESTINATION_KINDS else set())
    return conditions if conditions.keys() & host_fields else {}


def _is_covered(incident: Incident, conditions: Conditions) -> bool:
    """Return whether all of the traffic of `incident` may satisfy `conditions`."""
    listed: dict[str, tuple[Sequence[Any], int]] = {
        "src": (incident.sources, incident.source_count),
        "dst": (incident.targets, incident.target_count),
        "dport": (incident.ports, incident.port_count),
        "protocol": (incident.protocols, len(incident.protocols)),
    }
    if "domain" in conditions:
        suffixes = tuple(f".{domain}" for domain in conditions["domain"])
        if not incident.names or not all(f".{name}".endswith(suffixes) for name in incident.names):
            return False
    return all(
        count == len(values) and set(values) <= set(conditions[name])
        for name, (values, count) in listed.items()
        if name in conditions
    )
