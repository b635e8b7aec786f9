"""Which addresses are internal, and which flows are excluded."""

from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idskit.analysis.networks import NetworkSet
from tests.analysis.support import CLIENT, START, add_beacon, list_leads, score_json
from tests.support import run_cli
from tests.traffic import Traffic

# NetworkSet maps IPv4 into ::ffff:0:0/96, which these IPv6 networks do not overlap.
NETWORKS = st.tuples(st.ip_addresses(v=4), st.integers(0, 32)) | st.tuples(
    st.ip_addresses(network="2000::/3"), st.integers(3, 128)
)


@given(st.lists(NETWORKS, max_size=6), st.lists(st.ip_addresses(network="2000::/3"), max_size=3))
def test_network_set_agrees_with_ipaddress(prefixes, addresses):
    networks = [ip_network(prefix, strict=False) for prefix in prefixes]
    for network in networks:
        for value in (int(network[0]) - 1, int(network[0]), int(network[-1]), int(network[-1]) + 1):
            addresses.append(type(network[0])(value % 2**network.max_prefixlen))
    addresses.append(ip_address("10.0.0.0"))
    matches = NetworkSet(map(str, networks)).match_addresses(pl.Series(list(map(str, addresses))))
    assert matches.to_list() == [any(item in network for network in networks) for item in addresses]


def test_network_set_matches_no_invalid_address():
    addresses = pl.Series(["example.com", "10.0.", "", "1.2.3.256"])
    assert not NetworkSet(["0.0.0.0/0", "::/0"]).match_addresses(addresses).any()


@pytest.mark.parametrize(
    ("client", "server", "network"),
    [
        ("192.0.2.7", "203.0.113.9", "192.0.2.0/24"),
        ("2001:db8:1::7", "2001:db8:2::9", "2001:db8:1::/48"),
    ],
)
def test_declared_network_is_internal_and_printed(tmp_path, client, server, network):
    add_beacon(Traffic(), client, server).write_logs(tmp_path)
    report = score_json(tmp_path, "--internal", network)
    assert report["analysis"]["internal_networks"] == {"declared": [network], "inferred": []}
    assert report["analysis"]["directions"]["outbound"] == 60
    assert [lead["sources"] for lead in list_leads(report)] == [[client]]
    assert network in run_cli("score", tmp_path, "--internal", network).get_unwrapped_stdout()


def test_sensor_flags_make_public_addresses_internal(tmp_path):
    traffic = add_beacon(Traffic(), "192.0.2.7")
    for record in traffic.records["conn"]:
        record["local_resp"] = True
    analysis = score_json(traffic.write_logs(tmp_path))["analysis"]
    assert (analysis["directions"]["inbound"], analysis["internal_networks"]["inferred"]) == (
        60,
        [],
    )


@pytest.mark.parametrize("gateway", ["192.0.2.7", "2001:db8:1::7"])
def test_single_public_source_is_noted_as_a_possible_gateway(tmp_path, gateway):
    traffic, prefix = Traffic(), "2001:db8:f{}::1" if ":" in gateway else "{}.0.113.1"
    for index in range(20, 50):
        traffic.add_connection(START + index, gateway, prefix.format(index), 443, 500, 9000)
    notes = score_json(traffic.write_logs(tmp_path))["notes"]
    assert any(gateway in note and "many hosts" in note for note in notes)


def test_network_that_matches_no_flow_is_explained(tmp_path):
    traffic = Traffic()
    for index in range(20, 50):
        traffic.add_connection(START + index, f"{index}.1.1.1", f"{index + 30}.2.2.2", 443, 9, 9)
    report = score_json(traffic.write_logs(tmp_path), "--internal", "192.0.2.0/24")
    assert report["analysis"]["directions"]["external"] == 30
    assert any("--internal" in note for note in report["notes"])


def test_local_protocols_are_counted_by_cause_and_are_no_incident(tmp_path):
    traffic = add_beacon(Traffic(), dst="240.0.0.1")
    for time in range(int(START), int(START) + 3600, 60):
        for dst in ("239.255.255.250", "255.255.255.255", "10.20.1.255"):
            traffic.add_connection(time, "10.20.1.2", dst, 4444, 90, proto="udp")
        traffic.add_connection(time, "fe80::1", "ff02::fb", 5353, 90, proto="udp")
        traffic.add_connection(time, "10.20.1.2", "10.20.1.1", 67, 300, proto="udp", src_port=68)
        traffic.add_http(time, "10.20.1.3", "169.254.1.1", "169.254.1.1")
    report = score_json(traffic.write_logs(tmp_path))
    assert [lead["sources"] for lead in list_leads(report)] == [[CLIENT]]
    assert report["analysis"]["excluded"] == {
        "multicast or broadcast": 240,
        "DHCP or neighbor discovery": 60,
    }
    directions = {"outbound": 60, "inbound": 0, "internal": 60, "external": 0}
    assert report["analysis"]["directions"] == directions
