"""Names in scripts and HTML templates resolve. The type checker sees neither."""

import ast
from importlib import import_module
from importlib.util import find_spec

import jinja2

from tests.released.sources import parse_sources
from tests.support import run_cli


def can_import(module_name, name):
    module = import_module(module_name)
    is_package = hasattr(module, "__path__")
    return hasattr(module, name) or (is_package and bool(find_spec(f"{module_name}.{name}")))


def test_scripts_import_existing_names():
    imports = {
        (path.name, node.module, alias.name)
        for path, tree in parse_sources("benchmarks", "fuzz")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("idskit", "tests"))
        for alias in node.names
    }
    assert imports
    assert [entry for entry in sorted(imports) if not can_import(*entry[1:])] == []


def test_html_templates_use_no_undefined_name(scenario, tmp_path, monkeypatch):
    undefined_names = []
    initialize = jinja2.Undefined.__init__

    def record_name(self, *arguments, **keywords):
        initialize(self, *arguments, **keywords)
        undefined_names.append(self._undefined_name)

    monkeypatch.setattr(jinja2.Undefined, "__init__", record_name)
    monkeypatch.chdir(scenario.directory)
    models = ("./base.idskit", "./sampled.idskit", "./leaky.idskit")
    for command in (
        ("score", "logs", "--model", models[0], "--allow", "allow.txt", "--since", "2025-01-01"),
        ("compare", *models, "--on", "train.log", "--on", "frozen.log"),
    ):
        run_cli(*command, "--html", tmp_path / f"{command[0]}.html").assert_success()
    assert [name for name in undefined_names if name] == []
