"""Tests that the tutorial in docs/writing-analyzers.md runs, and that its reference is complete."""

import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

from idskit.analysis.store import TABLE_NAMES
from idskit.contracts.analyzer import SELECTOR_COLUMNS
from idskit.sdk import analyzers
from idskit.sdk.checks.synthetic_evidence import build_synthetic_evidence
from tests.plugins.installation import prepend_sys_path, write_project_dist_info
from tests.sdk.test_docs import run_commands

PAGE = (Path(__file__).parents[2] / "docs" / "writing-analyzers.md").read_text()
CODE_BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)
REFERENCE = PAGE[PAGE.index("## Reference") :]


def test_tutorial_runs(tmp_path, monkeypatch):
    setup_script, usage_script = (text for language, text in CODE_BLOCKS if language == "sh")
    scaffold_script, _, setup_script = setup_script.partition("cd acme-mail")
    monkeypatch.chdir(tmp_path)
    run_commands(scaffold_script)
    monkeypatch.chdir(project := tmp_path / "acme-mail")
    write_project_dist_info(project / "src", project)
    with prepend_sys_path(project / "src"):
        (score_output,) = run_commands(setup_script)
    assert "192.0.2.66 failed to connect" in score_output

    for language, text in CODE_BLOCKS:
        if language != "sh":
            first_line, _, content = text.partition("\n")
            (project / first_line.removeprefix("# ")).write_text(content)
    with prepend_sys_path(project / "src"):
        check_output, score_output = run_commands(usage_script)
        namespace = runpy.run_path("tests/test_plugin.py")
        namespace["test_every_component_conforms"]()
        namespace["test_only_a_host_with_many_servers_is_reported"]()
    assert "2 of 2 components passed" in check_output
    assert re.search(r"one incident: `(.+?)`", PAGE)[1] in score_output


@pytest.mark.parametrize("table", [*TABLE_NAMES, "channels"])
def test_documented_columns_and_types_equal_the_real_ones(table):
    documented = {}
    for title, body in re.findall(r"^#### Columns of (.+)\n((?:(?!#).*\n)*)", PAGE, re.MULTILINE):
        if f"`{table}`" in title or (title == "every table" and table != "channels"):
            for names, dtype in re.findall(r"^\| (`.+?`) \| (\w+) \|", body, re.MULTILINE):
                documented |= dict.fromkeys(re.findall(r"\w+", names), dtype)
    schema = getattr(build_synthetic_evidence(), table).schema
    assert documented == {name: type(dtype).__name__ for name, dtype in schema.items()}


def test_every_public_name_is_documented():
    names = {
        *analyzers.__all__,
        *analyzers.Analyzer.__annotations__,
        *SELECTOR_COLUMNS,
        *(field.name for cls in (analyzers.Evidence, analyzers.Behavior) for field in fields(cls)),
        *dir(analyzers.Evidence),
        *dir(analyzers.services),
    }
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", REFERENCE))))
    assert {name for name in names if not name.startswith("_")} - documented == set()
