"""CICFlowMeter files that were attributed to the wrong build or format, or read incompletely."""

from pathlib import Path

import polars as pl
import pytest

from tests.support import run_cli, score_all_rows, write_input_file

INPUTS = Path(__file__).with_name("inputs")
PADDED, UNPADDED, FORK, LOCALIZED = (
    INPUTS / "exporters" / f"cic-{name}.csv"
    for name in ("2017-padding", "2018-no-padding", "fixed-fork", "locale")
)


def inspect_files(*arguments):
    return run_cli("inspect", *arguments, "--json").parse_json()["files"]


def test_inspect_names_each_build():
    files = inspect_files(PADDED, UNPADDED, FORK, LOCALIZED)
    expected_builds = ["cicids2017", "cse-cic-ids2018", "corrected", "v4"]
    assert [file["build"] for file in files] == expected_builds
    assert [file["dialect"].rpartition("; build ")[2] for file in files] == expected_builds


def test_model_of_one_padding_rule_rejects_or_notes_the_other(tmp_path):
    for name, sample in (("padded", PADDED), ("unpadded", UNPADDED)):
        rows = pl.concat([pl.read_csv(sample)] * 8).with_columns(pl.row_index("Dst Port"))
        path = write_input_file(tmp_path, rows.write_csv())
        run_cli("train", path, "--name", name, "--task", "anomaly").assert_success()
    run_cli("score", PADDED, "--model", "unpadded").assert_failure(
        "build cicids2017", "with Ethernet padding", exit_status=3
    )
    # Either build writes 0 for a segment that was captured before its frame was padded.
    (file,) = run_cli("score", UNPADDED, "--model", "padded", "--json").parse_json()["files"]
    assert any("in this file payload lengths without Ethernet" in note for note in file["notes"])


def test_icmp_rows_of_the_fork_have_a_community_id(train_cached_bundle, synthetic_logs, tmp_path):
    options = ("--features", "common", "--without", "src_ip_bytes,dst_ip_bytes")
    rows = score_all_rows(FORK, train_cached_bundle(synthetic_logs[0], *options), tmp_path)
    assert rows.filter(pl.col("row").is_in([2, 3, 5]))["community_id"].to_list() == [
        "1:kJP941FpZUgBnMTPeXDec/dQsNI=",
        "1:aV2OpuXQeYV+UxBjbixXBYVAuig=",
        "1:QWE4G1pLc4GCEKnFcrq8nC/odBs=",
    ]


@pytest.mark.parametrize(
    ("marker", "encoding", "hour"),
    [
        ("下午", "utf-8", 13),
        ("上午", "utf-8", 1),
        ("오후", "utf-8", 13),
        ("p.\xa0m.", "utf-8", 13),
        ("p.\u202fm.", "utf-8", 13),
        ("a. m.", "utf-8", 1),
        ("ÖS", "utf-8", 13),
        ("م", "utf-8", 13),
        ("ip.", "utf-8", 13),
        ("nachm.", "utf-8", 13),
        ("da manhã", "utf-8", 1),
        ("下午", "gbk", 13),
        ("午前", "shift_jis", 1),
        ("p.\xa0m.", "cp1252", 13),
    ],
)
def test_am_and_pm_are_read_in_any_java_locale(tmp_path, marker, encoding, hour):
    content = LOCALIZED.read_text("utf-8").replace("下午", marker).encode(encoding)
    (file,) = inspect_files(write_input_file(tmp_path, content))
    assert (file["first"], file["last"]) == (
        f"2026-01-02T{hour:02}:00:00+00:00",
        f"2026-01-02T{hour:02}:00:12+00:00",
    )
    assert not any("invalid" in note for note in file["notes"])


def test_unknown_marker_gives_no_time(tmp_path):
    path = write_input_file(tmp_path, LOCALIZED.read_text("utf-8").replace("下午", "later"))
    (file,) = inspect_files(path)
    assert file["first"] is None
    assert any("invalid timestamps" in note for note in file["notes"])


def test_zeek_flowmeter_is_a_generic_table():
    path = INPUTS / "tables" / "zeek-flowmeter-taken-for-cic" / "flows.csv"
    run_cli("inspect", path).assert_failure("unrecognized format", "--label")
    (file,) = inspect_files(path, "--label", "Label")
    assert (file["format"], len(file["features"])) == ("table", 25)
