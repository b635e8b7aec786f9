"""Vectorized parsing of domain names in DNS wire format (RFC 1035, section 4.1.4).

`data` is a byte array with padding after the last message, and `ends` are the messages' ends.
"""

import numpy as np
import polars as pl

from idskit_loaders.pcap.application.escaping import escape_array, is_unprintable
from idskit_loaders.pcap.arrays import Array

MAX_LABEL_BYTES = 63
MAX_NAME_BYTES = 255
MAX_NAME_STEPS = 128  # labels and compression pointers, so a pointer loop terminates
POINTER_PREFIX = 0xC0


def skip_names(data: Array, offsets: Array, ends: Array) -> Array:
    """Return the offset after the name at each of `offsets`. It exceeds `ends` if malformed."""
    next_offsets: Array = ends + 1
    rows = np.arange(len(offsets))
    for _ in range(MAX_NAME_STEPS):
        is_inside = offsets < ends[rows]
        rows, offsets = rows[is_inside], offsets[is_inside]
        if not len(rows):
            break
        lengths = data[offsets]
        is_pointer = lengths >= POINTER_PREFIX
        is_last = is_pointer | (lengths == 0)
        next_offsets[rows[is_last]] = (offsets + 1 + is_pointer)[is_last]
        is_label = ~is_last & (lengths <= MAX_LABEL_BYTES)
        rows, offsets = rows[is_label], (offsets + 1 + lengths)[is_label]
    return next_offsets


def read_names(data: Array, offsets: Array, starts: Array, ends: Array) -> pl.Series:
    """Return the name at each of `offsets`, or null if it is malformed. The root is ".".

    Compression pointers are relative to `starts`.
    """
    is_valid, name_bytes = np.zeros(len(offsets), bool), np.zeros(len(offsets), np.int64)
    rows = np.arange(len(offsets))
    steps = []
    for _ in range(MAX_NAME_STEPS):
        lengths = data.take(offsets, mode="clip")
        is_pointer = lengths >= POINTER_PREFIX
        next_offsets = offsets + 1 + np.where(is_pointer, 1, lengths)
        is_inside = next_offsets <= ends[rows]
        is_label = is_inside & (lengths <= MAX_LABEL_BYTES)
        label_rows, label_bytes = rows[is_label], lengths[is_label] + 1
        steps.append((label_rows, offsets[is_label], label_bytes))
        name_bytes[label_rows] += label_bytes
        is_valid[rows[is_inside & (lengths == 0)]] = True
        pointers = np.flatnonzero(is_pointer & is_inside)
        targets = (lengths[pointers].astype(np.int64) - POINTER_PREFIX) << 8
        next_offsets[pointers] = starts[rows[pointers]] + targets + data[offsets[pointers] + 1]
        is_continued = (is_label & (lengths > 0)) | (is_pointer & is_inside)
        rows, offsets = rows[is_continued], next_offsets[is_continued]
        if not len(rows):
            break
    is_valid &= name_bytes <= MAX_NAME_BYTES
    label_rows, label_offsets, label_bytes = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(label_rows, kind="stable")
    order = order[is_valid[label_rows[order]]]
    names = _format_labels(data, label_offsets[order], label_bytes[order].astype(np.int64))
    return names.gather(pl.Series(np.cumsum(is_valid) - 1).set(pl.Series(~is_valid), None))


def _format_labels(data: Array, offsets: Array, sizes: Array) -> pl.Series:
    """Return the names in a sequence of labels, where each name ends with an empty label.

    `offsets` and `sizes` include each label's length byte.
    """
    output_offsets = np.cumsum(sizes) - sizes
    text = data[np.repeat(offsets - output_offsets, sizes) + np.arange(sizes.sum())]
    is_escaped = is_unprintable(text) | (text == ord("."))
    is_escaped[output_offsets] = False
    text[output_offsets] = np.where(sizes == 1, ord("\n"), ord("."))
    lines = pl.Series([escape_array(text, is_escaped)]).str.split("\n")[0]
    names: pl.Series = lines.str.strip_prefix(".")
    return names.set(names == "", ".")
