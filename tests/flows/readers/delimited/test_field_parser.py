"""The column types that `FieldParser` infers never change a value."""

import pytest

from idskit.flows.readers.delimited import field_parser
from tests.support import format_delimited, make_netflow_rows, read_flows, write_input_file

EXPECTED_BY_CELL = {
    "4294967295": 2**32 - 1,
    "4294967296": 2**32,
    "18446744073709551617": 2.0**64,
    "-1": -1,
    "5.0": 5,
    "2.5": 2.5,
    "1e3": 1000,
    " +7": 7,
    "0x10": 16,
    "inf": float("inf"),
    "-": None,
    "": None,
}


@pytest.mark.parametrize("cell", EXPECTED_BY_CELL)
def test_any_number_is_parsed_after_column_is_inferred_as_integer(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(field_parser, "MIN_INFERENCE_ROWS", 10)
    rows = make_netflow_rows(400)
    expected = [int(row[4]) for row in rows[1:]]
    rows[250][4], expected[249] = cell, EXPECTED_BY_CELL[cell]
    frame, _ = read_flows(write_input_file(tmp_path, format_delimited(rows)), block_bytes=1000)
    assert frame["IN_BYTES"].to_list() == expected
