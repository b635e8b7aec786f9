"""Each table reader limit in docs/limits.md is enforced, and input just within it is read."""

import json

import pytest

from idskit.flows import limits
from tests.support import format_delimited, make_netflow_rows, read_flows, run_cli, write_input_file

HEADER, *BODY = ROWS = make_netflow_rows(4)
RECORD = dict(zip(HEADER, BODY[0], strict=True))
MIB = 1 << 20


def make_csv_with_note(note):
    return format_delimited(
        [[*HEADER, "note"], [*BODY[0], note], *([*row, ""] for row in BODY[1:])]
    )


def make_json_line(size):
    return json.dumps(RECORD | {"note": "x" * (size - len(json.dumps(RECORD | {"note": ""})))})


def make_csv_with_line_length(size):
    return make_csv_with_note("x" * (size - len(",".join(BODY[0])) - 1))


@pytest.mark.parametrize(
    "make_text",
    [make_csv_with_line_length, lambda size: f"{make_json_line(200)}\n{make_json_line(size)}\n"],
)
def test_line_length_limit_is_enforced(tmp_path, make_text):
    assert read_flows(write_input_file(tmp_path, make_text(MIB)))[1].skipped == 0
    run_cli("inspect", write_input_file(tmp_path, make_text(MIB + 1))).assert_failure("1 MiB")


def test_unterminated_first_line_over_limit_is_an_error(tmp_path):
    run_cli("inspect", write_input_file(tmp_path, "7" * (MIB + 1))).assert_failure("1 MiB")


def test_column_count_limit_is_enforced(tmp_path):
    def write_wide_file(column_count):
        return write_input_file(
            tmp_path, format_delimited([[*row, *"x" * (column_count - len(row))] for row in ROWS])
        )

    assert read_flows(write_wide_file(4096))[1].rows == 4
    run_cli("inspect", write_wide_file(4097)).assert_failure("the limit is 4,096")


def test_class_count_limit_is_enforced(tmp_path):
    def write_labeled_file(class_count):
        rows = [[*BODY[0][:-1], f"kind {index % class_count}"] for index in range(2 * class_count)]
        return write_input_file(tmp_path, format_delimited([HEADER, *rows]))

    assert len(read_flows(write_labeled_file(1000), block_bytes=20_000)[1].labels) == 1000
    run_cli("inspect", write_labeled_file(1001)).assert_failure("over 1,000 classes")


def test_title_line_limit_is_enforced(tmp_path):
    assert (
        read_flows(write_input_file(tmp_path, "Flows\n\n" * 50 + format_delimited(ROWS)))[1].rows
        == 4
    )
    run_cli(
        "inspect", write_input_file(tmp_path, "Flows\n" * 51 + format_delimited(ROWS))
    ).assert_failure("unrecognized format")


def test_format_detection_reads_only_the_head(tmp_path):
    def write_padded_file(blank_line_count):
        return write_input_file(tmp_path, "\n" * blank_line_count + format_delimited(ROWS))

    assert read_flows(write_padded_file(limits.HEAD_BYTES - 200))[1].rows == 4
    run_cli("inspect", write_padded_file(256 << 10)).assert_failure("unrecognized format")


@pytest.mark.parametrize(("line_count", "expected_row_count"), [(50, 4), (51, 3)])
def test_multiline_record_limit_is_enforced(tmp_path, line_count, expected_row_count):
    note = '"' + "a\n" * (line_count - 1) + '"'
    assert (
        read_flows(write_input_file(tmp_path, make_csv_with_note(note)))[1].rows
        == expected_row_count
    )


@pytest.mark.parametrize(
    ("depth", "skipped_count"), [(499, 0), (500, 0), (999, 0), (1000, 1), (100_000, 1)]
)
def test_json_depth_limit_is_enforced(tmp_path, depth, skipped_count):
    nested_record = json.dumps(RECORD)[:-1] + ', "deep": ' + "[" * depth + "]" * depth + "}"
    _, stats = read_flows(write_input_file(tmp_path, f"{json.dumps(RECORD)}\n{nested_record}\n"))
    assert (stats.rows, stats.skipped) == (2 - skipped_count, skipped_count)
    assert list(stats.skipped_by_cause) == ["nested over 1,000 levels"] * skipped_count


@pytest.mark.parametrize("value", ['\\"' + "[" * 5000, [[]] * 5000])
def test_brackets_that_do_not_nest_are_within_the_depth_limit(tmp_path, value):
    record = json.dumps(RECORD | {"note": value})
    assert read_flows(write_input_file(tmp_path, f"{record}\n{record}\n"))[1].rows == 2


def test_only_first_locations_of_skipped_records_are_stored(tmp_path):
    _, stats = read_flows(write_input_file(tmp_path, format_delimited(ROWS) + "1,2\n" * 30))
    (skips,) = stats.skipped_by_cause.values()
    assert (skips.count, skips.lines) == (30, list(range(6, 26)))
