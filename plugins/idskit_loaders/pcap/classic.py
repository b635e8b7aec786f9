"""Reader for the classic pcap format: a file header, then a record header before each packet."""

import struct

import numpy as np

from idskit.sdk import InputError
from idskit.sdk.loaders import Source, limits
from idskit_loaders.pcap import link
from idskit_loaders.pcap.arrays import Array, build_header_dtype, read_at_offsets
from idskit_loaders.pcap.container import SECOND, CaptureReader, FrameBatch

# Values are (ticks per microsecond, record header bytes).
VARIANT_BY_MAGIC_NUMBER = {0xA1B2C3D4: (1, 16), 0xA1B23C4D: (1000, 16), 0xA1B2CD34: (1, 24)}
VARIANT_BY_MAGIC_BYTES = {
    struct.pack(f"{byte_order}I", magic): (byte_order, *variant)
    for magic, variant in VARIANT_BY_MAGIC_NUMBER.items()
    for byte_order in "<>"
}


class PcapReader(CaptureReader):
    """Read classic pcap files of either byte order, with micro- or nanosecond timestamps."""

    dialect = "pcap"
    file_header_bytes = 24
    zero_header = bytes(16)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if len(source.head) < self.file_header_bytes:
            raise self.build_malformed_error(len(source.head), "the file header is truncated")
        self.byte_order, self.ticks_per_microsecond, self.record_header_bytes = (
            VARIANT_BY_MAGIC_BYTES[source.head[:4]]
        )
        uint32 = f"{self.byte_order}u4"
        self.record_dtype = build_header_dtype(
            seconds=(0, uint32),
            ticks=(4, uint32),
            captured_length=(8, uint32),
            original_length=(12, uint32),
        )
        self.unpack_uint32 = struct.Struct(f"{self.byte_order}I").unpack_from
        # The upper 16 bits describe the frame check sequence.
        self.link_type = self.unpack_uint32(source.head, 20)[0] & 0xFFFF
        if self.link_type not in link.FIRST_HEADER_BY_LINK_TYPE:
            raise InputError(link.format_unsupported_message(source.name, [self.link_type]))

    def find_candidate_records(self, buffer: bytes, size: int) -> tuple[Array, Array]:
        """Return the start and end offsets of records with a timestamp near the first record's."""
        # The upper two bytes of the timestamp are constant for 18 hours, so they mark the records.
        marker_offset = 2 if self.byte_order == "<" else 0
        even_words, odd_words = (
            np.frombuffer(buffer, np.uint16, size // 2, marker_offset + shift) for shift in (0, 1)
        )
        marker = even_words[:1]
        is_odd_match = odd_words == marker
        is_match = (even_words == marker) | is_odd_match
        if np.count_nonzero(is_match) * self.record_header_bytes > size:
            is_match = is_match[:0]  # the marker is also common in packet data, as zeros are
        word_indices = np.flatnonzero(is_match)
        starts = 2 * word_indices + is_odd_match[word_indices]
        uint32 = f"{self.byte_order}u4"
        captured_length = read_at_offsets(buffer, starts + 8, uint32).astype(np.int64)
        is_plausible = (captured_length > 0) & (captured_length <= limits.PACKET_BYTES)
        ends = starts + self.record_header_bytes + captured_length
        return starts[is_plausible], ends[is_plausible]

    def parse_record(self, buffer: bytes, start: int, size: int) -> int:
        """Return the end offset of the record at `start`; it exceeds `size` if incomplete."""
        packet_offset = start + self.record_header_bytes
        captured_length: int = self.unpack_uint32(buffer, start + 8)[0]
        if captured_length > limits.PACKET_BYTES and packet_offset <= size:
            raise self.build_oversized_error(start, captured_length)
        return packet_offset + captured_length

    def unpack_frames(self, buffer: bytes, starts: Array) -> FrameBatch:
        """Return the frames in the records at the offsets `starts`."""
        records = read_at_offsets(buffer, starts, self.record_dtype)
        first_frame_number = self.frame_count + 1
        self.frame_count += len(starts)
        ticks = records["ticks"].astype(np.uint32)
        microseconds = ticks // self.ticks_per_microsecond
        return FrameBatch(
            buffer,
            frame_number=np.arange(first_frame_number, self.frame_count + 1),
            timestamp=records["seconds"].astype(np.int64) * SECOND + microseconds,
            link_type=np.full(len(starts), self.link_type),
            offset=starts + self.record_header_bytes,
            captured_length=records["captured_length"].astype(np.int64),
            original_length=records["original_length"],
            nanoseconds=ticks * (1000 // self.ticks_per_microsecond),
        )
