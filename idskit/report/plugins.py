"""The output of `plugins list`, `plugins check` and `plugins new`."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from idskit.report.terminal import escape_text, format_count, render_section, render_warnings

if TYPE_CHECKING:
    from idskit.workflows.plugins.conformance import ComponentCheckResult, ConformanceReport
    from idskit.workflows.plugins.listing import PluginInfo, PluginListing
    from idskit.workflows.plugins.scaffold import ScaffoldResult

STYLES_BY_STATUS = {"passed": "green", "failed": "bold red", "not run": "yellow"}


def render_plugin_list(listing: PluginListing) -> RenderableType:
    """Return the plugins grouped by kind and package, then disabled plugins and failures."""
    plugins_by_title = defaultdict(list)
    for plugin in listing.plugins:
        plugins_by_title[f"{plugin.kind.title()}s from {plugin.package} {plugin.version}"].append(
            plugin
        )
    return Group(
        escape_text(
            f"Plugin API version {listing.api_version}. Settings are shown with their defaults."
        ),
        *(
            render_section(title, _render_grid(map(_format_plugin_row, plugins)))
            for title, plugins in plugins_by_title.items()
        ),
        render_section("Disabled", *map(escape_text, listing.disabled)),
        render_section("Failures", *render_warnings(listing.failures)),
    )


def render_conformance_report(report: ConformanceReport) -> RenderableType:
    """Return each component's check results, then failures and a summary line."""
    components_by_title = defaultdict(list)
    for component in report.components:
        components_by_title[f"{component.kind.title()}s from {component.package}"].append(component)
    passed_count = sum(component.passed for component in report.components)
    total = format_count(len(report.components), "component")
    summary = f"{passed_count:,} of {total} passed every check."
    if report.failures:
        summary += " Others could not be checked; see Failures."
    return Group(
        *(
            render_section(title, _render_grid(map(_format_check_results, components)))
            for title, components in components_by_title.items()
        ),
        render_section("Failures", *render_warnings(report.failures)),
        Text(),
        escape_text(summary, STYLES_BY_STATUS["passed" if report.passed else "failed"]),
    )


def render_scaffold_result(scaffold: ScaffoldResult) -> RenderableType:
    """Return the files that `plugins new` created and the commands to run next."""
    commands = (
        f"cd {shlex.quote(scaffold.folder)}",
        "pip install --editable .",
        f"idskit plugins check {scaffold.package}",
        f"idskit score {scaffold.sample} --analyzers {scaffold.package}-failures",
        f"idskit train {scaffold.sample} --name first --recipe {scaffold.package}",
    )
    return Group(
        escape_text(f"Created the package {scaffold.package} in {scaffold.folder}."),
        render_section("Files", *map(escape_text, scaffold.files)),
        render_section(
            "Next steps (run in the environment where idskit is installed)",
            *map(escape_text, commands),
        ),
    )


def _render_grid(rows: Iterable[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold", style="cyan")
    grid.add_column(overflow="fold")
    for name, text in rows:
        grid.add_row(escape_text(name), text)
    return grid


def _format_plugin_row(plugin: PluginInfo) -> tuple[str, Text]:
    settings = " ".join(_format_setting(name, schema) for name, schema in plugin.settings.items())
    lines = (escape_text(plugin.summary), escape_text(settings, "dim"))
    return plugin.name, Text("\n").join(filter(None, lines))


def _format_setting(name: str, schema: dict[str, Any]) -> str:
    """Return `name=default` in `--set` syntax, or `name` if `schema` has no default."""
    if "default" not in schema:
        return name
    default = schema["default"]
    is_identifier = isinstance(default, str) and default.isidentifier()
    return f"{name}={default if is_identifier else json.dumps(default, separators=(',', ':'))}"


def _format_check_results(component: ComponentCheckResult) -> tuple[str, Text]:
    if component.passed:
        return component.name, escape_text(
            f"passed {format_count(len(component.checks), 'check')}", "green"
        )
    checks_by_outcome = defaultdict(list)
    for outcome in component.checks:
        checks_by_outcome[outcome.status, outcome.reason].append(outcome.check)
    lines = (
        Text.assemble(
            (status, STYLES_BY_STATUS[status]),
            escape_text(f" {', '.join(names)}" + (reason and f": {reason}")),
        )
        for (status, reason), names in checks_by_outcome.items()
    )
    return component.name, Text("\n").join(lines)
