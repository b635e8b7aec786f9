"""A component or recipe that a plugin registered, and its import with error isolation."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from traceback import walk_tb
from typing import Any, Literal

from idskit.contracts.errors import IdskitError, SettingError, format_name_list
from idskit.contracts.hooks import Sample
from idskit.contracts.import_errors import describe_import_failure

PluginKind = Literal["loader", "step", "architecture", "recipe", "analyzer"]

# Strings, so that loading a loader does not import the step and architecture modules.
BASE_CLASS_TARGETS = {
    "loader": "idskit.contracts.loader:Loader",
    "step": "idskit.contracts.step:Step",
    "architecture": "idskit.contracts.architecture:Architecture",
    "analyzer": "idskit.contracts.analyzer:Analyzer",
}
PLUGIN_EXCEPTIONS = (Exception, SystemExit)  # KeyboardInterrupt comes from the user, not a plugin
# Packages between idskit and a plugin's code in a traceback, or that run a plugin's lazy query.
FRAMEWORK_PACKAGES = {"idskit", "pluggy", "polars", "pydantic", *sys.stdlib_module_names}


class PluginError(SettingError):
    """An installed plugin failed to load or run."""


class ContractViolationError(IdskitError):
    """A component violates its contract."""


def assert_contract(condition: object, message: str) -> None:
    """Raise `ContractViolationError` with `message` unless `condition` is truthy."""
    if not condition:
        raise ContractViolationError(message)


def describe_exception(error: BaseException) -> str:
    """Return a one-line description of an exception from plugin code, without a final period."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    message = str(error)
    if type(error).__module__.startswith("polars"):  # the query plan follows a blank line
        message = message.partition("\n\n")[0]
    message = " ".join(message.split()).rstrip(".")
    if isinstance(error, PluginError | ContractViolationError):
        return message
    return describe_import_failure(error) or f"{type(error).__name__}: {message}"


def locate_exception(error: BaseException) -> str:
    """Return " (FILE, line N)" for the innermost frame in the plugin, or "" if there is none."""
    plugin_package, location = None, ""
    for frame, line_number in walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in FRAMEWORK_PACKAGES and package == (plugin_package or package):
            plugin_package = package
            location = f" ({Path(frame.f_code.co_filename).name}, line {line_number})"
    return location


@contextmanager
def wrap_plugin_errors(message_prefix: str) -> Iterator[None]:
    """Re-raise any exception from plugin code as a `PluginError` starting with `message_prefix`.

    The plugin's stdout is redirected to stderr, so that it cannot corrupt --json output.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except PLUGIN_EXCEPTIONS as error:
        cause = f"{describe_exception(error)}{locate_exception(error)}"
        raise PluginError(f"{message_prefix}: {cause}.") from error


@dataclass(frozen=True)
class PluginEntry:
    """A registered loader, step, architecture or recipe, and the package that provides it."""

    kind: PluginKind
    name: str
    target: str  # "package.module:Class", or a recipe's path
    summary: str
    package: str
    version: str
    sample: Sample | None = None

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    def load_class(self) -> Any:
        """Import and return the class `target`. Raise `PluginError` if it violates its contract."""
        with wrap_plugin_errors(f"{self.package}: {self} cannot be loaded"):
            component_class = resolve_name(self.target)
            base_class = resolve_name(BASE_CLASS_TARGETS[self.kind])
            if not (isinstance(component_class, type) and issubclass(component_class, base_class)):
                raise PluginError(f"{self.target} is not an idskit.sdk {self.kind} class")
            if inspect.isabstract(component_class):
                missing_methods = sorted(vars(component_class)["__abstractmethods__"])
                raise PluginError(
                    f"{self.target} does not implement {format_name_list(missing_methods)}"
                )
            if self.kind == "loader" and not hasattr(component_class, "title"):
                raise PluginError(f"{self.target} has no title attribute")
            return component_class
