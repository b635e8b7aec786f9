"""Released values that programs match: kinds, verdicts, check names and skip causes."""

import ast

import polars as pl

from tests.released.scenario import ATTACK_TYPES, make_training_flows
from tests.released.snapshot import assert_snapshot_subset
from tests.released.sources import parse_sources
from tests.support import run_cli


def test_enumerated_values_are_unchanged(scenario):
    documents = scenario.documents
    report = documents["score"][0]
    items = [f"incident kind: {incident['kind']}" for incident in report["incidents"]]
    items += [f"drift kind: {finding['kind']}" for finding in report["drift"]]
    items += [
        f"audit kind: {finding['kind']}" for run in documents["train"] for finding in run["audit"]
    ]
    items += [f"import outcome: {run['outcome']}" for run in documents["models import"]]
    items += [
        f"{component['kind']} check: {outcome['check']} {outcome['status']}"
        for run in documents["plugins check"]
        for component in run["components"]
        for outcome in component["checks"]
    ]
    verdicts = pl.read_parquet(scenario.directory / "alerts.parquet")["verdict"]
    items += [f"verdict: {verdict}" for verdict in set(verdicts) - set(ATTACK_TYPES)]
    assert_snapshot_subset("values", items)


def test_skip_causes_of_delimited_text_are_unchanged(tmp_path):
    flows = make_training_flows()[:50]
    header, *lines = (",".join(map(str, row)) for row in (flows[0], *map(dict.values, flows)))
    malformed_lines = [
        lines[0].rsplit(",", 5)[0],
        f"{lines[0]},surplus",
        lines[0].replace(",440,", ",text,"),
        lines[0].replace(",ssl,", ',"ssl,'),
        "Total,,12",
    ]
    path = tmp_path / "flows.csv"
    path.write_text("\n".join([header, *lines[:40], *malformed_lines, *lines[40:], ""]))
    (file,) = run_cli("inspect", path, "--json").parse_json()["files"]
    assert_snapshot_subset("skip_causes", file["skipped_by_cause"])


def format_string_literal(node):
    """Return the text of a string or f-string node, with `{}` for each replacement field."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts)


def test_string_literals_are_unchanged():
    """Cover the released values that only a rare input produces, by finding them in the source."""
    literals = [
        format_string_literal(node)
        for _, tree in parse_sources("idskit", "plugins")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant | ast.JoinedStr)
    ]
    assert_snapshot_subset("string_literals", literals)
