"""A loader for SiLK's unidirectional flow records, as `rwcut` prints them."""

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Code,
    Identity,
    Label,
    Number,
    Serial,
    TableLoader,
    Time,
    common,
)

PROTOCOL = pl.col("protocol")
ZERO_COUNT = pl.col("packets") * 0  # biflow merging fills in the reverse direction


class SilkLoader(TableLoader):
    """Reads `rwcut` output that has a header line."""

    title = "a SiLK rwcut table"
    columns = (
        Identity("sIP"),
        Identity("dIP"),
        Serial("sPort"),
        Number("dPort"),  # for ICMP, its type and code
        Code("protocol", "pro"),  # rwcut truncates a header name to the column's width
        Number("packets"),
        Number("bytes"),  # IP lengths
        Category("flags"),  # TCP flags, as letters
        Time("sTime"),  # UTC, unless SiLK was built for local time
        Number("duration", "dur"),  # seconds
        Time("eTime"),
        Identity("sensor", "sen"),
        Label("label"),
    )
    signature = ("sIP", "dIP")
    labels = ("label",)
    one_way = True
    common = {
        "start": "sTime",
        "src": "sIP",
        "sport": common.port(pl.col("sPort"), PROTOCOL),
        "dst": "dIP",
        "dport": common.port(pl.col("dPort"), PROTOCOL),
        "protocol": PROTOCOL,
        "duration": ["duration", common.seconds_between("sTime", "eTime")],
        "src_packets": "packets",
        "dst_packets": ZERO_COUNT,
        "src_ip_bytes": "bytes",
        "dst_ip_bytes": ZERO_COUNT,
        "tcp_flags": common.tcp_flags(pl.col("flags").fill_null("")),
    }
