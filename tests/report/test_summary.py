"""The opening of both reports: what happened, to which hosts, and what limits the result."""

import re

import pytest

import idskit
from idskit.report.incidents.graph import build_host_graph
from idskit.report.incidents.hosts import LeadHosts
from tests.report.support import (
    CONTEXT,
    SERVER,
    add_beacon,
    add_port_scan,
    extract_html_text,
    score_to_text_and_html,
    score_to_unwrapped_texts,
)
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

SCANNER = "198.51.100.9"
FIRST_SCREEN_LINE_COUNT = 24
# What each case's truth.tsv states.
FIRST_SCREEN_PATTERNS = {
    "trickbot-week": [
        r"Beacon: 172\.16\.9\.5 called [^#]* every 3\.\d min[^#]* ports 443 and 449",
        r"172\.16\.9\.233 called [^#]* every 3\.\d min[^#]* ports 443 and 449",
        "rotates",
    ],
    "empire-5s": [
        r"Beacon: 172\.16\.2\.209 called 192\.252\.210\.107 on TCP port 443 every 5\.1 s"
    ],
    "ddos-snmp-amp": [
        r"Flood: 4,028 sources [^#]* to 10\.10\.10\.10 [^#]* SNMP port 161",
        "reflection",
    ],
    "nmap-lans": [
        r"Port scan: 172\.16\.1\.11 tried 10\d ",
        r"Host sweep: 172\.16\.1\.11 contacted",
    ],
}


def write_intrusion_logs(directory, beacon_delay):
    traffic = Traffic()
    add_port_scan(traffic, SCANNER, CONTEXT.client, 300)
    add_beacon(traffic, delay=beacon_delay)
    return traffic.write_logs(directory / "logs")


@pytest.mark.parametrize("case", FIRST_SCREEN_PATTERNS)
def test_first_screen_states_the_truth_of_a_real_case(case, real_data_directory, tmp_path):
    if not (path := real_data_directory.parent / "cases" / case).is_dir():
        pytest.skip(f"no case at {path}")
    text, page = score_to_text_and_html(tmp_path, path)
    first_screen = " ".join(" ".join(text.splitlines()[:FIRST_SCREEN_LINE_COUNT]).split())
    for opening in (first_screen, extract_html_text(page).partition("Incidents by severity")[0]):
        assert "Affected hosts" in opening
        for pattern in FIRST_SCREEN_PATTERNS[case]:
            assert re.search(pattern, opening), pattern


def test_target_that_becomes_a_source_is_a_chain(tmp_path):
    logs = write_intrusion_logs(tmp_path, beacon_delay=601)
    for text in score_to_unwrapped_texts(tmp_path, logs):
        assert re.search(
            rf"Sequence: {CONTEXT.client} was a target of port scan \(#\d\), and later", text
        )
        assert re.search(r"target of port scan \(#\d\); 10 min later, source of beacon", text)
        affected = re.search(r"Affected hosts (.*?) (Timeline|Limits)", text)[1]
        assert re.findall(r"[\d.]{7,}", affected) == [CONTEXT.client]
    graph = build_host_graph(LeadHosts(idskit.score(logs).report))
    titles = [re.sub(r"#\d ", "", box.title) for box in sorted(graph.boxes, key=lambda box: box.x)]
    assert titles == [SCANNER, "port scan", CONTEXT.client, "beacon", SERVER]


def test_source_that_is_attacked_later_is_no_chain(tmp_path):
    for text in score_to_unwrapped_texts(tmp_path, write_intrusion_logs(tmp_path, -599)):
        assert "Sequence:" not in text
        assert re.search(r"source of beacon \(#\d\); 10 min later, target of port scan", text)


def test_sequence_uses_the_time_at_which_each_host_was_reached(tmp_path):
    traffic = Traffic()
    for index in range(60):  # the client is the last target, and has been calling out for long
        traffic.add_probe(CONTEXT.start + 30 * index, "10.20.9.9", f"10.20.1.{116 - index}", 445)
    add_beacon(traffic, delay=570)
    for text in score_to_unwrapped_texts(tmp_path, traffic.write_logs(tmp_path / "logs")):
        assert "Sequence:" not in text
        assert re.search(r"source of beacon \(#\d\); 20 min later, target of host sweep", text)


def test_sweep_names_icmp_although_the_few_sessions_lack_a_direction(tmp_path):
    traffic = Traffic()
    for index in range(1, 101):
        target, time = f"10.20.5.{index}", CONTEXT.start + index
        traffic.add_ping(time, CONTEXT.client, target, is_answered=index > 70)
        traffic.add_probe(time, CONTEXT.client, target, 443, state="REJ")
    for index in range(8):  # as when checksum offloading hides the sensor host's own packets
        time = CONTEXT.start + index
        traffic.add_connection(time, CONTEXT.client, SERVER, 80, 0, 900, packets=(0, 5))
    for text in score_to_unwrapped_texts(tmp_path, traffic.write_logs(tmp_path / "logs")):
        assert "contacted 100 hosts on ICMP and port 443 over" in text
        assert "only one direction" not in text


def test_evenly_used_ports_are_not_called_the_main_ones(tmp_path):
    traffic = Traffic()
    add_port_scan(traffic, SCANNER, CONTEXT.client, 300)
    for text in score_to_unwrapped_texts(tmp_path, traffic.write_logs(tmp_path / "logs")):
        assert f"{SCANNER} tried 300 TCP ports on {CONTEXT.client} over 5 min (#1)." in text


def test_options_that_narrow_the_result_precede_the_incidents(tmp_path):
    logs = write_intrusion_logs(tmp_path, beacon_delay=0)
    allowlist = write_input_file(tmp_path, f"to {SERVER}\n", "known.txt")
    options = ("--allow", allowlist, "--until", "2030-01-01", "--analyzers", "port-scan,beacon")
    options += ("--set", "port-scan.min_port_count=250")
    for text in score_to_unwrapped_texts(tmp_path, logs, *options):
        opening = text.partition("Timeline")[0]
        assert "Only some analyzers were selected: port-scan, beacon." in opening
        assert "Only flows before 2030-01-01 00:00:00 UTC were examined." in opening
        assert "The allowlist suppressed 120 flows." in opening
        assert "Changed settings: port-scan.min_port_count=250." in opening
        assert re.search(
            r"failed ports 300(; threshold:)? at least 250 \(?--set min_port_count", text
        )
    (incident,) = run_cli("score", logs, *options, "--json").parse_json()["incidents"]
    assert incident["thresholds"][0] == {
        "setting": "port-scan.min_port_count",
        "value": 250,
        "measurement": "failed_port_count",
        "is_default": False,
    }
    assert {"profile", "behavior"}.isdisjoint(incident)


def test_model_report_has_the_same_structure(synthetic_logs, office_bundle, tmp_path):
    for text in score_to_unwrapped_texts(tmp_path, synthetic_logs[1], "--model", office_bundle):
        phrases = (
            "4 leads",
            "Affected hosts",
            "Timeline",
            "Next steps",
            "Compatibility",
            "Chain of",
        )
        indices = [text.index(phrase) for phrase in phrases]
        assert indices == sorted(indices)
        assert "T1498 Network Denial of Service" in text
        assert "Time since the previous call" in text
        assert re.search(r"mean model score [\d.]+(; threshold:)? above", text)


def test_alerts_without_addresses_are_summarized_by_class(train_cached_bundle, tmp_path):
    rows = (f"{index % 40},{'flood' if index % 40 < 10 else 'benign'}\n" for index in range(800))
    table = write_input_file(tmp_path, "size,label\n" + "".join(rows), "flows.csv")
    bundle = train_cached_bundle(table, "--label", "label", "--benign", "benign")
    for text in score_to_unwrapped_texts(tmp_path, table, "--model", bundle):
        assert "Of the flows without addresses, the model classifies 200 as flood (#1)." in text
        assert "idskit host" not in text


def test_heavy_drift_is_prominent_and_hides_confidence(synthetic_logs, office_bundle, tmp_path):
    content = synthetic_logs[1].read_text().replace("\tSF\t", "\tOTH\t")
    arguments = (write_input_file(tmp_path, content, "conn.log"), "--model", office_bundle)
    assert run_cli("score", *arguments, "--json").parse_json()["has_heavy_drift"]
    for text in score_to_unwrapped_texts(tmp_path, *arguments):
        assert "false alarms cannot be estimated" in text.partition("Timeline")[0]
        assert not re.search("confidence|mean model score|expect about|would be false", text)


def test_affected_ipv6_address_is_not_wrapped(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    traffic, host = Traffic(), "fd77:48a1:c0bb:1234:b96c:506d:6c7f:e8be"
    add_port_scan(traffic, host, "fd77::1", 100)
    add_port_scan(traffic, "fd77::2", host, 100)
    text = run_cli("score", traffic.write_logs(tmp_path / "logs")).assert_success().stdout
    assert host in text.partition("Affected hosts")[2].partition("Timeline")[0]
