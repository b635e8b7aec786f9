"""Every format variant of a file yields the same records as the plain CSV."""

import bz2
import gzip
import io
import json
import lzma
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest

from idskit.flows.sources.file import zstd
from tests.support import (
    format_delimited,
    make_netflow_rows,
    read_decompressed_bytes,
    read_flows,
    run_cli,
    score_all_rows,
    write_input_file,
)

ROWS = make_netflow_rows(60)
HEADER, *BODY = ROWS
PLAIN_CSV = format_delimited(ROWS)
RECORDS = pl.read_csv(PLAIN_CSV.encode()).to_dicts()


def map_cells(convert_cell):
    return [
        HEADER,
        *(
            [convert_cell(name, cell) for name, cell in zip(HEADER, row, strict=True)]
            for row in BODY
        ),
    ]


def format_with_separators(thousands_separator, decimal_separator):
    def format_number(name, cell):
        if name == "IN_BYTES":
            return f"{int(cell):,}".replace(",", thousands_separator)
        return cell.replace(".", decimal_separator) if name == "L7_PROTO" else cell

    return map_cells(format_number)


def make_parquet_bytes():
    file = io.BytesIO()
    pl.DataFrame(RECORDS).write_parquet(file)
    return file.getvalue()


VARIANTS = {
    "semicolons": format_delimited(ROWS, ";"),
    "tabs": format_delimited(ROWS, "\t"),
    "bars": format_delimited(ROWS, "|"),
    "padded": format_delimited(ROWS, " , "),
    "crlf": format_delimited(ROWS, line_terminator="\r\n"),
    "cr": format_delimited(ROWS, line_terminator="\r"),
    "mixed line endings": format_delimited(ROWS[:30], line_terminator="\r\n")
    + format_delimited(ROWS[30:], line_terminator="\r"),
    "group names above the header": "Flow,,,,,,,,,,,Size" + "," * 10 + "\n" + PLAIN_CSV,
    "no final newline": PLAIN_CSV.rstrip(),
    "bom": "\ufeff" + PLAIN_CSV,
    "utf-16": PLAIN_CSV.encode("utf-16"),
    "all quoted": format_delimited(
        [[f'"{cell}"' for cell in row] for row in ROWS], line_terminator="\r\n"
    ),
    "decimal commas": format_delimited(format_with_separators("", ","), ";"),
    "thousands points": format_delimited(format_with_separators(".", ","), ";"),
    "thousands commas": format_delimited(format_with_separators(",", "."), "\t"),
    "thousands spaces": format_delimited(format_with_separators("\xa0", ","), ";"),
    "integers with a decimal point": format_delimited(
        map_cells(lambda _, cell: cell + ".0" * cell.isdigit())
    ),
    "header as words": format_delimited(
        [[f" {name.replace('_', ' ').title()}" for name in HEADER], *BODY]
    ),
    "labels in other cases": PLAIN_CSV.replace("Benign", "BENIGN")
    .replace("DoS", "dos")
    .replace("dos", "DoS", 1),
    "columns reversed": format_delimited([row[::-1] for row in ROWS]),
    "index column": format_delimited(
        [["", *HEADER], *([str(index), *row] for index, row in enumerate(BODY))]
    ),
    "row numbers without a name": format_delimited(
        [HEADER, *([str(index), *row] for index, row in enumerate(BODY))]
    ),
    "gzipped utf-16": gzip.compress(PLAIN_CSV.encode("utf-16")),
    "labels as python bytes": PLAIN_CSV.replace("Benign", "b'Benign'").replace("DoS", "b'DoS'"),
    "multiline fields": format_delimited(
        [[*HEADER, "note"], *([*row, '"a, ""b""\nc\n"'] for row in BODY)]
    ),
    "trailing separator": format_delimited(ROWS, line_terminator=",\n"),
    "trailing separator on records": format_delimited([HEADER])
    + format_delimited(BODY, line_terminator=",\n"),
    "title rows": 'sep=,\nFlows of "Monday",,\n\n' + PLAIN_CSV,
    "blank lines": format_delimited(ROWS, line_terminator="\n\n  \n,,,,,,,,\n"),
    "repeated header": format_delimited(ROWS[:30])
    + "\ufeff"
    + format_delimited([HEADER, *ROWS[30:]]),
    "second header in another order": format_delimited(ROWS[:30])
    + format_delimited([row[::-1] for row in (HEADER, *ROWS[30:])]),
    "text that starts like zlib": format_delimited(
        [["a", *HEADER], *(["x^", *row] for row in BODY)]
    ),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS),
    "indented json array": json.dumps(RECORDS, indent=2),
    "indented json objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "json array of lines": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n",
    "json numbers as text": "\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True))) for row in BODY
    ),
    "json through syslog": "Mar  9 20:49:15 gw sshd[7]: Accepted publickey\n"
    + "".join(f"Mar  9 20:49:16 gw meter[12]: {json.dumps(record)}\n" for record in RECORDS),
    "json through RFC 5424 syslog": "".join(
        f'<174>1 2018-03-09T20:49:16Z gw meter 12 - [a b="c"] {json.dumps(record)}\n'
        for record in RECORDS
    ),
    "parquet": make_parquet_bytes(),
    "gzipped parquet": gzip.compress(make_parquet_bytes()),
    "gzip in two members": gzip.compress(PLAIN_CSV[:999].encode())
    + gzip.compress(PLAIN_CSV[999:].encode()),
    "bzip2": bz2.compress(PLAIN_CSV.encode()),
    "xz": lzma.compress(PLAIN_CSV.encode()),
    "zstd": zstd.compress(PLAIN_CSV.encode()),
}


@pytest.mark.parametrize("block_bytes", [333, 1 << 20])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_yields_same_records_as_plain_csv(tmp_path, variant, block_bytes):
    expected, _ = read_flows(write_input_file(tmp_path, PLAIN_CSV, "clean"))
    frame, stats = read_flows(
        write_input_file(tmp_path, VARIANTS[variant]), block_bytes=block_bytes
    )
    assert expected["IN_BYTES"].to_list() == [record["IN_BYTES"] for record in RECORDS]
    assert (stats.format, stats.skipped) == ("netflow", 0)
    assert frame.drop("#line").equals(expected.drop("#line"))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_truncated_compressed_file_is_an_error(tmp_path, compress):
    compressed = compress(format_delimited(make_netflow_rows(20_000)).encode())
    for length in (len(compressed) // 20, len(compressed) - 3):
        run_cli("inspect", write_input_file(tmp_path, compressed[:length])).assert_failure(
            "truncated or corrupt"
        )


def test_truncated_parquet_is_an_error(tmp_path):
    run_cli("inspect", write_input_file(tmp_path, make_parquet_bytes()[:-20])).assert_failure(
        "corrupt Parquet"
    )


@pytest.mark.parametrize("separators", ["", ".,"])
def test_ambiguous_number_error_names_line_value_and_column(tmp_path, separators):
    text = format_delimited(format_with_separators(".", ""), ";")
    for separator in separators:  # conflicting evidence for the decimal separator
        text = text.replace(";75;", f";7{separator}5;", 1)
    run_cli("inspect", write_input_file(tmp_path, text)).assert_failure(
        "line 2", "1.000", "IN_BYTES"
    )


def test_spreadsheet_export_has_same_scores_as_original(
    real_data_directory, train_cached_bundle, tmp_path
):
    source = real_data_directory / "netflow-v2/nf-ton-iot-v2-with-addresses.csv.gz"
    frame = pl.read_csv(read_decompressed_bytes(source), infer_schema_length=None).with_row_index(
        "Nr"
    )
    frame = frame.select(reversed(frame.columns)).rename(str.lower)
    text = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    copy = write_input_file(tmp_path, "\ufeffExport;;\r\n\r\n" + text)
    assert score_all_rows(copy, train_cached_bundle(source), tmp_path).equals(
        score_all_rows(source, train_cached_bundle(source), tmp_path)
    )


@pytest.mark.parametrize("variant", ["csv", "parquet"])
def test_timedelta_and_boolean_columns_become_numbers(tmp_path, variant):
    flows = {"duration": [timedelta(seconds=61.5)], "conn_state": "SF", "orig_pkts": True}
    pl.DataFrame(flows).write_parquet(tmp_path / "parquet")
    pd.DataFrame(flows).to_csv(tmp_path / "csv")
    assert read_flows(tmp_path / variant)[0].select("duration", "orig_pkts").rows() == [(61.5, 1)]


NEW_NFDUMP = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
NEW_NFDUMP_ROW = "2024-03-01 10:00:00.000,1.5,6,10.0.0.1,40000,10.0.0.2,80,6,693,1\n"


@pytest.mark.parametrize("name", [None, "one-capture/test7/test7.nfpcapd.csv"])
def test_headerless_nfdump_yields_same_records(request, tmp_path, name):
    text = NEW_NFDUMP + NEW_NFDUMP_ROW * 3
    text = (request.getfixturevalue("real_data_directory") / name).read_text() if name else text
    expected, _ = read_flows(write_input_file(tmp_path, text))
    frame, stats = read_flows(write_input_file(tmp_path, text.partition("\n")[2]))
    assert frame.drop("#line").equals(expected.drop("#line"))
    assert (stats.format, stats.skipped) == ("nfdump", 0)


def test_table_with_nfdump_field_count_is_not_detected_as_nfdump(tmp_path):
    text = "when,length,kind,a,b,c,d,e,f,bad\n" + NEW_NFDUMP_ROW * 3
    assert read_flows(write_input_file(tmp_path, text), label="bad")[1].format == "table"


def test_eve_log_with_syslog_prefixes_yields_same_records(real_data_directory, tmp_path):
    path = real_data_directory / "one-capture/test7/eve.json"
    lines = path.read_text().splitlines(keepends=True)
    copy = write_input_file(
        tmp_path, "".join(f"2018-03-09T20:49:16+01:00 gw suricata[9]: {line}" for line in lines)
    )
    assert read_flows(copy, block_bytes=50_000)[0].equals(read_flows(path)[0])


def test_parquet_date_order_is_detected_while_streaming(tmp_path):
    days = [f"{1 + index % 28:02}/02/2024 10:00:00" for index in range(5000)]
    flows = pl.DataFrame({"StartTime": days, "TotPkts": 1, "TotBytes": 60})
    flows.write_parquet(tmp_path / "flows", row_group_size=100)
    months = read_flows(tmp_path / "flows", block_bytes=2000)[0]["StartTime"].dt.month()
    assert months.to_list() == [2] * 5000
