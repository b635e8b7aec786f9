"""What happened, in a few sentences that claim only what the incidents measured."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from idskit.alerts.incidents.descriptions import format_duration
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.ports import (
    MIN_MAIN_FRACTION,
    format_all_ports,
    format_main_ports,
    format_port_count,
)
from idskit.contracts.errors import format_name_list
from idskit.flows.records.common import PROTOCOLS
from idskit.report.incidents import text
from idskit.report.incidents.hosts import MAX_NAMED_HOST_COUNT, Lead, LeadHosts, format_ranks
from idskit.report.incidents.sequences import collect_sequences, find_pivots
from idskit.report.incidents.timeline import list_active_periods
from idskit.report.terminal import escape_line, format_count

MAX_KIND_COUNT, MAX_SENTENCE_COUNT, MAX_PIVOT_COUNT = 4, 4, 2
MIN_REGULARITY = 0.5
UNADDRESSED_KIND = "class"
REFLECTED_SERVICES_BY_PORT = {
    17: "QOTD", 19: "Chargen", 53: "DNS", 69: "TFTP", 111: "Portmapper", 123: "NTP",
    137: "NetBIOS", 161: "SNMP", 389: "CLDAP", 500: "ISAKMP", 520: "RIP", 1900: "SSDP",
    3702: "WS-Discovery", 4500: "IPsec NAT traversal", 5353: "mDNS", 5683: "CoAP",
    11211: "Memcached",
}  # fmt: skip


def summarize_leads(hosts: LeadHosts) -> list[tuple[str, str]]:
    """Return a title and a paragraph for each of the highest-ranked kinds, and what followed."""
    leads_by_kind = defaultdict(list)
    for lead in hosts.leads:
        leads_by_kind[text.format_kind(lead.incident)].append(lead)
    groups = list(leads_by_kind.items())
    sentence_count = min(2, max(1, MAX_SENTENCE_COUNT // max(1, len(groups))))
    paragraphs = [
        (kind[0].upper() + kind[1:], " ".join(_describe_kind(leads, sentence_count)))
        for kind, leads in groups[:MAX_KIND_COUNT]
    ]
    if others := groups[MAX_KIND_COUNT:]:
        kinds = ", ".join(f"{kind} ({format_ranks(leads)})" for kind, leads in others)
        paragraphs.append(("Also", f"{kinds}."))
    if pivots := list(find_pivots(collect_sequences(hosts.leads)))[:MAX_PIVOT_COUNT]:
        sentences = (
            f"{text.format_host(earlier.host)} was a {earlier.describe_role()}, and later a "
            f"{later.describe_role()}."
            for earlier, later in pivots
        )
        paragraphs.append(("Sequence", " ".join([*sentences, "The order does not prove a cause."])))
    return paragraphs


def _describe_kind(leads: list[Lead], sentence_count: int) -> Iterator[str]:
    if leads[0].incident.kind == UNADDRESSED_KIND:
        classes = format_name_list(
            f"{lead.incident.flows:,} as {text.format_host(lead.incident.verdict or '')} "
            f"(#{lead.rank})"
            for lead in leads
        )
        yield f"Of the flows without addresses, the model classifies {classes}."
        return
    described = leads[:sentence_count]
    for interpretation, group in groupby(described, attrgetter("incident.behavior.interpretation")):
        yield from (f"{_describe_lead(lead.incident)} (#{lead.rank})." for lead in group)
        if interpretation:
            yield escape_line(interpretation)
    if others := leads[sentence_count:]:
        verb = "is" if len(others) == 1 else "are"
        ranks = f" ({format_ranks(others)})" if len(others) <= MAX_NAMED_HOST_COUNT else ""
        yield f"{format_count(len(others), 'more lead')} {verb} of this kind{ranks}."


def _describe_lead(incident: Incident) -> str:
    description = text.format_description(incident)
    title, _, sentence = description.partition(": ")
    if title.lower() != incident.kind:
        sentence = description
    measurements = incident.measurements
    if measurements.get("activity_count", 1) > 1:  # they describe only one of the activities
        measurements = {}
    if "{duration}" not in incident.behavior.template:
        sentence += _describe_span(incident)
    clauses = [_name_ports(sentence, incident), _describe_source_port(incident)]
    if measurements.get("regularity", 1) < MIN_REGULARITY:
        clauses.append("though irregularly")
    if rate := measurements.get("peak_packets_per_second"):
        clauses.append(f"at up to {rate:,.0f} packets per second")
    if not incident.analyzer and incident.verdict and incident.verdict != incident.kind:
        quantifier = "most often " * (len(incident.verdicts or ()) > 1)
        clauses.append(
            f"which the model {quantifier}classifies as {text.format_host(incident.verdict)}"
        )
    return ", ".join(filter(None, clauses))


def _describe_span(incident: Incident) -> str:
    starts, ends = list_active_periods(incident)
    if not len(starts):
        return ""
    if (seconds := float(ends.max() - starts.min())) >= 1:
        return f" over {format_duration(seconds)}"
    return " within 1 s" if incident.flows > 1 else ""


def _name_ports(sentence: str, incident: Incident) -> str:
    """Return `sentence` with the ports that it only counts, or the few that most rows use."""
    if incident.port_count < 2:
        return sentence
    counted = format_port_count(incident.protocols, incident.ports, incident.port_count)
    if counted not in sentence or not incident.profile or _get_source_port(incident):
        return sentence
    if named := format_all_ports(incident.protocols, incident.ports, incident.profile.sample):
        return sentence.replace(counted, named)
    main_ports = format_main_ports(incident.profile.sample)
    return f"{sentence}, mostly on {main_ports}" if main_ports else sentence


def _describe_source_port(incident: Incident) -> str:
    if not (port := _get_source_port(incident)):
        return ""
    is_udp = incident.protocols == [PROTOCOLS["udp"]]
    service = REFLECTED_SERVICES_BY_PORT.get(port) if is_udp else None
    return f"mostly from {service} port {port}" if service else f"mostly from port {port}"


def _get_source_port(incident: Incident) -> int | None:
    """Return the port from which most of many sources sent, as reflectors do."""
    if not incident.profile or incident.source_count <= MAX_NAMED_HOST_COUNT:
        return None
    ports = incident.profile.sample["sport"]
    for port, count in Counter(ports[ports > 0].astype(int).tolist()).most_common(1):
        if count >= MIN_MAIN_FRACTION * len(ports):
            return int(port)
    return None
