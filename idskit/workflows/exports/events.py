"""Incidents as events: Suricata EVE alerts, and Elastic Common Schema documents."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.schema import Alert
from idskit.flows.records.common import PROTOCOLS, PROTOCOLS_WITH_PORTS
from idskit.utils.ip_addresses import INVALID_ADDRESS, format_packed_address, pack_address
from idskit.workflows.scoring.results import ScoreReport

ECS_VERSION = "9.6.0"
FIRST_SIGNATURE_ID, SIGNATURE_ID_COUNT = 1_900_000, 100_000  # within the range for local rules
EVE_SEVERITIES = {"high": 1, "medium": 2, "low": 3}
ECS_SEVERITIES = {"high": 73, "medium": 47, "low": 21}  # as Elastic's detection rules have them
EVE_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%f%z"
NO_TIME_TAG = "time-of-export"  # the evidence has no timestamps, but both formats require one
# IANA's keywords, which both formats use.
PROTOCOL_KEYWORDS = {number: name.upper() for name, number in PROTOCOLS.items()} | {
    PROTOCOLS["icmpv6"]: "IPv6-ICMP",
    PROTOCOLS["ipv6"]: "IPv6",
}

Document = dict[str, Any]


def render_eve_alerts(report: ScoreReport) -> str:
    """Return one EVE record of the type `alert` for each incident."""
    return _format_lines(_build_eve_alert(incident) for incident in report.incidents)


def render_ecs_events(report: ScoreReport) -> str:
    """Return one ECS document of the kind `alert` for each incident."""
    return _format_lines(_build_ecs_event(incident, report) for incident in report.incidents)


def _build_eve_alert(incident: Incident) -> Document:
    flow = _orient_example(incident)
    metadata = {
        "incident_id": [incident.id],
        "description": [incident.description],
        "score": [str(incident.score)],
        "flows": [str(incident.flows)],
        "sources": incident.sources,
        "targets": incident.targets,
        "names": incident.names,
        "mitre_technique_id": incident.techniques,
        "tag": [NO_TIME_TAG] * (incident.first is None),
    }
    first, last = (
        time and time.strftime(EVE_TIME_FORMAT) for time in (incident.first, incident.last)
    )
    return {
        "timestamp": first or datetime.now(UTC).strftime(EVE_TIME_FORMAT),
        "event_type": "alert",
        "src_ip": _format_address(flow.src),
        "src_port": flow.sport,
        "dest_ip": _format_address(flow.dst),
        "dest_port": flow.dport,
        "proto": None
        if flow.protocol is None
        else PROTOCOL_KEYWORDS.get(flow.protocol, f"{flow.protocol:03}"),
        "community_id": flow.community_id,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _get_signature_id(incident),
            "rev": 1,
            "signature": f"idskit {incident.kind}",
            "category": incident.verdict or incident.kind,
            "severity": EVE_SEVERITIES[incident.severity],
            "metadata": metadata,
        },
        "flow": {"start": first, "end": last},
    }


def _build_ecs_event(incident: Incident, report: ScoreReport) -> Document:
    flow = _orient_example(incident)
    hosts = dict.fromkeys(map(_format_address, [*incident.sources, *incident.targets]))
    first, last = (time and time.isoformat() for time in (incident.first, incident.last))
    parents = list(dict.fromkeys(name.partition(".")[0] for name in incident.techniques))
    return {
        "@timestamp": first or datetime.now(UTC).isoformat(),
        "ecs": {"version": ECS_VERSION},
        "message": incident.description,
        "tags": [NO_TIME_TAG] * (incident.first is None),
        "labels": {"severity": incident.severity, "verdict": incident.verdict},
        "event": {
            "kind": "alert",
            "category": ["intrusion_detection", "network"],
            "type": ["info"],
            "module": "idskit",
            "dataset": "idskit.incident",
            "id": incident.id,
            "start": first,
            "end": last,
            "severity": ECS_SEVERITIES[incident.severity],
            "risk_score": incident.score,
        },
        "rule": {
            "id": str(_get_signature_id(incident)),
            "name": incident.kind,
            "ruleset": incident.analyzer or report.model,
        },
        "source": {"address": flow.src, "ip": _format_address(flow.src), "port": flow.sport},
        "destination": {
            "address": flow.dst,
            "ip": _format_address(flow.dst),
            "port": flow.dport,
            "domain": incident.names[0] if len(incident.names) == 1 else None,
        },
        "network": {
            "iana_number": None if flow.protocol is None else str(flow.protocol),
            "transport": PROTOCOL_KEYWORDS.get(flow.protocol or 0, "").lower() or None,
            "community_id": flow.community_id,
            "bytes": incident.bytes,
        },
        "related": {"ip": list(filter(None, hosts)), "hosts": incident.names},
        "threat": {
            "framework": "MITRE ATT&CK" if parents else None,
            "technique": {
                "id": parents,
                "subtechnique": {"id": [name for name in incident.techniques if "." in name]},
            },
        },
        "observer": {"type": "ids", "product": "idskit", "version": report.idskit},
        "log": {"file": {"path": flow.file}},
    }


def _orient_example(incident: Incident) -> Alert:
    """Return the example flow with the incident's source as `src`, and only real ports."""
    flow, sources = incident.example, incident.sources
    if flow.src not in sources and (flow.dst in sources or flow.src in incident.targets):
        flow = replace(flow, src=flow.dst, sport=flow.dport, dst=flow.src, dport=flow.sport)
    has_ports = flow.protocol is None or flow.protocol in PROTOCOLS_WITH_PORTS
    return flow if has_ports else replace(flow, sport=None, dport=None)


def _get_signature_id(incident: Incident) -> int:
    return FIRST_SIGNATURE_ID + zlib.crc32(incident.kind.encode()) % SIGNATURE_ID_COUNT


def _format_address(text: str | None) -> str | None:
    """Return the canonical address, or None for a host that is not an IP address."""
    packed = pack_address(text)
    return None if packed == INVALID_ADDRESS else format_packed_address(packed)


def _format_lines(documents: Iterable[Document]) -> str:
    return "".join(json.dumps(_drop_empty_values(document)) + "\n" for document in documents)


def _drop_empty_values(document: Document) -> Document:
    values = (
        (key, _drop_empty_values(value) if isinstance(value, dict) else value)
        for key, value in document.items()
    )
    return {key: value for key, value in values if value not in (None, [], {})}
