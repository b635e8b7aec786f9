"""Tests of `plugins new`. The tutorial test uses its output, and .ci/wheel installs it."""

import pytest

from tests.plugins.installation import prepend_sys_path, write_project_dist_info
from tests.support import run_cli, write_input_file


def test_plugins_are_named_after_their_directories_and_do_not_conflict(tmp_path):
    plugins = [
        run_cli("plugins", "new", tmp_path / name, "--json").parse_json()
        for name in ("My.Log 2", "b2")
    ]
    assert [plugin["package"] for plugin in plugins] == ["my-log-2", "b2"]
    for name in ("My.Log 2", "b2"):
        write_project_dist_info(tmp_path, tmp_path / name)
    sample_paths = [f"{plugin['folder']}/{plugin['sample']}" for plugin in plugins]
    with prepend_sys_path(tmp_path, tmp_path / "My.Log 2" / "src", tmp_path / "b2" / "src"):
        assert run_cli("plugins", "list", "--json").parse_json()["failures"] == []
        files = run_cli("inspect", *sample_paths, "--json").parse_json()["files"]
    assert [file["format"] for file in files] == ["my-log-2", "b2"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("2fast", "is not a valid Python package name"),
        ("class", "is not a valid Python package name"),
        ("---", "is not a valid Python package name"),
        ("json", "installed Python module"),
        ("zeek", "installed component"),
    ],
)
def test_invalid_or_conflicting_name_is_rejected(tmp_path, name, cause):
    run_cli("plugins", "new", tmp_path / name).assert_failure(cause)
    assert not (tmp_path / name).exists()


def test_existing_files_are_not_overwritten(tmp_path):
    (directory := tmp_path / "acme").mkdir()
    readme = write_input_file(directory, "existing content", "README.md")
    run_cli("plugins", "new", directory).assert_failure("not empty")
    run_cli("plugins", "new", readme).assert_failure("Cannot write")
    assert [path.read_text() for path in directory.iterdir()] == ["existing content"]


def test_scoring_without_the_models_loader_reports_the_missing_plugin(tmp_path, synthetic_logs):
    plugin = run_cli("plugins", "new", project := tmp_path / "acme", "--json").parse_json()
    write_project_dist_info(project / "src", project)
    with prepend_sys_path(project / "src"):
        run_cli(
            "train", project / plugin["sample"], "--name", "m", "--recipe", "acme"
        ).assert_success()
    for file in (project / plugin["sample"], synthetic_logs[0]):
        run_cli("score", file, "--model", "m").assert_failure("a log of acme", "Install the plugin")
