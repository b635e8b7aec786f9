"""The API functions for the `plugins` commands. Their code is imported when they are called."""

from pathlib import Path
from typing import TYPE_CHECKING

from idskit.api.arguments import PathArgument
from idskit.api.display import ReportResult
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from idskit.workflows.plugins.conformance import ConformanceReport
    from idskit.workflows.plugins.listing import PluginListing
    from idskit.workflows.plugins.scaffold import ScaffoldResult


def list_plugins() -> "ReportResult[PluginListing]":
    """Return the installed components with their settings, and the plugins that fail to load."""
    from idskit.report.plugins import render_plugin_list
    from idskit.workflows.plugins.listing import describe_plugins

    return ReportResult(describe_plugins(), render_plugin_list)


@translate_import_errors()
def check_plugins(
    name: str | None = None, *, progress: ProgressCallback = ignore_progress
) -> "ReportResult[ConformanceReport]":
    """Run the conformance checks of a package or component, or of all. Read the `passed` field."""
    from idskit.report.plugins import render_conformance_report
    from idskit.workflows.plugins.conformance import check_conformance

    return ReportResult(check_conformance(name, progress), render_conformance_report)


def create_plugin(directory: PathArgument) -> "ReportResult[ScaffoldResult]":
    """Write an installable plugin package to `directory`, which must be new or empty."""
    from idskit.report.plugins import render_scaffold_result
    from idskit.workflows.plugins.scaffold import scaffold_plugin

    return ReportResult(scaffold_plugin(Path(directory).expanduser()), render_scaffold_result)
