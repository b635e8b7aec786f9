"""Listing the installed plugins, their settings and their load failures."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from idskit.contracts.catalog import DISABLE_PLUGINS_VARIABLE, get_catalog
from idskit.contracts.hooks import API_VERSION
from idskit.contracts.plugin_entry import PluginEntry, PluginKind, wrap_plugin_errors


@dataclass(frozen=True)
class PluginInfo:
    """One installed component or recipe."""

    kind: PluginKind
    name: str
    package: str
    version: str
    summary: str
    settings: dict[str, dict[str, Any]]  # setting name -> JSON Schema (type, bounds, default)


@dataclass(frozen=True)
class PluginListing:
    """The result of `plugins list`."""

    api_version: int
    plugins: list[PluginInfo]
    failures: list[str]
    disabled: list[str]


def describe_plugins() -> PluginListing:
    """Return the installed plugins. Imports every class, to get its settings or its load error."""
    catalog, plugins = get_catalog(), []
    for entry in catalog.find_entries_and_failures(None)[0]:
        if entry.kind != "loader" or entry.name in catalog.get_loaders():
            with catalog.record_failure(entry.package):
                plugins.append(_describe_plugin(entry))
    disabled = [name for name, is_matched in catalog.disabled.items() if is_matched]
    unmatched_errors = [
        f"{DISABLE_PLUGINS_VARIABLE} contains {name}, "
        "which matches no installed PACKAGE or PACKAGE:NAME."
        for name in catalog.disabled
        if name not in disabled
    ]
    return PluginListing(API_VERSION, plugins, [*catalog.failures, *unmatched_errors], disabled)


def _describe_plugin(entry: PluginEntry) -> PluginInfo:
    summary, settings = entry.summary, {}
    component_class = None if entry.kind in ("loader", "recipe") else entry.load_class()
    with wrap_plugin_errors(f"{entry.package}: {entry} cannot be read"):
        if component_class:
            settings = component_class.model_json_schema()["properties"]
        elif entry.kind == "recipe":
            recipe = tomllib.loads(Path(entry.target).read_text(encoding="utf-8-sig"))
            summary = str(recipe.get("summary", ""))
    return PluginInfo(entry.kind, entry.name, entry.package, entry.version, summary, settings)
