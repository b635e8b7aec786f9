"""Leads and their indicators as a STIX 2.1 bundle. It names no victim, so it can be shared."""

import json
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from idskit.alerts.behaviors import get_technique_name
from idskit.alerts.incidents.incident import Incident
from idskit.workflows.exports.indicators import Indicator

StixObject = dict[str, Any]


class _BundleBuilder:
    """Objects that one identity created at one time."""

    def __init__(self) -> None:
        self.objects: list[StixObject] = []
        self.timestamp = _format_time(datetime.now(UTC))
        self._common_properties = {"created": self.timestamp, "modified": self.timestamp}
        identity_id = self.add_object("identity", name="idskit", identity_class="system")
        self._common_properties["created_by_ref"] = identity_id

    def add_object(self, type_name: str, **properties: Any) -> str:
        """Add an object, and return its id."""
        object_id = f"{type_name}--{uuid.uuid4()}"
        header = {"type": type_name, "spec_version": "2.1", "id": object_id}
        self.objects.append(header | self._common_properties | properties)
        return object_id

    def add_relationship(self, source_id: str, relationship_type: str, target_id: str) -> None:
        """Add a relationship between two objects."""
        self.add_object(
            "relationship",
            relationship_type=relationship_type,
            source_ref=source_id,
            target_ref=target_id,
        )


def render_stix_bundle(leads: Sequence[Incident], indicators: Sequence[Indicator]) -> str:
    """Return an `incident` for each lead, with its `attack-pattern` and `indicator` objects."""
    builder = _BundleBuilder()
    incident_ids: dict[str, str] = {}
    pattern_ids: dict[str, str] = {}
    for lead in leads:
        incident_ids[lead.id] = builder.add_object(
            "incident",
            name=f"{lead.kind} {lead.id}",
            description=f"{lead.kind}, {lead.severity} severity, {_describe_period(lead)}",
            labels=[lead.kind, f"{lead.severity} severity"],
            external_references=[{"source_name": "idskit", "external_id": lead.id}],
        )
        for technique in lead.techniques:
            if technique not in pattern_ids:
                pattern_ids[technique] = builder.add_object(
                    "attack-pattern",
                    name=get_technique_name(technique, lead.behavior) or technique,
                    external_references=[{"source_name": "mitre-attack", "external_id": technique}],
                )
            builder.add_relationship(incident_ids[lead.id], "related-to", pattern_ids[technique])
    for indicator in indicators:
        kinds = list(dict.fromkeys(lead.kind for lead in indicator.incidents))
        indicator_id = builder.add_object(
            "indicator",
            name=indicator.value,
            description=f"Seen in: {', '.join(kinds)}",
            labels=kinds,
            indicator_types=["anomalous-activity"],
            # A value is a formatted address or a valid host name, so it has no quote or backslash.
            pattern=f"[{indicator.type}:value = '{indicator.value}']",
            pattern_type="stix",
            valid_from=_format_time(indicator.first) if indicator.first else builder.timestamp,
        )
        for lead in indicator.incidents:
            builder.add_relationship(indicator_id, "related-to", incident_ids[lead.id])
    bundle = {"type": "bundle", "id": f"bundle--{uuid.uuid4()}", "objects": builder.objects}
    return json.dumps(bundle, indent=2) + "\n"


def _describe_period(lead: Incident) -> str:
    if not (lead.first and lead.last):
        return "at an unknown time"
    return f"from {_format_time(lead.first)} to {_format_time(lead.last)}"


def _format_time(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
