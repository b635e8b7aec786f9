"""Self-contained HTML reports. They load no external resource and run only their own script."""

import base64
import hashlib
import math
from typing import TYPE_CHECKING, Any

from idskit.contracts.behavior import HIGH_SCORE, LEAD_SCORE
from idskit.report import analysis_text, measurements, scoring_text
from idskit.report.defang import defang_command, defang_links, defang_names
from idskit.report.incidents import commands, svg, text, timeline
from idskit.report.incidents.graph import build_host_graph
from idskit.report.incidents.hosts import Lead, LeadHosts
from idskit.report.incidents.plots import build_plot
from idskit.report.incidents.sequences import collect_sequences, describe_sequence
from idskit.report.incidents.summary import summarize_leads
from idskit.report.metrics import (
    PRIMARY_METRIC_TITLES,
    format_confidence_intervals,
    format_primary_metrics,
)
from idskit.report.plots import PLOT_SPECS
from idskit.report.terminal import (
    escape_control_characters,
    escape_line,
    format_count,
    format_percent,
)
from idskit.workflows.scoring.results import ScoreReport

if TYPE_CHECKING:
    from idskit.workflows.scoring.compare import ComparisonReport

DEFAULT_TITLE = "Network incident report"
# A browser lays out only the open incidents, and prints the others as one line.
MAX_OPEN_INCIDENT_COUNT = 20


def render_score_html(report: ScoreReport) -> str:
    """Return the HTML document that `score --html` writes."""
    metrics, hosts = report.metrics, LeadHosts(report)
    return _render_template(
        "scoring.html",
        report=report,
        title=escape_line(report.title or DEFAULT_TITLE),
        hosts=hosts,
        entries=[Lead(rank, incident) for rank, incident in enumerate(report.incidents, 1)],
        open_count=min(
            MAX_OPEN_INCIDENT_COUNT,
            len(report.leads or (report.incidents if report.model else ())),
        ),
        paragraphs=summarize_leads(hosts),
        sequences=list(map(describe_sequence, collect_sequences(hosts.leads))),
        graph=build_host_graph(hosts),
        axis=timeline.build_report_axis(report),
        severity_scale=f"medium from {LEAD_SCORE:g}, high from {HIGH_SCORE:g}",
        analysis_text=analysis_text,
        commands=commands,
        measurements=measurements,
        scoring_text=scoring_text,
        svg=svg,
        text=text,
        timeline=timeline,
        build_plot=build_plot,
        format_count=format_count,
        format_percent=format_percent,
        log1p=math.log1p,
        primary_metrics=metrics
        and list(
            zip(
                PRIMARY_METRIC_TITLES,
                format_primary_metrics(metrics),
                format_confidence_intervals(metrics),
                strict=True,
            )
        ),
    )


def render_comparison_html(comparison: ComparisonReport) -> str:
    """Return the HTML document that `compare --html` writes."""
    from idskit.report.comparison import build_comparison_tables

    return _render_template(
        "comparison.html",
        notes=comparison.notes,
        tables=build_comparison_tables(comparison),
        plots=PLOT_SPECS,
        plotted_entries=[entry for entry in comparison.models if entry.curve],
    )


def _render_template(template_name: str, **context: Any) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        optimized=False,  # each template is rendered once, so optimizing it gains nothing
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize_value,
    )
    environment.filters.update(
        thousands="{:,}".format,
        attribution_row=scoring_text.format_attribution_row,
        command=defang_command,
        line=escape_line,
        names=defang_names,
    )
    script = environment.get_template("page.js").render()
    # The Content-Security-Policy in base.html allows only the script with this hash.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template_name).render(
        script=script, script_hash=script_hash, **context
    )


def _finalize_value(value: object) -> object:
    """Return any text that a template outputs without control characters or links."""
    return defang_links(escape_control_characters(value)) if type(value) is str else value
