"""docs/analyzers.md lists every built-in analyzer, technique and setting, with its default."""

import re
from pathlib import Path

from idskit.analysis.selection import configure_analyzers
from idskit_analyzers import ANALYZERS

PAGE = (Path(__file__).parents[1] / "docs" / "analyzers.md").read_text()


def configure_built_in_analyzers():
    return configure_analyzers([name for name, *_ in ANALYZERS], [])


def test_settings_and_defaults_match():
    selection = configure_built_in_analyzers()
    sections = selection.analyzers | {"ranking": selection.ranking}
    expected = {
        f"{name}.{key}": value for name, settings in sections.items() for key, value in settings
    }
    rows = re.findall(r"(?m)^\| `([\w-]+\.\w+)` \| (\S+) \|", PAGE)
    assert {key: float(value) for key, value in rows} == expected


def test_kinds_and_techniques_match():
    for name, analyzer in configure_built_in_analyzers().analyzers.items():
        behavior = analyzer.behavior
        assert f"| `{name}` | `{behavior.kind}` |" in PAGE
        assert f"| `{behavior.kind}` | {', '.join(behavior.techniques)} |" in PAGE
