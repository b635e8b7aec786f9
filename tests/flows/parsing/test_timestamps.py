from datetime import UTC, datetime

import pytest

from tests.support import read_flows, run_cli, write_input_file

EXPECTED_TIME = datetime(2024, 3, 25, 14, 5, 9, tzinfo=UTC)


def write_argus_file(directory, *times):
    rows = "".join(f'"{time}",0.5,tcp,2,120\n' for time in times)
    return write_input_file(directory, "StartTime,Dur,Proto,TotPkts,TotBytes\n" + rows)


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024/03/25 14:05:09.000000",
        "2024-03-25T14:05:09Z",
        "2024-03-25 14:05:09 UTC",
        "2024-03-25T16:05:09.0+0200",
        "2024-03-25 09:05:09-05:00",
        "25/03/2024 02:05:09 PM",
        "3/25/24 2:05:09 pm",
        "25.03.2024 14:05:09",
        "25-Mar-2024 14:05:09",
        "March 25, 2024 14:05:09",
        "45376.586909722",  # a spreadsheet serial date
        "1711375509",
        "1711375509000",
        "1711375509.000000",
    ],
)
def test_timestamp_formats_parse_to_same_time(tmp_path, timestamp):
    frame, _ = read_flows(write_argus_file(tmp_path, timestamp, "2024-03-25 14:05:09", timestamp))
    assert frame["StartTime"].to_list() == [EXPECTED_TIME] * 3


@pytest.mark.parametrize(
    "timestamp", ["9999-12-31T23:59:60Z", "9999-12-31 23:00:00-05:00", "\u0663/03/2024 14:05:09"]
)
def test_invalid_year_or_digit_affects_only_its_row(tmp_path, timestamp):
    times = (timestamp, "2024-03-25T14:05:09Z", "25/03/2024 14:05:09", timestamp)
    frame, _ = read_flows(write_argus_file(tmp_path, *times))
    assert frame["StartTime"].drop_nulls().to_list() == [EXPECTED_TIME] * 2


def test_timezone_applies_only_to_naive_timestamps(tmp_path):
    path = write_argus_file(tmp_path, "2024-03-25 15:05:09", "2024-03-25T14:05:09Z", "1711375509")
    assert (
        read_flows(path, timezone="Europe/Prague")[0]["StartTime"].to_list() == [EXPECTED_TIME] * 3
    )
    run_cli("inspect", path, "--timezone", "Mars/Olympus").assert_failure("Unknown time zone")


def test_ambiguous_date_requires_date_order(tmp_path):
    path = write_argus_file(tmp_path, "01/02/2024 10:00")
    run_cli("inspect", path).assert_failure("01/02/2024", "--date-order")
    (file,) = run_cli("inspect", path, "--date-order", "mdy", "--json").parse_json()["files"]
    assert file["first"] == "2024-01-02T10:00:00+00:00"


def test_unambiguous_date_determines_date_order(tmp_path):
    frame, _ = read_flows(write_argus_file(tmp_path, "01/02/2024 10:00", "13/02/2024 10:00"))
    assert frame["StartTime"].dt.month().to_list() == [2, 2]


def test_invalid_timestamp_becomes_null_and_keeps_row(tmp_path):
    frame, stats = read_flows(write_argus_file(tmp_path, "05:09.0", "1711375509"))
    assert frame["StartTime"].to_list() == [None, EXPECTED_TIME]
    assert any("are invalid timestamps" in note for note in stats.notes)
