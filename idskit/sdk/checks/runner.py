"""Running a suite of checks and collecting their outcomes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from idskit.contracts.errors import IdskitError
from idskit.contracts.plugin_entry import PLUGIN_EXCEPTIONS, describe_exception, locate_exception

CheckSuite = Mapping[str, Callable[[], object]]


@dataclass(frozen=True)
class Outcome:
    """The result of one check. `reason` is empty if it passed."""

    check: str
    status: Literal["passed", "failed", "not run"]
    reason: str = ""


@contextmanager
def add_exception_note(note: str) -> Iterator[None]:
    """Add `note`, which describes the component's input, to any exception from the block."""
    try:
        yield
    except PLUGIN_EXCEPTIONS as error:
        error.add_note(note)
        raise


def run_checks(checks: CheckSuite, prerequisite_count: int = 1) -> list[Outcome]:
    """Return each check's outcome. A failure in the first `prerequisite_count` stops the rest."""
    names, outcomes = list(checks), []
    for index, name in enumerate(names):
        outcomes.append(outcome := run_check(name, checks[name]))
        if index < prerequisite_count and outcome.status != "passed":
            reason = f"The {name} check must pass first."
            return outcomes + build_not_run_outcomes(names[index + 1 :], reason)
    return outcomes


def build_not_run_outcomes(names: Iterable[str], reason: str) -> list[Outcome]:
    """Return a "not run" outcome with `reason` for each check in `names`."""
    return [Outcome(name, "not run", reason) for name in names]


def run_check(name: str, check: Callable[[], object]) -> Outcome:
    """Call `check`, and return its outcome. Any exception is a failure."""
    try:
        check()
    except IdskitError as error:
        return Outcome(name, "failed", str(error))
    except PLUGIN_EXCEPTIONS as error:
        reason = f"{describe_exception(error)}{locate_exception(error)}."
        return Outcome(name, "failed", " ".join([reason, *getattr(error, "__notes__", ())]))
    return Outcome(name, "passed")
