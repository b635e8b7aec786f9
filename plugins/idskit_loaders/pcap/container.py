"""Base reader for pcap and pcapng, which are both sequences of length-prefixed records."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from idskit.sdk import InputError
from idskit.sdk.loaders import Source, limits
from idskit_loaders.pcap.arrays import Array

SECOND = 1_000_000  # timestamps and timeouts are in microseconds
PADDING = bytes(4096)  # lets a header be read before its bounds are checked


@dataclass(frozen=True)
class FrameBatch:
    """Consecutive undecoded frames: a shared buffer, and arrays with one element per frame."""

    buffer: bytes
    frame_number: Array  # 1-based, as in Wireshark
    timestamp: Array  # microseconds since 1970
    link_type: Array  # LINKTYPE_* number
    offset: Array  # of the link header in `buffer`
    captured_length: Array  # bytes in the file
    original_length: Array  # bytes on the wire
    nanoseconds: Array  # within the second of `timestamp`


class CaptureReader(ABC):
    """Streaming reader of the frames in one capture."""

    dialect: str
    file_header_bytes = 0  # before the first record
    zero_header: bytes  # the shortest record header, filled with zeros; no writer produces it

    def __init__(self, source: Source) -> None:
        self.source = source
        self.notes: list[str] = []
        self.frame_count = 0
        self.buffer_offset = 0  # file offset of the current buffer

    @abstractmethod
    def find_candidate_records(self, buffer: bytes, size: int) -> tuple[Array, Array]:
        """Return the ascending start offsets and the end offsets of likely packet records.

        Candidates may be missing or false, but the end offset of a true candidate must be correct.
        `size` is the length of `buffer` without PADDING.
        """

    @abstractmethod
    def parse_record(self, buffer: bytes, start: int, size: int) -> int:
        """Return the end offset of the record at `start`; it exceeds `size` if incomplete."""

    @abstractmethod
    def unpack_frames(self, buffer: bytes, starts: Array) -> FrameBatch:
        """Return the frames in the records at the offsets `starts`."""

    def read_frames(self, block_bytes: int) -> Iterator[FrameBatch]:
        """Yield the frames of each block of about `block_bytes`. Truncation adds a note."""
        self.buffer_offset = (
            len(self.source.read(self.file_header_bytes)) if self.file_header_bytes else 0
        )
        remainder = b""
        while block := self.source.read(max(block_bytes, len(remainder))):
            buffer = b"".join((remainder, block, PADDING))
            size = len(buffer) - len(PADDING)
            starts, end = self._find_record_offsets(buffer, size)
            if len(starts):
                yield self.unpack_frames(buffer, starts)
            remainder = buffer[end:size]
            self.buffer_offset += end
            if remainder.startswith(self.zero_header):
                self._skip_zero_tail(remainder, block_bytes)
                return
        if remainder:
            self.notes.append(
                f"The capture is truncated after frame {self.frame_count:,}, in the record that "
                f"starts at byte {self.buffer_offset:,}. Only the earlier packets are metered."
            )

    def _skip_zero_tail(self, block: bytes, block_bytes: int) -> None:
        """Read the rest of the file, which starts with `block` and must have only zero bytes."""
        zero_count = 0
        while block:
            if rest := block.lstrip(b"\0"):
                zero_count += len(block) - len(rest)
                raise self.build_malformed_error(
                    0, f"{zero_count:,} zero bytes are in place of a record"
                )
            zero_count += len(block)
            block = self.source.read(block_bytes)
        self.notes.append(
            f"The capture ends in {zero_count:,} zero bytes after frame {self.frame_count:,}, as "
            "after an interrupted write. Any later packets were not saved."
        )

    def _find_record_offsets(self, buffer: bytes, size: int) -> tuple[Array, int]:
        """Return the start offset of every complete record, and the end offset of the last.

        Contiguous candidates form a run. When the scan reaches a candidate, it skips to the end of
        that run; elsewhere it calls `parse_record`. Candidates therefore affect only the speed.
        """
        candidates, ends = self.find_candidate_records(buffer, size)
        is_complete = ends <= size
        candidates, ends = candidates[is_complete], ends[is_complete]
        run_end_indices = np.flatnonzero(ends != np.append(candidates[1:], -1)).data
        candidate_view = np.append(candidates, size + 1).data  # indexing a memoryview is faster
        is_accepted = np.zeros(len(candidates), bool)
        parsed_starts = []
        offset = next_index = 0
        while True:
            if candidate_view[next_index] < offset:
                next_index = bisect_left(candidate_view, offset, next_index)
            if candidate_view[next_index] == offset:
                last_index = run_end_indices[bisect_left(run_end_indices, next_index)]
                is_accepted[next_index : last_index + 1] = True
                offset, next_index = int(ends[last_index]), last_index + 1
            elif (
                not buffer.startswith(self.zero_header, offset)
                and (end := self.parse_record(buffer, offset, size)) <= size
            ):
                parsed_starts.append(offset)
                offset = end
            else:
                starts = np.concatenate(
                    (candidates[is_accepted], np.array(parsed_starts, np.int64))
                )
                return np.sort(starts, kind="stable"), offset

    def build_malformed_error(self, start: int, cause: str) -> InputError:
        """Return the error for a malformed record at buffer offset `start`."""
        return InputError(
            f"{self.source.name} is malformed at byte {self.buffer_offset + start:,}: {cause}. "
            "Copy the capture again, or repair it with pcapfix."
        )

    def build_oversized_error(self, start: int, length: int) -> InputError:
        """Return the error for a packet of `length` bytes that exceeds `limits.PACKET_BYTES`."""
        return self.build_malformed_error(
            start,
            f"the packet length is {length:,} bytes, and the limit is {limits.PACKET_BYTES:,}",
        )
