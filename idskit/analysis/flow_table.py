"""Conversion of any exporter's flows to the columns and direction of the evidence store."""

from collections.abc import Collection

import polars as pl

from idskit.contracts.loader import ROW
from idskit.flows.records import common, direction

TCP, UDP = common.PROTOCOLS["tcp"], common.PROTOCOLS["udp"]
SIDES = ("src", "dst")
FLOW_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "id": pl.String(),
        "start": pl.Datetime("us", "UTC"),
        "src": pl.String(),
        "sport": pl.Int32(),
        "dst": pl.String(),
        "dport": pl.Int32(),
        "protocol": pl.Int16(),
        "icmp": pl.Int32(),
        "duration": pl.Float32(),
        "bytes": pl.Float64(),
        "src_packets": pl.Float32(),
        "dst_packets": pl.Float32(),
        "src_payload_bytes": pl.Float64(),
        "dst_payload_bytes": pl.Float64(),
        "service": pl.String(),
        "has_syn": pl.Boolean(),
        "is_failed": pl.Boolean(),
        "is_open": pl.Boolean(),
        "is_src_internal": pl.Boolean(),
        "is_dst_internal": pl.Boolean(),
    }
)
SOURCE_FIELDS = (*(column.name for column in common.COLUMNS), *common.CONTEXT_FIELDS)
MAX_COUNT = 1e18
MAX_DURATION_SECONDS = 365 * 86_400  # a longer one is an underflow
MAX_PACKET_BYTES = 65_535
TCP_HEADER_BYTES = 52  # IPv4 and TCP with timestamps
MAX_TCP_HEADER_BYTES = 64  # of a SYN with options
UDP_HEADER_BYTES = 28  # ICMP's is the same
IPV6_EXTRA_HEADER_BYTES = 20
HANDSHAKE_PACKET_COUNT = 3  # per side, for a connection that opened, sent something and closed

_is_tcp = pl.col("protocol") == TCP


def convert_flows(flows: pl.DataFrame, is_unidirectional: bool) -> pl.DataFrame:
    """Return `flows`, which hold `ROW` and any of `SOURCE_FIELDS`, with `FLOW_SCHEMA`.

    `src` is the initiator in the result. `is_unidirectional` is true if the exporter writes each
    direction as a record of its own.
    """
    present = set(flows.columns)
    fields = {name: _build_field(name, present) for name in SOURCE_FIELDS}
    columns = {name: pl.col(name) for name in fields}
    has_syn = direction.build_has_syn(
        {name: column for name, column in columns.items() if name != "has_syn" or name in present}
    )
    converted = (
        flows.lazy()
        .select(row=ROW, **fields)
        .with_columns(
            *(_build_payload(side, present) for side in SIDES),
            has_syn=has_syn,
            bytes=pl.coalesce(
                pl.col("src_ip_bytes") + pl.col("dst_ip_bytes"),
                pl.col("src_payload_bytes") + pl.col("dst_payload_bytes"),
                "src_ip_bytes",
            ),
        )
        .select(
            *(
                pl.col(name).cast(dtype, strict=False)
                for name, dtype in FLOW_SCHEMA.items()
                if name != "is_failed"
            ),
            is_reversed=direction.build_reversal(columns, is_unidirectional),
        )
        .collect(engine="in-memory")
    )
    if (is_reversed := converted.drop_in_place("is_reversed")).any():
        converted = direction.swap_endpoints(converted, is_reversed)
    failure = _build_failure(is_payload_measured="src_payload_bytes" in present)
    return converted.with_columns(is_failed=failure).select(FLOW_SCHEMA.names())


def _build_field(name: str, present: Collection[str]) -> pl.Expr:
    """Return a field, its estimate, or null. A count that is negative or not finite is null."""
    dtype = FLOW_SCHEMA.get(name, pl.Boolean() if name.startswith("is_") else pl.Float64())
    sources = [source for source in (name, f"estimated_{name}") if source in present]
    if not sources:
        return pl.lit(None, dtype)
    value = pl.col(sources[0])
    max_value = MAX_DURATION_SECONDS if name == "duration" else MAX_COUNT
    return pl.when(value.is_between(0, max_value)).then(value) if dtype.is_float() else value


def _build_payload(side: str, present: Collection[str]) -> pl.Expr:
    """Return one side's payload bytes, estimated from IP bytes where not measured."""
    name = f"{side}_payload_bytes"
    packets, ip_bytes = pl.col(f"{side}_packets"), pl.col(f"{side}_ip_bytes")
    if name in present:
        # Zeek derives TCP payload from sequence numbers, which a stray reset can make huge.
        is_impossible = pl.col(name) > packets * MAX_PACKET_BYTES
        return pl.when(is_impossible).then(0.0).otherwise(name).alias(name)
    is_ipv6 = pl.col("src").str.contains(":", literal=True)
    size = ip_bytes - packets * is_ipv6 * IPV6_EXTRA_HEADER_BYTES
    return (
        pl.when(~_is_tcp)
        .then(size - packets * UDP_HEADER_BYTES)
        .when(
            size
            <= packets * TCP_HEADER_BYTES
            + (MAX_TCP_HEADER_BYTES - TCP_HEADER_BYTES) * packets.clip(0, 8)
        )
        .then(0.0)
        .otherwise(size - packets * TCP_HEADER_BYTES)
        .clip(lower_bound=0)
        .alias(name)
    )


def _build_failure(is_payload_measured: bool) -> pl.Expr:
    """Return whether a flow failed: TCP without payload, or another protocol without a reply."""
    is_empty = pl.col("src_payload_bytes") + pl.col("dst_payload_bytes").fill_null(0) == 0
    is_short = pl.min_horizontal("src_packets", "dst_packets") < HANDSHAKE_PACKET_COUNT
    tcp_failure = is_empty if is_payload_measured else is_empty.fill_null(True) & is_short
    expects_reply = pl.col("icmp").is_null() | pl.any_horizontal(
        (pl.col("protocol") == protocol)
        & (pl.col("icmp") // 256).is_in([request for request, _ in pairs])
        for protocol, pairs in common.ICMP_PAIRS.items()
    )
    return pl.when(_is_tcp).then(tcp_failure).when(expects_reply).then(pl.col("dst_packets") == 0)
