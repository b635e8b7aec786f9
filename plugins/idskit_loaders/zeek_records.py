"""Loaders for Zeek's dns.log, http.log, ssl.log and ssh.log."""

import re
from dataclasses import replace
from functools import cached_property

import polars as pl

from idskit.sdk.loaders import (
    Column,
    FormatSpec,
    Identity,
    JsonText,
    ReadOptions,
    RecordLoader,
    RecordMapping,
    Serial,
    Source,
    common,
    dns,
    fold,
)
from idskit_loaders.text_values import JSON_STRING_PATTERN, parse_boolean, unquote_string
from idskit_loaders.zeek import CONNECTION_COLUMNS

REQUIRED_COLUMN_NAMES = {"ts", "id.orig_h", "id.resp_h"}
CONNECTION_FIELDS = {
    "id": "uid",
    "start": "ts",
    "src": "id.orig_h",
    "sport": "id.orig_p",
    "dst": "id.resp_h",
    "dport": "id.resp_p",
}
TCP, UDP = common.PROTOCOLS["tcp"], common.PROTOCOLS["udp"]

# Zeek's TSV has no quoting, and escapes a comma inside a set element. While a line is parsed,
# control characters, which Zeek never writes unescaped, replace these two characters.
_PLACEHOLDERS = {'"': "\x02", ",": "\x03"}
_UNQUOTED_LINE_WITH_QUOTE = re.compile(rb'(?m)^[^"\t\n]*+\t[^"\t\n]*+\t[^"\n]*+".*')
_PRINTABLE_ESCAPE = re.compile(rb"\\(?:\\|x(?!7[fF])([2-7][0-9a-fA-F]))")


def _decode_escape(match: re.Match[bytes]) -> bytes:
    character = chr(int(match[1], 16)) if match[1] else "\\"
    return _PLACEHOLDERS.get(character, character).encode()


def _restore_text(text: pl.Expr) -> pl.Expr:
    """Return `text` with the characters that `mend` replaced by placeholders."""
    return text.str.replace_many(list(_PLACEHOLDERS.values()), list(_PLACEHOLDERS))


def _parse_set(column_name: str) -> pl.Expr:
    """Return the elements of a comma-separated set, a JSON array or a Python list, or null."""
    text = pl.col(column_name)
    is_array = text.str.contains(r"""^\[\s*["'\]]""")
    array_elements = (
        pl.when(is_array)
        .then(text)
        .str.extract_all(f"{JSON_STRING_PATTERN}|'[^']*'")
        .list.eval(unquote_string(pl.element()))
    )
    # A spreadsheet quotes a field that has commas.
    set_text = pl.when(~is_array).then(text).str.replace("^\x02([^\x02]*,[^\x02]*)\x02$", "$1")
    set_elements = set_text.str.split(",").list.eval(_restore_text(pl.element()))
    elements = pl.coalesce(array_elements, set_elements)
    return pl.when(elements.list.len() > 0).then(elements)


def _has_any_value(columns: tuple[Column, ...]) -> pl.Expr:
    return pl.any_horizontal(pl.col(column.name).is_not_null() for column in columns)


class ZeekRecordLoader(RecordLoader):
    """The format detection and escaping that Zeek's application logs share."""

    foreign_keys: tuple[str, ...] = ()  # columns of other logs that match `signature`

    @cached_property
    def format_spec(self) -> FormatSpec:
        """The declared attributes. JSON omits any null column that follows the connection's."""
        optional_keys = tuple(column.name for column in self.columns[len(CONNECTION_COLUMNS) :])
        return replace(super().format_spec, optional_keys=optional_keys)

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if it is another log."""
        if not (reader := self.create_reader(source, self.format_spec)):
            return 0
        present_names = self.format_spec.get_column_indices(reader.column_names).keys()
        is_other_log = set(map(fold, self.foreign_keys)) & set(map(fold, reader.column_names))
        return 0 if is_other_log or REQUIRED_COLUMN_NAMES - present_names else len(present_names)

    def mend(self, text: bytes) -> bytes:
        """Return `text` with escapes of printable characters decoded, and literal quotes masked."""
        if b'"' in text:
            placeholder = _PLACEHOLDERS['"'].encode()
            text = _UNQUOTED_LINE_WITH_QUOTE.sub(
                lambda line: line[0].replace(b'"', placeholder), text
            )
        return _PRINTABLE_ESCAPE.sub(_decode_escape, text) if b"\\" in text else text


class ZeekDnsLoader(ZeekRecordLoader):
    """Read Zeek DNS logs."""

    title = "a Zeek dns.log"
    _dns_columns = (
        Serial("trans_id"),
        *map(Identity, ("query", "qtype", "qtype_name", "rcode", "rcode_name")),
        JsonText("answers"),
    )
    columns = (*CONNECTION_COLUMNS, Identity("proto"), *_dns_columns)
    signature = (*(column.name for column in _dns_columns), "qclass", "TTLs", "rejected")
    record_mapping = RecordMapping(
        "dns",
        {
            **CONNECTION_FIELDS,
            "protocol": common.protocol_number(pl.col("proto")),
            "transaction_id": "trans_id",
            "query": _restore_text(pl.col("query")),
            "query_type": dns.parse_query_type(pl.coalesce("qtype", "qtype_name")),
            "response_code": dns.parse_response_code(pl.coalesce("rcode", "rcode_name")),
            "answers": _parse_set("answers"),
        },
        _has_any_value(_dns_columns),
    )


class ZeekHttpLoader(ZeekRecordLoader):
    """Read Zeek HTTP logs."""

    title = "a Zeek http.log"
    _http_columns = (
        *map(Identity, ("method", "host", "uri", "user_agent")),
        *map(Serial, ("request_body_len", "status_code")),
    )
    columns = (*CONNECTION_COLUMNS, *_http_columns)
    signature = ("trans_depth", "method", "uri", "request_body_len", "status_code")
    foreign_keys = ("call_id", "request_from", "request_path", "response_path")  # of sip.log
    record_mapping = RecordMapping(
        "http",
        {
            **CONNECTION_FIELDS,
            "protocol": pl.lit(TCP),
            **{
                name: _restore_text(pl.col(name))
                for name in ("method", "host", "uri", "user_agent")
            },
            "request_bytes": "request_body_len",
            "status_code": "status_code",
        },
        _has_any_value(_http_columns),
    )


class ZeekSslLoader(ZeekRecordLoader):
    """Read Zeek TLS logs."""

    title = "a Zeek ssl.log"
    _tls_columns = (
        *map(Identity, ("version", "server_name", "established", "subject", "validation_status")),
        Identity("issuer", "issuer_subject"),
    )
    columns = (*CONNECTION_COLUMNS, *_tls_columns)
    signature = ("server_name", "cipher", "resumed", "established", "validation_status", "issuer")
    # "self signed certificate in certificate chain" is about the root: an unknown issuer.
    _is_status_invalid = pl.col("validation_status").str.contains(
        r"(?i)self.signed certificate$|certificate has expired"
    )
    _is_self_signed = pl.col("subject") == pl.col("issuer")
    record_mapping = RecordMapping(
        "tls",
        {
            **CONNECTION_FIELDS,
            "protocol": pl.when(pl.col("version").str.starts_with("DTLS")).then(UDP).otherwise(TCP),
            "server_name": _restore_text(pl.col("server_name")),
            "is_certificate_invalid": pl.max_horizontal(_is_status_invalid, _is_self_signed),
        },
        _has_any_value(_tls_columns),
    )


class ZeekSshLoader(ZeekRecordLoader):
    """Read Zeek SSH logs."""

    title = "a Zeek ssh.log"
    _ssh_columns = (Serial("auth_attempts"), *map(Identity, ("auth_success", "client", "server")))
    columns = (*CONNECTION_COLUMNS, *_ssh_columns)
    signature = (*(column.name for column in _ssh_columns), "cipher_alg", "kex_alg")
    record_mapping = RecordMapping(
        "ssh",
        {
            **CONNECTION_FIELDS,
            "protocol": pl.lit(TCP),
            "attempt_count": "auth_attempts",
            "is_authenticated": parse_boolean("auth_success"),
        },
        _has_any_value(_ssh_columns),
    )
