"""Loader for Google Cloud VPC flow logs: sampled, unidirectional flows in Cloud Logging entries."""

from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Code,
    Column,
    Conversion,
    FormatSpec,
    Identity,
    Label,
    Number,
    ReadOptions,
    Serial,
    Source,
    Table,
    TableLoader,
    Time,
    common,
    fold,
)
from idskit_loaders.link_overhead import estimate_header_bytes

PAYLOAD_PREFIX = "jsonPayload."
SAMPLING_ASSUMPTION = (
    "Google Cloud estimates its counts from sampled packets, so short flows and their replies may "
    "be absent."
)
IP_BYTES_ASSUMPTION = (
    "Google Cloud counts payload bytes. IP bytes are estimated by adding 52 bytes per TCP packet, "
    "28 per other packet, and 20 more for IPv6."
)
# A record omits the keys that do not apply to it.
OPTIONAL_COLUMNS = (
    Serial("connection.src_port"),  # only TCP and UDP have ports
    Number("connection.dest_port"),
    Number("packets_sent"),
    Number("bytes_sent"),  # payload
    Identity("connection_direction"),  # set if the reporter saw the connection open
    Serial("packets_dropped"),
    Serial("bytes_dropped"),
    Identity("throughput_inclusion"),  # whether another record counts the dropped packets as sent
    Identity("src_vpc.vpc_name"),
    Identity("dest_vpc.vpc_name"),
)
PAYLOAD_COLUMNS = (
    Time("start_time"),
    Time("end_time"),
    Identity("connection.src_ip"),
    Identity("connection.dest_ip"),
    Code("connection.protocol"),
    *OPTIONAL_COLUMNS,
)

_protocol = pl.col("connection.protocol")
_zero_count = _protocol * 0
_has_syn = pl.when(pl.col("connection_direction").is_not_null()).then(True)
# A connection event without sampled packets has no counts, but proves one packet.
_packet_mappings = (
    pl.coalesce("packets_sent", "packets_dropped", 1.0),
    pl.col("packets_sent").fill_null(1),
)
_payload_mappings = (
    pl.coalesce("bytes_sent", "bytes_dropped", 0.0),
    pl.col("bytes_sent").fill_null(0),
)
_header_bytes = estimate_header_bytes(_protocol, pl.col("connection.src_ip"))


def _add_prefixed_alias(column: Column) -> Column:
    return type(column)(column.name, PAYLOAD_PREFIX + column.name)


class GoogleVpcLoader(TableLoader):
    """Read Google Cloud VPC flow logs, as whole log entries or as their `jsonPayload`."""

    title = "a Google Cloud VPC flow log"
    columns = (Identity("insertId"), *map(_add_prefixed_alias, PAYLOAD_COLUMNS), Label("label"))
    # Firewall and NAT logs also have `connection`, but none of these.
    signature = tuple(
        prefix + name
        for prefix in ("", PAYLOAD_PREFIX)
        for name in ("reporter", "bytes_sent", "packets_sent", "packets_dropped", "start_time")
    )
    labels = ("label",)
    one_way = True
    skips = {
        "dropped packets that another record counts": pl.col("throughput_inclusion") == "INCLUDED"
    }
    common = {
        "id": "insertId",
        "start": "start_time",
        "src": common.short_address(pl.col("connection.src_ip")),
        "sport": common.port(pl.col("connection.src_port").fill_null(0), _protocol),
        "dst": common.short_address(pl.col("connection.dest_ip")),
        "dport": common.port(pl.col("connection.dest_port").fill_null(0), _protocol),
        "protocol": _protocol,
        "duration": common.seconds_between("start_time", "end_time"),
        "src_packets": [Conversion(packets, SAMPLING_ASSUMPTION) for packets in _packet_mappings],
        "dst_packets": _zero_count,
        "src_ip_bytes": [
            Conversion(payload_bytes + packets * _header_bytes, IP_BYTES_ASSUMPTION)
            for packets, payload_bytes in zip(_packet_mappings, _payload_mappings, strict=True)
        ],
        "dst_ip_bytes": _zero_count,
        "src_payload_bytes": list(_payload_mappings),
        "dst_payload_bytes": _zero_count,
        "has_syn": _has_syn,
        "is_initiator": _has_syn,  # only the record from the client to the server has the key
        "is_src_internal": pl.col("src_vpc.vpc_name").is_not_null(),
        "is_dst_internal": pl.col("dest_vpc.vpc_name").is_not_null(),
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if it has no `connection`."""
        present_names = self.list_present_columns(source)
        return (
            len(present_names) + len(OPTIONAL_COLUMNS)
            if "connection.src_ip" in present_names
            else 0
        )

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the `Table` of `source`, with the optional keys where its other keys are."""
        return self.open_table(source, options, self._build_format_spec(source))

    def describe_unreadable_file(self, head: bytes) -> str | None:
        """Return a remedy for YAML, the default output of `gcloud logging read`."""
        if b"\njsonPayload:" not in head or b"vpc_flows" not in head:
            return None
        return f"{self.title} in YAML. Export it with `gcloud logging read --format=json`"

    def _build_format_spec(self, source: Source) -> FormatSpec:
        reader = self.create_reader(source, self.format_spec)
        is_payload = reader and fold("connection.src_ip") in map(fold, reader.column_names)
        prefix = "" if is_payload else PAYLOAD_PREFIX
        optional_keys = tuple(prefix + column.name for column in OPTIONAL_COLUMNS)
        return replace(self.format_spec, optional_keys=optional_keys)
