"""The result, warnings and coverage of a score report, for the terminal and HTML renderers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from idskit.alerts.incidents.descriptions import format_duration
from idskit.alerts.incidents.incident import Incident
from idskit.contracts.errors import format_name_list
from idskit.report import scoring_text
from idskit.report.defang import defang_links
from idskit.report.incidents.timeline import list_active_periods
from idskit.report.inspection import collect_file_warnings
from idskit.report.scoring_text import KeyValuePairs
from idskit.report.terminal import (
    collect_model_warnings,
    escape_line,
    format_count,
    format_untrusted_text,
)
from idskit.workflows.scoring.results import ScoreReport

if TYPE_CHECKING:
    from idskit.workflows.scoring.analysis_report import AnalysisReport

MAX_WARNING_LENGTH = 800  # characters
RECORD_NOUNS = {
    "flows": "flow",
    "dns": "DNS record",
    "http": "HTTP record",
    "tls": "TLS record",
    "ssh": "SSH record",
    "transmissions": "packet burst",
}


def format_headline(report: ScoreReport) -> str:
    """Return the result, such as "3 leads: 1 high, 2 medium, in 13,001 flows over 7 days."."""
    analysis = report.analysis
    evidence = format_count(report.rows_scored, "flow")
    if analysis:
        evidence = _format_evidence(analysis, report.leads)
    if leads := report.leads:
        severities = _format_counts(Counter(lead.severity for lead in leads))
        return f"{format_count(len(leads), 'lead')}: {severities}, in {evidence}."
    if not analysis or analysis.is_sufficient:
        return f"No lead in {evidence}."
    return f"The evidence is too little to rule anything out. No lead in {evidence}."


def _format_evidence(analysis: AnalysisReport, leads: list[Incident]) -> str:
    flow_count = analysis.records["flows"]
    # Application records are named only if they outnumber the flows, as in a dns.log alone.
    records = {
        table: count
        for table, count in analysis.records.items()
        if table == "flows" or (count > flow_count and table != "transmissions")
    }
    evidence = " and ".join(_format_record_counts(records)) or "0 flows"
    # `span_seconds` ends at the last start time, and a lead's flows may last longer.
    periods = (period for period in map(list_active_periods, leads) if len(period[0]))
    lead_spans = (float(ends.max() - starts.min()) for starts, ends in periods)
    if span := max([analysis.span_seconds, *lead_spans]):
        evidence += f" over {format_duration(span)}" if span >= 1 else " within 1 s"
    return evidence


def list_caveats(report: ScoreReport) -> list[str]:
    """Return the sentences that limit the result: what was examined, and what was left out."""
    caveats = [_describe_alert_count(report)] if report.model else []
    if analysis := report.analysis:
        if report.leads and not analysis.is_sufficient:
            caveats.append("The evidence is too little to rule out other activity.")
        caveats += _describe_examined_kinds(report, analysis)
    if bounds := scoring_text.format_time_bounds(report):
        caveats.append(f"Only flows {bounds} were examined.")
    if report.suppressed:
        noun = "more alert" if report.model else "flow"
        caveats.append(f"The allowlist suppressed {format_count(report.suppressed, noun)}.")
    if settings := report.invocation.get_values("--set"):
        caveats.append(f"Changed settings: {format_name_list(settings, 4)}.")
    if not report.leads:
        caveats.append("The absence of a lead does not show that the traffic is benign.")
    return [defang_links(escape_line(text)) for text in caveats]


def _describe_alert_count(report: ScoreReport) -> str:
    text = f"The model alerted on {format_count(report.alerts, 'flow')}."
    if not (estimate := report.false_alarms) or not report.alerts:
        return text
    max_count = max(1, round(estimate.at_most))
    if report.alerts <= max_count:
        return f"{text} False alarms alone could explain that many: up to {max_count:,}."
    return f"{text} On traffic like its {estimate.basis} set, up to {max_count:,} would be false."


def _describe_examined_kinds(report: ScoreReport, analysis: AnalysisReport) -> list[str]:
    """Return the kinds by coverage. With leads, only the gaps are listed."""
    statuses_by_kind = defaultdict(set)
    for analyzer in analysis.analyzers:
        statuses_by_kind[analyzer.kind or analyzer.name].add(analyzer.status)
    examined, partly_examined, unexamined = list[str](), list[str](), list[str]()
    for kind, statuses in statuses_by_kind.items():
        if statuses == {"ran"}:
            examined.append(kind)
        else:
            (partly_examined if statuses & {"ran", "limited"} else unexamined).append(kind)
    sentences = [
        f"{title} for: {', '.join(kinds)}."
        for title, kinds in (("Examined", examined), ("Partly examined", partly_examined))
        if kinds and not report.leads
    ]
    selection = re.split(r"\s*,\s*", ",".join(report.invocation.get_values("--analyzers")).lower())
    if any(selection) and "all" not in selection:
        sentences.append(f"Only some analyzers were selected: {', '.join(selection)}.")
    if unexamined:
        reasons = dict.fromkeys(
            analyzer.reason if analyzer.status == "skipped" else f"{analyzer.name} failed"
            for analyzer in analysis.analyzers
            if (analyzer.kind or analyzer.name) in unexamined
        )
        sentences.append(f"Not examined for: {', '.join(unexamined)} ({'; '.join(reasons)}).")
    return sentences


def collect_warnings(report: ScoreReport) -> list[str]:
    """Return the warnings about unreadable input, then the run, and then the model."""
    notes = sorted(
        report.notes, key=lambda note: not any(path in note for path in report.passed_over)
    )
    baseline_files = report.analysis.baseline_files if report.analysis else []
    warnings = [
        *collect_file_warnings(report.files),
        *notes,
        *(f"Baseline: {text}" for text in collect_file_warnings(baseline_files)),
        *collect_model_warnings(report.leaks, report.test_detection_rate),
        *scoring_text.collect_drift_warnings(report),
    ]
    return [defang_links(format_untrusted_text(text, MAX_WARNING_LENGTH)) for text in warnings]


def describe_coverage(report: ScoreReport, analysis: AnalysisReport) -> KeyValuePairs:
    """Return which analyzers ran, and the records, networks and baseline that they had."""
    networks = analysis.internal_networks
    internal = ["private ranges, and hosts that the log marks as local"]
    if networks.declared:
        internal.append(f"declared with --internal: {format_name_list(networks.declared)}")
    if networks.inferred:
        internal.append(
            f"inferred from the traffic: {', '.join(networks.inferred)}. "
            "If that is wrong, give the network's own ranges with --internal"
        )
    baseline = "none; --baseline FILE ranks new activity higher"
    if files := analysis.baseline_files:
        paths = format_name_list(
            (defang_links(format_untrusted_text(file.path)) for file in files), 3
        )
        baseline = f"{format_count(sum(file.rows for file in files), 'flow')} in {paths}"
    run_options = [] if report.model else scoring_text.describe_run_options(report)
    return [
        *_describe_analyzers(analysis),
        ("Records", ", ".join(_format_record_counts(analysis.records))),
        ("Analyzed flows", _format_counts(analysis.directions)),
        ("Excluded flows", _format_counts(analysis.excluded)),
        ("Internal", "; ".join(internal)),
        ("Baseline", baseline),
        *run_options,
    ]


def _describe_analyzers(analysis: AnalysisReport) -> KeyValuePairs:
    """Return one pair per status and reason."""
    pairs: KeyValuePairs = []
    for status in ("ran", "limited", "skipped", "failed"):
        names_by_reason = defaultdict(list)
        for analyzer in analysis.analyzers:
            if analyzer.status == status:
                names_by_reason[analyzer.reason].append(analyzer.name)
        for reason, names in names_by_reason.items():
            text = ": ".join(filter(None, (", ".join(names), reason)))
            pairs.append((status.capitalize(), format_untrusted_text(text, MAX_WARNING_LENGTH)))
    return pairs


def _format_record_counts(counts: Mapping[str, int]) -> Iterable[str]:
    return (
        format_count(count, RECORD_NOUNS.get(table, f"{table} record"))
        for table, count in counts.items()
        if count
    )


def _format_counts[Name: str](counts: Mapping[Name, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
