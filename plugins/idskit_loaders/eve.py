"""What the loaders of Suricata's `flow` and `netflow` events share."""

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Identity,
    JsonText,
    Number,
    RecordMapping,
    Serial,
    TableLoader,
    Time,
    Way,
    common,
)
from idskit_loaders.services import normalize_service

CONNECTION_COLUMNS = (
    Identity("flow_id"),
    Identity("src_ip"),  # IPv6 addresses are uncompressed
    Serial("src_port"),  # absent for ICMP
    Serial("icmp_type"),
    Serial("icmp_code"),
    Identity("dest_ip"),
    Number("dest_port"),
    Category("proto"),
    Category("app_proto"),
)
RECORD_COLUMNS = (
    Time("timestamp"),
    *map(Serial, ("dns.version", "dns.id", "http.status")),
    *(Identity(f"dns.{key}") for key in ("type", "rrname", "rrtype", "rcode", "rdata", "ttl")),
    *(JsonText(f"dns.{key}") for key in ("queries", "answers", "grouped")),
    *(Identity(f"http.{key}") for key in ("http_method", "hostname", "url", "http_user_agent")),
    *(Identity(f"tls.{key}") for key in ("sni", "subject", "issuerdn", "notafter")),
)

event_type = pl.col("event_type").str.normalize("NFKC").str.to_lowercase().str.strip_chars(".")
protocol = common.protocol_number(pl.col("proto"))
tcp_flags = pl.col("tcp.tcp_flags").str.to_integer(base=16, strict=False)


def map_common_fields(key: str) -> dict[str, Way]:
    """Return the common fields, except counts, of events that have their times under `key`."""
    return {
        "id": "flow_id",
        "start": f"{key}.start",  # `timestamp` is when the event was written
        "src": common.short_address(pl.col("src_ip")),
        "sport": common.port(pl.col("src_port"), protocol),
        "dst": common.short_address(pl.col("dest_ip")),
        "dport": common.port(pl.col("dest_port"), protocol),
        "protocol": protocol,
        "icmp": common.icmp(pl.col("icmp_type") * 256 + pl.col("icmp_code"), protocol),
        "duration": common.seconds_between(f"{key}.start", f"{key}.end"),
        "tcp_flags": (tcp_flags % 8).fill_null(0).cast(pl.Float64),
        # Null, unlike `tcp_flags`, if the log omits the flags.
        "has_syn": tcp_flags & common.TCP_FLAGS["S"] > 0,
        "service": normalize_service(pl.col("app_proto")),
    }


class EveLoader(TableLoader):
    """The format detection and the application protocol events of an EVE log."""

    title = "a Suricata EVE log"
    has_flow_ids = True
    signature = ("event_type", "flow_id", "dest_ip", "stats.uptime", "flow.pkts_toserver")
    record_columns = RECORD_COLUMNS
    labels = ("label",)

    def get_record_mappings(self) -> tuple[RecordMapping, ...]:
        """Return the mappings of the dns, http, tls and ssh events."""
        # Deferred: building the expressions would slow the start of every command.
        from idskit_loaders.suricata_records import RECORD_MAPPINGS

        return RECORD_MAPPINGS
