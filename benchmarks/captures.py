"""Large captures that repeat the real Ethernet captures.

Every copy has different IP addresses and a later start time, so that copies overlap like the
traffic of many hosts.
"""

import random
import struct
from collections.abc import Iterator
from pathlib import Path

import dpkt
import numpy as np

from benchmarks.harness import DATA_DIRECTORY, WORK_DIRECTORY

MIN_PACKET_COUNT = 3_000_000
COPY_INTERVAL_MICROSECONDS = 2_000_000  # between the start times of consecutive copies
# synscan.pcap is a port scan, in which every packet starts a new flow.
EXCLUDED_CAPTURES_BY_WORKLOAD = {"mixed": {"synscan.pcap"}, "port-scan": set()}
START_TIMESTAMP = 1_700_000_000
# The frame offsets of the two bytes to change in each IP address, by EtherType.
ADDRESS_OFFSETS = {b"\x08\x00": (27, 31), b"\x86\xdd": (34, 50)}


def read_real_packets(excluded_names: set[str]) -> Iterator[tuple[int, bytes]]:
    """Yield each IP frame of the real captures, with microseconds since its capture's start."""
    for path in sorted(
        [*DATA_DIRECTORY.glob("pcap/*.pcap"), *DATA_DIRECTORY.glob("one-capture/*/*.pcap")]
    ):
        with path.open("rb") as file:
            reader = dpkt.pcap.Reader(file)
            if path.name in excluded_names or reader.datalink() != dpkt.pcap.DLT_EN10MB:
                continue
            frames = [
                (timestamp, frame) for timestamp, frame in reader if frame[12:14] in ADDRESS_OFFSETS
            ]
        first_timestamp = min((timestamp for timestamp, _ in frames), default=0)
        yield from (
            (round((timestamp - first_timestamp) * 1e6), frame) for timestamp, frame in frames
        )


def ensure_capture(workload: str, scale: int = 1) -> tuple[Path, int]:
    """Return the path and packet count of a capture of `scale` times MIN_PACKET_COUNT packets."""
    packets = list(read_real_packets(EXCLUDED_CAPTURES_BY_WORKLOAD[workload]))
    if not packets:
        raise SystemExit(f"No captures under {DATA_DIRECTORY}. Set IDSKIT_TEST_DATA.")
    copy_count = -(-scale * MIN_PACKET_COUNT // len(packets))
    path = WORK_DIRECTORY / f"meter-{workload}{f'-{scale}' * (scale > 1)}.pcap"
    if not path.exists():
        masks = random.Random(0).sample(range(1 << 16), copy_count)
        offsets = np.array([timestamp for timestamp, _ in packets])
        times = np.add.outer(offsets, np.arange(copy_count) * COPY_INTERVAL_MICROSECONDS).ravel()
        with (partial_path := path.with_suffix(".partial")).open("wb", 1 << 20) as file:
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1))
            time_view = times.data
            for position in times.argsort(kind="stable").data:
                index, copy_index = divmod(position, copy_count)
                original, mask = packets[index][1], masks[copy_index]
                frame = bytearray(original)
                for offset in ADDRESS_OFFSETS[original[12:14]]:
                    frame[offset] ^= mask >> 8
                    frame[offset + 1] ^= mask & 0xFF
                seconds, microseconds = divmod(time_view[position], 1_000_000)
                sizes = len(frame), len(frame)
                file.write(struct.pack("<4I", START_TIMESTAMP + seconds, microseconds, *sizes))
                file.write(frame)
        partial_path.rename(path)
    return path, copy_count * len(packets)
