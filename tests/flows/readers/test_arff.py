"""Only the lines after `@data` are records, and no ARFF directive or comment is a CSV header."""

import pytest

from tests.support import read_flows, write_input_file


def make_arff(label_type, data_directive="@data"):
    return (
        "% verdict is the label\n"
        "@relation flows\n"
        "@attribute size numeric\n"
        f"@attribute verdict {label_type}\n"
        f"{data_directive}\n"
        "10,normal\n"
        "20,dos\n"
    )


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize("data_directive", ["@data", " @DATA\r", ""])
@pytest.mark.parametrize("label_type", ["string", "{normal,dos}"])
def test_attribute_line_is_neither_header_nor_record(
    tmp_path, label_type, data_directive, block_bytes
):
    path = write_input_file(tmp_path, make_arff(label_type, data_directive))
    frame, stats = read_flows(path, label="verdict", block_bytes=block_bytes)
    assert frame.select("#line", "size", "#class").rows() == [(6, 10, "benign"), (7, 20, "dos")]
    assert (stats.format, stats.skipped) == ("table", 0)


def test_comment_before_data_directive_is_not_a_record(tmp_path):
    path = write_input_file(tmp_path, make_arff("string", "% size,label\n@data"))
    frame, stats = read_flows(path, label="verdict")
    assert (frame["size"].to_list(), stats.skipped) == ([10, 20], 0)


def test_comment_that_names_label_column_is_not_a_header(tmp_path):
    path = write_input_file(tmp_path, make_arff("string") + "% verdict corrected\n30,dos\n")
    frame, stats = read_flows(path, label="verdict")
    assert (frame["size"].to_list(), stats.skipped) == ([10, 20, 30], 0)
