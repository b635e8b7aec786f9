import random

import polars as pl
import pytest

from idskit.flows.enrichment import biflow
from tests.support import read_flows, write_input_file

HEADER = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"


def format_record(second, source, destination, packets, duration=1):
    (src, sport), (dst, dport) = source, destination
    time = f"2024-01-01 00:{second // 60:02}:{second % 60:02}.000"
    return f"{time},{duration},6,{src},{sport},{dst},{dport},{packets},{packets * 50},1\n"


CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 80)
FIELDS = ("src", "dport", "src_packets", "dst_packets", "dst_ip_bytes", "duration")


@pytest.mark.parametrize("reply_second", [0, 2])
def test_both_records_contain_the_merged_biflow(tmp_path, reply_second):
    text = (
        HEADER
        + format_record(reply_second, SERVER, CLIENT, 7, 3)
        + format_record(0, CLIENT, SERVER, 5)
    )
    frame, _ = read_flows(write_input_file(tmp_path, text), "common")
    assert frame.select(FIELDS).rows() == [("10.0.0.1", 80, 5, 7, 350, reply_second + 3)] * 2
    assert frame[biflow.IS_REPLY_COLUMN].to_list() == [True, False]


def test_reverse_record_after_max_gap_is_not_merged(tmp_path):
    text = HEADER + format_record(0, CLIENT, SERVER, 5) + format_record(600, SERVER, CLIENT, 7)
    frame, _ = read_flows(write_input_file(tmp_path, text), "common")
    assert frame.select("src_packets", "dst_packets").rows() == [(5, 0), (0, 7)]


@pytest.mark.parametrize("seed", range(4))
def test_merging_preserves_packet_count_at_any_block_size(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(biflow, "WINDOW_ROWS", 40)
    rng = random.Random(seed)
    lines, packets = [], 0
    for second in range(400):
        endpoints = rng.sample([("10.0.0.1", rng.randrange(1025, 1035)), SERVER], 2)
        packet_count = rng.randrange(1, 9)
        is_malformed = rng.random() < 0.03
        lines.append(
            "malformed\n" if is_malformed else format_record(second, *endpoints, packet_count)
        )
        packets += 0 if is_malformed else packet_count
    path = write_input_file(tmp_path, HEADER + "".join(lines))

    frame, stats = read_flows(path, "common")
    flows = frame.filter(~pl.col(biflow.IS_REPLY_COLUMN))
    assert len(flows) < 0.8 * len(frame)
    assert (flows["src_packets"] + flows["dst_packets"]).sum() == packets
    assert stats.rows + stats.skipped == 400
    assert frame["#row"].is_sorted()
    assert read_flows(path, "common", block_bytes=500)[0].equals(frame)


def test_flow_exported_twice_yields_two_biflows(tmp_path):
    text = HEADER + (format_record(0, CLIENT, SERVER, 5) + format_record(1, SERVER, CLIENT, 7)) * 2
    assert (
        read_flows(write_input_file(tmp_path, text), "common")[0]["dst_packets"].to_list()
        == [7] * 4
    )
