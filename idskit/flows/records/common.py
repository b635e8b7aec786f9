"""The common flow record: flow fields that are independent of the exporter.

The source is the endpoint that initiated the flow. A field that an exporter lacks is absent.

No expression here calls back into Python. Polars would do that on its own threads, and can then
deadlock with another thread that holds the GIL while it waits for them.
"""

import polars as pl

from idskit.contracts.columns import Code, Identity, Number, Serial, Time
from idskit.flows.records.protocols import PROTOCOL_NUMBERS
from idskit.utils.ip_addresses import short_address as short_address

RECORD_VERSION = 2
# Version 2 corrected values, and gave no field another meaning, so version 1 models still score.
MIN_RECORD_VERSION = 1

COLUMNS = (
    Identity("id"),  # assigned by the exporter
    Time("start"),  # UTC
    Identity("src"),
    Serial("sport"),  # 0 for protocols other than TCP, UDP and SCTP
    Identity("dst"),
    Number("dport"),  # 0 for protocols without ports, as in sport
    Code("protocol"),  # IANA number
    Number("duration"),  # seconds from the first packet to the last
    Number("src_packets"),
    Number("dst_packets"),
    Number("src_ip_bytes"),  # IP headers included, link headers not
    Number("dst_ip_bytes"),
    Number("src_payload_bytes"),  # after the transport header
    Number("dst_payload_bytes"),
    Number("tcp_flags"),  # bitwise OR of the TCP_FLAGS seen in either direction
    Serial("icmp"),  # type * 256 + code; the code is arbitrary for a type that has a reply
)
IDENTITY_FIELDS = ("id", "start", "src", "sport", "dst", "dport", "protocol")
IP_BYTE_FIELDS = ("src_ip_bytes", "dst_ip_bytes")
PAYLOAD_BYTE_FIELDS = ("src_payload_bytes", "dst_payload_bytes")
# Fields that nearly every exporter provides.
DEFAULT_FEATURES = ("dport", "protocol", "duration", "src_packets", "dst_packets", *IP_BYTE_FIELDS)
# Further keys of `Table.common`, which are used where an exporter has them, never as features.
CONTEXT_FIELDS = (
    "service",  # the application protocol that the exporter recognized, in lowercase
    "has_syn",  # the sensor saw the TCP connection open, where `tcp_flags` cannot tell
    "is_initiator",  # whether the source opened the flow; null unless the record proves it
    "is_bare_reply",  # the source sent only RST or SYN-ACK segments
    "is_open",  # the flow had not ended when the record was written
    "is_src_internal",  # true if the sensor was configured with the address as local
    "is_dst_internal",
    # For an exporter that lacks the field itself, as one that gives only totals does.
    "estimated_protocol",
    "estimated_src_packets",
    "estimated_dst_packets",
    "estimated_src_ip_bytes",
    "estimated_dst_ip_bytes",
)
CONTEXT_DTYPES: dict[str, pl.DataType] = {  # the other context fields are Float64
    "service": pl.String(),
    "has_syn": pl.Boolean(),
    "is_initiator": pl.Boolean(),
    "is_bare_reply": pl.Boolean(),
    "is_open": pl.Boolean(),
    "is_src_internal": pl.Boolean(),
    "is_dst_internal": pl.Boolean(),
}

TCP_FLAGS = {"F": 1, "S": 2, "R": 4}  # the three that Zeek's history always records

PROTOCOLS = {
    "icmp": 1, "igmp": 2, "ipip": 4, "tcp": 6, "egp": 8, "udp": 17, "ipv6": 41, "rsvp": 46,
    "gre": 47, "esp": 50, "ah": 51, "icmp6": 58, "icmpv6": 58, "ipv6-icmp": 58, "eigrp": 88,
    "ospf": 89, "pim": 103, "vrrp": 112, "l2tp": 115, "sctp": 132,
}  # fmt: skip
UNKNOWN_PROTOCOL = 255  # reserved by IANA
PROTOCOLS_WITH_PORTS = [float(PROTOCOLS[name]) for name in ("tcp", "udp", "sctp")]

# (request type, reply type) pairs, as Zeek and the Community ID define them.
ICMP_PAIRS = {
    PROTOCOLS["icmp"]: ((8, 0), (10, 9), (13, 14), (15, 16), (17, 18)),
    PROTOCOLS["icmp6"]: ((128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)),
}


def protocol_number(name: pl.Expr) -> pl.Expr:
    """Return the IANA number of each protocol `name`, which is a name or a number as text."""
    # Comparisons are five times as fast as a lookup, which is left to the rare protocols.
    is_tcp, is_udp = (name == "tcp") | (name == "TCP"), (name == "udp") | (name == "UDP")
    other_name = pl.when(~(is_tcp | is_udp)).then(name)
    names = other_name.drop_nulls().unique(maintain_order=True)
    folded_names = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\W_]+", "")
    numbers_from_names = folded_names.replace_strict(
        PROTOCOL_NUMBERS, default=UNKNOWN_PROTOCOL, return_dtype=pl.Float64
    )
    numbers = names.cast(pl.Float64, strict=False).fill_null(numbers_from_names)
    other_number = other_name.replace_strict(names, numbers, default=None, return_dtype=pl.Float64)
    tcp, udp = float(PROTOCOLS["tcp"]), float(PROTOCOLS["udp"])
    return other_number.fill_null(pl.when(is_tcp).then(tcp).when(is_udp).then(udp))


def port(number: pl.Expr, protocol: pl.Expr) -> pl.Expr:
    """Return `number`, or 0 for a protocol without ports.

    Exporters differ in how they encode the ICMP type in the port fields.
    """
    return pl.when(protocol.is_in(PROTOCOLS_WITH_PORTS).not_()).then(0.0).otherwise(number)


def icmp(type_and_code: pl.Expr, protocol: pl.Expr) -> pl.Expr:
    """Return the `icmp` field: `type_and_code` for ICMP and ICMPv6, and otherwise null."""
    return pl.when(protocol.is_in(list(map(float, ICMP_PAIRS)))).then(type_and_code)


def seconds_between(start: str, end: str) -> pl.Expr:
    """Return the seconds from column `start` to column `end`, clipped to at least 0."""
    return ((pl.col(end) - pl.col(start)).dt.total_microseconds() / 1e6).clip(lower_bound=0)


def tcp_flags(letters: pl.Expr) -> pl.Expr:
    """Return the `tcp_flags` field from `letters`, which has F, S and R for the flags seen."""
    flag_bits = (letters.str.contains(flag, literal=True) * bit for flag, bit in TCP_FLAGS.items())
    return pl.sum_horizontal(flag_bits).cast(pl.Float64)
