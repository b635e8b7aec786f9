"""Seeded property tests of the application records from captures."""

import random
from unittest.mock import patch

import pytest

from idskit_loaders.pcap.application import extractor, tls
from tests.loaders.pcap.captures import build_pcap, read_capture
from tests.loaders.pcap.payloads import (
    SAMPLE_MESSAGES,
    assert_valid_records,
    build_packet,
    build_segments,
    read_records,
)

SEEDS = range(3)


def generate_packets(seed, message_count):
    """Return interleaved packets of valid, corrupted and random messages."""
    generator = random.Random(seed)
    packets = []
    for index in range(message_count):
        message, options = generator.choice(SAMPLE_MESSAGES)
        payload = bytearray(message)
        for _ in range(generator.choice([0, 0, 1, 3, len(payload)])):
            value = generator.choice([0, 0xC0, 0xFF, generator.randrange(256)])
            payload[generator.randrange(len(payload))] = value
        hosts = generator.choice(
            [(f"10.0.0.{index % 20}", "10.1.0.1"), (f"2001:db8::{index % 20}", "2001:db8:1::1")]
        )
        segment_bytes = generator.choice([generator.randrange(1, 100), 1400])
        seq = generator.getrandbits(32)
        segments = build_segments(bytes(payload), segment_bytes, seq=seq, hosts=hosts, **options)
        positions = sorted(index + generator.uniform(0, 9) for _ in segments)
        packets += zip(positions, segments, strict=True)
    return sorted(packets)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_payload_gives_valid_records_and_unchanged_flows(seed):
    capture = build_pcap(generate_packets(seed, 2000))
    result = read_records(capture)
    assert_valid_records(result)
    assert all(result.rows[name] for name in extractor.ROWS_PER_BATCH)
    assert result.flows == read_capture(capture).flows.rows()


@pytest.mark.parametrize("seed", SEEDS)
def test_records_are_independent_of_block_size(seed):
    capture = build_pcap(generate_packets(seed, 60))
    with (
        patch.dict(extractor.ROWS_PER_BATCH, dict.fromkeys(extractor.ROWS_PER_BATCH, 11)),
        patch.object(tls, "MAX_OPEN_STREAMS", 3),
    ):
        expected = read_records(capture)
        for block_bytes in (150, 3000):
            actual = read_records(capture, block_bytes=block_bytes)
            assert (actual.rows, actual.tallies) == (expected.rows, expected.tallies)


@pytest.mark.parametrize(("message", "options"), SAMPLE_MESSAGES, ids=range(len(SAMPLE_MESSAGES)))
def test_truncation_gives_no_wrong_name_or_address(message, options):
    packets = [
        build_packet(message[:size], seq=size << 16, **options) for size in range(len(message) + 1)
    ]
    result = read_records(build_pcap(packets))
    assert_valid_records(result)
    assert result.dns.height + result.http.height + result.tls.height
    assert set(result.dns["query"]) <= {"a.test"}
    assert set(result.dns["answers"].explode().drop_nulls()) <= {"192.0.2.1", "2001:db8::1"}
    assert set(result.tls["server_name", "is_certificate_invalid"].rows()) <= {
        ("s.test", None),
        (None, False),
    }
    assert set(result.http["status_code"]) <= {None, 200}
    assert all("/a?b".startswith(uri) for uri in result.http["uri"].drop_nulls())
    assert all("h.test".startswith(host) for host in result.http["host"].drop_nulls())


@pytest.mark.parametrize("snap_length", [30, 42, 47, 64, 96, 128])
def test_snap_length_gives_the_names_of_shortened_payloads(snap_length):
    def read_names(capture):
        result = read_records(capture)
        return result.rows["dns"], result.rows["http"], result.rows["tls"]

    packets = [build_packet(message, **options) for message, options in SAMPLE_MESSAGES]
    shortened_packets = []
    for packet, (message, options) in zip(packets, SAMPLE_MESSAGES, strict=True):
        payload_bytes = max(snap_length - (len(packet) - len(message)), 0)
        shortened_packets.append(build_packet(message[:payload_bytes], **options))
    expected = read_names(build_pcap(shortened_packets))
    assert read_names(build_pcap(packets, snap_length=snap_length)) == expected
