"""A DataFrame yields the same records as its source file."""

import io
import json
import sys

import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from tests.support import (
    format_delimited,
    make_netflow_rows,
    read_decompressed_bytes,
    read_flows,
    run_subprocess,
    write_input_file,
)

CSV_TEXT = format_delimited(make_netflow_rows(40))
FRAME = pd.read_csv(io.StringIO(CSV_TEXT))
ZEEK_OPTIONS = {"sep": "\t", "skiprows": [0, 1, 2, 3, 4, 5, 7]}
READ_OPTIONS_BY_FILE = {
    "cicids2017/friday_ddos_first299_85col.csv": {},
    "cicids2017/thursday_webattacks_10k.csv.gz": {"encoding_errors": "replace"},
    "exports/argus/slips-test3-mixed.binetflow": {},
    "exports/aws-vpc/headerless.log": {"sep": " ", "header": None},
    "exports/cicflowmeter/python-seconds.csv": {},
    "exports/zeek/zat.conn.log": ZEEK_OPTIONS,
    "exports/zeek/slips-test10.conn.log": ZEEK_OPTIONS | {"na_values": "-"},
    "netflow-v2/nf-ton-iot-v2-with-addresses.csv.gz": {},
    "nsl-kdd/KDDTest+.txt.gz": {"header": None},
    "one-capture/test7/test7.nfpcapd.csv": {},
    "one-capture/test7/test7.nfstream660.csv": {},
    "unsw-nb15/UNSW-NB15_1_first3000_headerless.csv.gz": {"header": None},
    "zeek-labelled/iot23-34-1.conn.log.labeled.gz": ZEEK_OPTIONS,
}
VARIANTS = {
    "as read": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "categorical": FRAME.astype("category"),
    "text": FRAME.astype(str),
    "objects": FRAME.astype(object),
    "mixed objects": pd.concat([FRAME[:20].astype(str), FRAME[20:].astype(object)]),
    "downcast": FRAME.astype({"L7_PROTO": "float16", "IN_PKTS": "uint8", "Label": bool}),
    "padded names": FRAME.rename(columns=" {} ".format),
    "duplicate name": pd.concat([FRAME, FRAME[["IN_BYTES"]] * 2], axis=1),
    "non-unique index": FRAME.set_axis(["x"] * len(FRAME)),
    "columns as the index": FRAME.set_index(["IPV4_SRC_ADDR", "L4_DST_PORT"]),
    "decimal commas": FRAME.assign(L7_PROTO="7,5"),
}


def assert_records_equal(frame, expected):
    assert_frame_equal(frame.drop("#line"), expected.drop("#line"), rel_tol=1e-12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_dtype_yields_same_records_and_input_is_not_modified(tmp_path, variant):
    original = VARIANTS[variant].copy()
    frame, stats = read_flows(VARIANTS[variant], block_bytes=500)
    assert_records_equal(frame, read_flows(write_input_file(tmp_path, CSV_TEXT))[0])
    assert (stats.path, stats.format, stats.skipped) == ("<frame 1>", "netflow", 0)
    assert VARIANTS[variant].equals(original)


@pytest.mark.parametrize("name", READ_OPTIONS_BY_FILE)
def test_real_file_read_by_pandas_matches_direct_read(real_data_directory, name):
    dataframe = pd.read_csv(
        real_data_directory / name, low_memory=False, **READ_OPTIONS_BY_FILE[name]
    )
    for view in ("native", "common")[: 1 if "kdd" in name else 2]:
        frame, stats = read_flows(dataframe, view)
        expected, expected_stats = read_flows(real_data_directory / name, view)
        expected = expected.drop("cl", "sl", "al", strict=False)  # pandas parses these as numbers
        assert_records_equal(frame[expected.columns], expected.fill_nan(None))
        assert (stats.format, stats.labels) == (expected_stats.format, expected_stats.labels)
        assert stats.rows + stats.skipped == len(dataframe)


def test_every_row_is_delivered_or_skipped():
    dataframe = FRAME.astype(object)
    dataframe.iloc[2], dataframe.iloc[4] = None, dataframe.columns
    dataframe.iloc[6, 4], dataframe.iloc[39, 0] = "many", "Total"
    frame, stats = read_flows(dataframe)
    skipped = [row for skips in stats.skipped_by_cause.values() for row in skips.rows]
    assert skipped == [3, 5, 7, 40]
    assert sorted([*frame["#row"], *skipped]) == list(range(1, 41))


@pytest.mark.parametrize("flattened", [False, True])
def test_non_flow_event_keeps_its_row_number(real_data_directory, flattened):
    path = real_data_directory / "one-capture/test7/eve.json"
    events = list(map(json.loads, read_decompressed_bytes(path).splitlines()))
    frame, _ = read_flows((pd.json_normalize if flattened else pd.DataFrame)(events), "common")
    assert frame["#row"].to_list() == [
        row_number for row_number, event in enumerate(events, 1) if event["event_type"] == "flow"
    ]
    assert_records_equal(frame.drop("#row", "id"), read_flows(path, "common")[0].drop("#row", "id"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_pandas_datetimes_and_timedeltas_are_converted(zone):
    times = pd.Series(pd.to_datetime([1_700_000_000, None], unit="s", utc=True)).dt.tz_convert(zone)
    durations = pd.to_timedelta([1.5, None], unit="s")
    dataframe = pd.DataFrame(
        {"ts": times, "duration": durations, "conn_state": "SF", "orig_pkts": 1}
    )
    frame, _ = read_flows(dataframe, "common")
    assert frame["start"].dt.epoch("s").to_list() == [1_700_000_000, None]
    assert frame["duration"].to_list() == [1.5, 0]


def test_hash_depends_on_values():
    frames = FRAME, FRAME.copy(), FRAME.assign(IN_PKTS=1), FRAME.assign(Attack="DoS")
    original_hash, copy_hash, *other_hashes = (read_flows(frame)[1].sha256 for frame in frames)
    assert original_hash == copy_hash
    assert len({original_hash, *other_hashes}) == 3


def test_dataframes_and_paths_keep_argument_order(tmp_path):
    path = write_input_file(tmp_path, CSV_TEXT)
    inputs = InputCollection([FRAME, path, FRAME], ReadOptions())
    assert [file.name for file in inputs] == ["<frame 1>", str(path), "<frame 2>"]
    assert inputs.get_paths() == [str(path)]


def test_error_suggests_header_none_for_headerless_file(real_data_directory):
    with pytest.raises(InputError, match="header=None"):
        read_flows(pd.read_csv(real_data_directory / "nsl-kdd/KDDTest+.txt.gz", nrows=5))


def test_reading_file_does_not_import_pandas(tmp_path):
    code = "import sys\nfrom tests import support\nsupport.read_flows(sys.argv[1])\n"
    code += "print('pandas' in sys.modules)"
    result = run_subprocess(
        write_input_file(tmp_path, CSV_TEXT), command=[sys.executable, "-c", code]
    )
    assert result.get_unwrapped_stdout() == "False"


@pytest.mark.parametrize("view", ["native", "common"])
def test_invalid_identity_field_keeps_row_and_adds_no_note(view):
    dataframe = FRAME.assign(FLOW_DURATION_MILLISECONDS=5).astype(object)
    dataframe.loc[1, "IN_BYTES"] = "many"
    column_names = ["IN_PKTS" if view == "native" else "src_packets"]
    for file in InputCollection([dataframe], ReadOptions()):
        (batch,) = file.read_batches(
            view, column_names, LabelNormalizer(), ["src_ip_bytes", "duration"]
        )
    assert batch.frame["#src_ip_bytes"].to_list()[:3] == [1000, None, 1074]
    assert (file.read_stats.rows, file.read_stats.notes) == (40, [])
