"""Fuzz link headers, tunnels and meter profiles: python -m fuzz.packets -max_total_time=60

The first input byte selects the profile, and the rest is a capture. Every input must raise
IdskitError, or give every column of the profile, and let `extract` select every frame.
"""

from contextlib import suppress
from pathlib import Path

import atheris

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit_loaders"]):
    from idskit.contracts.errors import IdskitError
    from idskit.contracts.loader import ReadOptions
    from idskit_loaders.pcap.loader import PcapLoader
    from idskit_loaders.pcap.profiles import PROFILES
    from tests.loaders.pcap.captures import build_ip, build_tcp, create_source
    from tests.loaders.pcap.encapsulations import build_all_frames, build_multi_link_pcapng

ALL_PROFILES = (None, *PROFILES)
TAUTOLOGY_FILTER = "tcp.dstport == 80 or ip.frag_offset > 0 or not tcp.dstport == 80"
SEEDS = [
    bytes([index]) + build_multi_link_pcapng([frame] * 2)
    for index, frame in enumerate(build_all_frames(build_ip(build_tcp(payload_bytes=4))).values())
]


def fuzz_packets(data: bytes, _: Path) -> None:
    """Meter `data[1:]` with one profile, and compare its packet count with that of `extract`."""
    if not data:
        return
    options = ReadOptions(profile=ALL_PROFILES[data[0] % len(ALL_PROFILES)])
    with suppress(IdskitError):
        table = PcapLoader().open(create_source(data[1:]), options)
        column_names = [column.name for column in table.columns]
        for batch in table.read(column_names):
            assert set(column_names) <= set(batch.frame.columns)
        read_packets = PcapLoader().open(create_source(data[1:]), ReadOptions()).read_packets
        assert sum(map(len, read_packets(TAUTOLOGY_FILTER))) == table.tallies["packets"]


if __name__ == "__main__":
    run_fuzzer(fuzz_packets, SEEDS)
