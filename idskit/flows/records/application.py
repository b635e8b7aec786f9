"""Records of application protocols, which loaders give beside flows.

Every record has `CONNECTION_DTYPES`, with the client as `src` also for a response. A request and
its response may be two records: the evidence store merges them. An unknown value is null.
"""

import polars as pl

from idskit.contracts.loader import ROW

CONNECTION_DTYPES: dict[str, pl.DataType] = {
    ROW: pl.Int64(),  # the record's position in its file, from 1; in a capture, the frame number
    "id": pl.String(),  # the exporter's id of the connection
    "start": pl.Datetime("us", "UTC"),
    "src": pl.String(),
    "sport": pl.Int32(),
    "dst": pl.String(),
    "dport": pl.Int32(),
    "protocol": pl.Int32(),  # IANA number
}
_DNS_DTYPES = {
    "transaction_id": pl.Int32(),
    "query": pl.String(),  # in any letter case
    "query_type": pl.Int32(),  # IANA number: 1 is A, 16 is TXT
    "response_code": pl.Int32(),  # IANA number: 3 is NXDOMAIN
    "answers": pl.List(pl.String()),  # includes the addresses of A and AAAA records
}
_HTTP_DTYPES = {
    "method": pl.String(),  # null in a record that holds only the response
    "host": pl.String(),  # the Host header, with or without a port
    "uri": pl.String(),
    "user_agent": pl.String(),
    "request_bytes": pl.Int64(),  # of the body
    "status_code": pl.Int32(),
}
_TLS_DTYPES = {
    "server_name": pl.String(),
    "is_certificate_invalid": pl.Boolean(),  # self-signed or expired
}
_SSH_DTYPES = {
    "attempt_count": pl.Int32(),  # authentication attempts in the connection
    "is_authenticated": pl.Boolean(),
}
RECORD_SCHEMAS = {
    "dns": pl.Schema(CONNECTION_DTYPES | _DNS_DTYPES),
    "http": pl.Schema(CONNECTION_DTYPES | _HTTP_DTYPES),
    "tls": pl.Schema(CONNECTION_DTYPES | _TLS_DTYPES),
    "ssh": pl.Schema(CONNECTION_DTYPES | _SSH_DTYPES),
    # At least one record for each clock second in which a TCP client sent payload.
    "transmissions": pl.Schema(CONNECTION_DTYPES),
}
# The key in `Table.tallies` that counts each table's records.
RECORD_COUNTER_NAMES = {
    "dns": "DNS records",
    "http": "HTTP records",
    "tls": "TLS records",
    "ssh": "SSH records",
    "transmissions": "transmission records",
}
