"""The hooks of the `idskit` entry-point group."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pluggy

ENTRY_POINT_GROUP = "idskit"
API_VERSION = 1  # incremented when a change to `idskit.sdk` would break a plugin

hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)
hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)


@dataclass(frozen=True)
class Sample:
    """A small input file for a loader's conformance checks, with its expected record counts."""

    path: Path
    records: int  # flow records, including malformed ones
    skipped: int = 0
    label: str | None = None  # the --label value that the file requires


@dataclass(frozen=True)
class Component:
    """A reference to a plugin's class, which is imported on first use."""

    name: str
    target: str  # "package.module:Class"
    summary: str
    sample: Sample | None = None  # for loaders only


@hookspec
def register_loaders() -> Iterable[Component]:
    """Return a `Component` for each `Loader` class."""
    return ()


@hookspec
def register_steps() -> Iterable[Component]:
    """Return a `Component` for each `Cleaner`, `Sampler` and `Transform` class."""
    return ()


@hookspec
def register_architectures() -> Iterable[Component]:
    """Return a `Component` for each `Architecture` class."""
    return ()


@hookspec
def register_analyzers() -> Iterable[Component]:
    """Return a `Component` for each `Analyzer` class."""
    return ()


@hookspec
def register_recipes() -> Iterable[Path]:
    """Return the paths of TOML recipe files. A recipe's name is its file's stem."""
    return ()
