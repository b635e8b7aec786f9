import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from idskit_registry import tables, transactions
from idskit_registry.database import LATEST_REVISION
from tests.frozen.freeze import FROZEN_FLOWS_PATH
from tests.registry import writers
from tests.support import IDSKIT_COMMAND, run_cli, run_subprocess

# Root ignores permissions unless it drops this capability.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture
def old_registry(idskit_home):
    idskit_home.mkdir()
    shutil.copy(writers.OLD_REGISTRY_DIRECTORY / "registry.sqlite3", idskit_home)
    return idskit_home / "registry.sqlite3"


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_migrations_create_the_declared_tables(idskit_home):
    with transactions.open_write_connection(idskit_home / "new") as (connection, _):
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == LATEST_REVISION


def test_concurrent_readers_back_up_an_old_registry_once(old_registry, idskit_home):
    old_registry.chmod(0o600)
    results = writers.run_concurrently(6, writers.list_latest_versions, idskit_home)
    assert results == [["office@1", "portable@1"]] * 6
    assert run_sql(old_registry, "SELECT * FROM alembic_version") == [(LATEST_REVISION,)]
    (backup,) = set(idskit_home.iterdir()) - {old_registry}
    assert dump_database(backup) == dump_database(
        writers.OLD_REGISTRY_DIRECTORY / "registry.sqlite3"
    )
    assert backup.stat().st_mode & 0o777 == 0o600


def test_killed_migration_is_rolled_back_and_retried(old_registry):
    process = writers.PROCESS_CONTEXT.Process(
        target=writers.crash_during_migration, args=(old_registry.parent,)
    )
    process.start()
    process.join()
    assert process.exitcode == -9
    assert dump_database(old_registry) == dump_database(
        writers.OLD_REGISTRY_DIRECTORY / "registry.sqlite3"
    )
    assert (
        run_cli("models", "alias", "office", "live", "--json").parse_json()["model"] == "office@1"
    )


def test_failed_migration_changes_nothing(old_registry, idskit_home, monkeypatch):
    def upgrade_schema_then_fail(*arguments, upgrade=transactions._upgrade_schema):
        upgrade(*arguments)
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(transactions, "_upgrade_schema", upgrade_schema_then_fail)
    original_files = read_directory_files(idskit_home)
    run_cli("models", "tag", "office", "new").assert_failure("disk is full")
    assert "office@1" in run_cli("models", "show", "office").get_unwrapped_stdout()
    assert read_directory_files(idskit_home) == original_files


@pytest.mark.skipif(
    bool(UNPRIVILEGED_PREFIX) and not shutil.which("setpriv"), reason="root needs setpriv"
)
@pytest.mark.parametrize(
    ("is_current", "read_only_path"), [(False, "registry.sqlite3"), (False, "."), (True, ".")]
)
def test_read_only_registry_is_read_without_migration(
    old_registry, idskit_home, is_current, read_only_path
):
    if is_current:
        run_cli("models", "list").assert_success()
    original_files = read_directory_files(idskit_home)
    command = [*UNPRIVILEGED_PREFIX, *IDSKIT_COMMAND]
    (idskit_home / read_only_path).chmod(0o555)
    try:
        scored = run_subprocess(
            "score", FROZEN_FLOWS_PATH, "--model", "office", "--json", command=command
        ).parse_json()
        listing = run_subprocess("models", "list", command=command).get_unwrapped_stdout()
        run_subprocess("models", "tag", "office", "new", command=command).assert_failure(
            "permissions"
        )
    finally:
        (idskit_home / read_only_path).chmod(0o755)
    assert (scored["model"], "portable@1" in listing) == ("office@1", True)
    assert read_directory_files(idskit_home) == original_files


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer idskit"),
        ("DROP TABLE alembic_version", "not an idskit registry"),
        ("DELETE FROM alembic_version", "not an idskit registry"),
    ],
)
def test_newer_or_foreign_database_is_rejected_and_unmodified(
    old_registry, idskit_home, statement, expected_message
):
    run_sql(old_registry, statement)
    original_files = read_directory_files(idskit_home)
    for command in (
        ["list"],
        ["verify"],
        ["import", writers.OLD_REGISTRY_DIRECTORY / "office.idskit"],
    ):
        run_cli("models", *command).assert_failure(expected_message)
    assert read_directory_files(idskit_home) == original_files
