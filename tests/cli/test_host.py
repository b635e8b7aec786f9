"""`idskit host` and `idskit.host`."""

import json
from collections import Counter

import pytest

import idskit
from idskit.analysis import partitioning
from tests.analysis.support import CLIENT, CONTROLLER, RESOLVER, START, add_beacon, score_json
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

SERVER, SCANNER, IPV6_CLIENT = "10.20.1.5", "10.20.1.99", "2001:db8::a"
SWEPT_HOSTS = [f"10.20.2.{index}" for index in range(1, 121)]


@pytest.fixture(scope="module")
def traffic():
    traffic = add_beacon(Traffic())
    traffic.add_dns(START, CLIENT, RESOLVER, "c2.example.net", [CONTROLLER])
    traffic.add_dns(START + 1, CLIENT, RESOLVER, "\x1b[2J[bold]x.example.org", ["192.0.2.77"])
    for index in range(10):
        traffic.add_dns(START + index, CLIENT, RESOLVER, f"n{index}.example.com", ["192.0.2.78"])
    traffic.add_connection(START + 5, CLIENT, SERVER, 445, 3_000_000, 500, 3000)
    traffic.add_connection(START + 6, IPV6_CLIENT, "2001:db8::b", 443, 100, 200)
    for index, host in enumerate(SWEPT_HOSTS):
        record = traffic.add_connection(START + 100 + index / 10, SCANNER, host, 22, 0, 0)
        record.update(conn_state="S0", history="S", orig_pkts=1, resp_pkts=0, resp_ip_bytes=0)
    return traffic


@pytest.fixture(scope="module")
def logs(traffic, tmp_path_factory):
    return traffic.write_logs(tmp_path_factory.mktemp("logs"))


def profile_json(address, *arguments):
    return run_cli("host", address, *arguments, "--json").parse_json()


def test_totals_equal_the_sums_of_the_log(traffic, logs):
    records = [record for record in traffic.records["conn"] if record["id.orig_h"] == CLIENT]
    report = profile_json(CLIENT, logs)
    assert (report["role"], report["is_internal"]) == ("client", True)
    assert report["flows"] == report["outbound_flows"] == len(records)
    assert {peer["address"]: peer["flows"] for peer in report["peers"]} == Counter(
        record["id.resp_h"] for record in records
    )
    assert {service["port"]: service["flows"] for service in report["services"]} == Counter(
        record["id.resp_p"] for record in records
    )
    for key, field in (("bytes_sent", "orig_bytes"), ("bytes_received", "resp_bytes")):
        total = sum(record[field] for record in records)
        assert report[key] == sum(bucket[key] for bucket in report["timeline"]) == total
    assert sum(bucket["flows"] for bucket in report["timeline"]) == len(records)
    assert (report["peers"][0]["address"], report["peers"][0]["name"]) == (
        CONTROLLER,
        "c2.example.net",
    )
    names = {name["name"]: name["name_count"] for name in report["names"]}
    assert (names["example.com"], names["c2.example.net"]) == (10, 1)


def test_server_has_its_names_services_and_a_transfer_spread_over_time(logs):
    report = profile_json(CONTROLLER, logs)
    assert (report["role"], report["is_internal"]) == ("server", False)
    assert [(name["name"], name["is_own"]) for name in report["names"]] == [
        ("c2.example.net", True)
    ]
    assert [(item["direction"], item["port"]) for item in report["services"]] == [("inbound", 4444)]
    assert [item["host_role"] for item in report["incidents"]] == ["target"]
    timeline = profile_json(SERVER, logs)["timeline"]
    assert {(item["seconds"], item["bytes_received"]) for item in timeline[1:-1]} == {(60, 60_000)}


def test_incidents_are_those_of_score_even_if_they_do_not_list_the_host(logs):
    incidents = score_json(logs)["incidents"]
    (sweep,) = (incident for incident in incidents if incident["kind"] == "host sweep")
    host = next(host for host in SWEPT_HOSTS if host not in sweep["targets"])
    report = profile_json(host, logs)
    assert report["incidents"] == [sweep | {"host_role": "target", "host_flows": 1}]
    assert report["role"] == "unresponsive"
    expected = [incident["id"] for incident in incidents if CLIENT in incident["sources"]]
    assert expected
    assert idskit.host(CLIENT, logs).incidents["id"].tolist() == expected


def test_victim_of_a_reflection_attack_is_no_client(tmp_path):
    traffic = Traffic()
    for index in range(5):
        record = traffic.add_connection(START + index, f"192.0.2.{index}", SERVER, 40_000)
        record.update({"proto": "udp", "id.orig_p": 161, "conn_state": "S0", "history": "D"})
        record.update(resp_pkts=0, resp_bytes=0, resp_ip_bytes=0)
    report = profile_json(SERVER, traffic.write_logs(tmp_path / "logs"))
    assert (report["role"], report["outbound_flows"], report["flows"]) == ("unresponsive", 0, 5)


def test_allow_list_removes_incidents_but_no_flows(logs, tmp_path):
    allowlist = write_input_file(tmp_path, CONTROLLER)
    report = profile_json(CONTROLLER, logs, "--allow", allowlist)
    assert (report["flows"], report["incidents"]) == (60, [])
    assert report["excluded"] == {"on the allow list": 60}


@pytest.mark.parametrize("options", [(), ("--analyzers", "all")])
def test_model_incidents_are_those_of_score(synthetic_logs, office_bundle, options):
    arguments = (synthetic_logs[1], "--model", office_bundle, *options)
    incidents = run_cli("score", *arguments, "--json").parse_json()["incidents"]
    incident = next(item for item in incidents if item["source_count"] == 1)
    report = profile_json(incident["sources"][0], *arguments)
    expected = incident | {"host_role": "source", "host_flows": incident["flows"]}
    assert expected in report["incidents"]
    assert report["flows"] >= incident["flows"]


def test_partitions_do_not_change_the_profile(logs, monkeypatch):
    keys = ("flows", "peer_count", "peers", "services", "timeline", "names")
    expected = profile_json(SCANNER, logs)
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", 70)
    report = profile_json(SCANNER, logs)
    assert [report[key] for key in keys] == [expected[key] for key in keys]
    assert report["services"][0]["peer_count"] == report["peer_count"] == len(SWEPT_HOSTS)


@pytest.mark.parametrize("spelling", ["2001:0DB8:0:0:0:0:0:000A", "[2001:db8::0.0.0.10%eth0]"])
def test_any_spelling_in_the_argument_or_the_evidence_matches(traffic, tmp_path, spelling):
    (record,) = (item for item in traffic.records["conn"] if item["id.orig_h"] == IPV6_CLIENT)
    records = [record, record | {"ts": START + 60, "id.orig_h": "2001:DB8:0::A"}]
    path = write_input_file(tmp_path, "".join(json.dumps(item) + "\n" for item in records))
    report = profile_json(spelling, path)
    assert (report["address"], report["flows"]) == (IPV6_CLIENT, 2)


def test_absent_or_invalid_address_is_an_error(logs):
    run_cli("host", "10.9.9.9", logs).assert_failure("10.9.9.9 is not in the evidence", SCANNER)
    run_cli("host", IPV6_CLIENT, logs, "--since", START + 50).assert_failure("--since")
    run_cli("host", "example.com", logs).assert_failure("ADDRESS", "IPv6", exit_status=2)


def test_terminal_report_keeps_names_as_text(logs):
    text = run_cli("host", CLIENT, logs).get_unwrapped_stdout()
    assert f"{CLIENT}: internal client" in text
    assert "c2[.]example[.]net" in text
    assert r"\x1b[2j[bold]x" in text
    assert "\x1b" not in text
    assert "no flows" in run_cli("host", "192.0.2.77", logs).get_unwrapped_stdout()
