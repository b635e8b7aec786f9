"""Running the conformance checks on installed plugins."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idskit.contracts.catalog import get_catalog
from idskit.contracts.plugin_entry import PluginKind
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from idskit.sdk.checks import Outcome


@dataclass(frozen=True)
class ComponentCheckResult:
    """The outcomes of one component's conformance checks."""

    kind: PluginKind
    name: str
    package: str
    passed: bool  # every check ran and passed
    checks: list[Outcome]


@dataclass(frozen=True)
class ConformanceReport:
    """The result of `plugins check`."""

    passed: bool
    components: list[ComponentCheckResult]
    failures: list[str]  # errors of plugins that failed to load, and so were not checked


def check_conformance(
    name: str | None = None, progress: ProgressCallback = ignore_progress
) -> ConformanceReport:
    """Return the check results of the package or component `name`, or of all if it is None."""
    from idskit.sdk.checks.components import check_plugin_entry

    entries, failures = get_catalog().find_entries_and_failures(name)
    components = []
    for index, entry in enumerate(entries):
        progress("Checking", index, len(entries), str(entry))
        with redirect_stdout(sys.stderr):
            outcomes = check_plugin_entry(entry)
        passed = all(outcome.status == "passed" for outcome in outcomes)
        components.append(
            ComponentCheckResult(entry.kind, entry.name, entry.package, passed, outcomes)
        )
    all_passed = {component.passed for component in components} == {True}
    return ConformanceReport(all_passed and not failures, components, failures)
