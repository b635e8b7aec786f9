"""Loader for NFStream's CSV output, with or without statistical and dissection columns."""

from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Code,
    Glimpse,
    Identity,
    Label,
    Number,
    Serial,
    Table,
    TableLoader,
    Time,
    common,
    direction,
)
from idskit_loaders.link_overhead import (
    ETHERNET_HEADER_BYTES,
    add_ip_byte_fields,
    infer_link_header_bytes,
)
from idskit_loaders.services import normalize_service

DIRECTIONS = ("bidirectional", "src2dst", "dst2src")
STATISTICS = ("min", "mean", "stddev", "max")
TCP_FLAG_NAMES = ("syn", "cwr", "ece", "urg", "ack", "psh", "rst", "fin")

# Sizes depend on NFStream's `accounting_mode`, which the file omits. The default is frame bytes.
SIZE_COLUMN_NAMES = [
    f"{prefix}_{suffix}"
    for prefix in DIRECTIONS
    for suffix in ("bytes", *(f"{statistic}_ps" for statistic in STATISTICS))
]
COUNT_AND_TIME_SUFFIXES = (
    "duration_ms",
    "packets",
    *(f"{statistic}_piat_ms" for statistic in STATISTICS),
)
NON_SIZE_COLUMN_NAMES = [
    f"{prefix}_{suffix}"
    for prefix in DIRECTIONS
    for suffix in (*COUNT_AND_TIME_SUFFIXES, *(f"{flag}_packets" for flag in TCP_FLAG_NAMES))
]
# Models store these strings and compare them for equality, so they must not change.
MEANING_BY_HEADER_BYTES = {
    ETHERNET_HEADER_BYTES: "sizes of whole frames",
    0: "IP sizes",
    None: "sizes without IP headers",
}

_protocol = pl.col("protocol")
_source_flags = pl.sum_horizontal(
    (pl.col(f"src2dst_{flag}_packets") > 0) * direction.FLAG_BITS[flag[0].upper()]
    for flag in ("fin", "syn", "rst", "psh", "ack")
)


class NfstreamLoader(TableLoader):
    """Read NFStream CSV files."""

    title = "an NFStream file"
    columns = (
        Identity("id"),
        Time("bidirectional_first_seen_ms"),
        Identity("src_ip"),
        Serial("src_port"),
        Identity("dst_ip"),
        Number("dst_port"),
        Code("protocol"),
        *map(Number, SIZE_COLUMN_NAMES + NON_SIZE_COLUMN_NAMES),
        Category("application_name"),
        Category("application_category_name"),
        Label("label"),
    )
    signature = ("bidirectional_packets", "src2dst_packets", "dst2src_packets", "src2dst_bytes")
    labels = ("label",)
    common = {
        "id": "id",
        "start": "bidirectional_first_seen_ms",
        "src": "src_ip",
        "sport": common.port(pl.col("src_port"), _protocol),
        "dst": "dst_ip",
        "dport": common.port(pl.col("dst_port"), _protocol),
        "protocol": _protocol,
        "duration": pl.col("bidirectional_duration_ms") / 1000,
        "src_packets": "src2dst_packets",
        "dst_packets": "dst2src_packets",
        "tcp_flags": pl.sum_horizontal(
            (pl.col(f"bidirectional_{flag}_packets") > 0) * common.TCP_FLAGS[flag[0].upper()]
            for flag in ("fin", "syn", "rst")
        ).cast(pl.Float64),
        **direction.map_source_flags(_source_flags, _protocol),
        "service": normalize_service(pl.col("application_name").str.extract(r"^([^.]+)")),
    }

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with the inferred meaning of its size columns, and IP byte fields."""
        frame_bytes = {"src": pl.col("src2dst_bytes"), "dst": pl.col("dst2src_bytes")}
        if any(column.name == "src2dst_bytes" for column in table.columns):
            header_bytes = infer_link_header_bytes(table, glimpse, frame_bytes["src"])
            meaning = MEANING_BY_HEADER_BYTES[header_bytes]
            table = replace(table, meanings=dict.fromkeys(SIZE_COLUMN_NAMES, meaning))
        return add_ip_byte_fields(table, glimpse, frame_bytes)
