"""Reader for the pcapng format, in which each section has its own byte order and interfaces."""

import struct
from typing import NamedTuple

import numpy as np

from idskit.sdk.loaders import Source, limits
from idskit_loaders.pcap.arrays import Array, read_at_offsets
from idskit_loaders.pcap.container import SECOND, CaptureReader, FrameBatch

MAGIC = b"\n\r\r\n"
BYTE_ORDER_BY_MAGIC = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}

SECTION_HEADER_BLOCK = 0x0A0D0D0A
INTERFACE_DESCRIPTION_BLOCK = 1
OBSOLETE_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
ENHANCED_PACKET_BLOCK = 6
PACKET_BLOCKS = (OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, ENHANCED_PACKET_BLOCK)
# Wireshark also assigns frame numbers to systemd journal blocks and custom blocks.
NUMBERED_BLOCKS = (*PACKET_BLOCKS, 9, 0xBAD, 0x40000BAD)
MIN_BYTES_BY_BLOCK_TYPE = {
    SECTION_HEADER_BLOCK: 28,
    INTERFACE_DESCRIPTION_BLOCK: 20,
    OBSOLETE_PACKET_BLOCK: 32,
    SIMPLE_PACKET_BLOCK: 16,
    ENHANCED_PACKET_BLOCK: 32,
}  # other blocks: 12
END_OF_OPTIONS, TIME_RESOLUTION, TIME_OFFSET = 0, 9, 14

MAX_BLOCK_BYTES = 16 * limits.PACKET_BYTES  # name resolution and secrets blocks can exceed packets
MAX_INTERFACES = 4096  # per section
MAX_TIMESTAMP_SECONDS = 1 << 40  # beyond any valid date, but within int64 as microseconds
MISSING_TIMESTAMP_NOTE = (
    "Some packets have no timestamp. Each inherits the timestamp of the previous packet, "
    "so durations may be too short and separate flows may be merged."
)


class Section(NamedTuple):
    """The fields of a section header block that apply to later blocks."""

    file_offset: int
    is_big_endian: bool
    first_interface_index: int


class Interface(NamedTuple):
    """The fields of an interface description block that apply to its packets."""

    file_offset: int
    link_type: int
    snap_length: int
    ticks_per_second: int
    time_offset: int  # seconds


class PcapngReader(CaptureReader):
    """Read pcapng files with any number of sections and interfaces."""

    dialect = "pcapng"
    zero_header = bytes(12)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if len(source.head) < MIN_BYTES_BY_BLOCK_TYPE[SECTION_HEADER_BLOCK]:
            raise self.build_malformed_error(len(source.head), "the section header is truncated")
        self.byte_order = BYTE_ORDER_BY_MAGIC[source.head[8:12]]
        self.sections: list[Section] = []
        self.interfaces: list[Interface] = []
        self.last_timestamp = 0

    def find_candidate_records(self, buffer: bytes, size: int) -> tuple[Array, Array]:
        """Return the start and end offsets of likely enhanced packet blocks."""
        words = np.frombuffer(buffer, f"{self.byte_order}u4", size // 4 + 1)
        word_indices = np.flatnonzero(words[:-1] == ENHANCED_PACKET_BLOCK)
        lengths = words[word_indices + 1].astype(np.int64)
        trailing_lengths = words.take(word_indices + lengths // 4 - 1, mode="clip")
        min_length = MIN_BYTES_BY_BLOCK_TYPE[ENHANCED_PACKET_BLOCK]
        is_plausible = (lengths == trailing_lengths) & _is_valid_block_length(lengths, min_length)
        return 4 * word_indices[is_plausible], (4 * word_indices + lengths)[is_plausible]

    def parse_record(self, buffer: bytes, start: int, size: int) -> int:
        """Return the end offset of the block at `start`, and record any section or interface."""
        if start + 12 > size:
            return start + 12
        byte_order = self.byte_order
        if buffer.startswith(MAGIC, start):
            byte_order = BYTE_ORDER_BY_MAGIC.get(buffer[start + 8 : start + 12], "")
            if not byte_order:
                raise self.build_malformed_error(
                    start, "the section header has no byte-order magic"
                )
        block_type, length = struct.unpack_from(f"{byte_order}II", buffer, start)
        if block_type in PACKET_BLOCKS and length > MAX_BLOCK_BYTES:
            raise self.build_oversized_error(start, length)
        if not _is_valid_block_length(length, MIN_BYTES_BY_BLOCK_TYPE.get(block_type, 12)):
            raise self.build_malformed_error(start, f"the block length {length:,} is invalid")
        end: int = start + length
        if end > size:
            return end
        if buffer[end - 4 : end] != buffer[start + 4 : start + 8]:
            raise self.build_malformed_error(
                start, "the block's leading and trailing lengths differ"
            )
        if block_type == SECTION_HEADER_BLOCK:
            self.byte_order = byte_order
            section = Section(self.buffer_offset + start, byte_order == ">", len(self.interfaces))
            self.sections.append(section)
        elif block_type == INTERFACE_DESCRIPTION_BLOCK:
            self.interfaces.append(self._parse_interface(buffer, start, end))
        return end

    def _parse_interface(self, buffer: bytes, start: int, end: int) -> Interface:
        if len(self.interfaces) - self.sections[-1].first_interface_index >= MAX_INTERFACES:
            raise self.build_malformed_error(
                start, f"the section has more than {MAX_INTERFACES:,} interfaces"
            )
        link_type, snap_length = struct.unpack_from(f"{self.byte_order}H2xI", buffer, start + 8)
        ticks_per_second, time_offset = SECOND, 0
        option_offset = start + 16
        while option_offset < end - 4:
            option_code, length = struct.unpack_from(f"{self.byte_order}HH", buffer, option_offset)
            if option_code == END_OF_OPTIONS or option_offset + 4 + length > end - 4:
                break
            if (option_code, length) == (TIME_RESOLUTION, 1):
                is_base_two, exponent = divmod(buffer[option_offset + 4], 0x80)
                ticks_per_second = (2 if is_base_two else 10) ** exponent
            elif (option_code, length) == (TIME_OFFSET, 8):
                (time_offset,) = struct.unpack_from(
                    f"{self.byte_order}q", buffer, option_offset + 4
                )
            option_offset += 4 + length + -length % 4
        if ticks_per_second >= 1 << 63 or abs(time_offset) > MAX_TIMESTAMP_SECONDS:
            raise self.build_malformed_error(
                start, "the interface's timestamp resolution or offset is out of range"
            )
        return Interface(
            self.buffer_offset + start,
            link_type,
            snap_length or 1 << 32,
            ticks_per_second,
            time_offset,
        )

    def unpack_frames(self, buffer: bytes, starts: Array) -> FrameBatch:
        """Return the frames in the packet blocks among the blocks at the offsets `starts`."""
        section_offsets, is_big_endian, first_interfaces = np.array(self.sections).T
        section_index = np.searchsorted(section_offsets, self.buffer_offset + starts, "right") - 1
        words: Array = read_at_offsets(buffer, starts, "V28").view("<u4").reshape(-1, 7)
        if is_big_endian.any():
            words = np.where(is_big_endian[section_index, None], words.byteswap(), words)
        frame_numbers = self.frame_count + np.cumsum(np.isin(words[:, 0], NUMBERED_BLOCKS))
        self.frame_count = int(frame_numbers[-1])

        packet_indices = np.flatnonzero(np.isin(words[:, 0], PACKET_BLOCKS))
        starts, section_index = starts[packet_indices], section_index[packet_indices]
        (
            block_type,
            block_length,
            interface_index,
            ticks_high,
            ticks_low,
            captured_length,
            original_length,
        ) = words.take(packet_indices, axis=0).T
        # A simple block has only the original length, at the offset of the interface index.
        is_simple = block_type == SIMPLE_PACKET_BLOCK
        original_length = np.where(is_simple, interface_index, original_length)
        uint16_index = np.where(
            is_big_endian[section_index], interface_index >> 16, interface_index & 0xFFFF
        )
        interface_index = (
            np.where(block_type == OBSOLETE_PACKET_BLOCK, uint16_index, interface_index)
            * ~is_simple
        )
        link_type, snap_length, ticks_per_second, time_offset = self._get_interface_fields(
            starts, first_interfaces[section_index] + interface_index
        )
        captured_length = np.where(
            is_simple, np.minimum(original_length, snap_length), captured_length
        )
        header_bytes = np.where(is_simple, 12, 28)
        self._check_lengths(starts, captured_length, capacity=block_length - header_bytes - 4)

        ticks = ticks_high.astype(np.uint64) << 32 | ticks_low
        timestamps, nanoseconds = _convert_ticks(ticks, ticks_per_second, time_offset)
        self._discard_previous_sections()
        return FrameBatch(
            buffer,
            frame_number=frame_numbers[packet_indices],
            timestamp=self._fill_missing_timestamps(timestamps, is_simple),
            link_type=link_type,
            offset=starts + header_bytes,
            captured_length=captured_length,
            original_length=original_length,
            nanoseconds=nanoseconds * ~is_simple,
        )

    def _get_interface_fields(self, starts: Array, interface_index: Array) -> list[Array]:
        """Return one array per `Interface` field after `file_offset`, with a value per packet."""
        sentinel = Interface(np.iinfo(np.int64).max, 0, 0, 1, 0)
        file_offsets, *fields = np.array([*self.interfaces, sentinel]).T
        is_undefined = file_offsets.take(interface_index, mode="clip") > self.buffer_offset + starts
        if is_undefined.any():
            raise self.build_malformed_error(
                starts[is_undefined][0], "the packet refers to an undefined interface"
            )
        return [field[interface_index] for field in fields]

    def _check_lengths(self, starts: Array, captured_length: Array, capacity: Array) -> None:
        is_too_long = captured_length > np.minimum(capacity, limits.PACKET_BYTES)
        for index in np.flatnonzero(is_too_long)[:1]:
            if captured_length[index] > limits.PACKET_BYTES:
                raise self.build_oversized_error(starts[index], captured_length[index])
            raise self.build_malformed_error(starts[index], "the packet is longer than its block")

    def _fill_missing_timestamps(self, timestamps: Array, is_missing: Array) -> Array:
        if is_missing.any():
            if MISSING_TIMESTAMP_NOTE not in self.notes:
                self.notes.append(MISSING_TIMESTAMP_NOTE)
            known_timestamps = np.append(self.last_timestamp, timestamps[~is_missing])
            timestamps = known_timestamps[np.cumsum(~is_missing)]
        if len(timestamps):
            self.last_timestamp = int(timestamps[-1])
        return timestamps

    def _discard_previous_sections(self) -> None:
        current_section = self.sections[-1]
        self.interfaces = self.interfaces[current_section.first_interface_index :]
        self.sections = [current_section._replace(first_interface_index=0)]


def _is_valid_block_length(length: Array | int, min_length: int) -> Array | bool:
    return (length >= min_length) & (length <= MAX_BLOCK_BYTES) & (length & 3 == 0)


def _convert_ticks(
    ticks: Array, ticks_per_second: Array, time_offset: Array
) -> tuple[Array, Array]:
    """Return the microseconds since 1970, and the nanoseconds within the second."""
    seconds, remainder_ticks = np.divmod(ticks, ticks_per_second.astype(np.uint64))
    epoch_seconds = np.minimum(seconds, MAX_TIMESTAMP_SECONDS).astype(np.int64) + time_offset
    nanoseconds = (remainder_ticks * (1e9 / ticks_per_second)).astype(np.int64)
    return epoch_seconds * SECOND + nanoseconds // 1000, nanoseconds
