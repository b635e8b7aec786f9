"""Which endpoint initiated a flow, for exporters that may write the server as the source.

Models and analyzers share these rules, so both see a flow in the same direction.
"""

from collections.abc import Mapping

import polars as pl

from idskit.flows.records import common

MIN_CLIENT_PORT = 1024
MIN_EPHEMERAL_PORT = 32_768  # Linux's first; Windows and macOS start at 49,152
# Ports above 1023 that mark their end of a flow as the server.
SERVER_PORTS = (
    1433, 1883, 1900, 3128, 3306, 3389, 3478, 3702, 5060, 5222, 5223, 5228, 5353, 5355, 5432, 5900,
    8080, 8443, 8883, 11211,
)  # fmt: skip
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
FLAG_BITS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK}
IS_REVERSED_COLUMN = "#reversed"  # marks a flow whose source the exporter wrote as its destination
# By the `icmp` field of an echo or timestamp reply. Other reply types may be unsolicited.
ICMP_REQUESTS_BY_REPLY = {0.0: 8 * 256.0, 14 * 256.0: 13 * 256.0, 129 * 256.0: 128 * 256.0}
_REQUIRED_FIELDS = ("sport", "dport", "protocol")


def parse_flag_letters(letters: pl.Expr) -> pl.Expr:
    """Return the TCP flag bits of uppercase `letters`, such as "SA"."""
    return pl.sum_horizontal(
        letters.str.contains(letter, literal=True) * bit for letter, bit in FLAG_BITS.items()
    )


def map_source_flags(flags: pl.Expr, protocol: pl.Expr) -> dict[str, pl.Expr]:
    """Return the fields `is_initiator` and `is_bare_reply`.

    `flags` is the bitwise OR of the TCP flags that the source sent, including PSH and ACK.
    """
    is_tcp = protocol == common.PROTOCOLS["tcp"]
    bits = pl.when(is_tcp).then(flags.cast(pl.Int64, strict=False) & sum(FLAG_BITS.values()))
    return {
        "is_initiator": pl.when(bits & (SYN | ACK) == SYN).then(True),
        "is_bare_reply": bits.is_in([RST, RST | ACK, SYN | ACK]),
    }


def rank_port(port: pl.Expr) -> pl.Expr:
    """Return 0 for a server port, 2 for an ephemeral port, 1 for any other, and null for 0."""
    number = port.cast(pl.Int32, strict=False)
    return (
        pl.when(number >= MIN_EPHEMERAL_PORT)
        .then(2)
        .when((number >= MIN_CLIENT_PORT) & ~number.is_in(SERVER_PORTS))
        .then(1)
        .when(number > 0)
        .then(0)
    )


def list_input_fields(available_fields: Mapping[str, object]) -> list[str]:
    """Return those of `available_fields` that `build_reversal` reads; none if it cannot decide."""
    if not all(name in available_fields for name in _REQUIRED_FIELDS):
        return []
    syn_field = "has_syn" if "has_syn" in available_fields else "tcp_flags"
    optional_fields = (syn_field, "is_initiator", "is_bare_reply", "dst_packets")
    return [*_REQUIRED_FIELDS, *(name for name in optional_fields if name in available_fields)]


def build_has_syn(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return whether a TCP flow has a SYN, from the expressions in `fields`; otherwise null."""
    flags = fields.get("tcp_flags", pl.lit(None)).cast(pl.Int64, strict=False)
    is_tcp = fields["protocol"] == common.PROTOCOLS["tcp"]
    return pl.when(is_tcp).then(fields.get("has_syn", flags & SYN > 0))


def build_reversal(fields: Mapping[str, pl.Expr], is_unidirectional: bool) -> pl.Expr:
    """Return whether the source of a record is the responder, as after a missed handshake.

    `fields` has the expressions of `list_input_fields`.
    """
    unknown = pl.lit(None, pl.Boolean)
    src_rank, dst_rank = rank_port(fields["sport"]), rank_port(fields["dport"])
    has_syn = build_has_syn(fields)
    is_bare_reply = fields.get("is_bare_reply", unknown)
    is_unanswered = fields.get("dst_packets", pl.lit(None)).fill_null(0) == 0
    # The SYN of a unidirectional record may be a SYN-ACK.
    may_be_reply = has_syn.ne_missing(True) | is_unidirectional
    is_from_responder = (
        (may_be_reply & (src_rank == 0) & (dst_rank > 0))
        | ((is_bare_reply | ~has_syn) & (src_rank < dst_rank))
        | (is_bare_reply & is_unanswered & (src_rank == dst_rank))
    )
    return pl.coalesce(~fields.get("is_initiator", unknown), is_from_responder, False)


def get_opposite_field(name: str) -> str:
    """Return the other endpoint's counterpart of field `name`, or `name` if it has none."""
    for first, second in (("src", "dst"), ("dst", "src"), ("sport", "dport"), ("dport", "sport")):
        if first in name:
            return name.replace(first, second)
    return name


def swap_endpoints(rows: pl.DataFrame, is_reversed: pl.Series | pl.Expr) -> pl.DataFrame:
    """Return `rows` with each source column exchanged for its destination column where true."""
    return rows.with_columns(
        pl.when(is_reversed).then(opposite).otherwise(name).alias(name)
        for name in rows.columns
        if (opposite := get_opposite_field(name)) != name and opposite in rows
    )


def orient_flows(flows: pl.DataFrame, is_unidirectional: bool) -> pl.DataFrame:
    """Return `flows`, whose columns are common fields, with the initiator as the source.

    IS_REVERSED_COLUMN marks the swapped rows. A second call changes no endpoint.
    """
    fields = {name: pl.col(name) for name in flows.columns}
    query = flows.lazy().select(build_reversal(fields, is_unidirectional).alias(IS_REVERSED_COLUMN))
    is_reversed = query.collect(engine="in-memory").to_series()
    if is_reversed.any():
        flows = swap_endpoints(flows, is_reversed)
        if "icmp" in flows:
            request = pl.col("icmp").replace(ICMP_REQUESTS_BY_REPLY)
            flows = flows.with_columns(icmp=pl.when(is_reversed).then(request).otherwise("icmp"))
    resolved_values = {"is_initiator": True, "is_bare_reply": False}
    return flows.with_columns(
        is_reversed, **{name: value for name, value in resolved_values.items() if name in flows}
    )
