"""Compare the flow meter with tshark's decoded packets and with Zeek's flows."""

import shutil
import subprocess
from collections import Counter
from decimal import Decimal

import polars as pl
import pytest

from tests.loaders.pcap.captures import build_mixed_pcapng, read_capture

CAPTURE_PATHS = [
    "one-capture/test7/test7.pcap", "one-capture/wikipedia/wikipedia.pcap", "pcap/http_ipv6.pcap",
    "pcap/icmp-ping.pcap", "pcap/nmap-version-scan.pcap", "pcap/raw.pcap", "pcap/sll2.pcap",
    "pcap/ssh-guess.pcap", "pcap/synscan.pcap", "pcap/vlan-mpls.pcap", "pcap/vlan.pcapng",
]  # fmt: skip
TSHARK_FIELDS = [
    "frame.number", "frame.time_epoch", "frame.protocols", "ip.src", "ip.dst", "ip.len", "ipv6.src",
    "ipv6.dst", "ipv6.plen", "tcp.srcport", "tcp.dstport", "tcp.len", "udp.srcport", "udp.dstport",
    "udp.length",
]  # fmt: skip


def run_tshark(path):
    if not shutil.which("tshark"):
        pytest.skip("tshark is not installed")
    field_options = [f"-e{field}" for field in TSHARK_FIELDS]
    command = ["tshark", "-n", "-r", path, "-Tfields", "-Eoccurrence=f", *field_options]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [dict(zip(TSHARK_FIELDS, line.split("\t"), strict=True)) for line in lines]


def to_microseconds(seconds):
    return int(Decimal(seconds) * 10**6)


def sum_packet_counters(packets):
    totals = Counter()
    for packet in packets:
        layer = "ip" if packet["ip.src"] else "ipv6"
        if not packet[f"{layer}.src"]:
            continue
        ports, payload_bytes = (0, 0), 0
        if "icmp" not in packet["frame.protocols"]:  # ICMP errors embed another packet's header
            transport = "tcp" if packet["tcp.srcport"] else "udp"
            ports = (int(packet[f"{transport}.{endpoint}port"] or 0) for endpoint in ("src", "dst"))
            payload_bytes = int(packet["tcp.len"] or int(packet["udp.length"] or 8) - 8)
        key = (packet[f"{layer}.src"], packet[f"{layer}.dst"], *ports)
        totals[*key, "packets"] += 1
        totals[*key, "ip_bytes"] += int(packet["ip.len"] or int(packet["ipv6.plen"]) + 40)
        totals[*key, "payload_bytes"] += payload_bytes
    return +totals


def sum_flow_counters(flows):
    totals = Counter()
    for flow in flows.to_dicts():
        counter_names = ["packets", "ip_bytes"] + ["payload_bytes"] * (flow["protocol"] in (6, 17))
        for counter_name in counter_names:
            src, dst, sport, dport = (flow[name] for name in ("src", "dst", "sport", "dport"))
            totals[src, dst, sport, dport, counter_name] += flow[f"src_{counter_name}"]
            totals[dst, src, dport, sport, counter_name] += flow[f"dst_{counter_name}"]
    return +totals


@pytest.mark.parametrize("name", CAPTURE_PATHS)
def test_real_capture_counters_match_tshark(real_data_directory, name):
    packets = run_tshark(real_data_directory / name)
    result = read_capture((real_data_directory / name).read_bytes())
    assert result.tallies["packets"] == len(packets)
    assert sum_flow_counters(result.flows) == sum_packet_counters(packets)
    for frame_number, start in result.select_rows("id", pl.col("start").dt.epoch("us")):
        assert start == to_microseconds(packets[int(frame_number) - 1]["frame.time_epoch"])
    assert result.notes == []


def test_pcapng_frame_numbers_and_timestamps_match_tshark(tmp_path):
    path = tmp_path / "varied.pcapng"
    path.write_bytes(build_mixed_pcapng())
    packets = [packet for packet in run_tshark(path) if packet["udp.srcport"]]
    result = read_capture(path.read_bytes())
    assert result.select_rows("id", "sport") == [
        (packet["frame.number"], int(packet["udp.srcport"])) for packet in packets
    ]
    timestamps = [to_microseconds(packet["frame.time_epoch"]) for packet in packets[:3]]
    assert result.flows["start"].dt.epoch("us").to_list()[:3] == timestamps


def read_zeek_flows(path):
    lines = path.read_text().splitlines()
    for row in (line.split("\t") for line in lines if line[0] != "#"):
        ports = (0, 0) if row[6] == "icmp" else (int(row[3]), int(row[5]))
        yield to_microseconds(row[0]), row[2], row[4], *ports, *map(int, row[16:20])


def compare_with_zeek(data_directory, capture_path, log_path):
    """Return Zeek's flow count, the flows that only the meter has, and those only Zeek has."""
    zeek_flows = set(read_zeek_flows(data_directory / "one-capture" / log_path))
    result = read_capture((data_directory / "one-capture" / capture_path).read_bytes())
    start = pl.col("start").dt.epoch("us")
    counter_columns = ("src_packets", "src_ip_bytes", "dst_packets", "dst_ip_bytes")
    metered_flows = set(result.select_rows(start, "src", "dst", "sport", "dport", *counter_columns))
    return len(zeek_flows), sorted(metered_flows - zeek_flows), sorted(zeek_flows - metered_flows)


def test_flows_match_zeek_except_igmp_and_one_mdns_gap(real_data_directory):
    zeek_flow_count, meter_only, zeek_only = compare_with_zeek(
        real_data_directory, "test7/test7.pcap", "test7/conn.log.labeled"
    )
    assert zeek_flow_count == 374
    # This Zeek version does not log IGMP. It checks the DNS idle timeout on a timer, so it splits
    # the flows of three senders at a gap of 9.02 seconds.
    assert [flow[2] for flow in meter_only[3:]] == ["224.0.0.22"] * 3
    assert [flow[4] for flow in meter_only[:3] + zeek_only] == [5353] * 9
    assert sum(flow[6] for flow in meter_only[:3]) == sum(flow[6] for flow in zeek_only)


def test_flows_match_zeek_except_unmatched_syn_ack(real_data_directory):
    zeek_flow_count, (meter_only,), (zeek_only,) = compare_with_zeek(
        real_data_directory, "wikipedia/wikipedia.pcap", "wikipedia/conn.v3.2.renamed.log"
    )
    assert zeek_flow_count == 34
    # This Zeek log has the web server as the originator.
    assert (zeek_only[3:], meter_only[3:]) == ((80, 6705, 1, 48, 0, 0), (6705, 80, 0, 0, 1, 48))
