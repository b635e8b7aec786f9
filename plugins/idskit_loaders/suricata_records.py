"""Mappings of the dns, http, tls and ssh events in Suricata's EVE log."""

import polars as pl

from idskit.sdk.loaders import RecordMapping, common, dns
from idskit_loaders.text_values import JSON_STRING_PATTERN, unquote_string

DNS_PORT = 53
MULTICAST_DNS_PORT = 5353
MIN_UNPRIVILEGED_PORT = 1024

_src_port, _dest_port = pl.col("src_port"), pl.col("dest_port")


def _build_mapping(
    event_type: str, is_from_server: pl.Expr, **fields: str | pl.Expr
) -> RecordMapping:
    """Return the mapping of `event_type`, with the endpoints swapped where `is_from_server`."""

    def select_endpoint(column_name: str, reverse_column_name: str) -> pl.Expr:
        return pl.when(is_from_server).then(reverse_column_name).otherwise(column_name)

    connection_fields: dict[str, str | pl.Expr] = {
        "id": "flow_id",
        "start": "timestamp",
        "src": common.short_address(select_endpoint("src_ip", "dest_ip")),
        "sport": select_endpoint("src_port", "dest_port"),
        "dst": common.short_address(select_endpoint("dest_ip", "src_ip")),
        "dport": select_endpoint("dest_port", "src_port"),
        "protocol": common.protocol_number(pl.col("proto")),
    }
    selector = pl.col("event_type").str.to_lowercase() == event_type
    return RecordMapping(event_type, connection_fields | fields, selector)


def _extract_first_member(column_name: str, key: str) -> pl.Expr:
    """Return the first string member named `key` in the JSON text of `column_name`."""
    pattern = rf'"{key}":\s*({JSON_STRING_PATTERN})'
    return unquote_string(pl.col(column_name).str.extract(pattern))


def _build_answers() -> pl.Expr:
    """Return the data of the answers: from `answers`, else from `grouped`, else from `rdata`."""
    detailed = (
        pl.col("dns.answers")
        .str.extract_all(rf'"rdata":\s*{JSON_STRING_PATTERN}')
        .list.eval(unquote_string(pl.element().str.replace(r'^"rdata":\s*', "")))
    )
    # Each token is an object, which is the data of an SOA or SRV record, a key, or a string.
    grouped = (
        pl.col("dns.grouped")
        .str.slice(1)
        .str.extract_all(rf'\{{(?:[^"}}]|{JSON_STRING_PATTERN})*\}}|{JSON_STRING_PATTERN}:?')
        .list.filter(pl.element().str.ends_with('"'))
        .list.eval(unquote_string(pl.element()))
    )
    single = pl.concat_list(pl.when(~_is_authority).then("dns.rdata")).list.drop_nulls()
    return pl.coalesce(
        pl.when(answers.list.len() > 0).then(answers) for answers in (detailed, grouped, single)
    )


# Format 1 has one event for each resource record, with that record's name and type.
_is_resource_record = pl.col("dns.ttl").is_not_null()
_is_authority = _is_resource_record & pl.col("dns.rrtype").is_in(["SOA", "NS"])
# The readers convert the text "NULL" to null, but it is a record type that tunnels use.
_query_type_name = pl.coalesce(
    "dns.rrtype",
    _extract_first_member("dns.queries", "rrtype"),
    pl.when(pl.col("dns.rrname").is_not_null() & (pl.col("dns.type") == "query")).then(
        pl.lit("NULL")
    ),
)
_is_dns_response = pl.col("dns.type").is_in(["answer", "response"])
# Suricata 5 to 7 log a response in the flow's direction, and other versions in the packet's.
_is_dns_from_server = _is_dns_response & (
    pl.when(_src_port == _dest_port)
    .then(pl.col("dns.version").ne_missing(2) & (_src_port != MULTICAST_DNS_PORT))
    .otherwise(
        (_src_port == DNS_PORT)
        | (
            (_src_port < _dest_port)
            & (_dest_port != DNS_PORT)
            & pl.col("dns.version").ne_missing(2)
        )
    )
)
_is_from_server = (_src_port < MIN_UNPRIVILEGED_PORT) & (_dest_port >= MIN_UNPRIVILEGED_PORT)
_expiry_time = pl.col("tls.notafter").str.to_datetime(
    "%Y-%m-%dT%H:%M:%S", time_unit="us", time_zone="UTC", strict=False
)

RECORD_MAPPINGS = (
    _build_mapping(
        "dns",
        _is_dns_from_server,
        transaction_id="dns.id",
        query=pl.when(~_is_authority.fill_null(False)).then(
            pl.coalesce("dns.rrname", _extract_first_member("dns.queries", "rrname"))
        ),
        query_type=dns.parse_query_type(pl.when(~_is_resource_record).then(_query_type_name)),
        # Format 3 also logs the response code bits of a request.
        response_code=dns.parse_response_code(pl.when(_is_dns_response).then("dns.rcode")),
        answers=_build_answers(),
    ),
    _build_mapping(
        "http",
        _is_from_server,
        method="http.http_method",
        host="http.hostname",
        uri="http.url",
        user_agent="http.http_user_agent",
        status_code="http.status",
    ),
    _build_mapping(
        "tls",
        _is_from_server,
        server_name="tls.sni",
        is_certificate_invalid=pl.max_horizontal(
            pl.col("tls.subject") == pl.col("tls.issuerdn"), _expiry_time < pl.col("timestamp")
        ),
    ),
    _build_mapping("ssh", _is_from_server),
)
