"""Fuzz the flow meter: python -m fuzz.meter -max_total_time=60 -rss_limit_mb=2000

Every input must raise IdskitError, or give flows that count each metered packet exactly once.
"""

from contextlib import suppress
from pathlib import Path

import atheris

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit_loaders"]):
    from idskit.contracts.errors import IdskitError
    from tests.loaders.pcap.captures import (
        CLIENT_IPV4,
        CLIENT_IPV6,
        COLUMN_NAMES,
        RST,
        SERVER_IPV4,
        SERVER_IPV6,
        SYN,
        build_ethernet,
        build_extension_header,
        build_fragments,
        build_icmp,
        build_ip,
        build_mixed_pcapng,
        build_pcap,
        build_tcp,
        build_udp,
        read_capture,
    )

SEED_PACKETS = [
    build_ip(build_tcp(flags=SYN), option_bytes=4),
    build_ip(build_tcp(80, 40000, flags=RST), SERVER_IPV4, CLIENT_IPV4),
    build_ip(build_extension_header(0, build_icmp(128, protocol=58)), CLIENT_IPV6, SERVER_IPV6),
    *build_fragments(build_udp(payload_bytes=20), 16),
    *build_fragments(build_udp(payload_bytes=20), 16, CLIENT_IPV6, SERVER_IPV6),
]
SEED_CAPTURES = (
    build_pcap(SEED_PACKETS),
    build_pcap([build_ethernet(packet, tags=b"\x81\0\0\1") for packet in SEED_PACKETS], 1, ">"),
    build_pcap(
        [build_ethernet(b"\0\0\1\x40" + SEED_PACKETS[0], ether_type=0x8847)], 1, magic=0xA1B23C4D
    ),
    build_pcap([bytes(14) + b"\x08\0" + SEED_PACKETS[0]], 113),
    build_mixed_pcapng(),
)


def fuzz_meter(data: bytes, _: Path) -> None:
    """Meter `data` as a capture, and check the packet total and that no counter is negative."""
    with suppress(IdskitError):
        result = read_capture(data, block_bytes=100 if len(data) % 2 else 1 << 20)
        packet_counts = result.select_rows("src_packets", "dst_packets")
        assert sum(map(sum, packet_counts)) == result.tallies["packets in flows"]
        assert all(min(row) >= 0 for row in result.select_rows(*COLUMN_NAMES[7:]))


if __name__ == "__main__":
    run_fuzzer(fuzz_meter, SEED_CAPTURES)
