"""Tests that the tutorial in docs/plugins.md runs, and that its reference is complete."""

import inspect
import re
import shlex
from importlib import import_module
from pathlib import Path

import polars as pl
import pytest

from idskit.contracts import hooks
from idskit.sdk import API_VERSION
from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.loaders import Column, FormatSpec, LineLoader, ReadOptions, Table
from tests.plugins.installation import prepend_sys_path, write_project_dist_info
from tests.support import run_cli

PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
CODE_BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)
REFERENCE = PAGE[PAGE.index("## Conformance checks") :]
DOCUMENTED_NAMES = {
    word for code in re.findall(r"`(.+?)`", REFERENCE) for word in re.findall(r"\w+", code)
}
MODULES = ("", ".loaders", ".steps", ".graphs", ".models", ".estimators", ".networks", ".checks")


def run_commands(script):
    commands = [shlex.split(line)[1:] for line in script.splitlines() if line.startswith("idskit")]
    return [run_cli(*command).get_unwrapped_stdout() for command in commands]


def test_tutorial_runs(tmp_path, monkeypatch):
    setup_script, usage_script = (text for language, text in CODE_BLOCKS if language == "sh")
    scaffold_script, _, setup_script = setup_script.partition("cd acme-flows")
    monkeypatch.chdir(tmp_path)
    run_commands(scaffold_script)
    monkeypatch.chdir(project := tmp_path / "acme-flows")
    write_project_dist_info(project / "src", project)
    with prepend_sys_path(project / "src"):
        check_output, train_output = run_commands(setup_script)
    assert "5 of 5 components passed" in check_output
    assert "first@1" in train_output

    for language, text in CODE_BLOCKS:
        first_line, _, content = text.partition("\n")
        if language in ("python", "toml") or first_line.startswith("# src/"):
            (project / first_line.removeprefix("# ")).write_text(content)
    with prepend_sys_path(project / "src"):
        check_output, inspect_output, *_ = run_commands(usage_script)
    assert "10 of 10 components passed" in check_output
    assert "fortigate" in inspect_output
    flows = pl.read_csv("flows.csv")
    assert flows["verdict"][2] == "skipped"
    assert flows["dport"].to_list()[:2] == [443, 443]  # the reply was merged into its biflow


def get_public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    members = inspect.getmembers(module, lambda member: inspect.getmodule(member) is module)
    return [name for name, _ in members if not name.startswith("_")]


@pytest.mark.parametrize("module", [f"idskit.sdk{name}" for name in MODULES])
def test_every_public_name_is_documented(module):
    assert f"`{module}`" in PAGE
    names = set(get_public_names(import_module(module)))
    assert names
    assert names - DOCUMENTED_NAMES == set()


def test_every_hook_and_class_member_is_documented():
    classes = (LineLoader, GraphBuilder, Column, FormatSpec, ReadOptions, Table)
    members = {
        name
        for cls in classes
        for name in (*dir(cls), *getattr(cls, "__dataclass_fields__", ()))
        if not name.startswith("_")
    }
    hook_names = {name for name in vars(hooks) if name.startswith("register_")}
    assert (members | hook_names) - DOCUMENTED_NAMES == set()
    assert f"`API_VERSION`, now {API_VERSION}," in PAGE
