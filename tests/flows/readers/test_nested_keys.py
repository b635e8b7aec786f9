"""Members of nested JSON objects and Parquet structs are columns."""

import json

import polars as pl
import pytest

from idskit.flows import limits
from tests.support import read_flows, write_input_file

RECORDS = [
    {"size": index % 7, "a": {"b": {"count": index % 5, "c": {"app": f"app{index % 2}"}}}}
    for index in range(20)
]


def read_table(path):
    frame, _ = read_flows(path, format="table")
    return frame.drop("#row", "#line").to_dict(as_series=False)


def write_json_lines(directory, records):
    return write_input_file(directory, "".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("layout", ["lines", "indented array", "parquet"])
def test_deep_members_are_columns(tmp_path, layout):
    path = write_json_lines(tmp_path, RECORDS)
    if layout == "indented array":
        path.write_text(json.dumps(RECORDS, indent=2))
    elif layout == "parquet":
        pl.DataFrame(RECORDS).write_parquet(path)
    assert read_table(path) == {
        "size": [index % 7 for index in range(20)],
        "a.b.count": [index % 5 for index in range(20)],
        "a.b.c.app": [f"app{index % 2}" for index in range(20)],
    }


@pytest.mark.parametrize("replacement", [None, {}, "text"])
def test_parent_that_is_not_an_object_gives_null_members(tmp_path, replacement):
    records = [{"size": 1, "a": {"b": replacement}}, *RECORDS]
    counts = read_table(write_json_lines(tmp_path, records))["a.b.count"]
    assert counts == [None, *(index % 5 for index in range(20))]


@pytest.mark.parametrize("excess", [0, 1])
def test_key_depth_limit(tmp_path, excess):
    member, depth = 5, limits.JSON_KEY_DEPTH + excess
    for _ in range(depth):
        member = {"k": member}
    table = read_table(write_json_lines(tmp_path, [{"size": 1, "count": 2, **member}] * 2))
    assert table.get(".".join("k" * depth)) == (None if excess else [5, 5])
