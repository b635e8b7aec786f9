"""TLS records, from bounded reassembly of the TCP segments that follow a hello."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit_loaders.pcap import flow_keys
from idskit_loaders.pcap.application import tls_handshake
from idskit_loaders.pcap.application.packets import (
    RETRANSMISSION_TIMEOUT,
    build_connection_frame,
    drop_retransmissions,
    take_connections,
)
from idskit_loaders.pcap.arrays import Array, ColumnArrays, build_header_dtype, read_at_offsets

UNPARSED_HELLO_COUNTER = "TLS client hellos that are malformed or truncated"
MAX_OPEN_STREAMS = 2048
MAX_STREAM_BYTES = 16_384
MAX_STREAM_SEGMENTS = 32
# The content type and the major version that start a record.
HANDSHAKE_PREFIX = tls_handshake.HANDSHAKE_RECORD << 8 | 3
ALERT_PREFIX = tls_handshake.ALERT_RECORD << 8 | 3
HELLO_HEADER = build_header_dtype(prefix=(0, ">u2"), message_type=(5, "u1"), length_high=(6, "u1"))
SEQUENCE_MODULUS = 1 << 32


@dataclass(slots=True)
class _Stream:
    """The bytes that one endpoint sent, from the start of its hello."""

    is_from_server: bool
    sequence: int
    timestamp: int
    data: bytes = b""
    segment_count: int = 0
    out_of_order_segments: list[tuple[int, bytes]] = field(default_factory=list)

    def add_segment(self, offset: int, payload: bytes) -> None:
        """Add `payload` at `offset`. In an overlap, the bytes already in `data` are kept."""
        self.segment_count += 1
        segments = self.out_of_order_segments
        segments.append((offset, payload[: MAX_STREAM_BYTES - offset]))
        segments.sort(reverse=True)
        while segments and segments[-1][0] <= len(self.data):
            offset, payload = segments.pop()
            self.data += payload[len(self.data) - offset :]

    def is_full(self) -> bool:
        """Return whether the stream has reached MAX_STREAM_SEGMENTS or MAX_STREAM_BYTES."""
        size = len(self.data) + sum(len(payload) for _, payload in self.out_of_order_segments)
        return self.segment_count >= MAX_STREAM_SEGMENTS or size >= MAX_STREAM_BYTES


class HandshakeReassembler:
    """Parses handshakes across segments. State changes per packet, so block size has no effect."""

    def __init__(self, counters: Counter[str]) -> None:
        self.counters = counters
        self.streams: OrderedDict[int, _Stream] = OrderedDict()  # by directed flow key hash

    def select_handshakes(self, buffer: bytes, segments: ColumnArrays) -> ColumnArrays:
        """Return the `segments` that complete a server name or a certificate, with its `value`."""
        hello_types = _get_hello_types(buffer, segments)
        completed_rows, sequences, directions, values = [], [], [], []
        for row, key, hello_type, sequence, timestamp, start, size in self._select_candidates(
            segments, hello_types
        ):
            stream = self.streams.get(key)
            if stream and abs(timestamp - stream.timestamp) > RETRANSMISSION_TIMEOUT:
                self._discard_stream(key)
                stream = None
            offset = (sequence - stream.sequence) % SEQUENCE_MODULUS if stream else 0
            if stream is None or offset >= MAX_STREAM_BYTES:
                if not hello_type:
                    continue
                is_from_server = hello_type == tls_handshake.SERVER_HELLO
                stream, offset = _Stream(is_from_server, sequence, timestamp), 0
                self._open_stream(key, stream)
            stream.add_segment(offset, buffer[start : start + size])
            try:
                value = (
                    tls_handshake.is_certificate_invalid(stream.data, timestamp)
                    if stream.is_from_server
                    else tls_handshake.parse_server_name(stream.data)
                )
            except (IndexError, ValueError) as error:
                if isinstance(error, ValueError) or stream.is_full():
                    self._discard_stream(key)
                continue
            del self.streams[key]
            if value is not None or not stream.is_from_server:
                completed_rows.append(row)
                sequences.append(stream.sequence)
                directions.append(stream.is_from_server)
                values.append(value)
        return take_connections(segments, np.array(completed_rows, np.int64)) | {
            "sequence": np.array(sequences, np.int64),
            "is_from_server": np.array(directions, bool),
            "value": np.array(values, object),
        }

    def discard_open_streams(self) -> None:
        """Discard the incomplete handshakes at the end of the capture."""
        for key in list(self.streams):
            self._discard_stream(key)

    def _select_candidates(
        self, segments: ColumnArrays, hello_types: Array
    ) -> list[tuple[int, ...]]:
        """Return the fields of each segment whose flow key has an open stream or a hello."""
        if not self.streams and not hello_types.any():
            return []
        keys = flow_keys.hash_keys(segments)
        open_keys = np.fromiter(self.streams, np.uint64, len(self.streams))
        rows = np.flatnonzero(
            flow_keys.is_possible_member(keys, np.append(open_keys, keys[hello_types > 0]))
        )
        names = ("sequence", "timestamp", "payload_offset", "captured_bytes")
        columns = (keys, hello_types, *(segments[name] for name in names))
        return list(zip(rows.tolist(), *(column[rows].tolist() for column in columns), strict=True))

    def _open_stream(self, key: int, stream: _Stream) -> None:
        if key in self.streams:
            self._discard_stream(key)
        elif len(self.streams) >= MAX_OPEN_STREAMS:
            self._discard_stream(next(iter(self.streams)))
        self.streams[key] = stream

    def _discard_stream(self, key: int) -> None:
        self.counters[UNPARSED_HELLO_COUNTER] += not self.streams.pop(key).is_from_server


def _get_hello_types(buffer: bytes, segments: ColumnArrays) -> Array:
    """Return CLIENT_HELLO or SERVER_HELLO for each segment that starts with one, or else 0."""
    # A server may send the warning `unrecognized_name` before its hello.
    record_prefixes = segments["prefix"] >> 16
    has_alert = record_prefixes == ALERT_PREFIX
    rows = np.flatnonzero(has_alert | (record_prefixes == HANDSHAKE_PREFIX))
    alert_bytes = has_alert[rows] * tls_handshake.ALERT_RECORD_BYTES
    header = read_at_offsets(buffer, segments["payload_offset"][rows] + alert_bytes, HELLO_HEADER)
    # An encrypted Finished message also follows a handshake record header. The upper byte of a
    # hello's length is 0, which excludes nearly all of them.
    is_hello = (
        (segments["captured_bytes"][rows] >= alert_bytes + HELLO_HEADER.itemsize)
        & (header["prefix"] == HANDSHAKE_PREFIX)
        & (header["message_type"] <= tls_handshake.SERVER_HELLO)
        & (header["length_high"] == 0)
    )
    hello_types = np.zeros(len(segments["prefix"]), np.uint8)
    hello_types[rows] = header["message_type"] * is_hello
    return hello_types


def build_records(handshakes: ColumnArrays, _counters: Counter[str]) -> pl.DataFrame:
    """Return a record for each row of `handshakes` that is not a retransmission."""
    handshakes = drop_retransmissions(handshakes)
    is_from_server, values = handshakes["is_from_server"], handshakes["value"]
    nulls = np.full(len(values), None)
    return build_connection_frame(handshakes, is_from_server).with_columns(
        server_name=pl.Series(np.where(is_from_server, nulls, values).tolist(), dtype=pl.String),
        is_certificate_invalid=pl.Series(
            np.where(is_from_server, values, nulls).tolist(), dtype=pl.Boolean
        ),
    )
