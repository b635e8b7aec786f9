"""Write transactions, and the schema migration that precedes them."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, StaticPool, create_engine, exc

from idskit_registry import tables
from idskit_registry.database import (
    LATEST_REVISION,
    make_access_error,
    make_corruption_error,
    open_connection,
    read_revision,
)

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")


@contextmanager
def open_write_connection(path: Path) -> Iterator[tuple[Connection, sqlite3.Connection]]:
    """Migrate if needed, and yield the SQLAlchemy and sqlite3 connections of one transaction."""
    with open_connection(path, create=True) as driver:
        if read_revision(driver, path) != LATEST_REVISION:
            migrate_registry(driver, path)
        with _acquire_write_lock(driver, path) as connection:
            read_revision(driver, path)  # a newer idskit may have migrated in the meantime
            yield connection, driver


def migrate_registry(driver: sqlite3.Connection, path: Path) -> None:
    """Back up and migrate the registry. Of concurrent callers, only the first migrates."""
    backup_path = None
    try:
        with _acquire_write_lock(driver, path) as connection:
            if (revision := read_revision(driver, path)) == LATEST_REVISION:
                return
            if revision:
                check_write_access(connection)
                backup_path = _create_backup(path, revision)
            _upgrade_schema(connection, path)
    except Exception:
        # After a rollback, the backup is identical to the registry.
        if backup_path and read_revision(driver, path) == revision:
            backup_path.unlink()
        raise


def check_write_access(connection: Connection) -> None:
    """Raise unless the file and its journal are writable. Taking the lock does not test that."""
    connection.exec_driver_sql("PRAGMA user_version = 0")


def attach_placeholder_tables(driver: sqlite3.Connection, path: Path) -> None:
    """Attach empty in-memory tables, so that an older registry can be read without migration."""
    driver.execute("ATTACH ':memory:' AS placeholders")
    with _wrap_driver_connection(driver, path) as connection:
        translated = connection.execution_options(schema_translate_map={None: "placeholders"})
        tables.metadata.create_all(translated, checkfirst=False)


@contextmanager
def _wrap_driver_connection(driver: sqlite3.Connection, path: Path) -> Iterator[Connection]:
    engine = create_engine("sqlite://", creator=lambda: driver, poolclass=StaticPool)
    try:
        with engine.begin() as connection:
            yield connection
    except exc.DBAPIError as error:
        raise make_access_error(path, error.orig or error) from error


@contextmanager
def _acquire_write_lock(driver: sqlite3.Connection, path: Path) -> Iterator[Connection]:
    with _wrap_driver_connection(driver, path) as connection:
        # A deferred transaction that has read would ignore the busy timeout and fail immediately.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


def _create_backup(path: Path, revision: str) -> Path:
    """Back up the registry and return the backup's path.

    SQLite makes the copy, because closing any other descriptor of the file would release this
    process's lock.
    """
    backup_path = path.with_name(
        f"{path.name}.{revision}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    )
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        temporary_path.write_bytes(b"")
        shutil.copymode(path, temporary_path)
        with (
            open_connection(path) as source,
            closing(sqlite3.connect(temporary_path)) as destination,
        ):
            destination.execute("PRAGMA journal_mode = OFF")
            source.backup(destination)
        return temporary_path.replace(backup_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _upgrade_schema(connection: Connection, path: Path) -> None:
    from alembic import command, config, util  # slow to import, and seldom needed

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    try:
        command.upgrade(alembic_config, "head")
    except util.CommandError as error:
        raise make_corruption_error(path) from error
