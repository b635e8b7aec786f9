"""Seeded random traffic that reaches the rules of the meter's profiles, and helpers to read it."""

import random
import struct

import numpy as np
import polars as pl

from idskit.sdk.loaders import ReadOptions
from idskit_loaders.pcap import PcapLoader
from tests.loaders.pcap.captures import (
    ACK,
    CLIENT_IPV6,
    FIN,
    RST,
    SERVER_IPV6,
    START_TIMESTAMP,
    SYN,
    build_ethernet,
    build_fragments,
    build_icmp,
    build_ip,
    build_pcap,
    build_udp,
    create_source,
)

SECOND = 1_000_000
PSH = 8
HOSTS = ("10.0.0.9", "10.0.0.2", "192.168.1.7", "10.200.0.1")
# In microseconds, on both sides of each threshold.
SHORT_GAPS = (0, 0, 1, 40, 900, 250_000)
LONG_GAPS = (
    *(seconds * SECOND + excess for seconds in (1, 5, 60, 120) for excess in (0, 1)),
    *(seconds * SECOND for seconds in (2, 30, 400)),
)
CLOSING_FLAGS = (FIN | ACK, FIN | ACK, FIN | ACK, FIN, RST, RST | ACK, FIN | RST, SYN, SYN | ACK)


def build_segment(rng, ports, flag_probability, payload_bytes):
    flags = rng.choice((ACK, ACK | PSH))
    if rng.random() < flag_probability:
        flags = rng.choice((*CLOSING_FLAGS, rng.randrange(256)))
    option_bytes, window = rng.choice((0, 0, 12)), rng.choice((0, 512, 65535))
    numbers = rng.choice((1, 2, 2**32 - 1)), rng.choice((1, 7))
    header = struct.pack("!HHIIBBH4x", *ports, *numbers, 80 + 4 * option_bytes, flags, window)
    return 6, header + bytes(option_bytes + payload_bytes)


def generate_conversation(rng):
    """Yield the (microseconds, frame) pairs of two endpoints, in which their key is reused."""
    hosts, ports = rng.choices(HOSTS, k=2), [rng.randrange(1024, 1100), rng.choice((53, 80))]
    kind = rng.choice(("tcp", "tcp", "tcp", "tcp", "udp", "udp", "icmp", "other"))
    flag_probability, gap_probability, turn_probability = rng.choices((0.03, 0.2, 0.6), k=3)
    time = rng.randrange(600 * SECOND)
    for _ in range(rng.choice((1, 2, 8, 25, 60))):
        if rng.random() < turn_probability:
            hosts, ports = hosts[::-1], ports[::-1]
        payload_bytes = rng.choice((0, 1, 30, 30, 300, 1500))
        datagram = build_udp(*ports, payload_bytes)
        transport = build_segment(rng, ports, flag_probability, payload_bytes)
        if kind == "udp":
            transport = datagram
        elif kind == "icmp":
            transport = build_icmp(rng.choice((0, 8, 11, 255)), rng.choice((0, 0, 1, 128)))
        elif kind == "other":
            quote = build_ip(rng.choice((datagram, transport)), *hosts[::-1])
            error = bytes([rng.choice((3, 11, 12)), 3]) + bytes(6) + quote[: rng.choice((28, 70))]
            opaque = rng.choice((2, 50, 89, 103, 112, 132)), datagram[1] + bytes(4)
            transport = rng.choice(((1, error), (4, build_ip(transport)), opaque))
        for frame in generate_frames(rng, transport, hosts):
            yield time, frame
        time += rng.choice(LONG_GAPS if rng.random() < gap_probability else SHORT_GAPS)


def generate_frames(rng, transport, hosts):
    """Yield the padded Ethernet frames of one datagram, which is sometimes an unusual one."""
    packets = [build_ip(transport, *hosts)]
    match rng.randrange(60):
        case 0 if transport[0] in (6, 17) and len(transport[1]) < 100:
            packets = build_fragments(transport, rng.choice((8, 24)), *hosts)
        case 1:
            packets = [build_ip(transport, *hosts, length=0)]
        case 2:
            packets = [build_ip(transport, *hosts, option_bytes=4)]
        case 3:
            packets = [build_ip(build_udp(), CLIENT_IPV6, SERVER_IPV6)]
    tags = b"\x81\0\0\1" * (rng.random() < 0.05)
    for packet in packets:
        yield build_ethernet(packet, tags=tags).ljust(60, b"\0")


def generate_traffic(seed, conversation_count, max_delay):
    """Return (microseconds, frame) pairs, some of which are up to `max_delay` out of order."""
    rng = random.Random(seed)
    frames = [frame for _ in range(conversation_count) for frame in generate_conversation(rng)]
    frames.sort(key=lambda frame: frame[0] + rng.randint(0, max_delay) * (rng.random() < 0.1))
    return [(START_TIMESTAMP * SECOND + time, frame) for time, frame in frames]


def build_capture(frames, **options):
    """Return an Ethernet capture of (microseconds since 1970, frame) pairs."""
    pairs = [((time - START_TIMESTAMP * SECOND) / SECOND, frame) for time, frame in frames]
    return build_pcap(pairs, link_type=1, **options)


def read_profile(data, profile, **options):
    """Return the capture's table, and its native columns and common fields by first frame.

    A common field's name has the prefix "#".
    """
    table = PcapLoader().open(create_source(data), ReadOptions(profile=profile, **options))
    fields = {f"#{name}": conversion.value for name, conversion in table.common.items()}
    names = [column.name for column in table.columns] if profile else []
    input_names = [name for field in fields.values() for name in field.meta.root_names()]
    frames = [batch.frame.select(*names, **fields) for batch in table.read(names + input_names)]
    packet_counts = {name: count for name, count in table.tallies.items() if "packets" in name}
    assert packet_counts.pop("packets") == sum(packet_counts.values())
    if not frames:
        return table, pl.DataFrame(schema=[*names, *fields])
    flows = pl.concat(frames).sort(pl.col("#id").cast(int))
    assert (flows["#src_packets"] + flows["#dst_packets"]).sum() == table.tallies[
        "packets in flows"
    ]
    return table, flows


def assert_equal_columns(flows, expected, names):
    """Check that the columns `names` are equal, numbers within a relative error of 1e-9."""
    assert len(flows) == len(expected)
    for name in names:
        if flows[name].dtype == pl.String:
            assert flows[name].to_list() == expected[name].to_list(), name
        else:
            values = flows[name].to_physical(), expected[name].to_physical()
            np.testing.assert_allclose(*values, rtol=1e-9, equal_nan=True, err_msg=name)
