"""The options of `idskit score` that select, configure and export the analyzers' results."""

import random
import shutil
from collections import Counter

import pandas as pd
import polars as pl
import pytest

import idskit
from tests.analysis.support import (
    CLIENT,
    RESOLVER,
    START,
    add_beacon,
    add_port_scan,
    list_leads,
    score_json,
)
from tests.support import run_cli, run_subprocess, write_input_file
from tests.traffic import Traffic
from tests.traffic.values import HEX, draw_token

SCANNER, TUNNEL_CLIENT = "10.0.0.2", "10.0.0.3"
LEAD_ROW_COUNTS = {"beacon": 60, "port scan": 100, "dns tunnel": 50}
FLOW_COUNT = 212
READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
INCIDENT_KEYS = {
    *("id", "severity", "names", "techniques", "description", "kind", "verdict", "verdicts"),
    *("confidence", "flows", "replies", "bytes", "first", "last", "sources", "targets", "ports"),
    *("files", "source_count", "target_count", "port_count", "estimated", "protocols", "filter"),
    *("example", "why"),
}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A beacon, a scan, a DNS tunnel, one benign flow and one multicast flow."""
    traffic, rng = add_port_scan(add_beacon(Traffic()), SCANNER, time=2400), random.Random(0)
    for index in range(50):
        name = f"{draw_token(rng, 56, HEX)}.example-tunnel.net"
        traffic.add_dns(START + 3000 + index, TUNNEL_CLIENT, RESOLVER, name, ["ok"], "TXT")
    traffic.add_connection(START + 5, "10.0.0.4", "198.51.100.4", 443, 500, 9000)
    traffic.add_connection(START + 6, "10.0.0.4", "224.0.0.251", 5353, 90, proto="udp")
    return traffic.write_logs(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def default_report(logs):
    return score_json(logs)


def count_lead_rows(report):
    return {lead["kind"]: lead["flows"] for lead in list_leads(report)}


def get_lead(report, kind):
    (lead,) = (lead for lead in list_leads(report) if lead["kind"] == kind)
    return lead


def assert_incident_contract(incidents):
    scores = [incident["score"] for incident in incidents]
    assert scores == sorted(scores, reverse=True)
    assert len({incident["id"] for incident in incidents}) == len(incidents)
    for incident in incidents:
        assert incident.keys() >= INCIDENT_KEYS
        assert incident["severity"] in ("high", "medium", "low")


def test_incidents_are_ranked_and_have_no_model_values(default_report):
    assert count_lead_rows(default_report) == LEAD_ROW_COUNTS
    assert_incident_contract(default_report["incidents"])
    for incident in default_report["incidents"]:
        assert {incident[key] for key in ("verdict", "verdicts", "confidence", "why")} == {None}
        assert incident["techniques"]


@pytest.mark.parametrize(
    ("selection", "analyzer_names", "kinds"),
    [
        ("port-scan,host-sweep", {"port-scan", "host-sweep"}, {"port scan"}),
        ("Port Scan", {"port-scan"}, {"port scan"}),
        ("beacon", {"beacon", "rotating-beacon", "session-beacon"}, {"beacon"}),
        ("connection-flood", {"connection-flood"}, set()),
    ],
)
def test_analyzers_are_selected_by_name_or_kind(logs, selection, analyzer_names, kinds):
    report = score_json(logs, "--analyzers", selection)
    assert {item["name"] for item in report["analysis"]["analyzers"]} == analyzer_names
    assert count_lead_rows(report).keys() == kinds


@pytest.mark.parametrize(
    ("option", "value", "phrase"),
    [
        ("--analyzers", "beacn", "beacon"),
        ("--analyzers", ",", "No analyzer"),
        ("--set", "port-scan.min_port_count=0", "port-scan.min_port_count"),
        ("--set", "port-scan.min_port_count=many", "port-scan.min_port_count"),
        ("--set", "port-scan.min_prot_count=5", "min_port_count"),
        ("--set", "portscan.min_port_count=5", "port-scan"),
        ("--set", "port-scan", "="),
        ("--set", "ranking.unusual_port=high", "ranking.unusual_port"),
        ("--set", "ranking.unusual_port=nan", "ranking.unusual_port"),
        ("--internal", "10.0.0.0/33", "--internal"),
    ],
)
def test_invalid_option_is_a_clear_error(logs, option, value, phrase):
    run_cli("score", logs, option, value).assert_failure(phrase)


def test_false_alarm_rate_needs_a_model(logs):
    run_cli("score", logs, "--false-alarms", "0.01").assert_failure("needs a model", exit_status=2)


def test_settings_change_a_threshold_and_a_weight(logs, default_report):
    settings = ("--set=port-scan.min_port_count=101", "--set=ranking.unusual_port=3.5")
    report = score_json(logs, *settings)
    assert "port scan" not in count_lead_rows(report)
    before, after = get_lead(default_report, "beacon"), get_lead(report, "beacon")
    increase = 3.5 - before["signals"]["unusual_port"]
    assert after["score"] == pytest.approx(before["score"] + increase)


def test_baseline_lowers_a_known_beacon_and_raises_a_new_one(tmp_path):
    baseline = add_beacon(Traffic(), times=range(-7200, 0, 60)).write_logs(tmp_path / "baseline")
    logs = add_beacon(add_beacon(Traffic()), "10.0.0.9", "198.51.100.9").write_logs(tmp_path / "a")
    before, after = score_json(logs), score_json(logs, "--baseline", baseline)
    assert len(list_leads(before)) == 2
    (lead,) = list_leads(after)
    assert lead["sources"] == ["10.0.0.9"]
    assert lead["score"] > list_leads(before, "10.0.0.9")[0]["score"]
    assert [item["sources"] for item in after["incidents"][1:]] == [[CLIENT]]


def test_baseline_that_includes_the_evidence_is_limited_to_earlier_traffic(tmp_path):
    add_beacon(Traffic(), times=range(-7200, 0, 60)).write_logs(tmp_path / "all" / "monday")
    traffic = add_beacon(add_beacon(Traffic()), "10.0.0.9", "198.51.100.9")
    logs = traffic.write_logs(tmp_path / "all" / "tuesday")
    for evidence in ([logs], [logs.parent, "--since", START]):
        report = score_json(*evidence, "--baseline", logs.parent)
        assert [lead["sources"] for lead in list_leads(report)] == [["10.0.0.9"]]
        assert sum(file["rows"] for file in report["analysis"]["baseline_files"]) == 120
        assert any("includes the evidence" in note for note in report["notes"])
    copy = shutil.copytree(logs, tmp_path / "copy")
    run_cli("score", logs, "--baseline", copy).assert_failure("no earlier traffic")


@pytest.mark.parametrize(
    ("rule", "kind"),
    [(SCANNER, "port scan"), (TUNNEL_CLIENT, "dns tunnel"), ("example-tunnel.net", "dns tunnel")],
)
def test_allow_list_suppresses_and_counts(logs, tmp_path, rule, kind):
    report = score_json(logs, "--allow", write_input_file(tmp_path, rule))
    assert count_lead_rows(report).keys() == LEAD_ROW_COUNTS.keys() - {kind}
    assert report["suppressed"] == LEAD_ROW_COUNTS[kind]


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--since", LEAD_ROW_COUNTS | {"beacon": 30}), ("--until", {"beacon": 30})],
)
def test_period_applies_to_flows_and_dns_records(logs, option, expected):
    assert count_lead_rows(score_json(logs, option, "2026-01-05T08:30")) == expected


@pytest.mark.parametrize("extension", READERS)
@pytest.mark.parametrize("options", [(), ("--all",)])
def test_output_rows_agree_with_the_incidents(logs, tmp_path, extension, options):
    path = tmp_path / f"rows.{extension}"
    report, rows = score_json(logs, "--out", path, *options), READERS[extension](path)
    verdicts = Counter(rows["verdict"])
    assert {kind: verdicts[kind] for kind in LEAD_ROW_COUNTS} == LEAD_ROW_COUNTS
    assert not rows.select("file", "row").is_duplicated().any()
    for lead in list_leads(report):
        lead_rows = rows.filter(verdict=lead["kind"])
        assert lead_rows["src"].unique().to_list() == lead["sources"]
        assert lead_rows["score"].unique().to_list() == [pytest.approx(lead["score"])]
    if options:
        flow_rows = rows.filter(file=str(logs / "conn.log"))["row"]
        assert sorted(flow_rows) == list(range(1, FLOW_COUNT + 1))
    else:
        assert len(rows) == report["alerts"] == sum(LEAD_ROW_COUNTS.values())


def test_html_report_has_every_lead(logs, tmp_path):
    report = score_json(logs, "--html", path := tmp_path / "report.html")
    assert [lead["id"] in path.read_text() for lead in list_leads(report)] == [True] * 3


def test_fail_on_alert_ignores_incidents_of_low_severity(logs):
    arguments = ("score", logs, "--analyzers=beacon", "--fail-on-alert", "--json")
    assert run_cli(*arguments).exit_status == 4
    report = run_cli(*arguments, "--set=ranking.unusual_port=-3").parse_json()
    assert {incident["severity"] for incident in report["incidents"]} == {"low"}


def test_stdin_and_dataframe_give_the_incidents_of_the_file(tmp_path):
    traffic = add_port_scan(add_beacon(Traffic()), SCANNER)
    path = traffic.write_logs(tmp_path) / "conn.log"
    expected = [(item["id"], item["score"]) for item in score_json(path)["incidents"]]
    assert len(expected) == 2
    piped = run_subprocess("score", "-", "--json", stdin=path.read_bytes()).parse_json()
    assert [(item["id"], item["score"]) for item in piped["incidents"]] == expected
    incidents = idskit.score(pd.DataFrame(traffic.records["conn"])).report.incidents
    assert [(item.id, item.score) for item in incidents] == expected


def test_model_alone_runs_no_analyzer(synthetic_logs, office_bundle):
    arguments = (synthetic_logs[1], "--model", office_bundle)
    report = score_json(*arguments)
    assert report["analysis"] is None
    assert {incident["analyzer"] for incident in report["incidents"]} == {None}
    assert sum(incident["flows"] for incident in report["incidents"]) == report["alerts"]
    assert_incident_contract(report["incidents"])
    result = run_cli("score", *arguments, "--internal", "192.0.2.0/24")
    result.assert_failure("--internal", "analyzers", exit_status=2)


def test_model_and_analyzers_give_one_scan_with_all_its_ports(
    synthetic_logs, office_bundle, tmp_path
):
    traffic = Traffic()
    for port in range(1, 301):  # the model has seen only unanswered probes
        if port % 10:
            traffic.add_probe(START + port, "203.0.113.7", "10.0.0.5", port)
        else:
            traffic.add_connection(START + port, "203.0.113.7", "10.0.0.5", port, 1800, 24_000, 4)
    arguments = (traffic.write_logs(tmp_path / "logs"), "--model", office_bundle)
    arguments += ("--analyzers", "all", "--out", tmp_path / "rows.csv")
    report = score_json(*arguments)
    (incident,) = report["incidents"]
    assert (incident["kind"], incident["port_count"]) == ("port scan", 300)
    assert 0 < sum(incident["verdicts"].values()) == report["alerts"] < 300
    assert sorted(pl.read_csv(tmp_path / "rows.csv")["row"]) == list(range(1, 301))
