"""The `incident` column of alert files."""

from collections import Counter

import polars as pl
import pytest

import idskit
from idskit.alerts.incidents import aggregator
from idskit.workflows.scoring import deferred_output
from tests.support import run_cli


def score_to_file(path, output_directory, *options):
    """Return the incidents, and the rows of the alert file."""
    output_path = output_directory / "alerts.parquet"
    report = run_cli("score", path, "--out", output_path, "--json", *options).parse_json()
    return report["incidents"], pl.read_parquet(output_path)


@pytest.mark.parametrize("options", [(), ("--all",)])
def test_every_alert_of_model_has_its_incident(
    options, synthetic_logs, office_bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr(aggregator, "WINDOW_ALERT_COUNT", 700)
    monkeypatch.setattr(deferred_output, "MAX_BUFFERED_ROWS", 500)
    incidents, rows = score_to_file(synthetic_logs[1], tmp_path, "--model", office_bundle, *options)
    assert rows["row"].is_sorted()
    assert (rows["incident"].is_null() == (rows["verdict"] == "benign")).all()
    assert Counter(rows["incident"].drop_nulls()) == {
        incident["id"]: incident["flows"] for incident in incidents
    }
    for incident in incidents:
        assert rows.filter(row=incident["example"]["row"])["incident"].item() == incident["id"]


def test_rows_of_analyzers_have_their_incident(synthetic_logs, tmp_path):
    incidents, rows = score_to_file(synthetic_logs[1], tmp_path, "--all")
    assert {incident["severity"] for incident in incidents} > {"low"}
    assert Counter(rows["incident"].drop_nulls()) == {
        incident["id"]: incident["flows"] for incident in incidents
    }
    result = idskit.score(synthetic_logs[1])
    assert set(result.alerts["incident"]) == set(result.leads["id"])


def test_alerts_that_analyzer_claims_have_its_incident(synthetic_logs, office_bundle, tmp_path):
    options = ("--model", office_bundle, "--analyzers", "all")
    incidents, rows = score_to_file(synthetic_logs[1], tmp_path, *options)
    row_counts = Counter(rows["incident"])
    assert None not in row_counts
    for incident in incidents:
        if incident["severity"] != "low":
            assert row_counts[incident["id"]] == incident["flows"]
