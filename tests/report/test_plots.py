"""The plot of each kind of incident, and the bounded data behind it."""

import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import idskit
from idskit.alerts.incidents.profile import BUCKET_COUNT, build_profiles
from idskit.alerts.incidents.row_sample import SAMPLE_SIZE
from idskit.analysis import partitioning
from idskit.report.incidents.plots import build_plot
from tests.report.support import (
    CONTEXT,
    SERVER,
    add_beacon,
    add_port_scan,
    score_to_text_and_html,
)
from tests.support import write_input_file
from tests.traffic import ATTACKS, Traffic

TITLES_BY_KIND = {
    "beacon": "Time since the previous call",
    "port scan": "Destination port",
    "host sweep": "Target of each flow",
    "password guessing": "Size of each flow",
    "flood": "Flows per",
    "dns tunnel": "Characters in each queried name",
    "icmp tunnel": "Cumulative bytes",
    "generated domains": "Records per",
    "upload": "Cumulative bytes",
    "long connection": "Each flow, from its start",
}


def plot_first_lead(traffic, directory):
    return build_plot(idskit.score(traffic.write_logs(directory)).report.leads[0])


def test_beacon_plot_has_its_intervals(tmp_path):
    traffic = Traffic()
    add_beacon(traffic)
    assert plot_first_lead(traffic, tmp_path).values == pytest.approx([60] * 119)


def test_beacon_inside_one_connection_plots_its_requests(tmp_path):
    traffic = Traffic()
    connection = traffic.add_connection(
        CONTEXT.start, CONTEXT.client, SERVER, 80, 30_000, 20_000, duration=3000
    )
    for index in range(100):
        request = connection | {"ts": CONTEXT.start + 30 * index}
        traffic.add_record("http", request, method="GET", host=SERVER, uri="/", trans_depth=index)
    report = idskit.score(traffic.write_logs(tmp_path), analyzers="session-beacon").report
    assert build_plot(report.incidents[0]).values == pytest.approx([30] * 99)


def test_scan_plot_is_a_sample_of_its_ports_over_time(tmp_path):
    traffic = Traffic()
    add_port_scan(traffic, CONTEXT.client, CONTEXT.server, 2000)
    plot = plot_first_lead(traffic, tmp_path)
    assert len(set(plot.values)) == SAMPLE_SIZE
    assert plot.values == pytest.approx(plot.starts - CONTEXT.start)
    assert np.histogram(plot.values, 4, (0, 2000))[0].min() > 60
    assert plot.note == "From a random sample: 400 of 2,000."


def test_flood_plot_has_exact_rates_in_any_number_of_partitions(tmp_path, monkeypatch):
    traffic = Traffic()
    for index in range(3000):  # 100 a second for 10 s, then 200 a second
        offset = index / 100 if index < 1000 else 5 + index / 200
        source = f"198.51.{index // 250}.{index % 250 + 1}"
        traffic.add_probe(CONTEXT.start + offset + 0.001, source, CONTEXT.server, 80)
    for max_row_count in (partitioning.MAX_PARTITION_ROWS, 1000):
        monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", max_row_count)
        plot = plot_first_lead(traffic, tmp_path)
        assert plot.title == "Flows per 500 ms"
        assert plot.values[1:-1].tolist() == [50] * 20 + [100] * 20


def test_every_kind_has_its_own_plot_and_advice(tmp_path):
    remaining = dict(TITLES_BY_KIND)
    for name, scenario in ATTACKS.items():
        traffic = Traffic()
        if scenario(traffic, random.Random(0), CONTEXT).kind in remaining:
            for incident in idskit.score(traffic.write_logs(tmp_path / name)).report.incidents:
                if build_plot(incident).title.startswith(remaining.get(incident.kind, "-")):
                    assert incident.behavior.benign_explanations
                    assert incident.behavior.next_steps
                    del remaining[incident.kind]
    assert remaining == {}


def test_evidence_without_timestamps_has_no_plot_or_timeline(tmp_path):
    header = (
        "IPV4_SRC_ADDR,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS\n"
    )
    rows = "".join(f"10.0.0.1,10.0.0.2,{port},6,44,1,0,0\n" for port in range(1, 41))
    for output in score_to_text_and_html(tmp_path, write_input_file(tmp_path, header + rows)):
        assert "10.0.0.1 tried 40 TCP ports on 10.0.0.2 (#1)." in output
        assert "Timeline" not in output
        assert "Destination port" not in output


@given(
    seed=st.integers(0, 999),
    row_count=st.integers(2, 1500),
    span=st.sampled_from([0, 0.05, 90, 1e5, 1e9]),
    part_count=st.integers(2, 4),
)
def test_merged_profile_equals_the_profile_of_all_rows(seed, row_count, span, part_count):
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.uniform(-span / 2, span, row_count))
    rows = pl.DataFrame({"seconds": seconds}).with_columns(
        pl.when(pl.row_index() > 0).then("seconds"),
        key=pl.row_index().hash(),
        src=pl.lit("a"),
        dst=pl.lit("b"),
        bytes=3.0,
    )
    (expected,) = build_profiles(rows, np.zeros(row_count, int), 1)
    merged, *others = build_profiles(
        rows, np.sort(rng.integers(0, part_count, row_count)), part_count
    )
    for other in others:
        merged.merge_profile(other)
    assert merged.sample.keys.tolist() == sorted(rows["key"])[:SAMPLE_SIZE]
    assert merged.bucket_milliseconds == expected.bucket_milliseconds
    assert merged.buckets.tolist() == expected.buckets.tolist()
    assert np.ptp(merged.buckets) < BUCKET_COUNT
    assert merged.row_counts.tolist() == expected.row_counts.tolist()
    assert merged.byte_counts.sum() == 3 * (row_count - 1)
