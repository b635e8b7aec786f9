"""Opening the database. Only this module sets SQLite's options and translates its errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

REVISIONS = ("0001", "0002")
LATEST_REVISION = REVISIONS[-1]
BUSY_TIMEOUT_SECONDS = 60
# Keep the default rollback journal, because WAL is unsafe on network file systems.
PRAGMAS = (
    "foreign_keys = ON",
    "synchronous = EXTRA",  # with FULL, a power loss can restore the journal and undo a commit
    "fullfsync = ON",  # macOS does not flush the drive without it
    "cache_spill = OFF",  # a spill would block readers until the commit
    "secure_delete = ON",
)
RESTORE_HINT = "Restore a backup"
HINTS_BY_ERROR_NAME = {
    "SQLITE_BUSY": "Wait for the process that holds the lock",
    "SQLITE_CORRUPT": RESTORE_HINT,
    "SQLITE_NOTADB": RESTORE_HINT,
    "SQLITE_FULL": "Free some space on its disk",
    "SQLITE_READONLY_ROLLBACK": "A write was interrupted: open it once with write permission",
}


class RegistryError(Exception):
    """A registry operation failed. The message gives the cause."""


@contextmanager
def open_connection(path: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection with no open transaction. Closing it rolls back uncommitted changes.

    If `path` does not exist and `create` is false, it connects to an empty in-memory database.
    """
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        # Readers also use mode "rw", so that they can roll back a crashed writer's journal. SQLite
        # falls back to read-only mode if the file is write-protected.
        is_on_disk = create or path.exists()
        uri = f"{path.absolute().as_uri()}?mode=rw{'c' * create}" if is_on_disk else ":memory:"
        # isolation_level=None disables implicit transactions, so that explicit ones include DDL.
        with closing(
            sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True)
        ) as connection:
            for pragma in PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            yield connection
    except (sqlite3.Error, OSError, OverflowError) as error:
        raise make_access_error(path, error) from error
    except UnicodeDecodeError as error:  # SQLite's error message quotes the corrupt bytes
        raise make_corruption_error(path) from error


def make_corruption_error(path: Path) -> RegistryError:
    """Return the error for a registry whose content is corrupt."""
    return RegistryError(f"The registry {path} is corrupt. {RESTORE_HINT}.")


def make_access_error(path: Path, error: BaseException) -> RegistryError:
    """Return the error for an SQLite or OS `error`, with a hint that depends on its code."""
    error_name = getattr(error, "sqlite_errorname", "")
    hint = HINTS_BY_ERROR_NAME.get(error_name, "Check its permissions and the space on its disk")
    return RegistryError(
        f"Cannot use the registry {path}: {error}. {hint}, or set IDSKIT_HOME to another directory."
    )


def read_revision(connection: sqlite3.Connection, path: Path) -> str | None:
    """Return the schema revision, or None for an empty database.

    Raise `RegistryError` if the database is not a registry or has an unknown revision.
    """
    schema_names = {name for (name,) in connection.execute("SELECT name FROM main.sqlite_master")}
    if not schema_names:
        return None
    is_migrated = "alembic_version" in schema_names
    rows = connection.execute("SELECT * FROM alembic_version").fetchall() if is_migrated else []
    if not rows:
        raise RegistryError(
            f"{path} is not an idskit registry. Set IDSKIT_HOME to another directory."
        )
    if (revision := str(rows[0][0])) not in REVISIONS:
        raise RegistryError(f"The registry {path} is from a newer idskit. Upgrade idskit.")
    return revision
