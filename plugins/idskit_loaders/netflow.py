"""Loader for nProbe tables, such as NF-BoT-IoT, NF-ToN-IoT and NF-UNSW-NB15, v1 to v3."""

from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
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
    conversions,
    direction,
)
from idskit_loaders.netflow_export import PROFILE_FEATURES, build_export_columns
from idskit_loaders.services import get_ndpi_service

# IN and SRC_TO_DST mean sent by the source. Bytes are IP lengths; times are milliseconds.
V1_COLUMN_NAMES = ("IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS", "TCP_FLAGS")
V2_COLUMN_NAMES = (
    "CLIENT_TCP_FLAGS", "SERVER_TCP_FLAGS", "DURATION_IN", "DURATION_OUT", "MIN_TTL", "MAX_TTL",
    "LONGEST_FLOW_PKT", "SHORTEST_FLOW_PKT", "MIN_IP_PKT_LEN", "MAX_IP_PKT_LEN",
    "SRC_TO_DST_SECOND_BYTES", "DST_TO_SRC_SECOND_BYTES",  # reach 1e47 in the published data sets
    "RETRANSMITTED_IN_BYTES", "RETRANSMITTED_IN_PKTS", "RETRANSMITTED_OUT_BYTES",
    "RETRANSMITTED_OUT_PKTS", "SRC_TO_DST_AVG_THROUGHPUT", "DST_TO_SRC_AVG_THROUGHPUT",
    "NUM_PKTS_UP_TO_128_BYTES", "NUM_PKTS_128_TO_256_BYTES", "NUM_PKTS_256_TO_512_BYTES",
    "NUM_PKTS_512_TO_1024_BYTES", "NUM_PKTS_1024_TO_1514_BYTES", "TCP_WIN_MAX_IN",
    "TCP_WIN_MAX_OUT", "ICMP_TYPE", "ICMP_IPV4_TYPE", "DNS_QUERY_TYPE", "DNS_TTL_ANSWER",
    "FTP_COMMAND_RET_CODE",
)  # fmt: skip
V3_COLUMN_NAMES = tuple(
    f"{prefix}_IAT_{statistic}"
    for prefix in ("SRC_TO_DST", "DST_TO_SRC")
    for statistic in ("MIN", "MAX", "AVG", "STDDEV")
)

DURATION_WRAPAROUND_MS = 4_294_967  # 2**32 µs; many rows contain this value minus their duration
MAX_WRAPPED_DURATION_MS = 600_000
WRAPAROUND_ASSUMPTION = (
    f"A duration just under {DURATION_WRAPAROUND_MS:,} ms is assumed to have wrapped around, and "
    "is unwrapped. In the published NF data sets, such durations measure the clock of the "
    "conversion, not the traffic: train on them with --without duration."
)

_protocol = pl.col("PROTOCOL")
_flow_duration_ms = pl.col("FLOW_DURATION_MILLISECONDS")
_switched_seconds = common.seconds_between("FIRST_SWITCHED", "LAST_SWITCHED")


def _unwrap_duration(min_seconds: pl.Expr) -> pl.Expr:
    """Return the duration in seconds. `min_seconds` is a lower bound from other columns."""
    unwrapped_ms = DURATION_WRAPAROUND_MS - _flow_duration_ms
    is_wrapped = unwrapped_ms.is_between(0, MAX_WRAPPED_DURATION_MS) & (
        min_seconds.fill_null(0) * 1000 <= MAX_WRAPPED_DURATION_MS
    )
    return pl.when(is_wrapped).then(unwrapped_ms).otherwise(_flow_duration_ms) / 1000


def _map_address(endpoint: str) -> list[Way]:
    """Return the mappings of the address of `endpoint`, "SRC" or "DST"."""
    ipv4, ipv6 = pl.col(f"IPV4_{endpoint}_ADDR"), pl.col(f"IPV6_{endpoint}_ADDR")
    # nProbe writes 0.0.0.0 or :: for the family that a flow does not use.
    is_ipv6 = pl.col("IPV6_DST_ADDR").str.contains("[^0:]")
    short_ipv6 = common.short_address(ipv6)
    return [pl.when(is_ipv6).then(short_ipv6).otherwise(ipv4), ipv4, short_ipv6]


class NetFlowLoader(TableLoader):
    """Read tables with nProbe's NetFlow field names."""

    title = "a NetFlow (nProbe) table"
    columns = (
        Time("FLOW_START_MILLISECONDS"),
        Time("FLOW_END_MILLISECONDS"),
        Time("FIRST_SWITCHED"),  # seconds since 1970, in nProbe's text files
        Time("LAST_SWITCHED"),
        Identity("IPV4_SRC_ADDR"),
        Identity("IPV6_SRC_ADDR"),
        Serial("L4_SRC_PORT"),
        Identity("IPV4_DST_ADDR"),
        Identity("IPV6_DST_ADDR"),
        Number("L4_DST_PORT"),
        Code("PROTOCOL"),
        Code("L7_PROTO"),  # nDPI's master.application
        Number("FLOW_DURATION_MILLISECONDS"),  # often wrapped around
        *map(Number, V1_COLUMN_NAMES + V2_COLUMN_NAMES + V3_COLUMN_NAMES),
        Serial("DNS_QUERY_ID"),  # random
        Label("Label"),
        Label("Attack"),
        Label("Dataset"),
    )
    signature = ("L4_DST_PORT", "L7_PROTO", "IN_PKTS", "OUT_PKTS", "FLOW_DURATION_MILLISECONDS")
    labels = ("Label", "Attack")
    profile_features = PROFILE_FEATURES
    common = {
        "service": get_ndpi_service(pl.col("L7_PROTO")),
        "start": ["FLOW_START_MILLISECONDS", "FIRST_SWITCHED"],
        "src": _map_address("SRC"),
        "sport": common.port(pl.col("L4_SRC_PORT"), _protocol),
        "dst": _map_address("DST"),
        "dport": common.port(pl.col("L4_DST_PORT"), _protocol),
        "protocol": _protocol,
        "duration": [
            common.seconds_between("FLOW_START_MILLISECONDS", "FLOW_END_MILLISECONDS"),
            _unwrap_duration(_switched_seconds),
            Conversion(
                _unwrap_duration(pl.max_horizontal("DURATION_IN", "DURATION_OUT") / 1000),
                WRAPAROUND_ASSUMPTION,
            ),
            Conversion(_unwrap_duration(pl.lit(0)), WRAPAROUND_ASSUMPTION),
            Conversion(_switched_seconds, "Durations have a resolution of one second."),
        ],
        "src_packets": "IN_PKTS",
        "dst_packets": "OUT_PKTS",
        "src_ip_bytes": "IN_BYTES",
        "dst_ip_bytes": "OUT_BYTES",
        "icmp": common.icmp(pl.col("ICMP_TYPE"), _protocol),
        "tcp_flags": pl.col("TCP_FLAGS") % 8,
        # TCP_FLAGS has both directions' flags. A lone SYN or RST is still the source's.
        **{
            name: [value, direction.map_source_flags(pl.col("TCP_FLAGS"), _protocol)[name]]
            for name, value in direction.map_source_flags(
                pl.col("CLIENT_TCP_FLAGS"), _protocol
            ).items()
        },
    }

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` as unidirectional if it has times, and no column for the replies."""
        column_names = [column.name for column in table.columns]
        if "start" not in table.common or {"OUT_PKTS", "OUT_BYTES"} & set(column_names):
            return table
        zero_counts = {"dst_packets": pl.col("IN_PKTS") * 0, "dst_ip_bytes": pl.col("IN_BYTES") * 0}
        return replace(
            table, common=table.common | conversions(zero_counts, column_names), one_way=True
        )

    def get_export_columns(self, variant: str) -> dict[str, pl.Expr]:
        """Return the columns of the version 2 data sets that a capture gives, and the times."""
        return build_export_columns()
