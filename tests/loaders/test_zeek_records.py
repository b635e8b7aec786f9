"""Zeek's dns.log, http.log, ssl.log and ssh.log."""

import gzip
import hashlib
import json
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.parsing.null_tokens import TEXT_NULL_TOKENS
from idskit.sdk.loaders import RECORD_SCHEMAS
from idskit_loaders import SAMPLE_DIRECTORY
from tests.loaders.record_support import read_records
from tests.support import read_decompressed_bytes, run_cli, write_input_file

CONNECTION = {
    "ts": 1700000000.25,
    "uid": "C1",
    "id.orig_h": "192.0.2.1",
    "id.orig_p": 50000,
    "id.resp_h": "2001:db8::7",
    "id.resp_p": 53,
}
DNS_FIELDS = {"proto": "udp", "trans_id": 7, "query": "a.example", "qtype": 16, "rcode": 0}
HTTP_FIELDS = {"trans_depth": 1, "method": "GET", "uri": "/", "request_body_len": 0}
TABLES_BY_LOG = {"dns": "dns", "http": "http", "ssl": "tls"}

property_settings = settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
text_values = st.text("ax2c.,;|\"'\\/[]{}#: é", min_size=1, max_size=12).filter(
    lambda text: text == text.strip() and text not in TEXT_NULL_TOKENS
)


def format_cell(value):
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, list):
        return ",".join(format_cell(item).replace(",", r"\x2c") for item in value) or "(empty)"
    return "-" if value is None else str(value).replace("\\", "\\\\")


def format_tsv(rows, header_prefix="#separator \\x09\n#fields\t"):
    names = list(dict.fromkeys(name for row in rows for name in CONNECTION | row))
    lines = [[format_cell((CONNECTION | row).get(name)) for name in names] for row in rows]
    return header_prefix + "".join("\t".join(line) + "\n" for line in [names, *lines])


def format_json(rows):
    records = ({k: v for k, v in (CONNECTION | row).items() if v is not None} for row in rows)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read_both_formats(directory, rows, table):
    tsv_records, json_records = (
        read_records(write_input_file(directory, format_rows(rows).encode()))[0][table]
        for format_rows in (format_tsv, format_json)
    )
    assert tsv_records.rows() == json_records.rows()
    return tsv_records


def test_dns_record_has_every_field(tmp_path):
    records = read_both_formats(tmp_path, [DNS_FIELDS | {"answers": ["b", "192.0.2.9"]}], "dns")
    start = datetime(2023, 11, 14, 22, 13, 20, 250000, UTC)
    connection = (1, "C1", start, "192.0.2.1", 50000, "2001:db8::7", 53, 17)
    assert records.rows() == [(*connection, 7, "a.example", 16, 0, ["b", "192.0.2.9"])]


@pytest.mark.parametrize(
    "content",
    [
        format_tsv([DNS_FIELDS], header_prefix="").encode(),
        gzip.compress(format_tsv([DNS_FIELDS]).encode()),
        format_json([DNS_FIELDS]).replace('"id.', '"id_').encode(),
        format_json([DNS_FIELDS | {"ts": "2023-11-14T22:13:20.250000Z", "answers": []}]).encode(),
    ],
    ids=["zeek-cut", "gzip", "underscores", "iso-time"],
)
def test_variants_give_the_same_records(tmp_path, content):
    records, _ = read_records(write_input_file(tmp_path, content))
    assert records["dns"].equals(read_both_formats(tmp_path, [DNS_FIELDS], "dns"))


def test_parquet_list_column_gives_the_same_answers(tmp_path):
    rows = [DNS_FIELDS | {"answers": answers} for answers in (['a"b', "c"], None)]
    pl.DataFrame([CONNECTION | row for row in rows]).write_parquet(path := tmp_path / "dns.parquet")
    assert read_records(path)[0]["dns"].equals(read_both_formats(tmp_path, rows, "dns"))


def test_dns_codes_are_read_from_names(tmp_path):
    names = [("TXT", "NXDOMAIN"), ("*", "unknown-12"), ("query-65399", None), ("NEW", "NOERROR")]
    rows = [{"query": "a", "qtype_name": qtype, "rcode_name": rcode} for qtype, rcode in names]
    records = read_both_formats(tmp_path, rows, "dns").select("query_type", "response_code")
    assert records.rows() == [(16, 3), (255, 12), (65399, None), (None, 0)]


@property_settings
@given(st.lists(st.lists(text_values.map("a{}".format), max_size=3), min_size=1, max_size=5))
def test_answers_round_trip(tmp_path, answer_lists):
    rows = [DNS_FIELDS | {"answers": answers} for answers in answer_lists]
    records = read_both_formats(tmp_path, rows, "dns")
    assert records["answers"].to_list() == [answers or None for answers in answer_lists]


@property_settings
@given(st.lists(st.tuples(text_values, st.none() | text_values), min_size=1, max_size=5))
def test_http_text_round_trips(tmp_path, values):
    rows = [HTTP_FIELDS | {"uri": uri, "user_agent": user_agent} for uri, user_agent in values]
    assert read_both_formats(tmp_path, rows, "http").select("uri", "user_agent").rows() == values


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"subject": "CN=a", "issuer": "CN=a"}, True),
        ({"subject": "CN=a", "issuer": "CN=b"}, False),
        (
            {"subject": "CN=a", "issuer": "CN=b", "validation_status": "certificate has expired"},
            True,
        ),
        ({"validation_status": "self signed certificate"}, True),
        ({"validation_status": "self-signed certificate"}, True),
        ({"validation_status": "self signed certificate in certificate chain"}, False),
        ({"validation_status": "unable to get local issuer certificate"}, False),
        ({"validation_status": "ok"}, False),
    ],
)
def test_certificate_validity(tmp_path, fields, expected):
    records = read_both_formats(tmp_path, [{"resumed": False, "established": True} | fields], "tls")
    assert records["is_certificate_invalid"].to_list() == [expected]


def test_unset_auth_success_is_null(tmp_path):
    values = [(3, False), (1, True), (0, None)]
    rows = [{"auth_attempts": count, "auth_success": success} for count, success in values]
    records = read_both_formats(tmp_path, rows, "ssh")
    assert records.select("attempt_count", "is_authenticated").rows() == values


def test_malformed_records_are_counted_and_located(tmp_path):
    changes = [{}, {"id.resp_p": "x"}, {"ts": "never"}, {"id.orig_h": None}, {}]
    content = format_tsv([DNS_FIELDS | change for change in changes]) + "1700000001.0\tC2\n"
    records, stats = read_records(write_input_file(tmp_path, content.encode()))
    assert records["dns"]["#row"].to_list() == [1, 5]
    assert (stats.rows, stats.skipped, stats.tallies) == (0, 4, {"DNS records": 2})
    assert stats.sha256 == hashlib.sha256(content.encode()).hexdigest()
    assert {cause: skips.lines for cause, skips in stats.skipped_by_cause.items()} == {
        "id.resp_p is not a number": [4],
        "no value for start": [5],
        "no value for src": [6],
        "fewer than 11 fields": [8],
    }


def test_json_records_of_another_log_are_skipped(tmp_path):
    content = format_json([DNS_FIELDS, {"name": "bad_TCP_checksum", "notice": False}])
    _, stats = read_records(write_input_file(tmp_path, content.encode()))
    assert stats.tallies == {"DNS records": 1}
    assert stats.skipped_by_cause["a record of another log"].lines == [2]


@pytest.mark.parametrize("format_rows", [format_tsv, format_json])
def test_other_logs_are_ignored(tmp_path, format_rows):
    columns_by_log = {
        "dhcp": "mac assigned_ip lease_time trans_id",
        "files": "fuid source depth mime_type duration local_orig total_bytes",
        "kerberos": "request_type client service success cipher",
        "quic": "version client_initial_dcid server_name client_protocol history",
        "sip": "trans_depth method uri call_id user_agent status_code request_body_len",
        "smtp": "trans_depth helo subject user_agent tls",
        "websocket": "host uri user_agent subprotocol",
        "weird": "name addl notice peer source",
        "x509": "certificate.version certificate.subject certificate.issuer",
    }
    for log, columns in columns_by_log.items():
        (tmp_path / log).write_text(format_rows([dict.fromkeys(columns.split(), 1)]))
    (tmp_path / "dns").write_text(format_rows([DNS_FIELDS]))
    inputs = InputCollection([tmp_path], ReadOptions(record_sink=lambda table, frame: None))
    assert [(file.table.record_tables, file.table.common) for file in inputs] == [(("dns",), {})]
    assert len(inputs.ignored_files) == len(columns_by_log)


def test_without_a_sink_a_directory_entry_is_ignored(tmp_path):
    for name in ("zeek", "zeek-dns"):
        (tmp_path / name).write_bytes((SAMPLE_DIRECTORY / name).read_bytes())
    inputs = InputCollection([tmp_path], ReadOptions())
    assert [file.format for file in inputs] == ["zeek"]
    assert list(inputs.ignored_files) == [str(tmp_path / "zeek-dns")]


@pytest.mark.parametrize("format_name", [None, "zeek-dns"])
def test_without_a_sink_an_explicit_path_is_an_error(format_name):
    read_options = ReadOptions(format=format_name)
    with pytest.raises(InputError, match=r"is a Zeek dns\.log, which has no flows"):
        list(InputCollection([SAMPLE_DIRECTORY / "zeek-dns"], read_options))


def test_inspect_shows_record_counts():
    result = run_cli("inspect", SAMPLE_DIRECTORY / "zeek-ssh")
    assert "5 SSH records" in result.stdout
    assert "5 valid, 1 skipped" in result.stdout
    assert "no usable flows" not in result.stdout


def parse_log_independently(path):
    names, rows = [], []
    for line in read_decompressed_bytes(path).decode(errors="replace").split("\n")[:-1]:
        if line.startswith(("#fields", "ts\t")):
            names = line.removeprefix("#fields\t").split("\t")
        elif line.startswith("{"):
            rows.append(json.loads(line))
        elif not line.startswith("#"):
            cells = zip(names, line.split("\t"), strict=True)
            rows.append({name: cell for name, cell in cells if cell not in ("-", "(empty)")})
    return rows


@pytest.mark.parametrize(
    ("log", "column", "field"),
    [("dns", "query", "query"), ("http", "host", "host"), ("ssl", "server_name", "server_name")],
)
def test_real_logs_match_an_independent_parser(real_data_directory, log, column, field):
    paths = sorted(real_data_directory.parent.glob(f"cases/*/*{log}.log.gz"))
    if not paths:
        pytest.skip("the real data has no cases directory")
    for path in paths:
        rows = parse_log_independently(path)
        records, stats = read_records(path)
        frame = records.get(TABLES_BY_LOG[log], RECORD_SCHEMAS[TABLES_BY_LOG[log]].to_frame())
        assert (stats.format, stats.skipped) == (f"zeek-{log}", 0), path
        assert frame["id"].to_list() == [row["uid"] for row in rows], path
        expected = [row.get(column) for row in rows]
        expected = [None if value in TEXT_NULL_TOKENS else value for value in expected]
        differing = frame.filter(pl.col(field).ne_missing(pl.Series(expected, dtype=pl.String)))
        assert all("\\" in expected[row - 1] for row in differing["#row"]), path
        if log == "dns":
            answers = [row.get("answers") or None for row in rows]
            counts = [a and len(a.split(",") if isinstance(a, str) else a) for a in answers]
            assert frame["answers"].list.len().to_list() == counts, path
