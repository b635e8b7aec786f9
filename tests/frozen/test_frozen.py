"""Every released registry and bundle format still opens and reproduces its scores."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from idskit.detector.bundle import FORMAT_VERSION
from idskit.workflows.models.repository import StoredModel
from idskit_registry.database import LATEST_REVISION
from tests.frozen.freeze import FROZEN_DIRECTORY, FROZEN_FLOWS_PATH, TRAINING_OPTIONS_BY_MODEL
from tests.support import run_cli, score_all_rows

parametrize_formats = pytest.mark.parametrize(
    "fixture_directory", sorted(FROZEN_DIRECTORY.glob("registry-*")), ids=lambda path: path.name
)


def assert_same_scores(ref, expected_path, directory):
    actual = score_all_rows(FROZEN_FLOWS_PATH, ref, directory).select("row", "verdict", "score")
    actual = actual.with_columns(pl.col("verdict").cast(pl.String))
    assert_frame_equal(
        actual, pl.read_csv(expected_path), check_dtypes=False, abs_tol=1e-6, rel_tol=0
    )


def test_current_formats_have_frozen_fixtures():
    assert (FROZEN_DIRECTORY / f"registry-{LATEST_REVISION}-bundle-{FORMAT_VERSION}").is_dir(), (
        "run freeze.py"
    )


@parametrize_formats
def test_frozen_registry_reproduces_its_scores(fixture_directory, idskit_home, tmp_path):
    idskit_home.mkdir()
    shutil.copy(fixture_directory / "registry.sqlite3", idskit_home)
    for name in TRAINING_OPTIONS_BY_MODEL:
        assert_same_scores(name, fixture_directory / f"{name}.csv", tmp_path)
        assert "Curves on the test set" in run_cli("models", "show", name).get_unwrapped_stdout()
    assert run_cli("models", "verify", "--json").parse_json() == {
        "ok": True,
        "checked": 2,
        "problems": [],
    }
    run_cli("models", "export", "office", tmp_path / "exported").assert_success()
    assert (tmp_path / "exported").read_bytes() == (
        fixture_directory / "office.idskit"
    ).read_bytes()


@parametrize_formats
def test_frozen_bundle_reproduces_its_scores_by_path_and_after_import(fixture_directory, tmp_path):
    assert_same_scores(
        fixture_directory / "office.idskit", fixture_directory / "office.csv", tmp_path
    )
    run_cli("models", "import", fixture_directory / "office.idskit").assert_success()
    assert_same_scores("office@1", fixture_directory / "office.csv", tmp_path)


def test_format_1_migration_estimates_typical_benign_values():
    manifest = StoredModel.from_file(
        FROZEN_DIRECTORY / "registry-0001-bundle-1" / "office.idskit"
    ).bundle.manifest
    (typical,) = (dict(zip(manifest.encoder, row, strict=True)) for row in manifest.references)
    services = manifest.encoder["service"].values
    # The synthetic office is 53% TLS, 31% DNS and 9% HTTP, and 5% of it goes to port 445.
    assert (typical["id.resp_p"], services[int(typical["service"])]) == (443, "ssl")
    assert [services[int(code)] for code in manifest.profile["service"].usual] == [
        "ssl",
        "dns",
        "http",
    ]
    assert manifest.profile["id.resp_p"].usual in ((53, 443), (53, 445))
