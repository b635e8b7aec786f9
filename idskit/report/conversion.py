"""The terminal output of `convert`."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import RenderableType

from idskit.report.inspection import collect_file_warnings
from idskit.report.terminal import format_count, render_key_values, render_section, render_warnings

if TYPE_CHECKING:
    from idskit.workflows.convert import ConversionReport


def render_conversion_report(report: ConversionReport) -> RenderableType:
    """Return a summary of the written file, and the warnings about its inputs."""
    labels = sum((file.labels for file in report.files), Counter[str]())
    labels += Counter(unlabeled=sum(file.unlabelled for file in report.files) if labels else 0)
    # Unlabeled rows are written, so the warning that they are excluded does not apply.
    files = [replace(file, unlabelled=0) for file in report.files]
    summary = [
        ("Format", report.to),
        ("Build", report.build),
        ("Rows", f"{report.rows:,}, from {format_count(len(report.files), 'file')}"),
        ("Columns", len(report.columns)),
        ("Labels", ", ".join(f"{name} {count:,}" for name, count in labels.most_common())),
    ]
    return render_section(
        f"Wrote {report.out}",
        render_key_values(summary),
        *render_warnings([*collect_file_warnings(files), *report.notes]),
    )
