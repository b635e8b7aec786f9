"""Fuzz the DNS, HTTP and TLS parsers: python -m fuzz.application -max_total_time=60

The first input byte selects the protocol and direction, the second the segment size, and the rest
is the payload. No payload may raise. Records must have their table's schema and printable text, and
must not depend on the block size.
"""

from pathlib import Path

import atheris

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit_loaders"]):
    from tests.loaders.pcap.captures import build_pcap
    from tests.loaders.pcap.payloads import (
        SAMPLE_MESSAGES,
        assert_valid_records,
        build_segments,
        read_records,
    )

SEGMENT_BYTES_UNIT = 8
SEEDS = [
    bytes([index, size]) + message
    for index, (message, _) in enumerate(SAMPLE_MESSAGES)
    for size in (7, 255)
]


def fuzz_application(data: bytes, _: Path) -> None:
    """Read `data` as the payload of one connection, with two block sizes."""
    if len(data) < 3:
        return
    _message, options = SAMPLE_MESSAGES[data[0] % len(SAMPLE_MESSAGES)]
    capture = build_pcap(build_segments(data[2:], (data[1] + 1) * SEGMENT_BYTES_UNIT, **options))
    result = read_records(capture)
    assert_valid_records(result)
    assert read_records(capture, block_bytes=len(capture) // 2).rows == result.rows


if __name__ == "__main__":
    run_fuzzer(fuzz_application, SEEDS)
