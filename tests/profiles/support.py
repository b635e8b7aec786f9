"""A generated capture with benign sessions and a port scan, and its label rules."""

import random

from tests.loaders.pcap.captures import (
    ACK,
    FIN,
    RST,
    SYN,
    build_ethernet,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
)

BUILDS = ("cicids2017", "cse-cic-ids2018", "v4", "corrected")
SCANNER, TARGET = "10.0.0.66", "10.0.0.2"
LABEL_RULES = f"from {SCANNER} as scan\nremaining as benign\n"
SESSION_COUNT, PROBE_COUNT = 240, 120
MIN_FRAME_BYTES = 60


def build_office_capture(seed=0):
    """Return a pcap file of padded Ethernet frames. Every third session is a DNS query."""
    generator, packets = random.Random(seed), []

    def add_exchange(time, client, client_port, server_port, segments):
        for is_from_client, flags, size in segments:
            hosts, ports = (client, TARGET), (client_port, server_port)
            if not is_from_client:
                hosts, ports = hosts[::-1], ports[::-1]
            transport = build_tcp(*ports, flags, size) if flags else build_udp(*ports, size)
            frame = build_ethernet(build_ip(transport, *hosts))
            packets.append((time, frame.ljust(MIN_FRAME_BYTES, b"\0")))
            time += generator.uniform(0.001, 0.02)

    for index in range(SESSION_COUNT):
        request, response = generator.randint(30, 300), generator.randint(60, 1400)
        exchange = [(True, 0, request), (False, 0, response)]
        if index % 3:
            exchange = [(True, SYN, 0), (False, SYN | ACK, 0), (True, ACK, request)]
            exchange += [(False, ACK, response), (False, FIN | ACK, 0)]
        client, port = f"10.0.0.{10 + index % 20}", 443 if index % 3 else 53
        add_exchange(generator.uniform(0, 100), client, 40_000 + index, port, exchange)
    for index in range(PROBE_COUNT):
        probe = [(True, SYN, 0), (False, RST | ACK, 0)]
        add_exchange(50 + index / 20, SCANNER, 50_000, 1 + index, probe)
    # Both rates of a flow that lasts 0 s are infinite, or NaN without payload.
    for transport in (build_tcp(45_000, 443, ACK), build_udp(45_001, 53, 40)):
        packets += [(101, build_ethernet(build_ip(transport, "10.0.0.9", TARGET)))] * 2
    return build_pcap(sorted(packets, key=lambda packet: packet[0]), link_type=1)
