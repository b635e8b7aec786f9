"""Plugin discovery. A plugin that fails never affects the others."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import pluggy

from idskit.contracts import hooks
from idskit.contracts.errors import IdskitError, SettingError, create_unknown_name_error
from idskit.contracts.plugin_entry import (
    PLUGIN_EXCEPTIONS,
    PluginEntry,
    PluginError,
    PluginKind,
    describe_exception,
    wrap_plugin_errors,
)

if TYPE_CHECKING:
    from idskit.contracts.loader import Batch, Loader, ReadOptions, SharedSource, Source, Table

BUILT_IN_PACKAGE = "idskit"
DISABLE_PLUGINS_VARIABLE = "IDSKIT_DISABLE_PLUGINS"  # comma-separated PACKAGE or PACKAGE:NAME
PLUGIN_KINDS: tuple[PluginKind, ...] = get_args(PluginKind)


def normalize_package_name(package: str) -> str:
    """Return `package` in the normalized form that installers compare (PEP 503)."""
    return re.sub(r"[-_.]+", "-", package.strip()).lower()


class PluginCatalog:
    """The entries of all installed plugins. Construction imports only their entry-point modules."""

    def __init__(self) -> None:
        self._entries: dict[PluginKind, dict[str, PluginEntry]] = {
            kind: {} for kind in PLUGIN_KINDS
        }
        self._loaders: dict[str, Loader] | None = None
        self.failures: dict[str, str] = {}  # error message -> package
        disabled_names = os.environ.get(DISABLE_PLUGINS_VARIABLE, "").split(",")
        # Normalized name -> whether it matched an installed package or component.
        self.disabled = dict.fromkeys(
            filter(None, map(normalize_package_name, disabled_names)), False
        )

        plugin_entry_points = entry_points(group=hooks.ENTRY_POINT_GROUP)
        distributions = {entry_point.dist for entry_point in plugin_entry_points}
        # Each access to a name or version parses the package's README, so read the metadata once.
        metadata = {dist: dist.metadata for dist in distributions if dist}
        plugins = [
            (metadata[entry_point.dist]["Name"], metadata[entry_point.dist]["Version"], entry_point)
            for entry_point in plugin_entry_points
            if entry_point.dist
        ]
        # Built-ins are registered first, so that they win name conflicts with third-party plugins.
        plugins.sort(key=lambda plugin: (plugin[0] != BUILT_IN_PACKAGE, plugin[0]))
        for package, version, entry_point in plugins:
            if not self._is_disabled(package):
                with (
                    self.record_failure(package),
                    wrap_plugin_errors(f"{package}: {entry_point.value} cannot be loaded"),
                ):
                    for entry in list(_load_plugin_entries(entry_point, package, version)):
                        self._add_entry(entry)

    def list_entries(self, kind: PluginKind) -> list[PluginEntry]:
        """Return the entries of `kind`, built-ins first."""
        return list(self._entries[kind].values())

    def get_entry(self, kind: PluginKind, name: str) -> PluginEntry:
        """Return the entry of `kind` named `name`. Raise `SettingError` if there is none."""
        if name not in self._entries[kind]:
            error = create_unknown_name_error(
                "format" if kind == "loader" else kind, name, self._entries[kind]
            )
            raise SettingError(f"{error}{self.get_failure_hint()}")
        return self._entries[kind][name]

    def find_entries_and_failures(self, name: str | None) -> tuple[list[PluginEntry], list[str]]:
        """Return the entries and failure messages that match a package or component `name`.

        None matches everything. Raise `SettingError` if a `name` matches nothing.
        """
        entries = [entry for kind in PLUGIN_KINDS for entry in self.list_entries(kind)]
        if name is None:
            return entries, list(self.failures)
        package = normalize_package_name(name)
        matching_entries = [
            entry
            for entry in entries
            if name == entry.name or package == normalize_package_name(entry.package)
        ]
        failures = [
            message
            for message, failed_package in self.failures.items()
            if normalize_package_name(failed_package) == package
        ]
        if not (matching_entries or failures):
            known_names = {
                known_name for entry in entries for known_name in (entry.name, entry.package)
            }
            raise SettingError(
                f"{create_unknown_name_error('plugin', name, known_names)}{self.get_failure_hint()}"
            )
        return matching_entries, failures

    def get_failure_hint(self) -> str:
        """Return a suffix for error messages. It is empty unless a plugin failed or is disabled."""
        if self.failures or any(self.disabled.values()):
            return " A plugin has failed or is disabled: see idskit plugins list."
        return ""

    def get_loaders(self) -> dict[str, "Loader"]:
        """Return the loaders that can be instantiated, by name.

        Call them through `claim_source` and `open_table`, which isolate third-party errors.
        """
        if self._loaders is None:
            loaders = {}
            for entry in self.list_entries("loader"):
                with self.record_failure(entry.package):
                    loader_class = entry.load_class()
                    with wrap_plugin_errors(f"{entry.package}: {entry} cannot be instantiated"):
                        loaders[entry.name] = loader_class()
            self._loaders = loaders
        return self._loaders

    def claim_source(self, name: str, source: "SharedSource", options: "ReadOptions") -> int:
        """Return the claim score of the loader `name`. If it raises, record it and return 0."""
        entry = self._entries["loader"][name]
        # Bytes that a third-party loader reads would be lost to the loader that opens the file.
        is_built_in = entry.package == BUILT_IN_PACKAGE
        return self._call_claim(
            entry, source if is_built_in else source.create_head_source(), options
        )

    def open_table(self, name: str, source: "Source", options: "ReadOptions") -> "Table":
        """Return the `Table` that the loader `name` opens from `source`."""
        entry, loader = self._entries["loader"][name], self.get_loaders()[name]
        if entry.package == BUILT_IN_PACKAGE:
            return loader.open(source, options)
        return _open_third_party_table(entry, loader.open, source, options)

    @contextmanager
    def record_failure(self, package: str) -> Iterator[None]:
        """Suppress a `PluginError`, and add its message to `failures` under `package`."""
        try:
            yield
        except PluginError as error:
            self.failures[str(error)] = package

    def _call_claim(self, entry: PluginEntry, source: "Source", options: "ReadOptions") -> int:
        try:
            return int(self.get_loaders()[entry.name].claim(source, options))
        except PLUGIN_EXCEPTIONS as error:
            if entry.package == BUILT_IN_PACKAGE and isinstance(error, IdskitError):
                raise  # only a built-in loader is trusted to report that the file is malformed
            cause = describe_exception(error)
            failure = f"{entry.package}: {entry} failed during format detection: {cause}."
            self.failures[failure] = entry.package
            return 0

    def _add_entry(self, entry: PluginEntry) -> None:
        if self._is_disabled(f"{entry.package}:{entry.name}"):
            return
        registered_entry = self._entries[entry.kind].setdefault(entry.name, entry)
        if registered_entry is not entry:
            message = (
                f"{entry.package}: the {entry.kind} name {entry.name} "
                f"is already registered by {registered_entry.package}."
            )
            self.failures[message] = entry.package

    def _is_disabled(self, name: str) -> bool:
        if is_disabled := normalize_package_name(name) in self.disabled:
            self.disabled[normalize_package_name(name)] = True
        return is_disabled


def _open_third_party_table(
    entry: PluginEntry, open_table: Callable[..., "Table"], source: "Source", options: "ReadOptions"
) -> "Table":
    """Return a table whose unexpected exceptions name the plugin and the file."""

    @contextmanager
    def wrap_loader_errors() -> Iterator[None]:
        try:
            yield
        except IdskitError:
            raise
        except PLUGIN_EXCEPTIONS as error:
            message = (
                f"{entry.package}: {entry} failed on {source.name}: {describe_exception(error)}."
            )
            raise PluginError(f"{message} Report this to the plugin's author.") from error

    def read_batches(column_names: Collection[str]) -> Iterator["Batch"]:
        with wrap_loader_errors():
            yield from table.read(column_names)

    with wrap_loader_errors():
        table = open_table(source, options)
        return replace(table, read=read_batches)


def _load_plugin_entries(
    entry_point: EntryPoint, package: str, version: str
) -> Iterator[PluginEntry]:
    plugin = entry_point.load()
    if (required_version := getattr(plugin, "IDSKIT_API", None)) is None:
        raise PluginError(f"it declares no API version. Add IDSKIT_API = {hooks.API_VERSION}")
    if required_version != hooks.API_VERSION:
        raise PluginError(
            f"it requires API version {required_version!r}, but this idskit provides "
            f"version {hooks.API_VERSION}. Upgrade the older of the two"
        )
    manager = pluggy.PluginManager(hooks.ENTRY_POINT_GROUP)
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()  # raises for a misspelled hook name
    if not manager.get_hookcallers(plugin):
        raise PluginError("it implements no hook. Decorate each hook function with @hookimpl")
    for kind in PLUGIN_KINDS:
        for items in getattr(manager.hook, f"register_{kind}s")():
            for item in items:
                if kind == "recipe":
                    item = hooks.Component(Path(item).stem, str(item), "")
                if not (isinstance(item, hooks.Component) and isinstance(item.target, str)):
                    raise PluginError(
                        f"register_{kind}s must return a list of "
                        'Component(name, "module:Class", summary)'
                    )
                yield PluginEntry(
                    kind, item.name, item.target, item.summary, package, version, item.sample
                )


@cache
def get_catalog() -> PluginCatalog:
    """Return the process-wide catalog, which is built on first use."""
    return PluginCatalog()
