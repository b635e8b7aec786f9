"""Reading the files of a rotated capture as one sequence of frames."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from typing import IO

from idskit.sdk.loaders import ReadOptions, Source
from idskit_loaders.pcap import classic, pcapng
from idskit_loaders.pcap.container import SECOND, CaptureReader, FrameBatch
from idskit_loaders.pcap.flow_expiry import TCP_IDLE_TIMEOUT

MAX_OVERLAP = SECOND // 10  # interfaces and receive queues deliver packets slightly out of order
HEAD_BLOCK_BYTES = 1 << 14


@dataclass
class _HeadSource:
    name: str
    head: bytes

    def __post_init__(self) -> None:
        self._stream = BytesIO(self.head)

    def read(self, size: int) -> bytes:
        return self._stream.read(size)

    def seekable_copy(self) -> IO[bytes]:
        return BytesIO(self.head)


def detect_reader_class(head: bytes) -> type[CaptureReader] | None:
    """Return the reader for a file that starts with `head`, or None if it is no capture."""
    if head.startswith(pcapng.MAGIC) and head[8:12] in pcapng.BYTE_ORDER_BY_MAGIC:
        return pcapng.PcapngReader
    return classic.PcapReader if head[:4] in classic.VARIANT_BY_MAGIC_BYTES else None


def read_first_timestamp(source: Source) -> int | None:
    """Return the time of the first frame, if `source` is a capture whose head has one."""
    if reader_class := detect_reader_class(source.head):
        reader = reader_class(_HeadSource(source.name, source.head))
        for frames in reader.read_frames(HEAD_BLOCK_BYTES):
            if len(frames.timestamp):
                return int(frames.timestamp[0])
    return None


def read_rotated_frames(
    first_reader: CaptureReader, options: ReadOptions, block_bytes: int
) -> Iterator[FrameBatch]:
    """Yield the frames of a file and of those that continue it, numbered as in one file."""
    reader, frame_count = first_reader, 0
    while True:
        first_time = last_time = None
        for frames in reader.read_frames(block_bytes):
            if len(frames.timestamp):
                first_time = int(frames.timestamp[0]) if first_time is None else first_time
                last_time = int(frames.timestamp[-1])
            yield replace(frames, frame_number=frames.frame_number + frame_count)
        frame_count += reader.frame_count
        if reader is not first_reader:
            first_reader.notes += [f"{reader.source.name}: {note}" for note in reader.notes]
        if not options.open_next_file or first_time is None or last_time is None:
            return
        # A copy, or another sensor's file, starts near `first_time`. After a longer gap than the
        # longest timeout, no flow continues.
        overlap = min(MAX_OVERLAP, max(last_time - first_time, 0) // 2)
        source = options.open_next_file(last_time - overlap, last_time + TCP_IDLE_TIMEOUT)
        if not (source and (reader_class := detect_reader_class(source.head))):
            return
        reader = reader_class(source)
