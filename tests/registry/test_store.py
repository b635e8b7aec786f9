import sys

import pytest

from idskit.workflows.models.repository import ModelRepository
from idskit_registry import RegistryError, open_read_transaction
from idskit_registry.store import DataFile, NewVersion, open_write_transaction
from tests.registry import writers
from tests.registry.test_migration import run_sql
from tests.support import run_cli, run_subprocess

NEW_VERSION = NewVersion(
    b"bundle", {"recipe": "r"}, {"accuracy": 0.5}, [DataFile("train", "a", "0", 1)]
)


@pytest.fixture
def registry_path(tmp_path):
    return tmp_path / "new directory? 100%#" / "registry.sqlite3"


def register_version(registry_path, name, new_version=NEW_VERSION):
    with open_write_transaction(registry_path) as store:
        return store.register_version(name, new_version)


def test_version_numbers_increment_per_name(registry_path):
    assert [register_version(registry_path, name) for name in "aba"] == ["a@1", "b@1", "a@2"]
    with open_read_transaction(registry_path) as reader:
        newest = reader.find_newest_version("a")
        assert (newest.ref, newest.metrics, newest.summary) == (
            "a@2",
            NEW_VERSION.metrics,
            NEW_VERSION.summary,
        )
        assert reader.read_bundle(newest) == b"bundle"
    assert run_sql(registry_path, "PRAGMA journal_mode") == [("delete",)]


def test_reading_creates_no_file(registry_path):
    with open_read_transaction(registry_path) as reader:
        assert reader.list_versions() == []
    assert not registry_path.parent.exists()


def test_failed_write_is_rolled_back(registry_path):
    with pytest.raises(RegistryError):
        register_version(
            registry_path, "a", NewVersion(b"bundle", {}, {}, [DataFile("train", None, "0", 1)])
        )
    assert register_version(registry_path, "a") == "a@1"


def test_lookup_cost_is_independent_of_version_count(registry_path):
    def count_sqlite_steps():
        steps = []
        with open_read_transaction(registry_path) as reader:
            reader._driver.set_progress_handler(lambda: steps.append(1), 1)
            reader.read_bundle(reader.find_newest_version("a"))
            reader.list_notes(reader.find_by_number("a", 1))
            assert reader.find_by_alias("a", "first").number == 1
            assert len(reader.list_versions(newest_only=True)) == 1
        return len(steps)

    with open_write_transaction(registry_path) as store:
        store.register_version("a", NEW_VERSION)
        store.set_alias(store.reader.find_newest_version("a"), "first")
    baseline_step_count = count_sqlite_steps()
    with open_write_transaction(registry_path) as store:
        for _ in range(200):
            store.register_version("a", NEW_VERSION)
    assert count_sqlite_steps() < 1.2 * baseline_step_count


def test_opening_a_model_imports_no_write_dependencies(idskit_home):
    writers.register_version(idskit_home, 0)
    script = (
        "import sys; from idskit.workflows.models.repository import ModelRepository;"
        "ModelRepository().open_model('m');"
        "print(*{'sqlalchemy', 'alembic', 'onnx'} & set(sys.modules))"
    )
    assert run_subprocess(command=[sys.executable, "-c", script]).get_unwrapped_stdout() == ""


def test_non_database_file_reports_an_error(idskit_home):
    idskit_home.mkdir()
    ModelRepository().path.write_text("not a database, but long enough to look at " * 9)
    run_cli("models", "list").assert_failure(
        "Cannot use the registry", "Restore a backup", "IDSKIT_HOME"
    )


def test_corrupt_schema_reports_an_error(idskit_home):
    writers.register_version(idskit_home, 0)
    path = ModelRepository().path
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE tags", b"CREATE T\xc5BLE tags"))
    run_cli("models", "list").assert_failure("is corrupt", "Restore a backup")
