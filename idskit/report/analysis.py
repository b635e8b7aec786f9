"""The first part of the terminal report of `score`: what happened, and each incident."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from idskit.alerts.incidents.incident import Incident
from idskit.report import analysis_text, scoring_text
from idskit.report.defang import defang_links
from idskit.report.incidents import commands, text
from idskit.report.incidents.hosts import Lead, LeadHosts
from idskit.report.incidents.plots import build_plot
from idskit.report.incidents.sequences import collect_sequences, describe_sequence
from idskit.report.incidents.summary import summarize_leads
from idskit.report.incidents.terminal_plots import SEVERITY_STYLES, TerminalPlot, TerminalTimeline
from idskit.report.incidents.timeline import build_report_axis
from idskit.report.measurements import MeasurementRow, format_other_settings
from idskit.report.terminal import (
    BLANK_LINE,
    escape_line,
    escape_text,
    format_count,
    render_key_values,
    render_section,
    render_warnings,
)
from idskit.workflows.scoring.results import ScoreReport

MAX_ADDRESS_LENGTH = 39  # of IPv6; a wrapped address cannot be copied
MAX_DETAILED_LEAD_COUNT, MAX_LEAD_COUNT, MAX_LOW_INCIDENT_COUNT = 3, 15, 8
MAX_HOST_COUNT, MAX_LANE_COUNT, MAX_NAME_COUNT = 6, 8, 2
MAX_PATH_COUNT = 12
MAX_FILTER_LENGTH = 800  # characters; a shortened filter would select other packets
INDENT, LABEL_WIDTH = 6, 12  # characters
FULL_REPORT_HINT = "see --html or --json."


def render_overview(report: ScoreReport) -> RenderableType:
    """Return the summary, warnings, affected hosts, analyst's notes and timeline."""
    hosts, axis = LeadHosts(report), build_report_axis(report)
    notes = defang_links((report.analyst_notes or "").expandtabs(4))
    caveats = " ".join(analysis_text.list_caveats(report))
    return Group(
        *(
            [escape_text(defang_links(escape_line(report.title)), "bold underline")]
            if report.title
            else []
        ),
        escape_text(analysis_text.format_headline(report), "bold"),
        _render_list(
            Text.assemble(escape_text(f"{title}: ", "bold"), escape_text(paragraph))
            for title, paragraph in summarize_leads(hosts)
        ),
        *([escape_text(caveats, "yellow" if report.leads else "")] if caveats else []),
        render_section("Warnings", *render_warnings(analysis_text.collect_warnings(report))),
        render_section("Affected hosts", *_render_affected_hosts(hosts)),
        render_section("Analyst's notes", *([escape_text(notes)] if notes else [])),
        render_section(
            "Timeline (UTC)",
            *([TerminalTimeline(report, report.leads[:MAX_LANE_COUNT], axis)] if axis else []),
        ),
        render_section("Order of events", *_render_sequences(hosts)),
    )


def render_incident_list(report: ScoreReport) -> RenderableType:
    """Return a section with only the severity and description of each incident."""
    rows = (
        (f"#{rank} {incident.severity}", text.format_description(incident))
        for rank, incident in enumerate(report.incidents, 1)
    )
    return render_section("Incidents", render_key_values(rows))


def render_incidents(report: ScoreReport) -> RenderableType:
    """Return the leads, with details of the first few, and the low incidents."""
    # A model's few alerts are its whole result, even if they make no lead.
    listed = report.leads or (report.incidents if report.model else [])
    internal_hosts = LeadHosts(report).internal_hosts
    parts: list[RenderableType] = []
    if listed:
        parts += [Text(), Text("Leads" if report.leads else "Incidents", "bold")]
    if listed and (paths_command := commands.get_paths_command(report)):
        if len(report.invocation.paths) > MAX_PATH_COUNT:
            paths_command = ["set -- FILE...  # the arguments of this run; --html lists them"]
        parts += [_ShellCommand("Inputs", paths_command), Text()]
    for rank, incident in enumerate(listed[:MAX_LEAD_COUNT], 1):
        parts += [Text()] * (rank > 1)
        parts += _render_lead(report, Lead(rank, incident), internal_hosts)
    if omitted := listed[MAX_LEAD_COUNT:]:
        summary = text.format_omitted_incidents(omitted, "lead" if report.leads else "incident")
        parts += [Text(), _indent(escape_text(f"{summary}; {FULL_REPORT_HINT}"), 2)]
    return Group(*parts, *_render_low_incidents(report.incidents[len(listed) :]))


def _render_affected_hosts(hosts: LeadHosts) -> list[RenderableType]:
    if not (affected := hosts.list_affected_hosts()):
        return []
    grid = Table.grid(padding=(0, 2))
    label_width = max(len(host.label) for host in affected[:MAX_HOST_COUNT])
    grid.add_column(overflow="fold", width=min(label_width, MAX_ADDRESS_LENGTH))
    for _ in range(2):
        grid.add_column(overflow="fold")
    for host in affected[:MAX_HOST_COUNT]:
        severity = Text(host.severity, SEVERITY_STYLES[host.severity])
        grid.add_row(escape_text(host.label), severity, escape_text(host.roles))
    if omitted_count := len(affected[MAX_HOST_COUNT:]):
        return [grid, f"And {omitted_count:,} more; see --html."]
    return [grid]


def _render_sequences(hosts: LeadHosts) -> list[RenderableType]:
    sequences = list(map(describe_sequence, collect_sequences(hosts.leads)))
    parts: list[RenderableType] = [render_key_values(sequences[:MAX_HOST_COUNT])] * bool(sequences)
    if omitted_count := len(sequences[MAX_HOST_COUNT:]):
        parts.append(f"And {format_count(omitted_count, 'more host')}; see --html.")
    return parts


def _render_lead(report: ScoreReport, lead: Lead, internal_hosts: set[str]) -> list[RenderableType]:
    incident, is_detailed = lead.incident, lead.rank <= MAX_DETAILED_LEAD_COUNT
    style = SEVERITY_STYLES[incident.severity]
    parts: list[RenderableType] = [
        Text.assemble(
            f"  #{lead.rank}".ljust(INDENT),
            (incident.severity.upper(), f"bold {style}"),
            (f"  id {incident.id}  score {incident.score:.1f}", "dim"),
        ),
        _indent(escape_text(text.format_description(incident), "bold")),
        _indent(escape_text(text.format_extent(incident))),
    ]
    pairs = text.describe_identity(report, incident, MAX_NAME_COUNT)
    if is_detailed:
        if plot := build_plot(incident):
            parts.append(_indent(Group(BLANK_LINE, TerminalPlot(plot, style), BLANK_LINE)))
        pairs += _describe_evidence(report, incident)
    if any(value for _, value in pairs):
        parts.append(_indent(_render_fields(pairs)))
    if is_detailed:
        parts += [
            _ShellCommand("" if index else "Commands", command)
            for index, command in enumerate(commands.list_commands(report, lead, internal_hosts))
        ]
    return [*parts, *_render_allow_rule(incident)]


def _render_fields(pairs: scoring_text.KeyValuePairs) -> Table:
    grid = Table.grid()
    grid.add_column(style="dim", width=LABEL_WIDTH)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        if value:
            grid.add_row(name, value if isinstance(value, Table) else escape_text(value))
    return grid


def _describe_evidence(report: ScoreReport, incident: Incident) -> scoring_text.KeyValuePairs:
    rows = text.list_measurements(report, incident)
    unbounded = ", ".join(f"{row.title} {row.value}" for row in rows if not row.thresholds)
    measurements = [_format_bounded_measurement(row) for row in rows if row.thresholds]
    measurements += [unbounded] if unbounded else []
    is_too_long = len(incident.filter or "") > MAX_FILTER_LENGTH
    return [
        ("Measured", measurements and _render_list(measurements)),
        ("", measurements and text.describe_measurement_scope(incident)),
        ("Settings", format_other_settings(incident.thresholds)),
        *text.describe_signals(incident),
        ("Top alert", None if incident.analyzer else text.format_example(incident)),
        ("Features", scoring_text.format_attributions(incident.why or ())),
        ("Rule out", _render_list(text.list_benign_explanations(incident))),
        ("Next steps", _render_list(text.list_next_steps(incident))),
        ("Wireshark", f"too long to show; {FULL_REPORT_HINT}" if is_too_long else incident.filter),
    ]


def _format_bounded_measurement(row: MeasurementRow) -> str:
    bounds = " ".join(f"{bound} ({source})" for bound, source in row.thresholds)
    note = "" if row.is_met else f", {text.UNMET_THRESHOLD_NOTE}"
    return f"{row.title} {row.value}; threshold: {bounds}{note}"


def _render_list(items: Iterable[str | Text]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for item in items:
        grid.add_row("-", escape_text(item))
    return grid


def _render_allow_rule(incident: Incident) -> list[RenderableType]:
    """Return the rule on one line, however long: wrapped, it would be read as two wider rules."""
    rule = text.format_allow_rule(incident)
    return [_render_unwrapped_line("Allow rule", rule)] if rule else []


def _render_low_incidents(incidents: Sequence[Incident]) -> list[RenderableType]:
    parts: list[RenderableType] = [Text(), Text("Low severity", "bold")] if incidents else []
    for incident in incidents[:MAX_LOW_INCIDENT_COUNT]:
        row = render_key_values([(incident.id, text.format_description(incident))])
        parts += [_indent(row, 2), *_render_allow_rule(incident)]
    if omitted := incidents[MAX_LOW_INCIDENT_COUNT:]:
        summary = text.format_omitted_incidents(omitted, "incident")
        parts.append(_indent(escape_text(f"{summary}; {FULL_REPORT_HINT}"), 2))
    return parts


def _indent(renderable: RenderableType, width: int = INDENT) -> RenderableType:
    return Padding(renderable, (0, 0, 0, width), expand=False)


def _render_unwrapped_line(label: str, line: str) -> Text:
    prefix = f"{'':{INDENT}}{label:{LABEL_WIDTH}}"
    return Text.assemble((prefix, "dim"), escape_text(line), no_wrap=True, overflow="ignore")


@dataclass(frozen=True)
class _ShellCommand:
    """A command that wraps only between words, with backslashes, so that it can be pasted."""

    label: str
    words: commands.Command

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        max_length = options.max_width - INDENT - LABEL_WIDTH - len(" \\")
        label, line = self.label, self.words[0]
        for word in self.words[1:]:
            if len(line) + 1 + len(word) > max_length:
                yield _render_unwrapped_line(label, f"{line} \\")
                label, line = "", " "
            line += f" {word}"
        yield _render_unwrapped_line(label, line)
