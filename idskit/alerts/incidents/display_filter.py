"""The Wireshark display filter of an incident's traffic.

A filter contains only numbers and reformatted addresses, never text from an input file. A field
whose values cannot be listed is unconstrained, so a filter may select more packets than the
group's, but never fewer.
"""

import math
from collections.abc import Sequence
from datetime import datetime

from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT, TrafficSummary
from idskit.flows.records.common import PROTOCOLS
from idskit.utils.ip_addresses import (
    INVALID_ADDRESS,
    IPV4_MAPPED_PREFIX,
    format_packed_address,
    pack_address,
)

PORT_PROTOCOL_NAMES = {PROTOCOLS[name]: name for name in ("tcp", "udp", "sctp")}
ICMP_PROTOCOL_NAMES = {PROTOCOLS["icmp"]: "icmp", PROTOCOLS["icmpv6"]: "icmpv6"}
ICMP_NAME_BY_IP_NAME = {"ip": "icmp", "ipv6": "icmpv6"}
IPV4_FRAGMENT_CLAUSE = "(ip.flags.mf == 1 or ip.frag_offset > 0)"
# Each placeholder becomes "src" in one direction's clause and "dst" in the other's.
SOURCE_PLACEHOLDER, TARGET_PLACEHOLDER = "<source>", "<target>"
# Exporters round timestamps, and exclude the last teardown packets from the duration.
END_MARGIN_SECONDS = 5


def build_display_filter(traffic: TrafficSummary) -> str | None:
    """Return a filter for both directions of `traffic`, or None if it has nothing to filter on."""
    sources, targets = (
        _pack_listed_addresses(traffic.sketches[endpoint].first_values)
        for endpoint in ("src", "dst")
    )
    template = _join_with_and(
        _build_host_clause(SOURCE_PLACEHOLDER, sources),
        _build_host_clause(TARGET_PLACEHOLDER, targets),
        _build_service_clause(traffic),
    )
    direction_clauses = (
        template.replace(SOURCE_PLACEHOLDER, source_field).replace(TARGET_PLACEHOLDER, target_field)
        for source_field, target_field in (("src", "dst"), ("dst", "src"))
    )
    ip_names = sorted(set(map(_get_ip_name, sources + targets))) or list(ICMP_NAME_BY_IP_NAME)
    fragment_clause = _build_fragment_clause(traffic, ip_names)
    if fragment_clause:
        fragment_clause = _join_with_and(
            *(_build_host_clause("addr", hosts) for hosts in (sources, targets)), fragment_clause
        )
    return (
        _join_with_and(
            _join_with_or(*direction_clauses, fragment_clause),
            *(f"not {name}" for name in _list_excluded_protocols(traffic, ip_names)),
            *_build_time_clauses(traffic),
        )
        or None
    )


def build_host_filter(address: str, since: datetime | None, until: datetime | None) -> str:
    """Return a filter for the packets from and to the IP `address`, in [`since`, `until`)."""
    return _join_with_and(
        _build_host_clause("addr", [pack_address(address)]),
        *(
            f"frame.time_epoch {operator} {max(bound.timestamp(), 0):.6f}"
            for operator, bound in ((">=", since), ("<", until))
            if bound
        ),
    )


def _get_ip_name(address: bytes) -> str:
    return "ip" if address.startswith(IPV4_MAPPED_PREFIX) else "ipv6"


def _list_excluded_protocols(traffic: TrafficSummary, ip_names: list[str]) -> list[str]:
    """Return the protocols whose packets could match by a header other than their own."""
    protocols = set(traffic.listed_values["protocol"])
    if not protocols or not PORT_PROTOCOL_NAMES.keys() >= protocols:
        return []
    # An ICMP error embeds the packet that caused it, and Wireshark matches embedded headers too.
    names = [ICMP_NAME_BY_IP_NAME[name] for name in ip_names]
    # A range of UDP ports may also match the tunnel that carries a TCP packet.
    has_port_list = bool(_format_ports(traffic.sketches["dport"].first_values))
    return [*names, "tcp"] if protocols == {PROTOCOLS["udp"]} and not has_port_list else names


def _build_fragment_clause(traffic: TrafficSummary, ip_names: list[str]) -> str:
    """Return a clause for all fragments of the protocols in `traffic`.

    Wireshark shows ports only in the fragment that completes a datagram, if any does.
    """
    if not _has_listed_protocols(traffic):
        return ""
    numbers = list(map(str, sorted(traffic.listed_values["protocol"])))
    clauses = {
        "ip": _join_with_and(_build_membership_clause("ip.proto", numbers), IPV4_FRAGMENT_CLAUSE),
        "ipv6": _build_membership_clause("ipv6.fraghdr.nxt", numbers),
    }
    return _join_with_or(*(clauses[name] for name in ip_names))


def _has_listed_protocols(traffic: TrafficSummary) -> bool:
    protocols = traffic.listed_values["protocol"]
    return 0 < len(protocols) <= MAX_LISTED_VALUE_COUNT and all(
        0 <= number < 255 for number in protocols
    )


def _pack_listed_addresses(texts: list[str]) -> list[bytes]:
    addresses = sorted(set(map(pack_address, texts)))
    return [] if len(texts) > MAX_LISTED_VALUE_COUNT or INVALID_ADDRESS in addresses else addresses


def _build_host_clause(endpoint: str, addresses: list[bytes]) -> str:
    return _join_with_or(
        *(
            _build_membership_clause(
                f"{name}.{endpoint}",
                [format_packed_address(item) for item in addresses if _get_ip_name(item) == name],
            )
            for name in ICMP_NAME_BY_IP_NAME
        )
    )


def _build_service_clause(traffic: TrafficSummary) -> str:
    protocols, ports = traffic.listed_values["protocol"], traffic.sketches["dport"].first_values
    if not _has_listed_protocols(traffic):
        return ""
    # In a small incident, source ports distinguish its flows from others between the same hosts.
    source_ports = (
        _format_ports(traffic.listed_values["sport"])
        if traffic.flow_count <= MAX_LISTED_VALUE_COUNT
        else []
    )
    target_ports = _format_ports(ports)
    if not target_ports and len(bounds := _format_ports([traffic.min_port, traffic.max_port])) == 2:
        target_ports = ["..".join(bounds)]
    clauses = []
    for number in sorted(protocols):
        if name := PORT_PROTOCOL_NAMES.get(number):
            conditions = (
                _build_membership_clause(f"{name}.{SOURCE_PLACEHOLDER}port", source_ports),
                _build_membership_clause(f"{name}.{TARGET_PLACEHOLDER}port", target_ports),
            )
            clauses.append(_join_with_and(*conditions) or name)
        else:
            clauses.append(
                ICMP_PROTOCOL_NAMES.get(number) or f"(ip.proto == {number} or ipv6.nxt == {number})"
            )
    return _join_with_or(*clauses)


def _format_ports(ports: Sequence[int | None]) -> list[str]:
    valid = sorted(port for port in ports if port is not None and 0 <= port < 1 << 16)
    return list(map(str, valid)) if len(valid) == len(ports) <= MAX_LISTED_VALUE_COUNT else []


def _build_time_clauses(traffic: TrafficSummary) -> list[str]:
    if traffic.first_start_time is None:
        return []
    conditions = [f"frame.time_epoch >= {max(0, math.floor(traffic.first_start_time))}"]
    if (
        traffic.end_time is not None
        and traffic.last_start_time is not None
        and 0 <= traffic.end_time < 2**32
    ):
        # Allow one more minute if the exporter's timestamps have one-minute resolution.
        rounding_margin = 60 * (traffic.first_start_time % 60 == 0 == traffic.last_start_time % 60)
        end_time = (
            math.ceil(max(traffic.end_time, traffic.last_start_time))
            + rounding_margin
            + END_MARGIN_SECONDS
        )
        conditions.append(f"frame.time_epoch <= {end_time}")
    return conditions


def _build_membership_clause(field: str, values: list[str]) -> str:
    if len(values) == 1 and ".." not in values[0]:
        return f"{field} == {values[0]}"
    return f"{field} in {{{', '.join(values)}}}" if values else ""


def _join_with_and(*conditions: str) -> str:
    return " and ".join(filter(None, conditions))


def _join_with_or(*conditions: str) -> str:
    distinct = list(dict.fromkeys(filter(None, conditions)))
    if len(distinct) < 2:
        return "".join(distinct)
    operands = (f"({condition})" if " and " in condition else condition for condition in distinct)
    return f"({' or '.join(operands)})"
