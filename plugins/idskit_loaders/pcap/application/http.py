"""HTTP/1.x records, from TCP segments that start with a request line or a status line."""

from collections import Counter

import numpy as np
import polars as pl

from idskit_loaders.pcap.application.escaping import escape_array, is_unprintable
from idskit_loaders.pcap.application.packets import (
    build_connection_frame,
    copy_payloads,
    drop_retransmissions,
    take_connections,
)
from idskit_loaders.pcap.arrays import ColumnArrays

MAX_HEADER_BYTES = 8192
METHODS = (
    "GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "CONNECT", "TRACE", "PATCH", "PROPFIND",
    "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "SEARCH", "REPORT", "SUBSCRIBE",
    "UNSUBSCRIBE", "NOTIFY", "TRACK", "DEBUG", "BITS_POST", "CCM_POST",
)  # fmt: skip
STATUS_PREFIX = int.from_bytes(b"HTTP")
PREFIXES = np.array([STATUS_PREFIX, *(int.from_bytes(f"{m} "[:4].encode()) for m in METHODS)])
_IS_PREFIX_START = np.isin(np.arange(1 << 16), PREFIXES >> 16)
STATUS_LINE_BYTES = len("HTTP/1.1 200")
HEADER_TERMINATOR = b"\r\n\r\n"

# A request line that the end of the segment truncates must have a plausible request target.
REQUEST_PATTERN = (
    rf"^(?:{'|'.join(METHODS)}) "
    r"(?:[^\r\n]+ HTTP/1\.[01] *\r?(?:\n|$)|(?:/|https?://|[^\s:]+:\d+ H)[^\r\n]*$)"
)
VERSION_SUFFIX_PATTERN = r" (?:HTTP/1\.[01] *\r?|H|HT|HTT|HTTP|HTTP/|HTTP/1\.?)?$"
STATUS_PATTERN = r"^HTTP/1\.[01] ([2-9]\d\d)"


def select_messages(buffer: bytes, segments: ColumnArrays) -> ColumnArrays:
    """Return the `segments` that may start a message, with its header block as `payload`."""
    rows = np.flatnonzero(_IS_PREFIX_START.take(segments["prefix"] >> 16))
    rows = rows[np.isin(segments["prefix"][rows], PREFIXES)]
    is_response = segments["prefix"][rows] == STATUS_PREFIX
    offsets = segments["payload_offset"][rows]
    lengths = np.minimum(
        segments["captured_bytes"][rows], np.where(is_response, STATUS_LINE_BYTES, MAX_HEADER_BYTES)
    )
    return take_connections(segments, rows, "sequence") | {
        "payload": copy_payloads(buffer, offsets, lengths),
        "is_response": is_response,
    }


def parse_messages(messages: ColumnArrays, _counters: Counter[str]) -> pl.DataFrame:
    """Return a record for each request and each final response in `messages`."""
    messages = drop_retransmissions(messages)
    text = pl.col("text")
    request_line = text.str.splitn("\n", 2).struct[0].str.splitn(" ", 2)
    is_request = pl.col("is_request")
    return (
        build_connection_frame(messages, messages["is_response"])
        .with_columns(text=_decode_header_blocks(messages["payload"].tolist()))
        .with_columns(
            is_request=text.str.contains(REQUEST_PATTERN),
            status_code=text.str.extract(STATUS_PATTERN).cast(pl.Int32),
        )
        .filter(is_request | pl.col("status_code").is_not_null())
        # Some clients end their header lines with a bare LF.
        .with_columns(text=pl.when(is_request).then(text.str.splitn("\n\n", 2).struct[0]))
        .with_columns(
            method=request_line.struct[0],
            uri=request_line.struct[1].str.replace(VERSION_SUFFIX_PATTERN, ""),
            host=_extract_header("host"),
            user_agent=_extract_header("user-agent"),
            request_bytes=_extract_header("content-length").cast(pl.UInt64, strict=False),
        )
        .with_columns(
            pl.col("method", "uri", "host", "user_agent")
            .str.replace_all("\r", r"\x0d", literal=True)
            .str.replace_all("\t", r"\x09", literal=True),
            pl.col("request_bytes").cast(pl.Int64, strict=False),
        )
    )


def _decode_header_blocks(payloads: list[bytes]) -> pl.Series:
    """Return each payload up to its body, with unprintable bytes escaped, except whitespace."""
    blocks = [
        payload if (end := payload.find(HEADER_TERMINATOR)) < 0 else payload[: end + 2]
        for payload in payloads
    ]
    data = np.frombuffer(b"\0".join(blocks), np.uint8)
    is_escaped = is_unprintable(data)
    for character in "\r\n\t":
        is_escaped &= data != ord(character)
    is_escaped[np.cumsum([len(block) + 1 for block in blocks[:-1]], dtype=np.int64) - 1] = False
    texts: pl.Series = pl.Series([escape_array(data, is_escaped)]).str.split("\0")[0]
    return texts


def _extract_header(name: str) -> pl.Expr:
    """Return the value of the first header `name` in the column `text`."""
    return pl.col("text").str.extract(rf"\n(?i-u:{name}):([^\r\n]*)").str.strip_chars(" \t")
