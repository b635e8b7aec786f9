"""Loader for nfdump's unidirectional flows: legacy CSV, CSV from version 1.7.5, and JSON."""

import re
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Code,
    Column,
    Conversion,
    Glimpse,
    Identity,
    Label,
    LocalTime,
    Number,
    Seconds,
    Serial,
    Table,
    TableLoader,
    Way,
    common,
    computing,
    conversions,
    direction,
)

# Columns of the legacy CSV that describe the router rather than the flow.
ROUTING_COLUMN_NAMES = (
    "fwd stos in out sas das smk dmk dtos dir nh nhb svln dvln ismc odmc idmc osmc mpls1 mpls2 "
    "mpls3 mpls4 mpls5 mpls6 mpls7 mpls8 mpls9 mpls10 cl sl al ra eng exid tr"
)
# Column orders of `nfdump -q`. The alias `proto` accepts a protocol name or number.
_LEGACY_FLOW_COLUMN_NAMES = ("ts", "te", "td", "sa", "da", "sp", "dp", "proto", "flg")
_LEGACY_COUNTER_COLUMN_NAMES = ("ipkt", "ibyt", "opkt", "obyt")
LEGACY_CSV_COLUMN_NAMES = (
    *_LEGACY_FLOW_COLUMN_NAMES,
    *ROUTING_COLUMN_NAMES.split()[:2],
    *_LEGACY_COUNTER_COLUMN_NAMES,
    *ROUTING_COLUMN_NAMES.split()[2:],
)
CURRENT_CSV_COLUMN_NAMES = ("ts", "td", "proto", "sa", "sp", "da", "dp", "ipkt", "ibyt", "flows")
SAMPLING_ASSUMPTION = (
    "nfdump's counts are used unchanged; if the router samples packets, they are estimates."
)

_protocol = common.protocol_number(pl.col("pr"))
_zero_count = pl.col("ipkt") * 0
_flag_letters = pl.col("flg").str.to_uppercase()
# With -b, the flags are those of both directions. A lone SYN or RST is still the sender's.
_flag_fields = direction.map_source_flags(direction.parse_flag_letters(_flag_letters), pl.col("pr"))
# With -B, nfdump makes the higher port the source, even if only the other endpoint sent packets.
_is_swapped = (pl.col("ipkt") == 0) & (pl.col("opkt") > 0)
_is_swap_right = _flag_fields["is_initiator"].is_null() & (
    _flag_fields["is_bare_reply"].fill_null(False) | (direction.rank_port(pl.col("dp")) == 0)
)
# Before 1.7.5, the port of an ICMP flow is type * 256 + code. From then on, it is "type.code".
_dp = pl.col("dp")
_dp_hundredths = (_dp % 1 * 100).round()
_dotted_code = pl.when(_dp_hundredths % 10 == 0).then(_dp_hundredths / 10).otherwise(_dp_hundredths)
_type_and_code = pl.when(_dp >= 256).then(_dp).otherwise(_dp.floor() * 256 + _dotted_code)
# As a number, "3.10" equals "3.1". No other type has a code of 10.
_CODE_10 = re.compile(rb"3\.10(?<=[^\d.:]3\.10)(?![\d.])")
_CODE_10_AFTER_ADDRESS = re.compile(rb'(\.\d+\.\d+[,;\t|" ]+)3\.10(?![\d.])')

# Expressions that normalize the three output formats to the same values.
NORMALIZED_COLUMNS: dict[Column, pl.Expr] = {
    Code("pr"): _protocol,
    Number("dp"): common.port(pl.col("dp"), _protocol),
    Serial("icmp"): common.icmp(_type_and_code, _protocol),
    Category("flg"): pl.col("flg").fill_null("").str.replace_all(".", "", literal=True),
    Identity("sa"): pl.coalesce("sa", "src6_addr"),
    Identity("da"): pl.coalesce("da", "dst6_addr"),
}
COMMON_FIELD_MAPPINGS: dict[str, Way | list[Way]] = {
    "start": "ts",
    "src": "sa",
    "sport": common.port(pl.col("sp"), pl.col("pr")),
    "dst": "da",
    "dport": "dp",
    "protocol": "pr",
    "icmp": [pl.col("icmp_type") * 256 + pl.col("icmp_code"), "icmp"],
    "duration": "td",
    "src_packets": Conversion(pl.col("ipkt"), SAMPLING_ASSUMPTION),
    "dst_packets": [pl.col("opkt").fill_null(0), _zero_count],
    "src_ip_bytes": "ibyt",
    "dst_ip_bytes": [pl.col("obyt").fill_null(0), _zero_count],
    "tcp_flags": common.tcp_flags(_flag_letters),
    "is_initiator": [
        pl.when(_is_swapped).then(_is_swap_right).otherwise(_flag_fields["is_initiator"]),
        _flag_fields["is_initiator"],
    ],
    "is_bare_reply": _flag_fields["is_bare_reply"],
}


class NfdumpLoader(TableLoader):
    """Read the output of `nfdump -o csv` and `nfdump -o json`."""

    title = "an nfdump export"
    columns = (
        LocalTime("ts", "firstSeen", "first", "t_first"),  # local time
        LocalTime("te", "lastSeen", "last", "t_last"),
        Seconds("td", "duration"),  # not in JSON
        Identity("sa", "srcAddr", "src4_addr"),
        Identity("da", "dstAddr", "dst4_addr"),
        Identity("src6_addr"),
        Identity("dst6_addr"),
        Serial("sp", "srcPort"),
        Number("dp", "dstPort"),  # for ICMP, its type and code
        Serial("icmp_type"),  # icmp_type and icmp_code are only in JSON
        Serial("icmp_code"),
        Category("pr", "proto"),  # a name in the legacy CSV, and otherwise a number
        Category("flg", "flags", "tcp_flags"),
        Number("ipkt", "packets", "in_packets"),
        Number("ibyt", "bytes", "in_bytes"),  # IP lengths
        Serial("opkt", "out_packets"),  # 0 unless nfdump merged the directions, with -b
        Serial("obyt", "out_bytes"),
        Serial("flows"),  # above 1 where nfdump aggregated records
        *map(Identity, ROUTING_COLUMN_NAMES.split()),
        Label("class"),  # nfdump itself uses `label` for filter labels
    )
    signature = ("ipkt", "ibyt", "firstSeen", "srcAddr", "flows", "in_packets", "export_sysid")
    orders = (LEGACY_CSV_COLUMN_NAMES, CURRENT_CSV_COLUMN_NAMES)
    optional_keys = (
        *("src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "src_port", "dst_port"),
        *("icmp_type", "icmp_code", "tcp_flags", "out_packets", "out_bytes"),
    )
    prose = re.compile(
        rb'"?(summary|no match|flows\W+bytes|\d+([,;\t|"]+\d+){5}\W*$)', re.IGNORECASE
    )
    labels = ("class",)
    one_way = True
    export_command = "nfdump -o csv"
    magic_hints = dict.fromkeys(
        (b"\x0c\xa5", b"\xa5\x0c"),  # in either byte order
        "an nfcapd file. Export it with `nfdump -o csv` or `-o json`",
    )

    def mend(self, text: bytes) -> bytes:
        """Return `text` with the ICMP type and code "3.10" as type * 256 + code."""
        return _CODE_10_AFTER_ADDRESS.sub(rb"\g<1>778", text) if _CODE_10.search(text) else text

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with normalized columns, and the common fields derived from them."""
        computed_columns = dict(NORMALIZED_COLUMNS)
        if not any(column.name == "td" for column in table.columns):
            computed_columns[Number("td")] = common.seconds_between("ts", "te")
        table = computing(table, computed_columns)
        column_names = [column.name for column in table.columns]
        return replace(table, common=conversions(COMMON_FIELD_MAPPINGS, column_names))
