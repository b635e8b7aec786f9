"""Quote handling in delimited text. It is per line, so a stray quote affects only its own line."""

from collections.abc import Iterable, Iterator

import numpy as np

from idskit.contracts.loader import PartitionState
from idskit.flows import limits
from idskit.flows.readers.line_blocks import BoolArray, IndexArray, LineBlock

QUOTE = ord('"')


def count_fields(lines: LineBlock, separator: bytes) -> tuple[IndexArray, BoolArray]:
    """Return each line's field count, and a mask of the lines whose quotes violate RFC 4180."""
    separator_bitmap = lines.find_bytes(separator)
    if not lines.has_quotes:
        return lines.count_matches_per_line(separator_bitmap) + 1, np.zeros(len(lines), bool)

    quote_bitmap = lines.find_bytes(b'"')
    is_misquoted, quote_offsets = (
        lines.count_matches_per_line(quote_bitmap) % 2 == 1,
        quote_bitmap.get_offsets(),
    )
    unclosed_offsets = lines.end_offsets[is_misquoted]  # the end of a line closes its open quote
    quote_offsets = np.insert(
        quote_offsets, np.searchsorted(quote_offsets, unclosed_offsets), unclosed_offsets
    )
    is_valid_neighbor = np.zeros(256, bool)
    is_valid_neighbor[list(b'"\r\n' + separator)] = True
    opening, closing = quote_offsets[::2], quote_offsets[1::2]
    stray_offsets = np.concatenate(
        (
            opening[~is_valid_neighbor[lines.byte_array[opening - 1]]],
            closing[~is_valid_neighbor[lines.byte_array.take(closing + 1, mode="clip")]],
        )
    )
    is_misquoted[np.searchsorted(lines.end_offsets, stray_offsets)] = True
    separators_per_quote = np.diff(separator_bitmap.count_matches_before(quote_offsets))[::2]
    quoted_separator_counts = np.bincount(
        np.searchsorted(lines.end_offsets, opening), separators_per_quote, len(lines)
    ).astype(np.intp)
    return lines.count_matches_per_line(
        separator_bitmap
    ) - quoted_separator_counts + 1, is_misquoted


def join_multiline_records(
    blocks: Iterable[bytes], separator: bytes, field_count: int, state: PartitionState
) -> Iterator[tuple[LineBlock, IndexArray]]:
    """Yield blocks with one record per line, and each record's first line number in the file.

    A line break inside a quoted field becomes a space.
    """
    buffered, next_line_number = b"", 1
    for block in blocks:
        lines = LineBlock(buffered + block)
        spans, resolved_count = _find_multiline_spans(lines, separator, field_count)
        buffered = (
            lines.data[lines.start_offsets[resolved_count] :]
            if resolved_count < len(lines)
            else b""
        )
        line_numbers = np.arange(next_line_number, next_line_number + resolved_count)
        next_line_number += resolved_count
        if spans or buffered:
            text = lines.byte_array[: len(lines.data) - len(buffered)].copy()
            continued_lines = [line for span in spans for line in span[:-1]]
            text[lines.end_offsets[continued_lines]] = ord(" ")
            lines, line_numbers = (
                LineBlock(text.tobytes()),
                np.delete(line_numbers, np.array(continued_lines, int) + 1),
            )
        yield lines, line_numbers
    state.line_count = next_line_number - 1
    if buffered:
        state.has_valid_boundary = False
        lines = LineBlock(buffered)
        yield lines, np.arange(next_line_number, next_line_number + len(lines))


def _find_multiline_spans(
    lines: LineBlock, separator: bytes, field_count: int
) -> tuple[list[range], int]:
    """Return the line ranges of multiline records, and the count of lines that are resolved.

    The lines after those may belong to a record that continues in the next block.
    """
    if not lines.has_quotes:
        return [], len(lines)
    has_odd_quotes = lines.count_matches_per_line(lines.find_bytes(b'"')) % 2 == 1
    spans: list[range] = []
    for start in np.flatnonzero(has_odd_quotes).tolist():
        if spans and start in spans[-1]:
            continue
        closing_lines = np.flatnonzero(has_odd_quotes[start + 1 : start + limits.RECORD_LINES])
        if closing_lines.size:
            span = range(start, start + closing_lines[0] + 2)
            if _is_single_record([lines[line] for line in span], separator, field_count):
                spans.append(span)
        elif start + limits.RECORD_LINES > len(lines):
            return spans, start
    return spans, len(lines)


def _is_single_record(parts: list[bytes], separator: bytes, field_count: int) -> bool:
    if sum(part.count(separator) >= field_count - 1 for part in parts) > 1:
        return False  # separate records, two of which have a stray quote
    field_counts, is_misquoted = count_fields(LineBlock(b" ".join(parts) + b"\n"), separator)
    return bool(field_counts[0] == field_count and not is_misquoted[0])
