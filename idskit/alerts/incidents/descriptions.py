"""The incident kind, priority and one-line description of an alert group."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from idskit.alerts.behaviors import get_behavior
from idskit.alerts.incidents.groups import AlertGroup
from idskit.alerts.incidents.patterns import MIN_FAN_DEGREE, MIN_REPEAT_COUNT, AlertPattern
from idskit.alerts.incidents.ports import format_port_count, get_port_noun, get_protocol_name
from idskit.alerts.incidents.traffic import (
    MAX_LISTED_VALUE_COUNT,
    SKETCHED_COLUMNS,
    DistinctValueSketch,
    TrafficSummary,
)
from idskit.alerts.services import LOGIN_SERVICES_BY_PORT, MIN_CLIENT_PORT
from idskit.flows.records.common import PROTOCOLS_WITH_PORTS

INCIDENT_KINDS_BY_PATTERN = {
    AlertPattern.PORT_SCAN: "port scan",
    AlertPattern.HOST_SWEEP: "host sweep",
    AlertPattern.SERVICE_FAN_IN: "many sources",
    AlertPattern.REPEATED_SERVICE: "repeated attempts",
    AlertPattern.HOST_FAN_IN: "many sources",
    AlertPattern.SINGLE_SOURCE: "isolated",
    AlertPattern.UNADDRESSED: "class",
    AlertPattern.SCATTERED: "scattered",
}
# The default weight is 1. A beacon is significant despite few flows; unrelated alerts are not.
PRIORITY_WEIGHTS = {
    "beacon": 1.5,
    "many sources": 0.75,
    "many targets": 0.75,
    "replies": 0.75,
    "isolated": 0.5,
    "scattered": 0,
}
# The well-known ports, and the discovery protocols SSDP, WS-Discovery, mDNS and LLMNR.
SERVER_PORTS = {*range(1, MIN_CLIENT_PORT), 1900, 3702, 5353, 5355}
MIN_TRANSFER_BYTES_PER_FLOW = 50_000
MIN_FLOOD_FLOW_COUNT, MIN_FLOOD_FLOWS_PER_SECOND = 200, 10
MIN_BEACON_PERIOD_SECONDS = 5
MIN_PERIODIC_FRACTION = 0.7
MAX_FLOWS_PER_BEACON_INTERVAL = 4


def classify_group(group: AlertGroup) -> str:
    """Return the incident `kind` of `group`, such as "port scan" or "beacon"."""
    # Replies from many ports of one host to one client are no reflection: the client scanned them.
    has_only_replies = (
        group.reply_count == group.flow_count and group.pattern != AlertPattern.PORT_SCAN
    )
    if group.pattern < AlertPattern.UNADDRESSED and (
        has_only_replies or _is_server_response(group)
    ):
        return "replies"
    if group.pattern in (AlertPattern.SERVICE_FAN_IN, AlertPattern.REPEATED_SERVICE) and _is_beacon(
        group
    ):
        return "beacon"
    if group.pattern in (
        AlertPattern.SERVICE_FAN_IN,
        AlertPattern.REPEATED_SERVICE,
        AlertPattern.HOST_FAN_IN,
    ) and _is_flood(group):
        return "flood"
    if (
        group.pattern == AlertPattern.SINGLE_SOURCE
        and group.sketches["dst"].distinct_count >= MIN_FAN_DEGREE
    ):
        return "many targets"
    if group.pattern in (
        AlertPattern.HOST_SWEEP,
        AlertPattern.REPEATED_SERVICE,
    ) and _is_bulk_transfer(group):
        return "transfers"
    return INCIDENT_KINDS_BY_PATTERN[group.pattern]


def compute_priority(group: AlertGroup) -> float:
    """Return the kind's weight * mean score * log(1 + flow count). Higher ranks first."""
    confidence = group.total_score / group.flow_count
    return (
        PRIORITY_WEIGHTS.get(classify_group(group), 1) * confidence * math.log1p(group.flow_count)
    )


def describe_group(group: AlertGroup, verdict: str) -> str:
    """Return the one-line description of `group`. `verdict` is its most frequent verdict."""
    kind = classify_group(group)
    values = _build_template_values(group) | {"period": format_duration(group.period or 0)}
    if kind not in ("class", "scattered", "replies"):
        request_count = group.flow_count - group.reply_count
        values["flows"] = _format_flow_count(request_count or group.flow_count)
    match kind:
        case "class":
            return f"{values['flows']} classified as {verdict}, without addresses to group them by"
        case "scattered":
            template = "{flows} from {source} to {target}, in no larger incident"
        case "replies" if group.reply_count == group.flow_count:
            template = "{target} sent {flows} from {service} to {source}"
        case "replies":
            (values["port"],) = group.listed_values["sport"]
            template = "{source} sent {flows} from port {port} to {service} on {target}"
        case _:
            template = get_behavior(kind).template
    return _fill_template(kind, template, values)


def describe_traffic(
    kind: str,
    template: str,
    traffic: TrafficSummary,
    measurements: Mapping[str, Any],
    names: list[str],
) -> str:
    """Return the one-line description of an analyzer's incident, with its name if it has one."""
    values = _build_template_values(traffic)
    if names:
        count = (
            f"over {MAX_LISTED_VALUE_COUNT}" if len(names) > MAX_LISTED_VALUE_COUNT else len(names)
        )
        values["names"] = names[0] if len(names) == 1 else f"{count} names"
        values["target"] = f"{values['names']} ({values['target']})"
    for name, value in measurements.items():
        is_time, is_size = name in ("period", "duration"), name.endswith("_bytes")
        values[name] = (
            format_duration(value) if is_time else format_byte_count(value) if is_size else value
        )
    return _fill_template(kind, template, values)


def validate_template(template: str, measurements: Mapping[str, Any]) -> None:
    """Raise KeyError or ValueError unless `template` can be filled, given `measurements`."""
    no_values = DistinctValueSketch(0, [], np.empty(0, np.uint64))
    traffic = TrafficSummary(
        0,
        None,
        None,
        None,
        None,
        None,
        None,
        dict.fromkeys(SKETCHED_COLUMNS, no_values),
        {"protocol": []},
    )
    describe_traffic("", template, traffic, measurements, [])


def _build_template_values(traffic: TrafficSummary) -> dict[str, Any]:
    target = _describe_hosts(traffic.sketches["dst"], "hosts")
    return {
        "source": _describe_hosts(traffic.sketches["src"], "sources"),
        "target": target,
        "target_address": target,
        "names": "no name",
        "service": _describe_service(traffic),
        "flows": _format_flow_count(traffic.flow_count),
        "count": f"{traffic.flow_count:,}",
        "bytes": format_byte_count(traffic.byte_count or 0),
    }


def _fill_template(kind: str, template: str, values: Mapping[str, Any]) -> str:
    if not values["service"]:
        template = template.replace(" on {service}", "")
    title = re.sub("^(Dns|Icmp) ", lambda match: match[0].upper(), kind.capitalize())
    return f"{title}: {template.format_map(values)}"


def _format_flow_count(count: int) -> str:
    return f"{count:,} flow{'s' * (count > 1)}"


def format_byte_count(count: float | None) -> str:
    """Return `count` in decimal units from B to TB, or "" for None."""
    if count is None:
        return ""
    power = min(4, (len(str(round(count))) - 1) // 3)
    return f"{count / 1000**power:.{int(power > 0)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def format_duration(seconds: float) -> str:
    """Return `seconds` in s, min, h or days, rounded to one decimal place."""
    for unit, unit_seconds in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= (2 if unit == "days" else 0.99) * unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def _is_beacon(group: AlertGroup) -> bool:
    """Return whether the flows are short and periodic.

    Login services are excluded: there, slow password guessing is more likely.
    """
    min_interval_count = max(
        MIN_REPEAT_COUNT * group.sketches["src"].distinct_count,
        (group.flow_count - group.reply_count) / MAX_FLOWS_PER_BEACON_INTERVAL,
    )
    return (
        group.interval_count >= min_interval_count
        and group.periodic_interval_count >= MIN_PERIODIC_FRACTION * group.interval_count
        and (group.period or 0)
        >= max(MIN_BEACON_PERIOD_SECONDS, 2 * group.total_duration / group.flow_count)
        and group.min_port not in LOGIN_SERVICES_BY_PORT
    )


def _is_server_response(group: AlertGroup) -> bool:
    """Return whether an apparent port scan goes from one server port to client ports."""
    source_ports = group.listed_values["sport"]
    has_client_ports = (group.min_port or 0) >= MIN_CLIENT_PORT
    return (
        group.pattern == AlertPattern.PORT_SCAN
        and has_client_ports
        and len(source_ports) == 1
        and source_ports[0] in SERVER_PORTS
    )


def _is_bulk_transfer(group: AlertGroup) -> bool:
    return (group.byte_count or 0) >= MIN_TRANSFER_BYTES_PER_FLOW * group.flow_count


def _is_flood(group: AlertGroup) -> bool:
    if group.first_start_time is None or group.last_start_time is None:
        return False
    return group.flow_count - group.reply_count >= max(
        MIN_FLOOD_FLOW_COUNT,
        MIN_FLOOD_FLOWS_PER_SECOND * (group.last_start_time - group.first_start_time),
    )


def _format_distinct_count(sketch: DistinctValueSketch, max_count: float = math.inf) -> str:
    """Return the exact count, or an estimate of two significant digits capped at `max_count`."""
    if sketch.is_exact:
        return f"{sketch.distinct_count:,}"
    estimate = round(sketch.distinct_count, 2 - len(str(sketch.distinct_count)))
    return f"about {min(estimate, max_count):,}"


def _describe_hosts(hosts: DistinctValueSketch, noun: str) -> str:
    return (
        str(hosts.first_values[0])[:60]
        if hosts.distinct_count == 1
        else f"{_format_distinct_count(hosts)} {noun}"
    )


def _describe_service(traffic: TrafficSummary) -> str:
    protocols, ports = traffic.listed_values["protocol"], traffic.sketches["dport"]
    protocol = get_protocol_name(protocols[0]) if len(protocols) == 1 else ""
    if not ports.distinct_count or (protocol and protocols[0] not in PROTOCOLS_WITH_PORTS):
        return protocol
    port_noun = get_port_noun(protocols)
    if ports.is_exact and ports.distinct_count > 1:
        first_ports = ports.first_values[:MAX_LISTED_VALUE_COUNT]
        return format_port_count(protocols, first_ports, ports.distinct_count)
    if ports.distinct_count > 1:
        return f"{_format_distinct_count(ports, 65_535)} {port_noun}s"
    if ports.first_values == [0] == traffic.listed_values["sport"]:
        return f"{port_noun} 0, or as fragments without ports"
    login_service = LOGIN_SERVICES_BY_PORT.get(ports.first_values[0]) if protocol != "UDP" else None
    return f"{port_noun} {ports.first_values[0]}" + (f" ({login_service})" if login_service else "")
