"""Writing packets from several captures as one pcap or pcapng file, in order of time."""

import struct
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from idskit.analysis.spool import SpillDirectory

NANOSECONDS_PER_SECOND = 10**9
MIN_SNAP_LENGTH = 262_144  # tcpdump's default
PCAP_MAGIC_BY_TICK_NANOSECONDS = {1000: 0xA1B2C3D4, 1: 0xA1B23C4D}
SECTION_HEADER = struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)
INTERFACE_BLOCK, ENHANCED_PACKET_BLOCK = 1, 6
NANOSECOND_OPTIONS = struct.pack("<HHB3xI", 9, 1, 9, 0)  # if_tsresol, and the end of options


class _Chunk(NamedTuple):
    first_order: int
    path: Path


class CaptureWriter:
    """Call `add_packets` for each capture's packets, and then `write_capture`.

    The packets wait on disk, because the file header depends on all of them.
    """

    def __init__(self, directory: SpillDirectory) -> None:
        self._directory = directory
        self._chunks: list[_Chunk] = []
        self._link_types: set[int] = set()
        self._snap_length, self._tick_nanoseconds = MIN_SNAP_LENGTH, 1000
        self._last_timestamp = 0

    def add_packets(self, batches: Iterator[pl.DataFrame]) -> int:
        """Store one capture's `batches`, which have PACKET_SCHEMA. Return their packet count."""
        packet_count = last_order = 0
        for packets in filter(len, batches):
            timestamps = packets["timestamp"].to_numpy()
            # Merging by the running maximum keeps the order of packets within each capture.
            order = np.maximum(np.maximum.accumulate(timestamps), last_order)
            with self._directory.create_path() as path:
                packets.with_columns(order=order).write_ipc(path)
            self._chunks.append(_Chunk(int(order[0]), path))
            last_order, packet_count = int(order[-1]), packet_count + len(packets)
            self._link_types.update(packets["link_type"].unique())
            self._snap_length = max(self._snap_length, _get_data_lengths(packets).max())
            self._last_timestamp = max(self._last_timestamp, last_order)
            if (timestamps % 1000).any():
                self._tick_nanoseconds = 1
        return packet_count

    @property
    def needs_pcapng(self) -> bool:
        """Whether the link types or the timestamps are more than a pcap file can hold."""
        return len(self._link_types) > 1 or self._last_timestamp >= NANOSECONDS_PER_SECOND << 32

    def write_capture(self, file: IO[bytes], as_pcapng: bool) -> None:
        """Write the stored packets to `file`."""
        link_types = sorted(self._link_types)
        if as_pcapng:
            file.write(SECTION_HEADER + b"".join(map(_encode_interface, link_types)))
        else:
            magic = PCAP_MAGIC_BY_TICK_NANOSECONDS[self._tick_nanoseconds]
            file.write(struct.pack("<IHH8xII", magic, 2, 4, self._snap_length, link_types[0]))
        for packets in self._merge_chunks():
            file.write(
                _encode_packet_blocks(packets, link_types)
                if as_pcapng
                else _encode_records(packets, self._tick_nanoseconds)
            )

    def _merge_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the packets in order, holding at most one chunk of each capture."""
        chunks = sorted(self._chunks, key=lambda chunk: chunk.first_order)
        pending: list[pl.DataFrame] = []
        for chunk, next_chunk in pairwise([*chunks, None]):
            assert chunk
            packets = pl.concat([*pending, pl.read_ipc(chunk.path.read_bytes())])
            chunk.path.unlink()
            if pending:
                packets = packets.sort("order", maintain_order=True)
            ready_count = len(packets)
            if next_chunk:
                ready_count = packets["order"].search_sorted(next_chunk.first_order, "right")
            yield packets[:ready_count]
            # A binary column holds views, so without a copy every chunk would stay in memory.
            rest = packets[ready_count:].with_columns(pl.col("data") + pl.lit(b""))
            pending = [rest] if len(rest) else []


def _get_data_lengths(packets: pl.DataFrame) -> np.ndarray:
    return packets["data"].bin.size().to_numpy().astype(np.int64)


def _pack_words(*columns: np.ndarray | int) -> list[bytes]:
    """Return each row of `columns` as little-endian 32-bit words."""
    words = np.stack(np.broadcast_arrays(*columns), axis=1).astype("<u4")
    rows: list[bytes] = words.view(f"V{4 * len(columns)}").ravel().tolist()
    return rows


def _encode_records(packets: pl.DataFrame, tick_nanoseconds: int) -> bytes:
    seconds, nanoseconds = np.divmod(packets["timestamp"].to_numpy(), NANOSECONDS_PER_SECOND)
    headers = _pack_words(
        seconds,
        nanoseconds // tick_nanoseconds,
        _get_data_lengths(packets),
        packets["original_length"].to_numpy(),
    )
    return b"".join(chain.from_iterable(zip(headers, packets["data"].to_list(), strict=True)))


def _encode_interface(link_type: int) -> bytes:
    length = 20 + len(NANOSECOND_OPTIONS)
    header = struct.pack("<IIH6x", INTERFACE_BLOCK, length, link_type)  # no snap length
    return header + NANOSECOND_OPTIONS + struct.pack("<I", length)


def _encode_packet_blocks(packets: pl.DataFrame, link_types: list[int]) -> bytes:
    data_lengths = _get_data_lengths(packets)
    padding_lengths = -data_lengths % 4
    block_lengths = 32 + data_lengths + padding_lengths
    headers = _pack_words(
        ENHANCED_PACKET_BLOCK,
        block_lengths,
        np.searchsorted(link_types, packets["link_type"].to_numpy()),
        *np.divmod(packets["timestamp"].to_numpy(), 1 << 32),
        data_lengths,
        packets["original_length"].to_numpy(),
    )
    parts = (headers, packets["data"].to_list(), map(bytes, padding_lengths.tolist()))
    return b"".join(chain.from_iterable(zip(*parts, _pack_words(block_lengths), strict=True)))
