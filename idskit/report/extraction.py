"""The report of `extract`."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from idskit.contracts.errors import format_name_list
from idskit.report.defang import defang_names
from idskit.report.terminal import (
    escape_line,
    escape_text,
    format_count,
    render_key_values,
    render_warnings,
)

if TYPE_CHECKING:
    from idskit.workflows.extraction.request import ExtractionReport


def render_extraction_report(report: ExtractionReport) -> RenderableType:
    """Return what was written, from where, and the output's hash."""
    noun, count = ("flow", report.flows) if report.packets is None else ("packet", report.packets)
    subject = f"incident {report.incident}" if report.incident else report.host
    sources = [f"{file.path} ({file.extracted:,})" for file in report.files if file.extracted]
    details = [
        ("Incident", defang_names(escape_line(report.description or ""))),
        ("From", format_name_list(sources)),
        ("SHA-256", report.sha256),
    ]
    return Group(
        escape_text(
            f"Wrote {format_count(count or 0, noun)} of {subject} to {report.out}.", "bold"
        ),
        render_key_values(details),
        *render_warnings(report.notes),
    )
