"""The pipeline stage that turns decoded packets into records for `ReadOptions.record_sink`.

Each protocol has two steps. The first selects rows from a block of the capture, and copies the
bytes that it needs. The second parses a fixed number of those rows at once, so that neither its
overhead nor its deduplication depends on the block size.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit.sdk.loaders import RECORD_SCHEMAS
from idskit_loaders.pcap.application import dns, http, tls, transmissions
from idskit_loaders.pcap.application.packets import take_connections
from idskit_loaders.pcap.arrays import (
    ColumnArrays,
    concat_rows,
    count_rows,
    read_at_offsets,
    split_rows,
)
from idskit_loaders.pcap.decode import TCP
from idskit_loaders.pcap.packet_table import PAYLOAD_COLUMNS

ROWS_PER_BATCH = {"dns": 1 << 14, "http": 1 << 12, "tls": 1 << 14, "transmissions": 1 << 16}
PREFIX_BYTES = 4


@dataclass
class _RecordTable:
    """The two steps of one table of RECORD_SCHEMAS, and the rows buffered between them."""

    name: str
    select_rows: Callable[[bytes, ColumnArrays], ColumnArrays]
    build_records: Callable[[ColumnArrays, Counter[str]], pl.DataFrame]
    parts: list[ColumnArrays] = field(default_factory=list)
    row_count: int = 0


class RecordExtractor:
    """Consumes the blocks of one capture in order, and passes their records to `record_sink`."""

    def __init__(self, record_sink: Callable[[str, pl.DataFrame], None]) -> None:
        self.record_sink = record_sink
        self.counters: Counter[str] = Counter()
        self.reassembler = tls.HandshakeReassembler(self.counters)
        self.dns_table = _RecordTable("dns", dns.select_messages, dns.parse_messages)
        self.tcp_tables = (
            _RecordTable("http", http.select_messages, http.parse_messages),
            _RecordTable("tls", self.reassembler.select_handshakes, tls.build_records),
            _RecordTable(
                "transmissions", transmissions.select_client_segments, transmissions.build_records
            ),
        )

    def add_packets(self, buffer: bytes, packets: ColumnArrays) -> None:
        """Process `packets`, whose PAYLOAD_COLUMNS refer to `buffer`."""
        self._add_rows(self.dns_table, buffer, packets)
        has_tcp_payload = (packets["protocol"] == TCP) & (packets["payload_bytes"] > 0)
        has_tcp_payload &= packets["datagram_id"] >= 0
        if not has_tcp_payload.any():
            return
        segments = take_connections(packets, has_tcp_payload, "payload_bytes", *PAYLOAD_COLUMNS)
        prefixes = read_at_offsets(buffer, segments["payload_offset"], ">u4").astype(np.uint32)
        segments["prefix"] = prefixes * (segments["captured_bytes"] >= PREFIX_BYTES)
        for table in self.tcp_tables:
            self._add_rows(table, buffer, segments)

    def flush_records(self) -> None:
        """Emit the buffered records at the end of the capture."""
        self.reassembler.discard_open_streams()
        for table in (self.dns_table, *self.tcp_tables):
            if table.row_count:
                self._emit_records(table, concat_rows(table.parts))

    def _add_rows(self, table: _RecordTable, buffer: bytes, packets: ColumnArrays) -> None:
        rows = table.select_rows(buffer, packets)
        if not count_rows(rows):
            return
        table.parts.append(rows)
        table.row_count += count_rows(rows)
        batch_size = ROWS_PER_BATCH[table.name]
        if table.row_count >= batch_size:
            rows = concat_rows(table.parts)
            while count_rows(rows) >= batch_size:
                batch, rows = split_rows(rows, batch_size)
                self._emit_records(table, batch)
            table.parts, table.row_count = [rows], count_rows(rows)

    def _emit_records(self, table: _RecordTable, rows: ColumnArrays) -> None:
        records = table.build_records(rows, self.counters).with_columns(id=None)
        if records.height:
            schema = RECORD_SCHEMAS[table.name]
            self.record_sink(table.name, records.select(schema.names()).cast(schema))
