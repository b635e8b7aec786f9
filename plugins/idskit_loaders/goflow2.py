"""Loader for goflow2's JSON output: unidirectional NetFlow, IPFIX and sFlow records."""

from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Code,
    Conversion,
    Glimpse,
    Identity,
    Label,
    Number,
    Serial,
    Table,
    TableLoader,
    Time,
    Way,
    common,
    computing,
    conversions,
    direction,
)

SFLOW_TYPES = ["SFLOW_5", "1"]  # the name of the enum value, or its number
SFLOW_LINK_BYTES = 18  # sFlow's frame length has the Ethernet header and the checksum
IP_ETHERTYPES = ["IPv4", "IPv6", "2048", "34525", "0"]  # 0 if the exporter omits the type
SAMPLING_ASSUMPTION = (
    "goflow2's counts are not multiplied by sampling_rate. If the exporter samples packets, they "
    "are too low, and most short flows are absent."
)
SFLOW_ASSUMPTION = (
    f"An sFlow record is one sampled Ethernet frame, of which {SFLOW_LINK_BYTES} bytes are not IP."
)
# Version 2 has nanoseconds. Version 1 has seconds, and in later releases also milliseconds.
TIME_SUFFIXES = ("_ns", "_ms", "")

_protocol = pl.col("proto")
_zero_count = pl.col("packets") * 0
_flags = pl.col("tcp_flags").cast(pl.Int64, strict=False)
_is_sflow = pl.col("type").is_in(SFLOW_TYPES)


def _build_time(column_names: list[str]) -> pl.Expr:
    """Return the first time that is set. goflow2 writes 0 for a field that a record lacks."""
    return pl.coalesce(pl.when(pl.col(name).dt.epoch() > 0).then(name) for name in column_names)


COMMON_FIELD_MAPPINGS: dict[str, Way | list[Way]] = {
    "src": "src_addr",
    "sport": common.port(pl.col("src_port"), _protocol),
    "dst": "dst_addr",
    "dport": common.port(pl.col("dst_port"), _protocol),
    "protocol": _protocol,
    # NetFlow v5, and some other exporters, have type * 256 + code in the destination port.
    "icmp": [
        common.icmp(type_and_code, _protocol)
        for type_and_code in (
            pl.max_horizontal(pl.col("icmp_type") * 256 + pl.col("icmp_code"), "dst_port"),
            pl.col("dst_port"),
        )
    ],
    "src_packets": Conversion(pl.col("packets"), SAMPLING_ASSUMPTION),
    "dst_packets": _zero_count,
    "src_ip_bytes": [
        Conversion(
            pl.col("bytes") - _is_sflow.fill_null(False) * SFLOW_LINK_BYTES * pl.col("packets"),
            SFLOW_ASSUMPTION,
        ),
        "bytes",
    ],
    "dst_ip_bytes": _zero_count,
    "tcp_flags": pl.col("tcp_flags") % 8,
    "has_syn": pl.when(_flags > 0).then(_flags & direction.SYN > 0),
    **direction.map_source_flags(_flags, _protocol),
}


class GoflowLoader(TableLoader):
    """Read the JSON output of goflow2, versions 1 and 2."""

    title = "a goflow2 log"
    _time_column_names = tuple(
        f"time_{event}{suffix}"
        for event in ("flow_start", "flow_end", "received")
        for suffix in TIME_SUFFIXES
    )
    columns = (
        Identity("type"),
        *map(Time, _time_column_names),
        Identity("src_addr"),
        Serial("src_port"),
        Identity("dst_addr"),
        Number("dst_port"),
        Identity("etype"),
        Category("proto"),  # a name in version 2, and a number in version 1
        Number("packets"),
        Number("bytes"),
        Number("tcp_flags"),
        Serial("icmp_type"),
        Serial("icmp_code"),
        Label("label"),
    )
    signature = (*_time_column_names, "sampler_address", "sequence_num", "etype")
    labels = ("label",)
    one_way = True
    magic_hints = dict.fromkeys(
        (b"type=NETFLOW_V", b"type=IPFIX ", b"type=SFLOW_5 "),
        "goflow2's text output. Run goflow2 with `-format json`",
    )
    skips = {"not an IP flow": ~pl.col("etype").is_in(IP_ETHERTYPES)}

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with `proto` as a number, and the common fields."""
        table = computing(table, {Code("proto"): common.protocol_number(pl.col("proto"))})
        column_names = [column.name for column in table.columns]
        starts, ends, receive_times = (
            [name for name in column_names if name.startswith(f"time_{event}")]
            for event in ("flow_start", "flow_end", "received")
        )
        mappings = dict(COMMON_FIELD_MAPPINGS)
        if starts or receive_times:
            mappings["start"] = _build_time(starts + receive_times)
        if starts and ends:
            elapsed = _build_time(ends) - _build_time(starts)
            mappings["duration"] = (elapsed.dt.total_microseconds() / 1e6).fill_null(0).clip(0)
        return replace(table, common=conversions(mappings, column_names))
