"""Text of the `score` and `explain` reports, shared by the terminal and HTML renderers."""

from collections.abc import Iterable
from datetime import datetime

from idskit.alerts.incidents.descriptions import format_byte_count as format_byte_count
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.ports import get_protocol_name
from idskit.alerts.schema import Alert, FeatureAttribution
from idskit.alerts.timeline import SECONDS_PER_DAY
from idskit.contracts.errors import format_name_list
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.report.defang import defang_links, defang_names
from idskit.report.terminal import escape_line, format_count, format_percent
from idskit.workflows.scoring.results import ScoreReport

KeyValuePairs = list[tuple[str, object]]  # renderers omit pairs with an empty value

DISPLAY_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
ATTRIBUTION_HEADER = ("Feature", "Value", "Typical benign value", "Contribution")


def describe_compatibility(report: ScoreReport) -> KeyValuePairs:
    """Return the model, its threshold and test metrics, and the input files."""
    test_metrics = (
        f"detection rate {format_percent(report.test_detection_rate)}, "
        f"false alarm rate {format_percent(report.test_false_alarm_rate)}"
    )
    return [
        ("Model", f"{report.model}, alert threshold {report.threshold:.4g}"),
        ("Test metrics", None if report.test_detection_rate is None else test_metrics),
        (
            "Files",
            format_name_list(
                (
                    f"{defang_links(escape_line(file.path))} ({file.format})"
                    for file in report.files
                ),
                3,
            ),
        ),
    ]


def collect_drift_warnings(report: ScoreReport) -> list[str]:
    """Return a warning if the drift is heavy."""
    warning = (
        "Many of these flows differ from the training data; see Drift. The verdicts, including "
        "benign ones, are less reliable than the model's test metrics suggest, and false alarms "
        "cannot be estimated."
    )
    return [warning] if report.has_heavy_drift else []


def format_evidence_line(report: ScoreReport) -> str:
    """Return the number of input files and, if the timeline shows them, their dates."""
    line = f"Evidence: {format_count(len(report.files), 'file')}"
    if (buckets := report.timeline) and buckets[0].seconds <= SECONDS_PER_DAY:
        dates = dict.fromkeys(f"{bucket.start:%Y-%m-%d}" for bucket in (buckets[0], buckets[-1]))
        line += f", {' to '.join(dates)}"
    return f"{line}. All times are UTC."


def describe_totals(report: ScoreReport) -> KeyValuePairs:
    """Return the time range, row and alert counts, expected false alarms and output paths."""
    time_range, suppressed, output_files = describe_run_options(report)
    alerts = f"{report.alerts:,} ({format_percent(report.alerts / max(1, report.rows_scored))})"
    incident_count = sum(bool(incident.verdicts) for incident in report.incidents)
    estimate = report.false_alarms
    return [
        time_range,
        (
            "Scored",
            f"{report.rows_scored:,} of {format_count(report.rows_read, 'row')}, "
            f"{report.rows_skipped:,} skipped",
        ),
        ("Alerts", f"{alerts}, in {format_count(incident_count, 'incident')}"),
        suppressed,
        (
            "False alarms",
            f"expect about {estimate.expected:,.0f} (up to {max(1, estimate.at_most):,.0f}) "
            f"on traffic like the {estimate.basis} set"
            if estimate
            else "cannot be estimated, because of drift",
        ),
        output_files,
    ]


def describe_run_options(report: ScoreReport) -> KeyValuePairs:
    """Return the requested time range, what the allowlist suppressed, and the output paths."""
    if time_range := format_time_bounds(report):
        time_range += f"; skipped {format_count(report.rows_outside_period, 'flow')} outside it"
    outputs = (report.out, report.html, *report.exports)
    return [
        ("Time range", time_range),
        ("Suppressed", _describe_suppressed_alerts(report)),
        ("Output files", defang_links(escape_line(", ".join(filter(None, outputs))))),
    ]


def format_time_bounds(report: ScoreReport) -> str:
    """Return `--since` and `--until` in UTC, or "" if neither was given."""
    bounds = {"from": report.since, "before": report.until}
    text = ", ".join(
        f"{preposition} {time:{DISPLAY_TIME_FORMAT}}"
        for preposition, time in bounds.items()
        if time
    )
    return text and f"{text} UTC"


def _describe_suppressed_alerts(report: ScoreReport) -> str | None:
    if not report.allow:
        return None
    rules = [f"{defang_names(rule)} ({count:,})" for rule, count in report.allow.suppressed.items()]
    total = format_count(report.suppressed, "more alert" if report.model else "flow")
    return (
        f"{total}, by rule: {format_name_list(rules, 5)}" if rules else f"{total}: no rule matched"
    )


def list_custody_hashes(report: ScoreReport) -> list[tuple[str, str]]:
    """Return the description and SHA-256 of the model and of every file that was read."""
    hashes = []
    if report.model_sha256:
        description = f"Model {report.model}, threshold {report.threshold:.9g}"
        hashes.append((description, report.model_sha256))
    if report.allow:
        hashes.append((f"Allowlist {report.allow.path}", report.allow.sha256))
    hashes += [
        (f"Indicators {file.path}: {format_count(file.indicators, 'indicator')}", file.sha256)
        for file in report.iocs
    ]
    verb = "scored" if report.model else "used"
    hashes += [(_describe_input_file(file, verb), file.sha256) for file in report.files]
    if report.analysis:
        hashes += [
            (f"Baseline {_describe_input_file(file, 'used')}", file.sha256)
            for file in report.analysis.baseline_files
        ]
    files = [*report.files, *(report.analysis.baseline_files if report.analysis else ())]
    hashes += dict.fromkeys(
        (f"Archive {archive.path}: {format_count(archive.bytes, 'byte')}", archive.sha256)
        for file in files
        for archive in file.archives
    )
    return [(defang_links(escape_line(description)), sha256) for description, sha256 in hashes]


def _describe_input_file(file: FileReadStats, verb: str) -> str:
    row_count = file.rows
    if file.is_record_file:
        row_count, verb = file.record_count, "used"
    return (
        f"{file.path}: {format_count(file.bytes, 'byte')}; "
        f"{format_count(row_count + file.skipped, 'row')} read, "
        f"{row_count:,} {verb}, {file.skipped:,} skipped"
    )


def format_time_range(first: datetime | None, last: datetime | None) -> str:
    """Return the range in UTC without repeating the date, or "" if either time is None."""
    if not (first and last):
        return ""
    start, end = f"{first:{DISPLAY_TIME_FORMAT}}", f"{last:{DISPLAY_TIME_FORMAT}}"
    if start == end:
        return f"{start} UTC"
    if first.date() == last.date():
        end = f"{last:%H:%M:%S}"
    return f"{start} to {end} UTC"


def format_flow_count(incident: Incident) -> str:
    """Return the incident's flow count, listing reply records separately if it has both kinds."""
    if incident.replies in (0, incident.flows):
        return format_count(incident.flows, "flow")
    return (
        f"{format_count(incident.flows - incident.replies, 'flow')} and "
        f"{format_count(incident.replies, 'reply record')}"
    )


def describe_alert(alert: Alert) -> KeyValuePairs:
    """Return the alert's row, endpoints, start time and Community ID."""
    flow = None
    if alert.src and alert.dst:
        source = _format_endpoint(alert.src, alert.sport)
        flow = f"{source} > {_format_endpoint(alert.dst, alert.dport)}"
        flow += "" if alert.protocol is None else f" {get_protocol_name(alert.protocol)}"
    identifier = f", id {defang_names(alert.id)}" if alert.id else ""
    start = alert.start and f"{alert.start:{DISPLAY_TIME_FORMAT}.%f} UTC"
    return [
        ("Row", f"{alert.row} of {defang_links(alert.file)}" + identifier),
        ("Flow", flow),
        ("Start time", start),
        ("Community ID", alert.community_id),
    ]


def format_attribution_row(attribution: FeatureAttribution) -> tuple[str, str, str, str]:
    """Return the cells of `attribution`, in the order of ATTRIBUTION_HEADER."""
    from idskit.scoring.attribution import format_feature_value  # imports onnxruntime

    return (
        attribution.feature,
        defang_names(format_feature_value(attribution.value)),
        defang_names(attribution.usual),
        f"{attribution.share:+.0%}",
    )


def format_attributions(attributions: Iterable[FeatureAttribution]) -> str:
    """Return `attributions` as one line."""
    return "; ".join(
        escape_line(f"{feature} {value}, typically {typical} ({contribution})")
        for feature, value, typical, contribution in map(format_attribution_row, attributions)
    )


def _format_endpoint(host: str, port: int | None) -> str:
    host = defang_names(host)
    if not port:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
