"""The report of `host`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

import numpy as np
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from idskit.alerts.incidents.descriptions import (
    format_byte_count,
    format_duration,
)
from idskit.alerts.incidents.ports import get_protocol_name
from idskit.analysis.host.names import HostName
from idskit.analysis.host.traffic import Peer, Service, TrafficTotals, VolumeBucket
from idskit.report.defang import defang_links, defang_names
from idskit.report.incidents.terminal_plots import (
    ASCII_BAR_CHARACTERS,
    SEVERITY_STYLES,
    UNICODE_BAR_CHARACTERS,
)
from idskit.report.incidents.text import format_description, format_host, get_row_noun
from idskit.report.inspection import collect_file_warnings
from idskit.report.scoring_text import format_time_range
from idskit.report.terminal import (
    escape_text,
    format_count,
    format_untrusted_text,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)
from idskit.workflows.host import HostIncident, HostReport

MAX_ROW_COUNT = 10  # of each table
MAX_SERVICE_COUNT = 6
MAX_SUMMARY_VALUE_COUNT = 3
MAX_NAME_LENGTH, MAX_USER_AGENT_LENGTH, MAX_WARNING_LENGTH = 48, 120, 800  # characters
VOLUME_HEADER = ("Flows", "Failed", "Sent", "Received")


def render_host_report(report: HostReport) -> RenderableType:
    """Return the summary and incidents, and then the traffic by time, service, peer and name."""
    warnings = [*collect_file_warnings(report.files), *report.notes]
    requested_names = [name for name in report.names if not name.is_own]
    return Group(
        Text.assemble((report.address, "bold"), f": {_describe_role(report)}"),
        render_key_values(_describe_totals(report)),
        render_section("Incidents", *_render_incidents(report.incidents)),
        render_section(
            "Volume (UTC)", *[_VolumePlot(report.timeline)] * (len(report.timeline) > 1)
        ),
        render_section("Services on this host", *_render_inbound_services(report)),
        render_section("Services that it used", *_render_direction(report, "outbound")),
        render_section(
            "Replies to requests that are not in the evidence",
            *_render_direction(report, "replies"),
        ),
        render_section("Peers", *_render_peers(report.peers, report.peer_count)),
        render_section(
            "Names that it requested",
            *_render_names(requested_names, report.name_counts["requested"]),
        ),
        render_section("User agents", *_render_user_agents(report.user_agents)),
        render_section(
            "Warnings",
            *render_warnings(
                defang_links(format_untrusted_text(text, MAX_WARNING_LENGTH)) for text in warnings
            ),
        ),
    )


def _describe_role(report: HostReport) -> str:
    if not report.flows:
        return "no flows; it appears only in DNS, HTTP or TLS records"
    location = "internal" if report.is_internal else "external"
    if report.role in ("unresponsive", "unknown"):
        return f"{location} host" + ", which answered no flow" * (report.role == "unresponsive")
    ports = [_format_port(item.protocol, item.port) for item in _list_answered_services(report)]
    services = f" ({_format_list(ports, report.service_counts['answered'])})"
    return f"{location} {report.role}{services * ('server' in report.role)}"


def _describe_totals(report: HostReport) -> list[tuple[str, str]]:
    own_names = [_format_name(name) for name in report.names if name.is_own]
    pairs = [("Names", _format_list(own_names, report.name_counts["own"]))]
    if not report.flows:
        return pairs
    counts = {
        "outbound": report.outbound_flows,
        "inbound": report.inbound_flows,
        "only replies": report.reply_flows,
    }
    sent, received = map(format_byte_count, (report.bytes_sent, report.bytes_received))
    excluded = (f"{count:,} {cause}" for cause, count in report.excluded.items())
    details = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return [
        *pairs,
        ("Active", format_time_range(report.first, report.end)),
        ("Flows", f"{report.flows:,} with {format_count(report.peer_count, 'peer')}: {details}"),
        ("Failed", f"{report.failed_flows:,}" if report.failed_flows else ""),
        ("Payload", f"{sent} sent, {received} received"),
        ("Not analyzed", "; ".join(excluded)),
    ]


def _render_incidents(incidents: Sequence[HostIncident]) -> list[RenderableType]:
    if not incidents:
        return [Text("None involves this host, which does not show that it is benign.")]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for incident in incidents[:MAX_ROW_COUNT]:
        role = "source and target" if incident.host_role == "both" else incident.host_role
        row_count = format_count(incident.flows, get_row_noun(incident))
        share = f"{incident.host_flows:,} of " * (incident.host_flows < incident.flows)
        period = format_time_range(incident.first, incident.last)
        details = ", ".join(filter(None, [f"{role.capitalize()} of {share}{row_count}", period]))
        grid.add_row(
            Text(incident.severity, SEVERITY_STYLES[incident.severity]),
            incident.id,
            Text("\n").join([escape_text(format_description(incident)), Text(details, "dim")]),
        )
    return [grid, *_render_remainder(len(incidents), MAX_ROW_COUNT, "incident")]


@dataclass(frozen=True)
class _VolumePlot:
    """A bar for each period's flows and payload, scaled to each line's own peak."""

    buckets: Sequence[VolumeBucket]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bars = ASCII_BAR_CHARACTERS if options.ascii_only else UNICODE_BAR_CHARACTERS
        first, last, indent, peak_width = self.buckets[0], self.buckets[-1], 10, 15
        available_width = max(8, options.max_width - indent - peak_width)
        merged_count = ceil(len(self.buckets) / available_width)
        starts = range(0, len(self.buckets), merged_count)
        bar_width = max(1, min(available_width, 64) // len(starts))
        for title, field in (
            ("Flows", "flows"),
            ("Sent", "bytes_sent"),
            ("Received", "bytes_received"),
        ):
            values = np.add.reduceat([float(getattr(item, field)) for item in self.buckets], starts)
            levels = np.ceil(8 * values / max(values.max(), 1)).astype(int)
            peak = f"{values.max():,.0f}" if field == "flows" else format_byte_count(values.max())
            line = "".join(bars[level] * bar_width for level in levels)
            yield Text.assemble(
                (title.ljust(indent), "dim"), (line, "cyan"), (f" peak {peak}", "dim"), no_wrap=True
            )
        period = format_time_range(first.start, last.start + timedelta(seconds=last.seconds))
        step = format_duration(first.seconds * merged_count)
        yield Text(f"{'':{indent}}{period.removesuffix(' UTC')}, in steps of {step}", "dim")


def _list_answered_services(report: HostReport) -> list[Service]:
    return [
        service
        for service in report.services
        if service.direction == "inbound" and service.failed_flows < service.flows
    ]


def _render_inbound_services(report: HostReport) -> list[RenderableType]:
    answered, counts = _list_answered_services(report), report.service_counts
    parts = _render_services(answered, counts["answered"])
    if failed_count := counts["inbound"] - counts["answered"]:
        ports = [
            _format_service(service)
            for service in report.services
            if service.direction == "inbound" and service.failed_flows == service.flows
        ]
        parts.append(escape_text(f"Only failed flows: {_format_list(ports, failed_count)}"))
    return parts


def _render_direction(report: HostReport, direction: str) -> list[RenderableType]:
    services = [service for service in report.services if service.direction == direction]
    return _render_services(services, report.service_counts[direction])


def _render_services(services: Sequence[Service], total_count: int) -> list[RenderableType]:
    if not services:
        return []
    rows = (
        (_format_service(service), f"{service.peer_count:,}", *_format_volumes(service))
        for service in services[:MAX_SERVICE_COUNT]
    )
    return [
        render_table(("Service", "Peers", *VOLUME_HEADER), rows),
        *_render_remainder(total_count, MAX_SERVICE_COUNT, "service"),
    ]


def _render_peers(peers: Sequence[Peer], total_count: int) -> list[RenderableType]:
    if not peers:
        return []
    rows = []
    for peer in peers[:MAX_ROW_COUNT]:
        label = escape_text(format_host(peer.address))
        if peer.name:
            label += Text("\n") + escape_text(format_host(peer.name, 32), "dim")
        direction = "to/from" if peer.outbound_flows < peer.flows else "to"
        service = _format_port(*peer.services[0])
        others = f" +{peer.service_count - 1:,}" * (peer.service_count > 1)
        flows, _, sent, received = _format_volumes(peer)
        rows.append(
            (
                direction if peer.outbound_flows else "from",
                label,
                service + others,
                flows,
                sent,
                received,
            )
        )
    return [
        render_table(("", "Address", "Service", "Flows", "Sent", "Received"), rows, 3),
        *_render_remainder(total_count, MAX_ROW_COUNT, "peer"),
    ]


def _render_names(names: Sequence[HostName], total_count: int) -> list[RenderableType]:
    if not names:
        return []
    ranked = sorted(names, key=lambda name: name.is_popular)
    rows = (
        (
            _format_name(name),
            " ".join(name.tables),
            f"{name.records:,}",
            f"{name.failed_records:,}" if name.failed_records else "",
        )
        for name in ranked[:MAX_ROW_COUNT]
    )
    return [
        render_table(("Name (popular ones last)", "Seen in", "Records", "NXDOMAIN"), rows, 2),
        *_render_remainder(total_count, MAX_ROW_COUNT, "name"),
    ]


def _render_user_agents(counts: dict[str, int]) -> list[RenderableType]:
    pairs = [
        (f"{count:,}", defang_names(format_untrusted_text(text, MAX_USER_AGENT_LENGTH)))
        for text, count in counts.items()
    ]
    return [
        *[render_key_values(pairs[:MAX_SERVICE_COUNT])] * bool(pairs),
        *_render_remainder(len(pairs), MAX_SERVICE_COUNT, "user agent"),
    ]


def _render_remainder(total_count: int, shown_count: int, noun: str) -> list[RenderableType]:
    remainder = format_count(total_count - shown_count, f"more {noun}")
    return [Text(f"And {remainder}; see --json.", "dim")] * (total_count > shown_count)


def _format_volumes(totals: TrafficTotals) -> tuple[str, str, str, str]:
    return (
        f"{totals.flows:,}",
        f"{totals.failed_flows:,}" if totals.failed_flows else "",
        format_byte_count(totals.bytes_sent),
        format_byte_count(totals.bytes_received),
    )


def _format_port(protocol: int | None, port: int | None) -> str:
    name = "" if protocol is None else get_protocol_name(protocol)
    return f"{name} {port or ''}".strip() or "unknown"


def _format_service(service: Service) -> str:
    name = format_untrusted_text(service.name or "", 20)
    return f"{_format_port(service.protocol, service.port)} {defang_names(name)}".strip()


def _format_name(name: HostName) -> str:
    text = format_host(name.name, MAX_NAME_LENGTH)
    return f"*.{text} ({name.name_count:,} names)" if name.name_count > 1 else text


def _format_list(values: Sequence[str], total_count: int) -> str:
    shown = values[:MAX_SUMMARY_VALUE_COUNT]
    return ", ".join(shown) + f" and {total_count - len(shown):,} more" * (total_count > len(shown))
