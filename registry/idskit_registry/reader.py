"""Querying the registry, and converting its rows to dataclasses."""

import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from idskit_registry.database import (
    LATEST_REVISION,
    RegistryError,
    make_corruption_error,
    open_connection,
    read_revision,
)

VERSIONS_JOIN = "versions AS v JOIN models AS m ON m.id = v.model_id"
# Iterating over the models takes one index lookup per model.
NEWEST_VERSION_CONDITION = """v.id IN (
    SELECT (SELECT id FROM versions WHERE model_id = models.id ORDER BY number DESC LIMIT 1)
    FROM models
)"""
NAME_AND_NUMBER_CONDITION = "m.name = ? AND v.number = ?"


@dataclass(frozen=True)
class ModelVersion:
    """A version's metadata. `sha256` and `size` (in bytes) describe its bundle."""

    name: str
    number: int
    created: datetime
    sha256: str
    size: int
    summary: dict[str, Any]
    metrics: dict[str, float]
    aliases: list[str]
    tags: list[str]

    @property
    def ref(self) -> str:
        """The reference `NAME@NUMBER`."""
        return f"{self.name}@{self.number}"


@dataclass(frozen=True)
class VersionNote:
    """A free-text note on a version."""

    created: datetime
    text: str


@contextmanager
def open_read_transaction(path: Path) -> Iterator[RegistryReader]:
    """Yield a reader of a consistent snapshot. A missing registry is empty, and is not created.

    The transaction blocks every commit, so keep it short.
    """
    with open_connection(path) as driver:
        if read_revision(driver, path) not in (None, LATEST_REVISION):
            from idskit_registry import transactions

            try:
                transactions.migrate_registry(driver, path)
            except RegistryError, sqlite3.Error, OSError:  # read-only, or the disk is full
                transactions.attach_placeholder_tables(driver, path)
        driver.execute("BEGIN")
        yield RegistryReader(driver, path)


class RegistryReader:
    """Read-only queries within one transaction."""

    def __init__(self, driver: sqlite3.Connection, path: Path) -> None:
        self._driver, self._path = driver, path
        self._is_empty = read_revision(driver, path) is None

    def list_versions(self, pattern: str = "*", newest_only: bool = False) -> list[ModelVersion]:
        """Return the versions whose name matches the glob `pattern`, sorted by name and number."""
        return self._fetch_versions(
            f"m.name GLOB ? AND {NEWEST_VERSION_CONDITION if newest_only else 1}", pattern
        )

    def find_newest_version(self, name: str) -> ModelVersion | None:
        """Return the version of `name` with the highest number, or None."""
        max_number_query = "SELECT max(number) FROM versions WHERE model_id = m.id"
        return self._fetch_first_version(f"m.name = ? AND v.number = ({max_number_query})", name)

    def find_by_number(self, name: str, number: int) -> ModelVersion | None:
        """Return the version `name@number`, or None."""
        return self._fetch_first_version(NAME_AND_NUMBER_CONDITION, name, number)

    def find_by_alias(self, name: str, alias: str) -> ModelVersion | None:
        """Return the version of `name` that `alias` points to, or None."""
        version_id_query = "SELECT version_id FROM aliases WHERE model_id = m.id AND name = ?"
        return self._fetch_first_version(f"m.name = ? AND v.id = ({version_id_query})", name, alias)

    def list_by_hash(self, sha256: str) -> list[ModelVersion]:
        """Return the versions whose bundle has the hash `sha256`."""
        return self._fetch_versions("v.sha256 = ?", sha256)

    def list_notes(self, version: ModelVersion) -> list[VersionNote]:
        """Return the notes of `version`, oldest first."""
        rows = self._fetch_child_rows(
            "notes", "d.created, d.text", NAME_AND_NUMBER_CONDITION, version.name, version.number
        )
        with self._translate_parse_errors():
            return [VersionNote(_parse_timestamp(created), text) for _, created, text in rows]

    def find_valid_bundle(self, version: ModelVersion) -> bytes | None:
        """Return the bundle of `version`, or None if it is missing or fails its checksum."""
        columns = "CAST(d.data AS BLOB)"
        for _, data in self._fetch_child_rows(
            "bundles", columns, NAME_AND_NUMBER_CONDITION, version.name, version.number
        ):
            if len(data) == version.size and hashlib.sha256(data).hexdigest() == version.sha256:
                return bytes(data)
        return None

    def read_bundle(self, version: ModelVersion) -> bytes:
        """Return the bundle of `version`. Raise `RegistryError` if it is missing or corrupt."""
        if (data := self.find_valid_bundle(version)) is None:
            raise RegistryError(
                f"{version.ref} is corrupt in {self._path}. "
                "Import a copy of its bundle, restore a backup, or train it again."
            )
        return data

    def find_integrity_errors(self) -> list[str]:
        """Return a message for each error in the pages, indexes, foreign keys and counters."""
        if self._is_empty:
            return [f"{self._path} has no tables: it was truncated, or never fully created."]
        errors = [
            text for (text,) in self._fetch_rows("PRAGMA main.integrity_check") if text != "ok"
        ]
        for table, row_id, parent, _ in self._fetch_rows("PRAGMA main.foreign_key_check"):
            errors.append(f"Row {row_id} of {table} references a missing row of {parent}.")
        query = f"SELECT m.name, v.number FROM {VERSIONS_JOIN} WHERE v.number > m.last_number"
        for name, number in self._fetch_rows(query):
            errors.append(f"{name}@{number} exceeds last_number, so its number would be reused.")
        return errors

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        return [] if self._is_empty else self._driver.execute(query, parameters).fetchall()

    def _fetch_child_rows(
        self, table: str, columns: str, condition: str, *parameters: object
    ) -> list[Any]:
        """Return (version id, *columns) rows of a `table` that references `versions`."""
        join_clause = f"{VERSIONS_JOIN} CROSS JOIN {table} AS d ON d.version_id = v.id"
        query = f"SELECT v.id, {columns} FROM {join_clause} WHERE {condition} ORDER BY d.rowid"
        return self._fetch_rows(query, *parameters)

    def _fetch_first_version(self, condition: str, *parameters: object) -> ModelVersion | None:
        return next(iter(self._fetch_versions(condition, *parameters)), None)

    def _fetch_versions(self, condition: str, *parameters: object) -> list[ModelVersion]:
        metrics: dict[int, dict[str, float]] = defaultdict(dict)
        for version_id, name, value in self._fetch_child_rows(
            "metrics", "d.name, d.value", condition, *parameters
        ):
            metrics[version_id][name] = value
        names: dict[tuple[str, int], list[str]] = defaultdict(list)
        for table in ("aliases", "tags"):
            for version_id, name in sorted(
                self._fetch_child_rows(table, "d.name", condition, *parameters)
            ):
                names[table, version_id].append(name)
        columns = "v.id, m.name, v.number, v.created, v.sha256, v.size, v.summary"
        query = f"SELECT {columns} FROM {VERSIONS_JOIN} WHERE {condition} ORDER BY m.name, v.number"
        rows = self._fetch_rows(query, *parameters)
        with self._translate_parse_errors():
            return [
                ModelVersion(
                    *(name, number, _parse_timestamp(created), sha256, size, json.loads(summary)),
                    *(metrics[version_id], names["aliases", version_id], names["tags", version_id]),
                )
                for version_id, name, number, created, sha256, size, summary in rows
            ]

    @contextmanager
    def _translate_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise make_corruption_error(self._path) from error


def _parse_timestamp(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)
