"""`idskit score --iocs`: which traffic matches, and how it ranks."""

import hashlib
import json

import polars as pl
import pytest

import idskit
from idskit.analysis import partitioning
from tests.analysis.support import (
    CLIENT,
    CONTROLLER,
    RESOLVER,
    SERVER,
    START,
    add_beacon,
    score_json,
)
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

KIND = "indicator match"
ONLY_INDICATORS = ("--analyzers", KIND)
INDICATORS = """\
203.0.113[.]1
198.51.100.0/24
198.51.100.9
203.0.113.2:4444
203.0.113.3:4444
203.0.113.4
203.0.113.5
203.0.113.6
2001:db8:1::/48
evil(dot)test
bad.example.com
cdn-*.wild.test
bücher.test
hxxp://dropper.test/a.exe
https://github.com/evil/repo
https://raw.githubusercontent.com/evil/a
https://tenant.github.io/page
wikipedia.org
unseen.test
what is this
"""
# By indicator: the source, the severity and the names.
EXPECTED = {
    "203.0.113.1": (CLIENT, "high", []),
    "198.51.100.0/24": (CLIENT, "medium", []),  # no connection succeeded
    "198.51.100.9": (CLIENT, "high", []),
    "203.0.113.2:4444": (CLIENT, "high", []),
    "203.0.113.3:4444": (CLIENT, "low", []),  # on another port
    "203.0.113.4": ("203.0.113.4", "medium", []),
    "203.0.113.5": (CLIENT, "medium", ["parked.example.net"]),  # only as a DNS answer
    "2001:db8:1::/48": ("fd00::5", "high", []),
    "evil.test": (CLIENT, "high", ["a.b.evil.test"]),
    "bad.example.com": (CLIENT, "medium", ["bad.example.com"]),
    "cdn-*.wild.test": (CLIENT, "high", ["cdn-7.wild.test"]),
    "bücher.test": (CLIENT, "high", ["xn--bcher-kva.test"]),
    "http://dropper.test/a.exe": (CLIENT, "high", ["dropper.test"]),
    "https://github.com/evil/repo": (CLIENT, "high", ["github.com"]),
    "https://tenant.github.io/page": (CLIENT, "high", ["tenant.github.io"]),
    "wikipedia.org": (CLIENT, "medium", ["en.wikipedia.org"]),  # popular
}


def build_traffic():
    traffic = Traffic()
    for address, port in [("203.0.113.1", 80), ("198.51.100.9", 80), ("203.0.113.10", 80)]:
        traffic.add_connection(START, CLIENT, address, port, 100, 100)
    traffic.add_probe(START, CLIENT, "198.51.100.200", 443)
    traffic.add_connection(START, CLIENT, "203.0.113.2", 4444, 100, 100)
    traffic.add_connection(START, CLIENT, "203.0.113.3", 80, 100, 100)
    traffic.add_connection(START, "203.0.113.4", SERVER, 22, 100, 100)
    traffic.add_connection(START, "fd00::5", "2001:db8:1::9", 443, 100, 100)
    traffic.add_dns(START, CLIENT, RESOLVER, "parked.example.net", ["203.0.113.5"])
    traffic.add_dns(START, CLIENT, RESOLVER, "a.b.evil.test", ["192.0.2.1"])
    for client, resolver in ((CLIENT, RESOLVER), (RESOLVER, "192.0.2.53")):
        traffic.add_dns(START, client, resolver, "bad.example.com", rcode="NXDOMAIN")
    traffic.add_dns(START, CLIENT, RESOLVER, "good.example.com", ["192.0.2.99"])
    names = (
        *("a.b.evil.test", "notevil.test", "evil.test.example.com", "cdn-7.wild.test"),
        *("www.wild.test", "xn--bcher-kva.test", "dropper.test", "github.com", "other.github.io"),
        *("raw.githubusercontent.com", "tenant.github.io", "en.wikipedia.org"),
    )
    for offset, name in enumerate(names):
        traffic.add_tls(START + offset, CLIENT, "192.0.2.1", name, 100, 100)
    for offset, uri in enumerate(("/evil/repo/main.zip", "/evil/repository", "/")):
        traffic.add_http(START + offset, CLIENT, "192.0.2.2", "github.com", uri)
    return traffic


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return build_traffic().write_logs(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def indicator_path(tmp_path_factory):
    return write_input_file(tmp_path_factory.mktemp("iocs"), INDICATORS, "feed.txt")


@pytest.fixture(scope="module")
def report(logs, indicator_path):
    return score_json(logs, "--iocs", indicator_path, *ONLY_INDICATORS)


def get_matches(report):
    """Return the indicator matches by indicator, each of which must have only one."""
    incidents = [incident for incident in report["incidents"] if incident["kind"] == KIND]
    matches = {incident["measurements"]["indicator"]: incident for incident in incidents}
    assert len(matches) == len(incidents)
    return matches


def test_matches(report, indicator_path):
    matches = get_matches(report)
    assert {
        indicator: (*incident["sources"], incident["severity"], incident["names"])
        for indicator, incident in matches.items()
    } == EXPECTED
    for indicator, incident in matches.items():
        assert incident["flows"] == 1
        assert f"{indicator} is listed in {indicator_path}" in incident["description"]


def test_report_accounts_for_the_file(report, indicator_path):
    (file,) = report["iocs"]
    assert file["sha256"] == hashlib.sha256(indicator_path.read_bytes()).hexdigest()
    assert (file["indicators"], file["ignored"]) == (19, {"not understood": 1})
    assert "1 is not understood, such as 'what is this' on line 20" in " ".join(report["notes"])


def test_rendered_reports_have_the_hash_and_no_link(logs, indicator_path, report, tmp_path):
    options = ("--iocs", indicator_path, *ONLY_INDICATORS, "--html", tmp_path / "report.html")
    text = run_cli("score", logs, *options).get_unwrapped_stdout()
    for output in (text, (tmp_path / "report.html").read_text()):
        assert report["iocs"][0]["sha256"] in output
        assert "http://dropper.test" not in output


def test_partitions_change_nothing(logs, indicator_path, report, monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", 20)
    partitioned = score_json(logs, "--iocs", indicator_path, *ONLY_INDICATORS)
    assert partitioned["incidents"] == report["incidents"]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("dns", {"203.0.113.5", "evil.test", "bad.example.com"}),
        ("http", {"https://github.com/evil/repo"}),
        ("ssl", {"evil.test", "cdn-*.wild.test", "bücher.test", "wikipedia.org"}),
    ],
)
def test_records_match_without_flows(logs, indicator_path, tmp_path, log, expected):
    output_path = tmp_path / "alerts.csv"
    report = score_json(logs / f"{log}.log", "--iocs", indicator_path, "--out", output_path)
    matches = get_matches(report)
    assert matches.keys() >= expected
    assert set(pl.read_csv(output_path)["incident"]) == {item["id"] for item in matches.values()}


def test_domains_without_names_in_the_evidence_are_reported(logs, indicator_path):
    report = score_json(logs / "conn.log", "--iocs", indicator_path, *ONLY_INDICATORS)
    (coverage,) = report["analysis"]["analyzers"]
    assert coverage["status"] == "limited"
    assert "no DNS, HTTP or TLS names" in coverage["reason"]


def test_allow_list(logs, indicator_path, report, tmp_path):
    suggested_rules = [incident["allow_rule"] for incident in report["incidents"]]
    options = ("--iocs", indicator_path, *ONLY_INDICATORS, "--allow", tmp_path / "allow")
    (tmp_path / "allow").write_text("\n".join(suggested_rules))
    assert score_json(logs, *options)["incidents"] == []
    (tmp_path / "allow").write_text("203.0.113.1\nevil.test\nexample.net")
    removed = EXPECTED.keys() - get_matches(score_json(logs, *options)).keys()
    assert removed == {"203.0.113.1", "evil.test", "203.0.113.5"}


def test_only_findings_on_the_indicator_rank_higher(tmp_path):
    traffic = add_beacon(add_beacon(Traffic()), "10.9.9.9", "203.0.113.201")
    for host in range(1, 250):  # a sweep that touches a listed address
        traffic.add_probe(START + host / 10, "10.8.8.8", f"10.7.7.{host}", 445)
    logs = traffic.write_logs(tmp_path / "logs")
    paths = [write_input_file(tmp_path, f"{CONTROLLER}\n10.7.7.7", name) for name in "ab"]
    before = {item.id: item.score for item in idskit.score(logs).report.incidents}
    after = idskit.score(logs, iocs=paths).report.incidents
    increases = {
        (item.kind, *item.sources): item.score - before[item.id]
        for item in after
        if item.kind != KIND
    }
    assert increases == {
        ("beacon", CLIENT): pytest.approx(3),
        ("beacon", "10.9.9.9"): 0,
        ("host sweep", "10.8.8.8"): 0,
    }
    (match,) = (item for item in after if item.kind == KIND and item.targets == [CONTROLLER])
    assert (match.flows, match.measurements["indicator_file"]) == (60, f"{paths[0]}, {paths[1]}")


def test_expired_indicator_ranks_low(tmp_path):
    traffic = Traffic()
    for client, time in ((CLIENT, 1e9 - 1), ("10.9.9.9", 1e9 + 1)):
        traffic.add_connection(time, client, CONTROLLER, 443, 100, 100)
    indicator = {"type": "indicator", "id": "indicator--1", "valid_until": "2001-09-09T01:46:40Z"}
    indicator["pattern"] = f"[ipv4-addr:value = '{CONTROLLER}']"
    path = write_input_file(tmp_path, json.dumps({"objects": [indicator]}))
    incidents = idskit.score(traffic.write_logs(tmp_path / "logs"), iocs=path).report.incidents
    assert [(*item.sources, item.severity) for item in incidents] == [
        (CLIENT, "high"),
        ("10.9.9.9", "low"),
    ]
    assert "(expired)" in incidents[1].description


def test_refused_probes_from_listed_hosts_are_background(tmp_path):
    traffic = Traffic()
    for host in range(1, 41):
        traffic.add_probe(START + 60 * host, f"198.51.100.{host}", SERVER, 23)
    traffic.add_connection(START, "198.51.100.99", SERVER, 22, 5000, 5000)
    path = write_input_file(tmp_path, "198.51.100.0/26\n198.51.100.99")
    report = idskit.score(traffic.write_logs(tmp_path / "logs"), iocs=path).report
    assert [item.sources for item in report.leads] == [["198.51.100.99"]]
    assert sum(item.flows for item in report.incidents if item.kind == KIND) == 41


def test_with_a_model(office_bundle, synthetic_logs, tmp_path):
    arguments = (synthetic_logs[1], "--model", office_bundle)
    output_path = tmp_path / "flows.parquet"
    plain = score_json(*arguments, "--all", "--out", output_path)
    flows = pl.read_parquet(output_path)
    address = flows.filter((pl.col("verdict") == "benign").all().over("dst"))["dst"].max()
    report = score_json(*arguments, "--iocs", write_input_file(tmp_path, address))
    assert get_matches(report)[address]["flows"] == (flows["dst"] == address).sum()
    others = [incident for incident in report["incidents"] if incident["kind"] != KIND]
    assert (report["alerts"], others) == (plain["alerts"], plain["incidents"])


def test_invalid_arguments(logs, indicator_path, tmp_path):
    run_cli("score", logs, "--iocs", tmp_path / "none").assert_failure("Cannot open")
    run_cli("score", logs, *ONLY_INDICATORS).assert_failure("Pass --iocs FILE")
    path = write_input_file(tmp_path, "evil.test", "iocs.csv")
    assert run_cli("score", logs, "--iocs", path, "--out", path).exit_status == 1
    assert path.read_text() == "evil.test"


def test_exported_indicators_are_read_back(tmp_path):
    logs = add_beacon(Traffic()).write_logs(tmp_path / "logs")
    paths = [tmp_path / "case.iocs.csv", tmp_path / "case.stix.json"]
    run_cli("score", logs, "--export", paths[0], "--export", paths[1]).assert_success()
    report = score_json(logs, "--iocs", paths[0], "--iocs", paths[1], *ONLY_INDICATORS)
    assert [(file["indicators"], file["ignored"]) for file in report["iocs"]] == [(1, {})] * 2
    assert get_matches(report)[CONTROLLER]["flows"] == 60


def test_exports_and_extraction_of_matches(logs, indicator_path, report, tmp_path):
    options = ("--iocs", indicator_path, *ONLY_INDICATORS)
    rules_path, list_path = tmp_path / "case.rules", tmp_path / "case.iocs.csv"
    run_cli("score", logs, *options, "--export", rules_path, "--export", list_path).assert_success()
    assert f"to {RESOLVER} bad.example.com udp" in rules_path.read_text()
    assert RESOLVER not in list_path.read_text()
    options += ("--incident", get_matches(report)["evil.test"]["id"], "--out", tmp_path / "a.csv")
    run_cli("extract", logs, *options).assert_success()
    assert pl.read_csv(tmp_path / "a.csv")["dst"].to_list() == ["192.0.2.1"]
