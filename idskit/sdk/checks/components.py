"""Selecting and running the checks for a component instance or a registered plugin entry."""

import json
import tomllib
from functools import cache
from pathlib import Path

from idskit.contracts.analyzer import Analyzer
from idskit.contracts.architecture import Architecture
from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import format_name_list
from idskit.contracts.hooks import Sample
from idskit.contracts.loader import Loader
from idskit.contracts.plugin_entry import PluginEntry
from idskit.contracts.step import Cleaner, Sampler, Step, Transform
from idskit.sdk.checks import analyzers, steps
from idskit.sdk.checks.architectures import build_architecture_checks, limit_epochs
from idskit.sdk.checks.loaders import build_loader_checks
from idskit.sdk.checks.runner import (
    CheckSuite,
    Outcome,
    build_not_run_outcomes,
    run_check,
    run_checks,
)
from idskit.training.recipe import Range, load_recipe

CheckTarget = Loader | Step | Architecture | Analyzer | Path
MISSING_SAMPLE_MESSAGE = "Loader checks require a small input file. Provide a Sample."


def check(subject: CheckTarget, sample: Sample | None = None) -> list[Outcome]:
    """Return the outcome of each check on `subject`.

    `subject` is a loader, which requires `sample`; a step, architecture or analyzer, which is
    checked with its current settings; or the path of a recipe.
    """
    if isinstance(subject, Loader) and sample is None:
        return build_not_run_outcomes(["all"], MISSING_SAMPLE_MESSAGE)
    if isinstance(subject, Analyzer):
        return run_checks(analyzers.build_analyzer_checks(subject), analyzers.PREREQUISITE_COUNT)
    return run_checks(_build_checks(subject, sample))


def check_plugin_entry(entry: PluginEntry) -> list[Outcome]:
    """Return the check outcomes of `entry`, with default settings and `limit_epochs` applied."""
    if entry.kind == "recipe":
        return check(Path(entry.target))
    load_class = cache(entry.load_class)
    if (outcome := run_check("runs", load_class)).status != "passed":
        return [outcome]
    fields = getattr(load_class(), "model_fields", {})
    if required_settings := [name for name, field in fields.items() if field.is_required()]:
        reason = (
            f"{format_name_list(required_settings)} has no default value. "
            "Add one, or call assert_conforms on an instance in pytest."
        )
        return build_not_run_outcomes(["all"], reason)
    get_instance = cache(load_class())
    if (outcome := run_check("runs", get_instance)).status != "passed":
        return [outcome]
    return check(
        limit_epochs(get_instance()) if entry.kind == "architecture" else get_instance(),
        entry.sample,
    )


def assert_conforms(subject: CheckTarget | str, sample: Sample | None = None) -> None:
    """Raise `AssertionError` unless every check on `subject` ran and passed. For use in pytest.

    `subject` is as in `check`, or the name of an installed package or component.
    """
    __tracebackhide__ = True
    if isinstance(subject, str):
        entries, failures = get_catalog().find_entries_and_failures(subject)
        outcomes_by_name = {str(entry): check_plugin_entry(entry) for entry in entries}
    else:
        name = subject.name if isinstance(subject, Path) else type(subject).__name__
        outcomes_by_name, failures = {name: check(subject, sample)}, []
    failures += [
        f"{name}: {outcome.check} {outcome.status}. {outcome.reason}"
        for name, outcomes in outcomes_by_name.items()
        for outcome in outcomes
        if outcome.status != "passed"
    ]
    if failures:
        raise AssertionError("\n".join(failures))


def _build_checks(subject: CheckTarget, sample: Sample | None) -> CheckSuite:
    match subject:
        case Loader() if sample:
            return build_loader_checks(subject, sample)
        case Cleaner():
            return steps.build_cleaner_checks(subject)
        case Sampler():
            return steps.build_sampler_checks(subject)
        case Transform():
            return steps.build_transform_checks(subject)
        case Architecture():
            return build_architecture_checks(subject)
        case Path():
            return {"settings": lambda: _check_recipe_settings(subject)}
    raise TypeError(
        "subject must be a loader, step, architecture or analyzer instance or a Path, "
        f"got {subject!r}."
    )


def _check_recipe_settings(path: Path) -> None:
    """Validate the recipe's settings, and each bound and choice of its `[search]` table."""
    is_anomaly_task = "model" not in tomllib.loads(path.read_text(encoding="utf-8-sig"))
    for key, space in load_recipe(str(path), is_anomaly_task=is_anomaly_task).search.items():
        for value in (space.low, space.high) if isinstance(space, Range) else space.choices:
            load_recipe(str(path), [f"{key}={json.dumps(value)}"], is_anomaly_task=is_anomaly_task)
