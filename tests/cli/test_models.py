import hashlib
import os
import shlex
import subprocess
from dataclasses import replace

import pytest

from idskit.workflows.models.repository import ModelRepository
from tests.frozen.freeze import FROZEN_FLOWS_PATH
from tests.registry import writers
from tests.registry.test_migration import run_sql
from tests.support import IDSKIT_COMMAND, run_cli, write_input_file


@pytest.fixture
def three_versions(idskit_home):
    for seed in range(3):
        writers.register_version(idskit_home, seed)


def run_models_command(*arguments):
    return run_cli("models", *arguments, "--json").parse_json()


def list_model_refs(*filters):
    return [entry["model"] for entry in run_models_command("list", *filters)["models"]]


def test_alias_can_be_set_moved_and_removed(three_versions):
    run_models_command("alias", "m@1", "live")
    assert (
        run_cli("score", FROZEN_FLOWS_PATH, "--model", "m@live", "--json").parse_json()["model"]
        == "m@1"
    )
    assert (
        "m@live points to m@2 (previously m@1)."
        in run_cli("models", "alias", "m@2", "live").get_unwrapped_stdout()
    )
    assert [entry["aliases"] for entry in run_models_command("list")["models"]] == [
        [],
        ["live"],
        [],
    ]
    run_cli("models", "show", "m@lve").assert_failure(
        "no version or alias 'lve'", "aliases are: live"
    )
    run_cli("models", "alias", "m@1", "live", "--remove").assert_failure("Unknown alias of m@1")
    assert run_models_command("alias", "m", "live", "--remove")["previous"] == "m@2"
    run_cli("models", "show", "m@live").assert_failure("no version or alias")


@pytest.mark.parametrize("alias", ["2", "٢", "a@b", "a/b", "", "a\n"])
def test_ambiguous_alias_is_rejected(three_versions, alias):
    run_cli("models", "alias", "m@1", alias).assert_failure("is not a valid alias")


@pytest.mark.parametrize(
    "ref", ["", "m@", "m@0", "m@-1", "m@" + "9" * 30, "*", "x" * 300, "\udcff"]
)
def test_invalid_ref_is_rejected(three_versions, ref):
    run_cli("models", "show", ref).assert_failure()
    run_cli("models", "delete", ref, "--yes").assert_failure()
    assert list_model_refs() == ["m@1", "m@2", "m@3"]


def test_registered_version_takes_precedence_over_file(three_versions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m", "m@1.idskit", "other@1"):
        run_models_command("export", "m@1", name)
    refs = ("m", "./m", "m@1.idskit", "other@1")
    assert [run_models_command("show", ref)["seed"] for ref in refs] == [2, 0, 0, 0]
    run_cli("models", "delete", "./m", "--yes").assert_failure("is a file, not a registered model")


def test_list_applies_filters(three_versions):
    binary_record = writers.FROZEN_BUNDLE.record | {
        "task": "binary",
        "recipe": "site",
        "format": "argus",
    }
    ModelRepository().register_model("other", replace(writers.FROZEN_BUNDLE, record=binary_record))
    run_models_command("tag", "m@1", "reviewed", "site=a")
    run_models_command("tag", "other", "reviewed", "reviewed")
    assert list_model_refs("--tag", "reviewed") == ["m@1", "other@1"]
    assert list_model_refs("--tag", "reviewed", "--tag", "site=a") == ["m@1"]
    assert list_model_refs("--newest") == ["m@3", "other@1"]
    assert list_model_refs("m") == ["m@1", "m@2", "m@3"]
    for filter_options in (
        ["o*"],
        ["--task", "binary"],
        ["--recipe", "site"],
        ["--format", "argus"],
    ):
        assert list_model_refs(*filter_options) == ["other@1"]
    assert run_models_command("tag", "m@1", "reviewed", "--remove")["tags"] == ["site=a"]
    assert (
        "No version matches"
        in run_cli("models", "list", "m", "--tag", "reviewed").get_unwrapped_stdout()
    )


def test_card_escapes_notes(three_versions):
    for text in ("wrong", "[red]kept[/] \x1b[2J \udcff"):
        run_models_command("note", "m@2", text)
    run_models_command("note", "m@2", "--remove", 1)
    run_cli("models", "note", "m@2", "--remove", 2).assert_failure("no note 2")
    card = run_cli("models", "show", "m@2").get_unwrapped_stdout()
    assert r"[red]kept[/] \x1b[2J \udcff" in card
    assert "wrong" not in card
    assert run_models_command("show", "m@3")["user_notes"] == []


def test_card_command_reproduces_model(synthetic_logs, tmp_path):
    log = write_input_file(tmp_path, synthetic_logs[0].read_bytes(), "it's a $day.log")
    run_cli("train", log, "--name", "m", "--seed", 3, "--set", "model.rounds=4").assert_success()
    card = run_cli("models", "show", "m").assert_success().stdout
    assert "Feature importance" in card
    program, *arguments = shlex.split(card.splitlines()[-1])
    assert program == "idskit"
    run_cli(*arguments).assert_success()
    assert (
        ModelRepository().open_model("m@2").bundle.graphs
        == ModelRepository().open_model("m@1").bundle.graphs
    )


def test_deleted_version_number_is_not_reused(three_versions, idskit_home):
    run_models_command("alias", "m@3", "live")
    run_models_command("tag", "m@3", "old")
    run_models_command("note", "m@3", "a secret")
    run_cli("models", "delete", "m@3", "--yes").assert_failure("in use as m@live")
    run_models_command("alias", "m@3", "live", "--remove")
    assert [run_models_command("delete", "m", "--yes")["newest"] for _ in range(3)] == [
        "m@2",
        "m@1",
        None,
    ]
    assert b"a secret" not in ModelRepository().path.read_bytes()
    assert writers.register_version(idskit_home, 0) == "m@4"
    assert run_models_command("list")["models"][0]["tags"] == []
    assert run_models_command("verify")["ok"]


def test_delete_requires_confirmation(three_versions):
    def run_delete_with_input(answer):
        master_fd, slave_fd = os.openpty()
        with os.fdopen(master_fd, "wb", 0) as terminal_input, os.fdopen(slave_fd) as terminal:
            terminal_input.write(answer)
            argv = [*IDSKIT_COMMAND, "models", "delete", "m"]
            return subprocess.run(argv, stdin=terminal, capture_output=True, text=True, timeout=60)

    run_cli("models", "delete", "m").assert_failure("no terminal", "--yes")
    declined = run_delete_with_input(b"\n")
    assert (declined.returncode, "Delete m@3" in declined.stderr, len(list_model_refs())) == (
        1,
        True,
        3,
    )
    assert (run_delete_with_input(b"y\n").returncode, list_model_refs()) == (0, ["m@1", "m@2"])


def test_export_and_import_preserve_model(three_versions, tmp_path, monkeypatch):
    path, original_card = tmp_path / "any name.bin", run_models_command("show", "m@2")
    run_models_command("export", "m@2", path)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == original_card["sha256"]

    monkeypatch.setenv("IDSKIT_HOME", str(tmp_path / "offline"))
    assert run_models_command("import", path)["model"] == "m@1"
    imported_card, registry_bytes = (
        run_models_command("show", "m"),
        ModelRepository().path.read_bytes(),
    )
    changed_keys = {key for key in original_card if imported_card[key] != original_card[key]}
    assert changed_keys <= {"model", "created", "retrain_command"}
    assert imported_card["model"] == "m@1"
    assert (
        run_models_command("list")["models"][0]["metrics"]["macro_f1"]
        == original_card["metrics"]["macro_f1"]
    )
    assert "Nothing changed" in run_cli("models", "import", path).get_unwrapped_stdout()
    assert ModelRepository().path.read_bytes() == registry_bytes
    assert [run_models_command("import", path, "--name", "n")["model"] for _ in range(2)] == [
        "n@1",
        "n@1",
    ]


def test_import_rejects_invalid_name_or_graph(tmp_path):
    bundle = writers.FROZEN_BUNDLE
    path = write_input_file(tmp_path, replace(bundle, name="../../x").to_bytes())
    run_cli("models", "import", path).assert_failure("--name")
    path = write_input_file(tmp_path, replace(bundle, graphs=bundle.graphs[::-1]).to_bytes())
    run_cli("models", "import", path).assert_failure("cannot score")
    assert list_model_refs() == []


def test_export_overwrites_only_bundles(three_versions, idskit_home, tmp_path):
    (tmp_path / "link").symlink_to(ModelRepository().path)
    log = write_input_file(tmp_path, "a day of flows")
    for protected_path in (
        ModelRepository().path,
        idskit_home / "registry.sqlite3-journal",
        tmp_path / "link",
        log,
        idskit_home,
    ):
        run_cli("models", "export", "m", protected_path).assert_failure("Specify another path")
    for ref in ("m@1", "m@2"):
        run_models_command("export", ref, tmp_path / "m.idskit")
    assert (tmp_path / "m.idskit").read_bytes() == ModelRepository().open_model("m@2").bundle_bytes


@pytest.mark.parametrize(
    "corrupting_sql", ["UPDATE bundles SET data = x'00'", "DELETE FROM bundles"]
)
def test_verify_reports_corrupt_bundle_and_import_repairs_it(
    three_versions, tmp_path, corrupting_sql
):
    run_models_command("export", "m@2", tmp_path / "copy")
    run_sql(ModelRepository().path, f"{corrupting_sql} WHERE version_id = 2")
    run_cli("score", FROZEN_FLOWS_PATH, "--model", "m@2").assert_failure("m@2 is corrupt")
    result = run_cli("models", "verify")
    assert (result.exit_status, "3 versions: 1 problem." in result.stdout) == (1, True)
    assert "m@2 is corrupt" in result.stdout
    assert run_models_command("verify", "m@1", tmp_path / "copy")["checked"] == 2
    assert run_models_command("import", tmp_path / "copy")["outcome"] == "repaired"
    assert run_models_command("verify")["ok"]


@pytest.mark.parametrize(
    ("corrupting_sql", "phrase"),
    [
        ("UPDATE models SET last_number = 2", "its number would be reused"),
        ("DELETE FROM versions WHERE id = 1", "missing row of versions"),
        ("UPDATE versions SET summary = '{'", "is corrupt"),
        ("UPDATE versions SET summary = '{}'", "is corrupt"),
    ],
)
def test_verify_reports_corrupt_tables(three_versions, corrupting_sql, phrase):
    run_sql(ModelRepository().path, corrupting_sql)
    result = run_cli("models", "verify")
    assert (result.exit_status, phrase in result.stdout + result.stderr) == (1, True)


def test_verify_reports_a_registry_of_zero_bytes(idskit_home):
    idskit_home.mkdir()
    (idskit_home / "registry.sqlite3").touch()
    result = run_cli("models", "verify")
    assert (result.exit_status, "truncated" in result.stdout) == (1, True)
