"""Compare the CICFlowMeter profile with the Java builds' output and with a per-packet reference."""

import gzip
import math
import random
import re
from functools import cache

import polars as pl
import pytest

from idskit.sdk.loaders import Profile, ReadOptions
from idskit_loaders.cicflowmeter import CicLoader
from idskit_loaders.pcap import meter
from idskit_loaders.pcap.profiles.cicflowmeter import rules
from tests.loaders.pcap import cic_reference
from tests.loaders.pcap.captures import (
    ACK,
    CLIENT_IPV4,
    CLIENT_IPV6,
    FIN,
    RST,
    SERVER_IPV4,
    SERVER_IPV6,
    START_TIMESTAMP,
    SYN,
    build_ethernet,
    build_icmp,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    create_source,
)
from tests.loaders.pcap.conversations import (
    SECOND,
    assert_equal_columns,
    build_capture,
    generate_traffic,
    read_profile,
)

LETTER_BY_BUILD = {"cicids2017": "A", "cse-cic-ids2018": "B", "v4": "D", "corrected": "E"}
parametrize_builds = pytest.mark.parametrize("build", LETTER_BY_BUILD)
UDP_FRAME = build_ethernet(build_ip(build_udp()))
ORACLE_ORDER = ["Flow ID", "Source IP", "Flow Duration", "Total Fwd Packets"]


def read_build(data, build, **options):
    return read_profile(data, Profile("cicflowmeter", build), **options)


def assert_matches_reference(frames, build, expected=None):
    if expected is None:
        expected = pl.DataFrame(cic_reference.meter_frames(frames, build), infer_schema_length=None)
    table, flows = read_build(build_capture(frames), build)
    names = [column.name for column in table.columns]
    assert {"frame", *names} == set(expected.columns)
    assert flows["#id"].cast(int).to_list() == expected["frame"].to_list()
    assert_equal_columns(flows, expected, names)


@parametrize_builds
@pytest.mark.parametrize("oracle", ["cicids2017-one-flow", "ssh", "wikipedia"])
def test_flows_equal_java_output(real_data_directory, oracle, build):
    directory = real_data_directory / "cicflowmeter-oracles" / oracle
    capture = gzip.decompress((directory / "capture.pcap.gz").read_bytes())
    csv = gzip.decompress((directory / f"build-{LETTER_BY_BUILD[build]}.csv.gz").read_bytes())
    csv_table = CicLoader().open(create_source(csv), ReadOptions())
    names = [column.name for column in csv_table.columns if column.role != "label"]
    expected = pl.concat(batch.frame for batch in csv_table.read(names)).sort(ORACLE_ORDER)

    table, flows = read_build(capture, build)
    flows = flows.sort(ORACLE_ORDER)
    assert [column.name for column in table.columns] == names
    assert not csv_table.ignored_columns
    assert table.meanings.items() >= csv_table.meanings.items()
    # The fork's output has 0 for the connection time, which only its command line computes.
    assert_equal_columns(flows, expected, set(names) - {"Timestamp", "Total Connection Flow Time"})
    time_format = "%F %T%.6f" if build == "corrected" else "%F %I:%M:%S"
    assert (
        flows["Timestamp"]
        .dt.strftime(time_format)
        .equals(expected["Timestamp"].dt.strftime(time_format))
    )


@cache
def get_random_case(build, conversation_count):
    frames = generate_traffic(conversation_count, conversation_count, max_delay=8 * SECOND)
    return frames, pl.DataFrame(cic_reference.meter_frames(frames, build), infer_schema_length=None)


@parametrize_builds
@pytest.mark.parametrize(
    ("conversation_count", "batch_size"), [(400, 1 << 17), (400, 400), (40, 25), (8, 2)]
)
def test_random_conversations_equal_reference(monkeypatch, build, conversation_count, batch_size):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", batch_size)
    frames, expected = get_random_case(build, conversation_count)
    assert_matches_reference(frames, build, expected)


@parametrize_builds
def test_random_conversations_vary_every_column_that_the_build_measures(build):
    expected = get_random_case(build, 400)[1]
    constant_names = {column.name for column in expected if column.n_unique() == 1}
    unmeasured_patterns = {"v4": "Fwd Avg|Bwd (PSH|URG)", "corrected": "^$"}
    pattern = unmeasured_patterns.get(build, "(Fwd|Bwd) Avg|Bwd (PSH|URG)")
    assert constant_names == {name for name in expected.columns if re.match(pattern, name)}


@parametrize_builds
def test_clock_jumps_within_a_batch_equal_reference(build):
    assert_matches_reference(generate_traffic(1, 100, max_delay=500 * SECOND), build)


@parametrize_builds
def test_snap_length_shortens_lengths_with_a_note(build):
    frames = generate_traffic(2, 30, max_delay=0)
    table, flows = read_build(build_capture(frames, snap_length=96), build)
    rows = cic_reference.meter_frames([(time, frame[:96]) for time, frame in frames], build)
    assert_equal_columns(flows, pl.DataFrame(rows), ["Total Length of Fwd Packets"])
    assert any("snap length truncated" in note for note in table.notes)


def test_one_key_with_thousands_of_flows_equals_reference():
    segments = [build_tcp(flags=flags) for flags in (SYN, ACK, RST, FIN)] * 1000
    frames = [
        (START_TIMESTAMP * SECOND + index * 7 * SECOND, build_ethernet(build_ip(segment)))
        for index, segment in enumerate(segments)
    ]
    assert_matches_reference(frames, "v4")


def test_deviation_of_regular_intervals_is_exact():
    times = [index * 20 * SECOND + index % 2 for index in range(5)]
    frames = [(START_TIMESTAMP * SECOND + time, UDP_FRAME) for time in times]
    flows = read_build(build_capture(frames), "v4")[1]
    assert flows["Flow IAT Std"].item() == pytest.approx(math.sqrt(4 / 3), rel=1e-12)


@pytest.mark.parametrize(
    ("build", "protocol", "length"),
    [("cicids2017", 0, 6), ("cse-cic-ids2018", 0, 0), ("v4", 0, 0), ("corrected", 1, 0)],
)
def test_common_fields_describe_the_real_packets(build, protocol, length):
    packets = [build_ip(build_icmp(8)), build_ip(build_icmp(0), SERVER_IPV4, CLIENT_IPV4)]
    packets += [build_ip(build_tcp(flags=SYN))] * 2
    frames = [build_ethernet(packet).ljust(60, b"\0") for packet in packets]
    data = build_pcap(frames, link_type=1)
    flows = read_build(data, build)[1]
    assert flows.select("Protocol", "Max Packet Length").rows() == [(protocol, 0), (6, length)]
    assert flows.select("^#.*$").equals(read_profile(data, None)[1].select("^#.*$"))


def test_excluded_packets_are_counted_and_noted():
    mpls_label, packet = b"\0\1\1\x40", build_ip(build_udp())
    frames = [
        *[build_ethernet(build_ip(build_udp(), CLIENT_IPV6, SERVER_IPV6))] * 2,
        *[build_ethernet(mpls_label + packet, ether_type=0x8847)] * 2,
        build_ethernet(build_ip(build_tcp(flags=SYN))),
    ]
    table, flows = read_build(build_pcap(frames, link_type=1), "cicids2017")
    assert flows.is_empty()
    assert table.tallies == {
        "packets": 5,
        "packets in flows": 0,
        "packets of IPv6 or another protocol that the profile omits": 4,
        "packets in one-packet flows, which the build drops": 1,
    }
    assert [note.split(",")[0] for note in table.notes] == [
        "Skipped 4 packets that CICFlowMeter cannot read: IPv6",
        "Dropped the flows of one packet (1)",
    ]


@parametrize_builds
def test_other_link_types_and_empty_captures_are_read(build):
    assert len(read_build(build_pcap([build_ip(build_udp())] * 2, link_type=101), build)[1]) == 1
    assert read_build(build_pcap([]), build)[1].is_empty()


def test_application_records_do_not_depend_on_the_profile():
    request = 6, build_tcp()[1] + b"GET / HTTP/1.1\r\nHost: example.org\r\n\r\n"
    data = build_pcap([build_ip(request, CLIENT_IPV6, SERVER_IPV6)])
    records = {}
    read_build(data, "v4", record_sink=records.__setitem__)
    assert records["http"]["host"].to_list() == ["example.org"]


@pytest.mark.parametrize(("key_limit", "expected_source"), [(1000, CLIENT_IPV4), (10, SERVER_IPV4)])
def test_timed_out_flows_leave_the_table_and_keep_their_direction_up_to_a_limit(
    monkeypatch, key_limit, expected_source
):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 20)
    monkeypatch.setattr(meter, "MAX_OPEN_FLOWS", 15)
    monkeypatch.setattr(rules, "MAX_EXPIRED_KEYS", key_limit)
    packets = [build_ip(build_udp(port)) for port in range(100) for _ in range(2)]
    packets += [build_ip(build_udp(9999, 0), SERVER_IPV4, CLIENT_IPV4)] * 2
    data = build_pcap([(index * 30, packet) for index, packet in enumerate(packets)])
    table, flows = read_build(data, "v4")
    assert (len(flows), table.notes) == (101, [])  # no flow was evicted
    assert flows["Source IP"][-1] == expected_source


def test_least_recently_active_flows_are_evicted(monkeypatch):
    monkeypatch.setattr(meter, "PACKETS_PER_BATCH", 8)
    monkeypatch.setattr(meter, "MAX_OPEN_FLOWS", 3)
    ports = [port for other_port in range(1, 21) for port in (other_port, 0)]
    table, flows = read_build(build_pcap([build_ip(build_udp(p)) for p in ports]), "corrected")
    assert flows.filter(pl.col("Source Port") == 0)["Total Fwd Packets"].to_list() == [20]
    assert len(flows) == 21
    assert "evicted" in table.notes[0]


@parametrize_builds
def test_corrupted_packets_are_all_accounted_for(build):
    rng, frames = random.Random(0), []
    for time, frame in generate_traffic(3, 150, max_delay=0):
        corrupted = bytearray(frame)
        for _ in range(3):
            corrupted[rng.randrange(12, 60)] = rng.choice((0, 1, 4, 6, 0x4F, 255))
        frames.append((time, bytes(corrupted[: rng.choice((rng.randrange(70), None))])))
    table, flows = read_build(build_capture(frames), build)
    assert table.tallies["packets"] == len(frames)
    assert flows["Min Packet Length"].min() == 0
