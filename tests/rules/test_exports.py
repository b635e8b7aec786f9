"""The formats of `score --export` other than label rules, and the handling of its files."""

import csv
import json
import shutil
from datetime import datetime

import pytest
import stix2

import idskit
from idskit.workflows.exports.indicators import CSV_COLUMNS
from tests.analysis.support import CONTROLLER, START, add_beacon, add_port_scan, score_json
from tests.rules.support import FLOOD_VICTIM, NAMED_SERVER, SCANNER
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

FILE_NAMES = ("x.eve.json", "x.ecs.jsonl", "X.STIX.JSON", "iocs.csv")
CASE_INDICATORS = {CONTROLLER, NAMED_SERVER, SCANNER, "c2.bad-example.net", "example-tunnel.net"}


@pytest.fixture(scope="module")
def export_paths(case_logs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    paths = [directory / name for name in FILE_NAMES]
    assert idskit.score(case_logs, export=paths).report.exports == list(map(str, paths))
    return paths


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_indicators(path):
    return {row["indicator"] for row in csv.DictReader(path.read_text().splitlines())}


def export_indicators(directory, *arguments):
    score_json(*arguments, "--export", directory / "x.iocs.csv")
    return read_indicators(directory / "x.iocs.csv")


def test_each_incident_is_one_event(export_paths, case_report):
    events = zip(case_report["incidents"], *map(read_json_lines, export_paths[:2]), strict=True)
    for incident, eve, ecs in events:
        assert eve["alert"]["metadata"]["incident_id"] == [incident["id"]] == [ecs["event"]["id"]]
        assert eve["alert"]["severity"] == ["high", "medium", "low"].index(incident["severity"]) + 1
        assert eve["dest_ip"] == ecs["destination"]["ip"] == incident["example"]["dst"]
        assert eve["src_port"] == ecs["source"]["port"] == incident["example"]["sport"]
        assert eve["proto"].lower() == ecs["network"]["transport"] in ("tcp", "udp")
        assert (
            datetime.strptime(eve["timestamp"], "%Y-%m-%dT%H:%M:%S.%f+0000").isoformat()
            == datetime.fromisoformat(ecs["@timestamp"]).replace(tzinfo=None).isoformat()
            == datetime.fromisoformat(incident["first"]).replace(tzinfo=None).isoformat()
        )


def test_indicators_are_the_external_attackers_in_both_formats(export_paths):
    *_, stix_path, csv_path = export_paths
    bundle = stix2.parse(stix_path.read_text(), allow_custom=False)  # checks the patterns too
    patterns = [item.pattern for item in bundle.objects if item.type == "indicator"]
    assert {pattern.split("'")[1] for pattern in patterns} == CASE_INDICATORS
    assert read_indicators(csv_path) == CASE_INDICATORS
    assert "10.0." not in stix_path.read_text() + csv_path.read_text()
    ids = {item.id for item in bundle.objects}
    relationships = [item for item in bundle.objects if item.type == "relationship"]
    assert {ref for item in relationships for ref in (item.source_ref, item.target_ref)} <= ids


@pytest.mark.parametrize("index", [2, 3])
def test_iocs_reads_exported_indicators(export_paths, case_logs, index):
    report = score_json(case_logs, "--analyzers", "indicator-match", "--iocs", export_paths[index])
    descriptions = [incident["description"] for incident in report["incidents"]]
    assert {text.split()[2] for text in descriptions} == CASE_INDICATORS


def test_indicators_of_a_model(case_logs, case_bundle, tmp_path):
    indicators = export_indicators(tmp_path, case_logs, "--model", case_bundle)
    assert indicators == CASE_INDICATORS - {"example-tunnel.net"}


@pytest.mark.parametrize("rules", ["10.0.0.0/8", "beacon\nflood"])
def test_model_and_analyzers_export_what_remains(case_logs, case_bundle, tmp_path, rules):
    paths = [tmp_path / name for name in (*FILE_NAMES, "x.rules")]
    options = {"analyzers": "all", "allow": write_input_file(tmp_path, rules), "export": paths}
    incidents = idskit.score(case_logs, case_bundle, **options).report.incidents
    assert bool(incidents) == ("beacon" in rules)
    assert len(read_json_lines(paths[0])) == len(incidents)
    assert read_indicators(paths[3]) == ({SCANNER, "example-tunnel.net"} if incidents else set())
    assert all(f"# {incident.id}" in paths[4].read_text() for incident in incidents)


def test_victims_shared_services_and_malformed_names_are_no_indicators(tmp_path):
    traffic = add_port_scan(Traffic(), "10.0.0.1", "203.0.113.5")
    add_beacon(traffic, "10.0.0.2", "8.8.8.8")
    for index in range(60):
        time = START + 61 * index
        traffic.add_http(time, "10.0.0.3", "104.16.0.1", "behind-cdn.net", "/", 200, 80)
        traffic.add_http(time, "10.0.0.4", "203.0.113.6", "=cmd|' or 'x.net", "/", 200, 80)
        traffic.add_http(time, "10.0.0.5", "203.0.113.7", "www.google.com", "/", 200, 80)
    for index in range(400):
        traffic.add_probe(
            START + index / 100, f"{11 + index % 80}.{index // 80}.7.9", FLOOD_VICTIM, 80
        )
    options = ("--set", "ranking.popular_domain=3", "--set", "ranking.provider_address=3")
    logs = traffic.write_logs(tmp_path / "logs")
    assert export_indicators(tmp_path, logs, *options) == {"behind-cdn.net", "203.0.113.6"}


def test_reflectors_are_sources_but_no_indicators(real_data_directory, tmp_path):
    if not (path := real_data_directory.parent / "cases" / "ddos-snmp-amp").is_dir():
        pytest.skip(f"no real case at {path}")
    assert export_indicators(tmp_path, path, "--export", tmp_path / "x.eve.json") == set()
    (alert,) = read_json_lines(tmp_path / "x.eve.json")
    assert (alert["src_port"], alert["dest_ip"]) == (161, "10.10.10.10")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("--export", "x.json"), "Cannot determine the export format"),
        (("--export", "missing/x.rules"), "Cannot write"),
        (("--export", "in.eve.json"), "is also an input"),
        (("--allow", "old.rules", "--export", "old.rules"), "is also an input"),
        (("--out", "x.iocs.csv", "--export", "./x.iocs.csv"), "are the same file"),
        (("--export", "old.iocs.csv", "--since", "2040-01-01"), "Nothing was scored"),
    ],
)
def test_failure_leaves_every_file_unchanged(case_logs, tmp_path, monkeypatch, arguments, phrase):
    monkeypatch.chdir(tmp_path)
    shutil.copy(case_logs / "conn.log", "in.eve.json")
    write_input_file(tmp_path, "port 9", "old.rules")
    write_input_file(tmp_path, ",".join(CSV_COLUMNS) + "\n", "old.iocs.csv")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run_cli("score", "in.eve.json", "--export", "a.stix.json", *arguments).assert_failure(phrase)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_edited_rules_are_not_replaced(case_logs, tmp_path):
    command = ("score", case_logs, "--export", path := tmp_path / "case.rules")
    for _ in range(2):
        run_cli(*command).assert_success()
    path.write_text(edited := path.read_text().replace("as beacon", "as benign"))
    run_cli(*command).assert_failure("edited by hand")
    assert path.read_text() == edited


def test_earlier_exports_are_replaced(case_logs, export_paths, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in export_paths]
    idskit.score(case_logs, analyzers=["port-scan"], export=paths)
    for old_path in export_paths:
        assert 0 < (tmp_path / old_path.name).stat().st_size < old_path.stat().st_size


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("x.eve.json", "idskit beacon", "ET MALWARE Beacon"),
        ("x.eve.json", "\n", '\n{"event_type": "flow"}\n'),
        ("x.ecs.jsonl", '"product": "idskit"', '"product": "zeek"'),
        ("x.ecs.jsonl", "\n", "\n[]\n"),
        ("X.STIX.JSON", '"name": "idskit"', '"name": "CERT"'),
        ("X.STIX.JSON", "\n  ]", ', {"type": "note"}]'),
        ("iocs.csv", "incidents\n", "incidents,comment\n"),
        ("iocs.csv", "incidents\n", "incidents\n192.0.2.1,ipv4-addr,,,,,\n"),
    ],
)
def test_other_content_is_not_replaced(case_logs, export_paths, tmp_path, name, old, new):
    content = export_paths[FILE_NAMES.index(name)].read_text().replace(old, new, 1)
    path = write_input_file(tmp_path, content, name)
    run_cli("score", case_logs, "--export", path).assert_failure("would be lost")
    assert path.read_text() == content
