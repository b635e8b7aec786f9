"""Writing to the registry in atomic transactions."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, select
from sqlalchemy.dialects.sqlite import insert

from idskit_registry import tables
from idskit_registry.reader import ModelVersion, RegistryReader
from idskit_registry.tables import aliases, bundles, models, notes, tags, versions
from idskit_registry.transactions import check_write_access, open_write_connection


@dataclass(frozen=True)
class DataFile:
    """A file that a version was built from. `role` is "train", "test" or "calibrate"."""

    role: str
    path: str
    sha256: str
    rows: int


@dataclass(frozen=True)
class NewVersion:
    """A serialized bundle and the metadata to register with it."""

    bundle: bytes
    summary: Mapping[str, Any]
    metrics: Mapping[str, float]
    data_files: Sequence[DataFile]

    @property
    def sha256(self) -> str:
        """The bundle's hexadecimal SHA-256 digest."""
        return hashlib.sha256(self.bundle).hexdigest()


@contextmanager
def open_write_transaction(path: Path) -> Iterator[RegistryStore]:
    """Yield a store that holds the write lock. Commit if the block exits without an error."""
    with open_write_connection(path) as (connection, driver):
        yield RegistryStore(connection, RegistryReader(driver, path))


class RegistryStore:
    """Write operations within one transaction."""

    def __init__(self, connection: Connection, reader: RegistryReader) -> None:
        self._connection = connection
        self.reader = reader  # sees this transaction's changes

    def check_writable(self) -> None:
        """Raise an error unless the database file and its journal are writable."""
        check_write_access(self._connection)

    def register_version(self, name: str, new_version: NewVersion) -> str:
        """Store `new_version` under the next number of `name`, and return its `NAME@NUMBER`."""
        execute = self._connection.execute
        insert_model = insert(models).values(name=name, last_number=1)
        execute(
            insert_model.on_conflict_do_update(
                ["name"], set_={"last_number": models.c.last_number + 1}
            )
        )
        model = execute(select(models).where(models.c.name == name)).one()
        insert_version = insert(versions).values(
            model_id=model.id,
            number=model.last_number,
            created=_get_current_time(),
            sha256=new_version.sha256,
            size=len(new_version.bundle),
            summary=new_version.summary,
        )
        version_id = execute(insert_version).lastrowid
        child_rows: dict[Table, list[dict[str, Any]]] = {
            bundles: [{"data": new_version.bundle}],
            tables.metrics: [
                {"name": metric, "value": value} for metric, value in new_version.metrics.items()
            ],
            tables.data_files: [
                {"position": index, **asdict(file)}
                for index, file in enumerate(new_version.data_files)
            ],
        }
        for table, rows in child_rows.items():
            if rows:
                execute(insert(table).values(version_id=version_id), rows)
        return f"{name}@{model.last_number}"

    def restore_bundle(self, version: ModelVersion, bundle: bytes) -> None:
        """Replace a missing or corrupt bundle. `bundle` must have the hash of `version`."""
        version_id = self._fetch_version_row(version).id
        statement = insert(bundles).values(version_id=version_id, data=bundle)
        self._connection.execute(statement.prefix_with("OR REPLACE"))

    def delete_version(self, version: ModelVersion) -> None:
        """Delete `version`. Its `models` row remains, so that version numbers are not reused."""
        self._connection.execute(
            delete(versions).where(versions.c.id == self._fetch_version_row(version).id)
        )

    def set_alias(self, version: ModelVersion, alias: str) -> None:
        """Point `alias` to `version`, replacing its previous target."""
        row = self._fetch_version_row(version)
        statement = insert(aliases).values(model_id=row.model_id, name=alias, version_id=row.id)
        self._connection.execute(statement.prefix_with("OR REPLACE"))

    def remove_alias(self, version: ModelVersion, alias: str) -> None:
        """Delete `alias` if it points to `version`."""
        self._delete_named_rows(aliases, version, [alias])

    def add_tags(self, version: ModelVersion, names: Iterable[str]) -> None:
        """Add tags to `version`, ignoring those that it already has."""
        version_id = self._fetch_version_row(version).id
        statement = insert(tags).values(version_id=version_id).on_conflict_do_nothing()
        self._connection.execute(statement, [{"name": name} for name in names])

    def remove_tags(self, version: ModelVersion, names: Iterable[str]) -> None:
        """Remove tags from `version`, ignoring those that it does not have."""
        self._delete_named_rows(tags, version, names)

    def add_note(self, version: ModelVersion, text: str) -> None:
        """Append a note to `version`, with the current time."""
        version_id = self._fetch_version_row(version).id
        self._connection.execute(
            insert(notes).values(version_id=version_id, created=_get_current_time(), text=text)
        )

    def remove_note(self, version: ModelVersion, note_index: int) -> None:
        """Delete the note of `version` at `note_index`, where 0 is the oldest."""
        version_id = self._fetch_version_row(version).id
        note_ids = select(notes.c.id).where(notes.c.version_id == version_id)
        selected_id = note_ids.order_by(notes.c.id).offset(note_index).limit(1)
        self._connection.execute(delete(notes).where(notes.c.id.in_(selected_id)))

    def _delete_named_rows(self, table: Table, version: ModelVersion, names: Iterable[str]) -> None:
        version_id = self._fetch_version_row(version).id
        conditions = table.c.version_id == version_id, table.c.name.in_(names)
        self._connection.execute(delete(table).where(*conditions))

    def _fetch_version_row(self, version: ModelVersion) -> Row[Any]:
        query = select(versions).join(models)
        query = query.where(models.c.name == version.name, versions.c.number == version.number)
        return self._connection.execute(query).one()


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
