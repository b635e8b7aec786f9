"""At any block size, malformed records are skipped, counted and located, and others are kept."""

import json

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from idskit.contracts.errors import InputError
from tests.support import format_delimited, make_netflow_rows, read_flows, run_cli, write_input_file

ROWS = make_netflow_rows(80)
LINES = format_delimited(ROWS).splitlines()
JSON_LINES = [
    json.dumps(record) for record in pl.read_csv(format_delimited(ROWS).encode()).to_dicts()
]
CSV_CORRUPTIONS = [
    lambda line: line.rsplit(",", 2)[0],
    lambda line: line + ",surplus",
    lambda line: line + line,
    lambda line: '"' + line,
    lambda line: line.replace(",6,", ',"6,'),
    lambda line: line + '"',
    lambda line: line.replace(",7.5,", ",seven,"),
    lambda line: line.replace(",7.5,", ",#N/A,"),
    lambda line: "Total" + line[line.index(",") :],
    lambda line: "%" + line[:9],
    lambda line: "\x00\xff\x01",
]
JSON_CORRUPTIONS = [
    lambda line: line[:-9],
    lambda line: line[9:],
    lambda line: line + line,
    lambda line: line.replace("7.5", '"seven"'),
    lambda line: '{"deep": ' + "[" * 100_000 + "]" * 100_000 + "}",
    lambda line: "17",
]
allow_shared_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
BLOCK_SIZES = st.integers(60, 6000)


@pytest.mark.parametrize(
    ("lines", "header_line_count", "corruptions"),
    [(LINES, 1, CSV_CORRUPTIONS), (JSON_LINES, 0, JSON_CORRUPTIONS)],
)
@allow_shared_tmp_path
@given(data=st.data(), block_bytes=BLOCK_SIZES)
def test_only_malformed_rows_are_skipped(
    tmp_path, lines, header_line_count, corruptions, data, block_bytes
):
    corruptions_by_row = data.draw(
        st.dictionaries(st.integers(2, 80), st.sampled_from(corruptions), max_size=12)
    )
    text = [
        corruptions_by_row.get(line_number - header_line_count, str)(line)
        for line_number, line in enumerate(lines, 1)
    ]
    original, _ = read_flows(write_input_file(tmp_path, "\n".join(lines), "clean"))
    frame, stats = read_flows(write_input_file(tmp_path, "\n".join(text)), block_bytes=block_bytes)

    skips = stats.skipped_by_cause.values()
    assert sorted(row for cause in skips for row in cause.rows) == sorted(corruptions_by_row)
    assert sorted(
        line_number - header_line_count for cause in skips for line_number in cause.lines
    ) == sorted(corruptions_by_row)
    assert frame.equals(original.filter(~pl.col("#row").is_in(list(corruptions_by_row))))


@pytest.mark.parametrize("lines", [LINES, JSON_LINES])
@allow_shared_tmp_path
@given(
    edits=st.lists(st.tuples(st.integers(0, 2900), st.sampled_from(b'\n\r",;{}[#\x00\x96 .e-'))),
    block_bytes=BLOCK_SIZES,
)
def test_result_of_corrupt_input_does_not_depend_on_block_size(tmp_path, lines, edits, block_bytes):
    content = bytearray("\n".join(lines).encode())
    for offset, byte in edits:
        content[offset] = byte
    path = write_input_file(tmp_path, bytes(content))

    def read_result(**options):
        try:
            frame, stats = read_flows(path, **options)
        except InputError as error:
            return str(error)
        return frame.write_csv(), stats.skipped_by_cause, stats.labels

    assert read_result(block_bytes=block_bytes) == read_result()


def test_truncated_last_line_is_skipped(tmp_path):
    _, stats = read_flows(write_input_file(tmp_path, "\n".join(LINES)[:-12]))
    assert (stats.rows, stats.skipped_by_cause["fewer than 9 fields"].lines) == (79, [81])


def test_indented_json_record_is_located_by_its_first_line(tmp_path):
    text = json.dumps([json.loads(line) for line in JSON_LINES], indent=1)
    _, stats = read_flows(write_input_file(tmp_path, text.replace("1074", "1074 oops")))
    assert (stats.rows, stats.skipped_by_cause["not a JSON object"].lines) == (79, [24])


def test_inspect_lists_skipped_lines_by_cause(tmp_path):
    path = write_input_file(tmp_path, "\n".join([*LINES[:3], "", "1,2", *LINES[3:]]))
    assert (
        "Skipped 1 row: fewer than 9 fields (line 5)."
        in run_cli("inspect", path).get_unwrapped_stdout()
    )


def test_header_joined_to_record_skips_only_that_record(tmp_path):
    _, stats = read_flows(write_input_file(tmp_path, "\n".join(LINES) * 2))
    assert (stats.rows, stats.skipped_by_cause["more than 9 fields"].rows) == (159, [80])


def test_zeek_json_record_of_another_log_is_skipped(tmp_path):
    conn = {"id.resp_p": 80, "conn_state": "S0", "orig_pkts": 1}
    text = "\n".join(map(json.dumps, [conn, {"id.resp_p": 53, "query": "example.org"}, conn]))
    assert read_flows(write_input_file(tmp_path, text))[0]["#row"].to_list() == [1, 3]


def test_unnamed_last_column_is_not_detected_as_row_numbers(tmp_path):
    rows = [ROWS[0][1:], *([*row[1:], "x"] for row in ROWS[1:])]
    assert read_flows(write_input_file(tmp_path, format_delimited(rows)))[1].rows == 0


@pytest.mark.parametrize("removed_length", [1, 5, 6])
def test_record_with_truncated_last_label_is_skipped(tmp_path, removed_length):
    _, stats = read_flows(write_input_file(tmp_path, "\n".join(LINES)[:-removed_length]))
    assert (stats.rows, stats.skipped_by_cause["fewer than 9 fields"].lines) == (79, [81])
    assert stats.labels.keys() == {"benign", "DoS"}


@pytest.mark.parametrize(("terminator", "has_note"), [("", True), ("\r", False), ("\n", False)])
def test_possibly_truncated_last_number_is_kept_with_note(tmp_path, terminator, has_note):
    text = format_delimited([row[:7] for row in ROWS]).rstrip() + terminator
    _, stats = read_flows(write_input_file(tmp_path, text))
    assert (stats.rows, any("OUT_PKTS may be" in note for note in stats.notes)) == (80, has_note)


def test_invalid_first_timestamp_does_not_affect_later_ones(tmp_path):
    text = "StartTime,TotPkts\n20-2403-01 10:00:00,1\n2024-03-01 10:00:00,1\n"
    assert read_flows(write_input_file(tmp_path, text))[0]["StartTime"].dt.year().to_list() == [
        None,
        2024,
    ]


def test_events_without_event_type_are_flows(tmp_path):
    assert (
        read_flows(write_input_file(tmp_path, "flow_id,dest_ip,dest_port\n1,10.0.0.1,80\n"))[1].rows
        == 1
    )


def test_two_digit_year_is_parsed_among_four_digit_years(tmp_path):
    text = "StartTime,TotPkts\n13/03/2024 10:00,1\n14/03/24 10:00,1\n"
    assert read_flows(write_input_file(tmp_path, text))[0]["StartTime"].dt.year().to_list() == [
        2024,
        2024,
    ]


def test_trailing_period_in_protocol_or_event_type_is_ignored(tmp_path):
    argus = write_input_file(tmp_path, "Proto,State,TotPkts,TotBytes\ntcp.,S_RA,2,120\n")
    assert read_flows(argus, "common")[0].select("protocol", "tcp_flags").rows() == [(6, 6)]
    assert (
        read_flows(write_input_file(tmp_path, "event_type,flow_id,dest_port\nFlow.,1,80\n"))[1].rows
        == 1
    )
