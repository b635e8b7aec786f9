"""Third-party plugins are discovered like the built-ins, and their failures are isolated."""

import gzip
import sys

import pandas as pd
import pytest

import idskit as api
from tests.plugins.installation import prepend_sys_path, write_dist_info
from tests.support import run_cli, run_subprocess, write_input_file

PLUGIN_SOURCE = """
import sys
from pathlib import Path
from idskit.sdk import Component, InputError, hookimpl
from idskit.sdk.loaders import Label, Number, TableLoader

IDSKIT_API = 1

class Meter(TableLoader):
    title = "a meter log"
    columns = (Number("sent"), Number("received"), Label("verdict"))
    signature = ("sent", "received")
    labels = ("verdict",)

@hookimpl
def register_loaders():
    return [Component(NAME, f"{__name__}:Meter", "A meter")]

NAME = "meter"
"""
METER_LOG = "Received;Sent;Verdict\n1;2;normal\n"


def build_hook_source(kind, item):
    return f"@hookimpl\ndef register_{kind}(): return [{item}]"


# Case -> (code appended to the plugin to break it, expected text in the failure message).
BROKEN_PLUGINS = {
    "import": ("import no_such_library", "No module named 'no_such_library'"),
    "syntax": ("def (", "SyntaxError"),
    "exit": ("sys.exit(4)", "sys.exit(4)"),
    "newer API version": ("IDSKIT_API = 2", "requires API version 2"),
    "no API version": ("del IDSKIT_API", "IDSKIT_API = 1"),
    "name conflict": ("NAME = 'zeek'", "zeek is already registered by idskit"),
    "no hook": ("del register_loaders", "implements no hook"),
    "misspelled hook": (build_hook_source("step", ""), "register_step"),
    "failing hook": (build_hook_source("steps", "1 / 0"), "ZeroDivisionError"),
    "no component": (build_hook_source("loaders", "Meter"), "must return a list of Component"),
    "class missing": ("del Meter", "the loader meter cannot be loaded"),
    "class exits": (
        build_hook_source("loaders", "Component('x', 'exiting:X', '')"),
        "sys.exit(None)",
    ),
    "wrong class": ("Meter = dict", "is not an idskit.sdk loader class"),
    "abstract": ("from idskit.sdk.loaders import Loader as Meter", "does not implement claim"),
    "no title": ("del Meter.title", "has no title attribute"),
    "constructor": ("Meter.__init__ = lambda self: 1 / 0", "cannot be instantiated"),
    "step": (
        build_hook_source("steps", "Component('x', 'exiting:X', '')"),
        "the step x cannot be loaded",
    ),
    "recipe": (
        build_hook_source("recipes", "Path('missing.toml')"),
        "the recipe missing cannot be read",
    ),
}


@pytest.fixture
def plugin_installer(tmp_path):
    """A function that writes the plugin, and returns a context in which it is installed."""

    def install_plugin(extra_code=""):
        write_input_file(tmp_path, PLUGIN_SOURCE + extra_code, "third_party.py")
        write_input_file(tmp_path, "import sys; sys.exit()", "exiting.py")
        write_dist_info(tmp_path, "third-party", {"third_party": "third_party"})
        return prepend_sys_path(tmp_path)

    return install_plugin


def detect_format(path, *options):
    return run_cli("inspect", path, *options, "--json").parse_json()["files"][0]["format"]


@pytest.fixture
def zeek_log(synthetic_logs, tmp_path):
    return write_input_file(
        tmp_path, "".join(synthetic_logs[0].read_text().splitlines(keepends=True)[:20]), "conn"
    )


def test_list_shows_all_kinds_and_settings_without_importing_keras():
    program = (
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None;"
        "from idskit.cli.app import main; main()"
    )
    listing = run_subprocess(
        "plugins", "list", "--json", command=[sys.executable, "-c", program]
    ).parse_json()
    plugins = {(plugin["kind"], plugin["name"]): plugin for plugin in listing["plugins"]}
    assert {("loader", "zeek"), ("step", "smote"), ("recipe", "default")} <= plugins.keys()
    assert plugins["architecture", "dnn"]["settings"]["dropout"]["default"] == 0.3
    assert all(plugin["summary"] for plugin in listing["plugins"])
    assert listing["failures"] == []


def test_third_party_loader_that_prints_is_listed_and_detected(plugin_installer, tmp_path):
    with plugin_installer("print('Thank you for using third-party')"):
        assert detect_format(write_input_file(tmp_path, METER_LOG)) == "meter"
        stdout = run_cli("plugins", "list").get_unwrapped_stdout()
    assert "Loaders from third-party 1.0 meter A meter" in stdout
    assert "neighbours=5" in stdout


@pytest.mark.parametrize(
    ("extra_code", "expected_message"), BROKEN_PLUGINS.values(), ids=BROKEN_PLUGINS
)
def test_broken_plugin_is_listed_with_its_error_and_isolated(
    plugin_installer, zeek_log, extra_code, expected_message
):
    with plugin_installer(extra_code):
        assert detect_format(zeek_log) == "zeek"
        (failure,) = run_cli("plugins", "list", "--json").parse_json()["failures"]
        assert run_cli("plugins", "check", "third-party").exit_status == 1
    assert failure.startswith("third-party: ")
    assert expected_message in failure


@pytest.mark.parametrize(
    "claim_expression", ["1 / 0", "sys.exit(1)", "None", "exec('raise InputError')"]
)
def test_exception_in_claim_affects_only_that_format(
    plugin_installer, zeek_log, tmp_path, claim_expression
):
    with plugin_installer(f"Meter.claim = lambda *_: {claim_expression}"):
        assert detect_format(zeek_log) == "zeek"
        run_cli("inspect", write_input_file(tmp_path, METER_LOG)).assert_failure(
            "the loader meter failed"
        )


def test_read_in_claim_does_not_consume_another_loaders_rows(plugin_installer, zeek_log):
    expected = run_cli("inspect", zeek_log, "--json").parse_json()["files"]
    with plugin_installer(
        "Meter.claim = lambda self, source, options: source.read(2000) == b'meter'"
    ):
        assert run_cli("inspect", zeek_log, "--json").parse_json()["files"] == expected


def test_seekable_copy_in_claim_does_not_drain_a_compressed_file(
    plugin_installer, zeek_log, tmp_path
):
    path = write_input_file(tmp_path, gzip.compress(zeek_log.read_bytes()))
    expected = run_cli("inspect", path, "--json").parse_json()["files"]
    with plugin_installer("Meter.claim = lambda self, source, options: not source.seekable_copy()"):
        assert run_cli("inspect", path, "--json").parse_json()["files"] == expected


def test_third_party_loader_claims_parquet_and_dataframes(plugin_installer, tmp_path):
    frame = pd.DataFrame({"sent": [1], "received": [2]})
    with plugin_installer():
        assert detect_format(write_input_file(tmp_path, frame.to_parquet())) == "meter"
        assert (
            detect_format(write_input_file(tmp_path, gzip.compress(frame.to_parquet()))) == "meter"
        )
        assert api.inspect(frame).report.files[0].format == "meter"


def test_using_broken_component_reports_the_cause(plugin_installer, zeek_log):
    with plugin_installer("del Meter\n" + BROKEN_PLUGINS["step"][0]):
        run_cli("inspect", zeek_log, "--format", "meter").assert_failure("has no attribute 'Meter'")
        recipe = write_input_file(
            zeek_log.parent, "steps = [{use = 'x'}]\nmodel.use = 'lightgbm'", "r.toml"
        )
        run_cli("train", zeek_log, "--name", "m", "--recipe", recipe).assert_failure(
            "third-party", "sys.exit"
        )


def test_disabled_package_is_not_imported(plugin_installer, tmp_path, monkeypatch):
    monkeypatch.setenv("IDSKIT_DISABLE_PLUGINS", "Third_Party, misspelled")
    with plugin_installer("1 / 0"):
        listing = run_cli("plugins", "list", "--json").parse_json()
        run_cli(
            "inspect", write_input_file(tmp_path, METER_LOG), "--format", "meter"
        ).assert_failure("disabled")
    assert listing["disabled"] == ["third-party"]
    (failure,) = listing["failures"]
    assert "misspelled" in failure


def test_disabling_builtin_frees_its_name(plugin_installer, zeek_log, tmp_path, monkeypatch):
    monkeypatch.setenv("IDSKIT_DISABLE_PLUGINS", "idskit:zeek")
    with plugin_installer("NAME = 'zeek'"):
        assert detect_format(write_input_file(tmp_path, METER_LOG)) == "zeek"
        run_cli("inspect", zeek_log).assert_failure("has an unrecognized format")


def test_loader_without_sample_is_reported_as_not_run(plugin_installer):
    with plugin_installer():
        result = run_cli("plugins", "check", "meter")
    assert result.exit_status == 1
    assert "not run" in result.stdout
    assert "0 of 1 component passed" in result.stdout


def test_checking_unknown_name_suggests_a_close_match():
    run_cli("plugins", "check", "smot").assert_failure("Did you mean smote?")
