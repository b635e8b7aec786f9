"""Traffic that a simple detector misses, splits or reports by mistake."""

import random

import pytest

from tests.analysis.support import (
    CONTROLLER,
    RESOLVER,
    SERVER,
    START,
    add_beacon,
    add_port_scan,
    list_leads,
    score_json,
)
from tests.traffic import Traffic
from tests.traffic.values import HEX, draw_token

PROXY = "10.20.0.80"
CALL_TIMES = [START + 60 * index for index in range(240)]


def score_traffic(traffic, output_directory, *options):
    return score_json(traffic.write_logs(output_directory), *options)


@pytest.fixture(scope="module")
def beacon_report(tmp_path_factory):
    """The report on one variant of a 60-second beacon for each host of 10.0.0.0/24."""
    traffic, rng = Traffic(), random.Random(0)
    jittered = [0]
    while len(jittered) < 100:
        jittered.append(jittered[-1] + rng.uniform(42, 78))
    add_beacon(traffic, "10.0.0.1", "203.0.113.1", jittered)
    add_beacon(traffic, "10.0.0.2", "203.0.113.2", [*range(0, 1800, 60), *range(14400, 16200, 60)])
    add_beacon(traffic, "10.0.0.3", "203.0.113.3", [*range(0, 3600, 60), *range(3600, 9000, 300)])
    for index, time in enumerate(CALL_TIMES):
        for delay in (0, 0.5, 0.9):
            traffic.add_probe(time + delay, "10.0.0.4", "203.0.113.4", 4444, "REJ")
        servers = [f"198.51.100.{100 * group + index % 30}" for group in range(3)]
        traffic.add_tls(time, "10.0.0.5", servers[0], "a.example-tls.net", 200, 80)
        traffic.add_http(time, "10.0.0.6", servers[1], "a.example-http.net")
        traffic.add_dns(time - 0.1, "10.0.0.7", RESOLVER, "a.example-dns.net", [servers[2]])
        traffic.add_connection(time, "10.0.0.7", servers[2], 443, 200, 80)
        for offset, host in ((0, "a.example-proxy.net"), (rng.uniform(0, 60), f"site{index}.com")):
            traffic.add_http(
                time + offset, "10.0.0.8", PROXY, host, f"{host}:443", method="CONNECT", port=3128
            )
    return score_traffic(traffic, tmp_path_factory.mktemp("beacons"))


@pytest.mark.parametrize(
    ("source", "flow_count", "min_jitter", "max_jitter"),
    [
        pytest.param("10.0.0.1", 100, 0.05, 0.3, id="jitter"),
        pytest.param("10.0.0.2", 60, 0, 0.01, id="pause"),
        pytest.param("10.0.0.3", 78, 0, 0.01, id="two rates"),
        pytest.param("10.0.0.4", 720, 0, 0.01, id="retries"),
    ],
)
def test_beacon_has_its_period_and_jitter(
    beacon_report, source, flow_count, min_jitter, max_jitter
):
    (lead,) = list_leads(beacon_report, source)
    assert (lead["kind"], lead["flows"]) == ("beacon", flow_count)
    assert lead["measurements"]["period"] == pytest.approx(60, rel=0.1)
    assert min_jitter <= lead["measurements"]["jitter"] <= max_jitter


@pytest.mark.parametrize(
    ("source", "name", "target_count"),
    [
        ("10.0.0.5", "a.example-tls.net", 30),
        ("10.0.0.6", "a.example-http.net", 30),
        ("10.0.0.7", "a.example-dns.net", 30),
        ("10.0.0.8", "a.example-proxy.net", 1),
    ],
)
def test_beacon_is_grouped_by_name(beacon_report, source, name, target_count):
    (lead,) = list_leads(beacon_report, source)
    assert (lead["kind"], lead["names"]) == ("beacon", [name])
    assert (lead["flows"], lead["target_count"]) == (240, target_count)


def test_name_from_another_file_applies_and_aliases_give_one_lead(tmp_path):
    lookups, names = Traffic(1), ["a.example-one.net", "b.example-two.net"]
    for name in names:
        lookups.add_dns(START - 7200, "10.0.0.1", RESOLVER, name, [CONTROLLER])
    lookups.write_logs(tmp_path / "day1")
    add_beacon(Traffic(), "10.0.0.1").write_logs(tmp_path / "day2")
    (lead,) = list_leads(score_json(tmp_path))
    assert lead["flows"] == 60
    assert set() < set(lead["names"]) <= set(names)


def test_update_checks_rank_low_and_show_the_client_count(tmp_path):
    traffic = Traffic()
    for host in range(1, 9):
        for time in CALL_TIMES:
            traffic.add_tls(time + host, f"10.0.0.{host}", CONTROLLER, "u.example-app.com", 99, 99)
    incidents = score_traffic(traffic, tmp_path)["incidents"]
    assert sum(incident["source_count"] for incident in incidents) == 8
    for incident in incidents:
        assert (incident["severity"], incident["measurements"]["client_count"]) == ("low", 8)


def test_forwarded_tunnel_is_one_lead_and_blocklist_lookups_are_none(tmp_path):
    traffic, rng = Traffic(), random.Random(0)
    for index in range(200):
        time, name = START + index, f"{draw_token(rng, 56, HEX)}.example-tunnel.net"
        traffic.add_dns(time, "10.0.0.1", RESOLVER, name, ["ok"], "TXT")
        traffic.add_dns(time + 0.01, RESOLVER, CONTROLLER, name, ["ok"], "TXT")
        address = ".".join(str(rng.randrange(256)) for _ in range(4))
        traffic.add_dns(time, "10.0.0.2", RESOLVER, f"{address}.bl.example.org", rcode="NXDOMAIN")
    (lead,) = list_leads(score_traffic(traffic, tmp_path))
    assert (lead["kind"], lead["names"]) == ("dns tunnel", ["example-tunnel.net"])
    assert "10.0.0.1" in lead["description"]
    assert "10.0.0.2" not in lead["sources"]


def test_large_or_repeated_scan_is_one_lead_with_totals(tmp_path):
    traffic = add_port_scan(Traffic(), "10.0.0.1", port_count=3000)
    for minute in range(20):
        add_port_scan(traffic, "10.0.0.2", "10.0.1.2", 50, 60 * minute)
    report = score_traffic(traffic, tmp_path)
    keys = ("kind", "flows", "port_count", "first", "last")
    first = "2026-01-05T08:00:00.010000+00:00"
    assert sorted([lead[key] for key in keys] for lead in list_leads(report)) == [
        ["port scan", 1000, 50, first, "2026-01-05T08:19:00.500000+00:00"],
        ["port scan", 3000, 3000, first, "2026-01-05T08:00:30+00:00"],
    ]


@pytest.mark.parametrize(("state", "history"), [("RSTOS0", "R"), ("OTH", "A"), ("SH", "F")])
def test_server_packets_of_missed_connections_are_no_scan(tmp_path, state, history):
    traffic, rng = Traffic(), random.Random(0)
    options = {"state": state, "history": history, "packets": (1, 0), "src_port": 443}
    for index, port in enumerate(rng.sample(range(32768, 61000), 300)):
        for client in ("10.0.0.1", f"10.0.1.{index % 250 + 1}"):
            traffic.add_connection(START + rng.uniform(0, 3600), SERVER, client, port, **options)
    assert list_leads(score_traffic(traffic, tmp_path)) == []


def test_ssh_attempts_count_and_unset_result_is_no_success(tmp_path):
    traffic = Traffic()
    for index in range(6):
        time = START + 15 * index
        traffic.add_ssh(time, CONTROLLER, SERVER, duration=12, attempts=6, success=None)
    (lead,) = list_leads(score_traffic(traffic, tmp_path))
    assert (lead["kind"], lead["flows"]) == ("password guessing", 6)
    assert lead["measurements"]["attempt_count"] == 36
