"""Captures with tunnels, rare link types, fragments, replies only, or an interrupted write."""

from pathlib import Path

import pytest

from tests.loaders.pcap.captures import (
    ACK,
    RST,
    SYN,
    build_fragments,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    read_capture,
)
from tests.loaders.pcap.encapsulations import build_vxlan
from tests.loaders.pcap.tshark import list_frame_numbers
from tests.support import run_cli, write_input_file

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
EXPORTER_DIRECTORY = INPUT_DIRECTORY / "exporters"
ATTACKER, VICTIM = "192.0.2.10", "198.51.100.20"
ENCAPSULATIONS = (
    "plain vxlan geneve gre erspan vntag pbb pppoe-compressed mpls-no-control-word 80211 nflog ppp"
)


@pytest.fixture
def alert_options(train_cached_bundle, synthetic_logs):
    """The options of `score` under which nearly every flow alerts."""
    bundle = train_cached_bundle(synthetic_logs[0], "--features", "common")
    return "--model", bundle, "--false-alarms", "0.999"


def list_incidents(*arguments):
    return run_cli("score", *arguments, "--json").parse_json()["incidents"]


@pytest.mark.parametrize("encapsulation", ENCAPSULATIONS.split())
def test_encapsulated_scan_gives_inner_flows(encapsulation):
    result = read_capture((EXPORTER_DIRECTORY / f"scan-{encapsulation}.pcap").read_bytes())
    assert result.select_rows("src", "dst", "protocol", "dport", "src_packets", "dst_packets") == [
        (ATTACKER, VICTIM, 6, port, 1, 1) for port in range(1, 21)
    ]


def test_mirrored_scan_is_detected_and_its_filter_selects_it():
    path = INPUT_DIRECTORY / "tables" / "mirror-tunnel-one-flow" / "mirror.pcap"
    (file,) = run_cli("inspect", path, "--json").parse_json()["files"]
    assert file["rows"] == 100
    assert "100 in VXLAN" in file["notes"][0]
    (incident,) = list_incidents(path)
    assert (incident["kind"], incident["sources"]) == ("port scan", ["203.0.113.7"])
    assert len(list_frame_numbers(path, incident["filter"])) == 100


def test_filter_of_mirrored_udp_scan_ignores_port_of_tunnel(tmp_path):
    probes = [build_ip(build_udp(40000, port), ATTACKER, VICTIM) for port in range(1, 9000, 100)]
    session = build_ip(build_tcp(payload_bytes=9), ATTACKER, VICTIM)
    path = write_input_file(tmp_path, build_pcap(map(build_vxlan, [*probes, session])))
    (incident,) = list_incidents(path)
    assert list_frame_numbers(path, incident["filter"]) == list(range(1, len(probes) + 1))


def test_syn_ack_scan_has_scanner_as_source(alert_options):
    for options in ((), alert_options):
        (incident,) = list_incidents(EXPORTER_DIRECTORY / "synack-scan.pcap", *options)
        assert incident["kind"] == "port scan"
        assert (incident["sources"], incident["targets"]) == ([ATTACKER], [VICTIM])
        assert "40 TCP ports" in incident["description"]


def build_reply(port, client_port, flags, client=ATTACKER):
    return build_ip(build_tcp(port, client_port, flags), VICTIM, client)


@pytest.mark.parametrize(
    ("kind", "packets"),
    [
        ("port scan", [build_reply(port, 40000, RST | ACK) for port in range(1, 65536, 97)]),
        ("port scan", [build_reply(port, 40000, RST) for port in range(1, 200)]),
        *(
            ("flood", [build_reply(port, 2000 + 97 * index, flags) for index in range(600)])
            for port, flags in ((80, SYN | ACK), (25565, SYN | ACK), (9999, RST | ACK))
        ),
        (
            "flood",
            [
                build_ip(build_tcp(2000 + 97 * index, 80, SYN | ACK), ATTACKER, VICTIM)
                for index in range(600)
            ],
        ),
    ],
    ids=["refusals", "resets", "web replies", "game replies", "closed port", "SYN-ACK flood"],
)
def test_attack_without_syn_has_attacker_as_source(kind, packets, tmp_path):
    (incident,) = list_incidents(write_input_file(tmp_path, build_pcap(packets)))
    assert (incident["kind"], incident["sources"]) == (kind, [ATTACKER])
    assert incident["targets"] == [VICTIM]


def test_session_with_missed_syn_keeps_its_client():
    packets = [
        build_reply(49155, 1025, SYN | ACK),
        build_ip(build_tcp(1025, 49155, payload_bytes=10), ATTACKER, VICTIM),
    ]
    assert read_capture(build_pcap(packets)).select_rows("src", "dport") == [(ATTACKER, 49155)]


@pytest.mark.parametrize(
    ("name", "packet_count"), [("fragments", 2), ("first-fragments", 5), ("later-fragments", 5)]
)
def test_filter_selects_fragments(name, packet_count, alert_options):
    path = EXPORTER_DIRECTORY / f"{name}.pcap"
    (incident,) = list_incidents(path, *alert_options)
    assert len(list_frame_numbers(path, incident["filter"])) == packet_count
    assert ("fragments" in incident["description"]) == (name == "later-fragments")


def test_filter_selects_ipv6_and_icmp_fragments(alert_options, tmp_path):
    packets = [
        *build_fragments(build_udp(payload_bytes=300), 104, "2001:db8::1", "2001:db8::2"),
        *build_fragments((1, b"\x08" + bytes(300)), 104, ATTACKER, VICTIM),
    ]
    path = write_input_file(tmp_path, build_pcap(packets))
    incidents = list_incidents(path, *alert_options)
    numbers = sorted(list_frame_numbers(path, incident["filter"]) for incident in incidents)
    assert numbers == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("block_bytes", [50, 1 << 20])
def test_zero_tail_gives_note_and_no_packets(block_bytes):
    data = (INPUT_DIRECTORY / "files" / "zero_tail.pcap").read_bytes()
    result = read_capture(data, block_bytes=block_bytes)
    assert result.tallies == {"packets": 1, "packets in flows": 1}
    (note,) = result.notes
    assert "ends in 4,096 zero bytes after frame 1" in note
