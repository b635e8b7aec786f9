"""The terminal report of `score`: how far to trust it comes before what it found."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.text import Text

from idskit.alerts.incidents.incident import TOP_ENTRY_COUNT, HostAlertCount, Incident
from idskit.alerts.timeline import TimelineBucket
from idskit.report import scoring_text
from idskit.report.metrics import render_metrics
from idskit.report.terminal import (
    escape_text,
    format_count,
    format_percent,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)
from idskit.workflows.scoring.results import ScoreReport

MAX_DRIFT_COLUMN_COUNT = 5
MAX_DISPLAYED_HOST_COUNT = 5
MAX_DISPLAYED_HASH_COUNT = 12
MAX_DETAILED_INCIDENT_COUNT = 5  # incidents
UNICODE_BAR_CHARACTERS, ASCII_BAR_CHARACTERS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"


def render_score_report(scoring: ScoreReport) -> RenderableType:
    slots = scoring.timeline
    return Group(
        render_section(
            "Fit",
            render_key_values(scoring_text.describe_compatibility(scoring)),
            *render_warnings(scoring_text.collect_score_warnings(scoring)),
        ),
        render_section("Drift from the training data", *_render_drift(scoring)),
        render_section("Verdicts", render_key_values(scoring_text.describe_totals(scoring))),
        render_section(scoring_text.format_timeline_title(slots), _TimelineChart(slots))
        if slots[1:]
        else Group(),
        render_section("Incidents", *_render_incidents(scoring.incidents)),
        render_section("Hosts", *_render_top_hosts(scoring)),
        *(
            _render_incident_evidence(rank, each)
            for rank, each in enumerate(scoring.incidents[:MAX_DETAILED_INCIDENT_COUNT], 1)
        ),
        render_metrics(scoring.metrics, "labelled row") if scoring.metrics else Group(),
        render_section(
            "Chain of custody, with SHA-256",
            escape_text(f"Made by idskit {scoring.idskit}: {scoring.command}"),
            _CustodyHashList(scoring_text.list_custody_hashes(scoring)),
        ),
    )


def _render_drift(scoring: ScoreReport) -> list[RenderableType]:
    if not scoring.drift:
        return ["None found."]
    by_column = defaultdict(list)
    for finding in scoring.drift:
        by_column[finding.column].append(finding)
    shown = list(by_column.values())[:MAX_DRIFT_COLUMN_COUNT]
    rows = [(f.column, f.text, format_percent(f.share)) for column in shown for f in column]
    parts: list[RenderableType] = [
        render_table(("Column", "Finding", "Flows"), rows, text_column_count=2)
    ]
    if more := len(by_column) - len(shown):
        parts.append(f"And {format_count(more, 'more column')}; see --html or --json.")
    return parts + render_warnings(scoring_text.collect_drift_warnings(scoring))


class _TimelineChart:
    def __init__(self, slots: Sequence[TimelineBucket]) -> None:
        self._slots = slots

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        marks, slots = (
            ASCII_BAR_CHARACTERS if options.ascii_only else UNICODE_BAR_CHARACTERS,
            self._slots,
        )
        times = max(1, 64 // len(slots))
        for name, style in (("flows", "dim"), ("alerts", "red")):
            most = max(1, *(counts := [getattr(slot, name) for slot in slots]))
            bars = "".join(marks[math.ceil(8 * count / most)] * times for count in counts)
            yield Text.assemble((f"{name:7}", "dim"), (bars, style), no_wrap=True)
        first, last = (
            f"{slot.start:{scoring_text.DISPLAY_TIME_FORMAT}}" for slot in (slots[0], slots[-1])
        )
        yield Text(f"{'':7}{first}{last:>{times * len(slots) - len(first)}}".rstrip(), "dim")


class _CustodyHashList:
    """All of them, unless they would push the report off a screen."""

    def __init__(self, hashes: list[tuple[str, str]]) -> None:
        self._hashes = hashes

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        shown = self._hashes[:MAX_DISPLAYED_HASH_COUNT] if options.is_terminal else self._hashes
        yield escape_text("\n".join(f"{what}\n  {sha256}" for what, sha256 in shown))
        if more := len(self._hashes) - len(shown):
            yield f"And {format_count(more, 'more file')}, listed when this report goes to a file."


def _render_incidents(incidents: Sequence[Incident]) -> list[RenderableType]:
    lines = []
    for rank, incident in enumerate(incidents[:TOP_ENTRY_COUNT], 1):
        amount = (
            scoring_text.format_flow_count(incident),
            scoring_text.format_byte_count(incident.bytes),
        )
        about = (scoring_text.format_time_range(incident.first, incident.last), *amount)
        text = escape_text(incident.description, "bold") + escape_text(
            "\n" + ", ".join(filter(None, about))
        )
        verdict = f"Class {scoring_text.format_incident_verdict(incident)}, confidence {incident.confidence:.2f}"
        lines.append((str(rank), text + escape_text(f"\n{verdict}", "dim")))
    if more := len(incidents[TOP_ENTRY_COUNT:]):
        flows = sum(incident.flows for incident in incidents[TOP_ENTRY_COUNT:])
        lines.append(
            ("", escape_text(f"And {more:,} more, of {flows:,} flows; see --html or --json."))
        )
    return [render_key_values(lines)] if lines else []


def _render_top_hosts(scoring: ScoreReport) -> list[RenderableType]:
    def cells(host: HostAlertCount | None) -> str:
        return f"{host.address[:60]} ({host.alerts:,})" if host else ""

    pairs = zip_longest(
        scoring.sources[:MAX_DISPLAYED_HOST_COUNT], scoring.targets[:MAX_DISPLAYED_HOST_COUNT]
    )
    rows = [(cells(source), cells(target)) for source, target in pairs]
    return (
        [render_table(("Source (alerts)", "Target (alerts)"), rows, text_column_count=2)]
        if rows
        else []
    )


def _render_incident_evidence(rank: int, incident: Incident) -> RenderableType:
    why = render_table(
        scoring_text.ATTRIBUTION_HEADER,
        map(scoring_text.format_attribution_row, incident.why),
        text_column_count=3,
    )
    return render_section(
        f"Evidence for incident {rank}",
        render_key_values(
            [*scoring_text.describe_alert(incident.example), ("Wireshark", incident.filter)]
        ),
        *([Padding(why, (1, 0, 0, 0), expand=False)] if incident.why else []),
    )
