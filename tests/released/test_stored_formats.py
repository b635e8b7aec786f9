"""Released keys of bundles, tables of the registry, and the file name of a stored search."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

from idskit.detector.manifest import Manifest
from idskit.training.record import TrainingRecord
from tests.released.snapshot import assert_snapshot_subset, list_key_paths

FROZEN_BUNDLE = Path(__file__).parents[1] / "frozen" / "registry-0002-bundle-2" / "office.idskit"
REGISTRY_QUERIES = {
    "column": """SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table'""",
    "summary key": "SELECT key FROM versions, json_each(versions.summary)",
    "metric": "SELECT name FROM metrics",
    "role": "SELECT role FROM data_files",
}


def read_json_member(bundle_path, member):
    with ZipFile(bundle_path) as bundle:
        return json.loads(bundle.read(member))


def drop_new_keys(actual, expected):
    """Return `actual` without the keys, at any depth, that `expected` does not have."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: drop_new_keys(actual[key], expected[key]) for key in actual if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_new_keys, actual, expected, strict=True))
    return actual


def test_bundle_members_and_key_paths_are_unchanged(scenario):
    items = []
    for export in scenario.documents["models export"]:
        with ZipFile(path := scenario.directory / export["path"]) as bundle:
            items += bundle.namelist()
        for member in ("bundle.json", "manifest.json", "record.json"):
            key_paths = list_key_paths(read_json_member(path, member))
            items += [f"{member} {key_path}" for key_path in key_paths]
    assert_snapshot_subset("bundle_keys", items)


def test_frozen_record_round_trips():
    stored = read_json_member(FROZEN_BUNDLE, "record.json")
    del stored["outcomes"]  # stored beside the record's fields
    assert drop_new_keys(TrainingRecord.from_json(stored).to_json(), stored) == stored


def test_frozen_manifest_round_trips():
    stored = read_json_member(FROZEN_BUNDLE, "manifest.json")
    assert drop_new_keys(Manifest.model_validate(stored).model_dump(mode="json"), stored) == stored


def test_registry_names_are_unchanged(scenario):
    with closing(sqlite3.connect(scenario.directory / "home" / "registry.sqlite3")) as connection:
        items = [
            f"{kind} {name}"
            for kind, query in REGISTRY_QUERIES.items()
            for (name,) in connection.execute(query)
        ]
    assert_snapshot_subset("registry", items)


def test_search_digest_is_unchanged(scenario):
    """Another digest would restart every interrupted `tune`, without an error."""
    searches = scenario.directory / "home" / "searches"
    assert_snapshot_subset("search_digest", [path.name for path in searches.glob("*.log")])
