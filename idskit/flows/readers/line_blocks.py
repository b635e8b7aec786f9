"""Blocks of complete lines, and vectorized per-line byte counts."""

import codecs
from collections.abc import Iterator
from functools import cached_property, lru_cache, reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.errors import InputError
from idskit.contracts.loader import Source
from idskit.flows import limits

BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

SLICE_BYTES = 1 << 19  # a slice's temporary arrays fit in the CPU cache and need no new pages


def create_line_limit_error(name: str) -> InputError:
    """Return the error for a line of file `name` that exceeds `limits.LINE_BYTES`."""
    return InputError(
        f"{name} has a line or record of over {limits.LINE_BYTES >> 20} MiB, which is the limit. "
        "Check that it is a flow file and is not corrupt."
    )


def _convert_carriage_returns(head: bytes, data: bytes) -> bytes:
    return data if b"\n" in head else data.replace(b"\r", b"\n")


def get_head_lines(source: Source) -> bytes:
    """Return the complete lines of `source.head`, without a byte order mark."""
    return _trim_to_complete_lines(source.head)


# Called once per loader. Returning the same object also makes later cache lookups fast.
@lru_cache(maxsize=1)
def _trim_to_complete_lines(head: bytes) -> bytes:
    text = _convert_carriage_returns(head, head).removeprefix(codecs.BOM_UTF8)
    end = text.rfind(b"\n") + 1
    return (
        text[:end] if end == len(text) or (end and len(head) >= limits.HEAD_BYTES) else text + b"\n"
    )


def read_line_blocks(
    source: Source, block_bytes: int, is_file_start: bool, boundary: bytes = b"\n"
) -> Iterator[bytes]:
    """Yield blocks of about `block_bytes` that end with `boundary`, and then the remainder."""
    remainder = source.read(len(codecs.BOM_UTF8) * is_file_start).removeprefix(codecs.BOM_UTF8)
    remainder = _convert_carriage_returns(source.head, remainder)
    while data := _convert_carriage_returns(source.head, source.read(block_bytes)):
        if (boundary_offset := data.rfind(boundary)) < 0:
            remainder += data
            if len(remainder) > limits.LINE_BYTES + block_bytes:
                raise create_line_limit_error(source.name)
            if (boundary_offset := remainder.rfind(boundary)) < 0:
                continue
            remainder, data = b"", remainder
        end = boundary_offset + len(boundary)
        data, remainder = b"".join((remainder, memoryview(data)[:end])), data[end:]
        yield data
    if remainder:
        yield remainder


class ByteBitmap:
    """A bitmap with one bit per byte of `text`, set where that byte is one of `values`."""

    def __init__(self, text: NDArray[np.uint8], values: bytes) -> None:
        self._words = np.zeros(len(text) // 64 + 1, "<u8")
        self._packed = self._words.view(np.uint8)
        for start in range(0, len(text), SLICE_BYTES):
            chunk = text[start : start + SLICE_BYTES]
            is_match = reduce(or_, (chunk == value for value in values))
            bits = np.packbits(is_match, bitorder="little")
            self._packed[start // 8 : start // 8 + len(bits)] = bits

    def get_offsets(self) -> IndexArray:
        """Return the offsets of the matching bytes, in ascending order."""
        offsets: IndexArray
        byte_indices = np.flatnonzero(self._packed != 0)
        bits = self._packed[byte_indices]
        if not (bits & (bits - 1)).any():  # at most one bit per byte, as is typical of line feeds
            offsets = byte_indices * 8 + np.bitwise_count(bits - 1)
        else:
            bit_indices = np.flatnonzero(np.unpackbits(bits, bitorder="little").view(bool))
            offsets = byte_indices[bit_indices >> 3] * 8 + (bit_indices & 7)
        return offsets

    def count_matches_before(self, offsets: IndexArray) -> IndexArray:
        """Return the number of matches before each of `offsets`, by 64-bit population counts."""
        cumulative_counts = np.cumsum(np.bitwise_count(self._words), dtype=np.intp)
        word, bit = offsets >> 6, (offsets & 63).astype(np.uint64)
        counts: IndexArray = cumulative_counts[word] - np.bitwise_count(self._words[word] >> bit)
        return counts


class LineBlock:
    """The lines of a block that ends with a line feed."""

    def __init__(self, block: bytes) -> None:
        self.data = block
        self.byte_array = np.frombuffer(block, np.uint8)
        self.end_offsets: IndexArray = self.find_bytes(b"\n").get_offsets()
        self.start_offsets: IndexArray = np.concatenate(([0], self.end_offsets + 1))[:-1]

    def __len__(self) -> int:
        return len(self.end_offsets)

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.start_offsets[index] : self.end_offsets[index]]

    def get_max_line_length(self) -> int:
        """Return the length in bytes of the longest line, excluding its line feed."""
        return int((self.end_offsets - self.start_offsets).max(initial=0))

    @cached_property
    def has_quotes(self) -> bool:
        """Whether the block contains a double quote."""
        return b'"' in self.data

    def find_bytes(self, values: bytes) -> ByteBitmap:
        """Return the bitmap of the block's bytes that are in `values`."""
        return ByteBitmap(self.byte_array, values)

    def count_matches_per_line(self, bitmap: ByteBitmap) -> IndexArray:
        """Return the number of set bits of `bitmap` in each line."""
        counts = bitmap.count_matches_before(self.end_offsets)
        counts[1:] -= counts[:-1].copy()
        return counts

    def select_lines(self, mask: BoolArray) -> bytes:
        """Return the bytes of the lines where `mask` is true."""
        if mask.all():
            return self.data
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        view = memoryview(self.data)
        runs = zip(self.start_offsets[edges[::2]], self.end_offsets[edges[1::2] - 1], strict=True)
        return b"".join(view[start : end + 1] for start, end in runs)
