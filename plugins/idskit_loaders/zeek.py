"""Loader for Zeek's conn.log, including the label columns of the Stratosphere data sets."""

import re
from dataclasses import replace
from functools import partial

import polars as pl

from idskit.sdk.loaders import (
    CasedCategory,
    Category,
    Column,
    Conversion,
    FormatSpec,
    Glimpse,
    Identity,
    Label,
    Number,
    ReadOptions,
    Seconds,
    Serial,
    Source,
    Table,
    TableLoader,
    TableReader,
    Time,
    Way,
    common,
    computing,
    fold,
)
from idskit_loaders import zeek_cut
from idskit_loaders.text_values import parse_boolean


def _list_aliases(prefixes: tuple[str, ...], *suffixes: str) -> list[str]:
    """Return the names that sites give an endpoint's column, such as src_ip or dest_ip_zeek."""
    names = [prefix + suffix for suffix in suffixes for prefix in prefixes]
    return [*names, *(f"{name}_zeek" for name in names)]


_SOURCE_PREFIXES = ("src", "orig", "source")
_DESTINATION_PREFIXES = ("dst", "dest", "resp", "destination")
_ADDRESS_SUFFIXES = ("", "_ip", "_h", "_addr", "_address")
CONNECTION_COLUMNS = (  # the first columns of every log about connections
    Time("ts"),
    Identity("uid"),
    Identity("id.orig_h", *_list_aliases(_SOURCE_PREFIXES, *_ADDRESS_SUFFIXES)),
    # For ICMP, the ports hold the type, and the code or the reply type.
    Serial("id.orig_p", "sport", *_list_aliases(_SOURCE_PREFIXES, "_port", "_p")),
    Identity("id.resp_h", *_list_aliases(_DESTINATION_PREFIXES, *_ADDRESS_SUFFIXES)),
    Number("id.resp_p", "dport", *_list_aliases(_DESTINATION_PREFIXES, "_port", "_p")),
)
CONN_COLUMNS = (
    *CONNECTION_COLUMNS,
    Category("proto", "protocol"),  # ICMPv6 is "icmp" too
    Category("service"),
    Seconds("duration"),  # null instead of 0; orig_bytes and resp_bytes are then null too
    Number("orig_bytes"),  # payload; for TCP, from sequence numbers
    Number("resp_bytes"),
    Category("conn_state"),
    Identity("local_orig"),  # derived from the address
    Identity("local_resp"),
    Number("missed_bytes"),
    CasedCategory("history"),  # upper case is the originator
    Number("orig_pkts"),  # packets with bad checksums are not counted
    Number("orig_ip_bytes"),
    Number("resp_pkts"),
    Number("resp_ip_bytes"),
    Identity("tunnel_parents"),
)
COLUMN_NAMES = tuple(column.name for column in CONN_COLUMNS)
IOT_23_LABEL_SEPARATOR = b"   "  # IoT-23 writes this instead of a tab before label columns
# What remains of those columns once a tool has converted such a log to another format.
JOINED_LABEL_COLUMN_NAME = "tunnel_parents   label   detailed-label"
LABEL_COLUMN_NAMES = ("label", "detailedlabel")
INTERIM_LOG_NOTE = (
    "This is an interim log. The flows that it adds were still open at their last record, "
    "so their durations and counts are lower bounds."
)

_proto_number = common.protocol_number(pl.col("proto"))
_is_ipv6 = pl.col("id.orig_h").str.contains(":", literal=True)
_protocol = (
    pl.when((_proto_number == common.PROTOCOLS["icmp"]) & _is_ipv6)
    .then(58.0)
    .otherwise(_proto_number)
)
# H is a SYN-ACK, I a packet with FIN and RST, and Q a SYN with one of those two.
_flag_letters = (
    pl.col("history")
    .fill_null("")
    .str.to_uppercase()
    .str.replace_many(["H", "I", "Q"], ["S", "FR", "S"])
)
_conn_state = pl.col("conn_state").str.to_uppercase()
_state_flag_letter = (
    pl.when(_conn_state.is_in(["SH", "SHR"]))
    .then(pl.lit("F"))
    .when(_conn_state.is_in(["RSTOS0", "RSTRH"]))
    .then(pl.lit("R"))
    .otherwise(pl.lit(""))
)
_has_syn = pl.col("history").str.contains_any(["S", "Q"])
_joined_labels = pl.col(JOINED_LABEL_COLUMN_NAME).str.strip_chars().str.replace_all(r"\s+", " ")


def _map_payload_bytes(endpoint: str) -> list[Way]:
    """Return the conversions for the payload bytes of `endpoint`, "orig" or "resp"."""
    header_bytes = pl.col(f"{endpoint}_pkts") * pl.when(_is_ipv6).then(48).otherwise(28)
    non_header_bytes = (pl.col(f"{endpoint}_ip_bytes") - header_bytes).clip(lower_bound=0)
    default_bytes = (
        pl.when(_proto_number == common.PROTOCOLS["tcp"]).then(0.0).otherwise(non_header_bytes)
    )
    payload_bytes = pl.col(f"{endpoint}_bytes")
    assumption = (
        "Zeek's TCP payload bytes exclude retransmissions. A null payload size is assumed to be 0"
    )
    return [
        Conversion(
            payload_bytes.fill_null(default_bytes),
            f"{assumption} for TCP, and the IP bytes minus the headers for other protocols.",
        ),
        Conversion(payload_bytes.fill_null(0), f"{assumption}."),
    ]


def _map_tcp_flags(letters: pl.Expr) -> pl.Expr:
    is_tcp = _proto_number == common.PROTOCOLS["tcp"]
    return pl.when(is_tcp).then(common.tcp_flags(letters)).otherwise(0.0)


class ZeekLoader(TableLoader):
    """Read Zeek connection logs in TSV or JSON format."""

    title = "a Zeek conn.log"
    has_flow_ids = True
    columns: tuple[Column, ...] = (
        *CONN_COLUMNS,
        Serial("ip_proto"),
        *map(Label, (*LABEL_COLUMN_NAMES, JOINED_LABEL_COLUMN_NAME)),
    )
    signature = ("conn_state", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes")
    header_prefixes = ("#fields",)
    # Column orders of headerless output, as from zeek-cut or tail.
    orders = tuple(
        (*COLUMN_NAMES, *protocol, *labels)
        for labels in ((), LABEL_COLUMN_NAMES)
        for protocol in ((), ("ip_proto",))
    )
    skips = {
        "a record of another log": pl.col("id.resp_p").is_not_null()
        & pl.col("conn_state").is_null()
        & pl.col("orig_pkts").is_null()
    }
    optional_keys = ("service", "duration", "orig_bytes", "resp_bytes", "history")
    labels = LABEL_COLUMN_NAMES
    common = {
        "id": "uid",
        "start": "ts",
        "src": "id.orig_h",
        "sport": [common.port(pl.col("id.orig_p"), _proto_number), "id.orig_p"],
        "dst": "id.resp_h",
        "dport": [common.port(pl.col("id.resp_p"), _proto_number), "id.resp_p"],
        "protocol": [pl.coalesce("ip_proto", _protocol), _protocol, _proto_number],
        "icmp": common.icmp(pl.col("id.orig_p") * 256 + pl.col("id.resp_p"), _proto_number),
        "duration": pl.col("duration").fill_null(0),
        "src_packets": "orig_pkts",
        "dst_packets": "resp_pkts",
        "src_ip_bytes": "orig_ip_bytes",
        "dst_ip_bytes": "resp_ip_bytes",
        "src_payload_bytes": _map_payload_bytes("orig"),
        "dst_payload_bytes": _map_payload_bytes("resp"),
        "tcp_flags": [
            _map_tcp_flags(_flag_letters + _state_flag_letter),
            _map_tcp_flags(_flag_letters),
        ],
        "service": pl.col("service").str.to_lowercase(),
        # A sensor that sees one direction has only the SYN-ACK.
        "has_syn": [
            _has_syn
            | (pl.col("history").str.contains("h", literal=True) & (pl.col("orig_pkts") == 0)),
            _has_syn,
        ],
        "is_bare_reply": pl.col("history").is_in(["R", "H", "HR", "Hr"]),
        "is_src_internal": parse_boolean("local_orig"),
        "is_dst_internal": parse_boolean("local_resp"),
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if it is another log."""
        spec = self.format_spec
        if not (reader := self.create_reader(source, spec)):
            return 0
        names = reader.column_names
        is_conn_log = spec.has_signature(names) or zeek_cut.is_conn_selection(
            source.head, spec, names
        )
        return len(spec.get_column_indices(names)) if is_conn_log else 0

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the `Table` of `source`, with the other logs' records if it has a `_path`."""
        if options.label and fold(options.label) == fold(JOINED_LABEL_COLUMN_NAME):
            options = replace(options, label=None)
        reader = self.create_reader(source, self.format_spec)
        if reader and "_path" in reader.column_names:
            from idskit_loaders.zed import MixedZeekLoader  # it extends this class

            loader = MixedZeekLoader()
            return loader.open_table(source, options, loader.format_spec)
        table = super().open(source, options)
        if _is_interim_log(source):
            table.notes.append(INTERIM_LOG_NOTE)
            if "id" in table.common:
                table.common["is_open"] = Conversion(pl.col("uid").is_not_null())
        return table

    def create_reader(self, source: Source, spec: FormatSpec) -> TableReader | None:
        """Return a reader for a whole conn.log, or for columns that `zeek-cut` selected."""
        create_reader = partial(super().create_reader, source)
        if reader := create_reader(spec):
            names = tuple(filter(None, reader.column_names))
            # Without a header, a site's own columns may be where `orders` has optional ones.
            if names not in spec.orders[1:] or create_reader(replace(spec, orders=())):
                return reader
            extra_names = zeek_cut.confirm_extra_columns(reader, names[len(COLUMN_NAMES) :])
            return create_reader(replace(spec, orders=((*COLUMN_NAMES, *extra_names),)))
        cut_spec = replace(spec, signature=("id.orig_h", "id.resp_h"), optional_keys=(), orders=())
        if reader := create_reader(cut_spec):
            return reader
        order = zeek_cut.infer_column_names(zeek_cut.detect_column_types(source.head))
        return create_reader(replace(spec, orders=(order,))) if order else None

    def describe_unreadable_file(self, head: bytes) -> str | None:
        """Return a remedy for ambiguous `zeek-cut` output, and for Zed's own text format."""
        if head.startswith(b"{_path:"):
            return "a Zui or Zed export in ZSON. Export it as NDJSON, JSON or CSV"
        return zeek_cut.AMBIGUITY_HINT if zeek_cut.detect_column_types(head) else None

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with joined labels split, and with estimates of absent fields."""
        column_names = [column.name for column in table.columns]
        zeek_cut.add_estimates(table)
        if JOINED_LABEL_COLUMN_NAME not in column_names or table.labels:
            return table
        labels: dict[Column, pl.Expr] = {
            Label(name): _joined_labels.str.split(" ").list.get(index, null_on_oob=True)
            for index, name in enumerate(LABEL_COLUMN_NAMES, 1)
        }
        return replace(computing(table, labels), labels=LABEL_COLUMN_NAMES)

    def mend(self, text: bytes) -> bytes:
        """Return `text` with IoT-23's label separators replaced by tabs."""
        if b" " in text and b"\t" in text:
            return text.replace(IOT_23_LABEL_SEPARATOR, b"\t")
        return text


def _is_interim_log(source: Source) -> bool:
    """Return whether `source` lists open connections, as two Zeek packages do at intervals."""
    path = re.search(rb'(?m)^#path\W(\w+)|"_path": ?"(\w+)', source.head[:4096])
    log_name = path[0].decode() if path else source.name.rpartition("/")[2]
    return "open_conn" in log_name or "conn_long" in log_name
