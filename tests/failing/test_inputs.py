"""Archives, links, rotated captures and flows that were logged twice."""

import hashlib
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.flows.inputs.test_archives import build_zip
from tests.support import run_cli, write_input_file

INPUTS = Path(__file__).parent / "inputs"


def inspect_json(*paths):
    return run_cli("inspect", *paths, "--json").parse_json()


def count_rows(report):
    return sum(file["rows"] for file in report["files"])


@pytest.mark.parametrize("zip_method", [None, 0, 8])
def test_archive_scores_as_its_logs_do(tmp_path, train_cached_bundle, synthetic_logs, zip_method):
    model = train_cached_bundle(synthetic_logs[0], "--features", "common")
    path = INPUTS / "files/logs.tar.gz"
    if zip_method is not None:
        with tarfile.open(path) as tar:
            members = {header.name: tar.extractfile(header).read() for header in tar}
        path = write_input_file(tmp_path, build_zip(members, zip_method))
    for scored_path in (INPUTS / "files/conn.log", path):
        report = run_cli("score", scored_path, "--model", model, "--json").parse_json()
        assert (report["rows_scored"], report["rows_skipped"], report["alerts"]) == (60, 0, 31)


def test_every_record_of_an_archived_eve_log_is_read():
    with tarfile.open(path := INPUTS / "files/eve.tar.gz") as tar:
        record_count = tar.extractfile("eve.json").read().count(b"\n")
    (file,) = inspect_json(path)["files"]
    assert (file["rows"], file["skipped"]) == (record_count, 0)


def test_symbolic_links_are_followed_once(tmp_path):
    root = shutil.copytree(INPUTS / "logs/current-symlink-skipped", tmp_path / "zeek")
    (root / "logs/current").unlink()
    links = {"current": "../spool/zeek", "latest": "../spool/zeek", "up": "..", "loop": "loop"}
    for name, target in (links | {"2026-01-02/self": "."}).items():
        (root / "logs" / name).symlink_to(target)
    report = inspect_json(root / "logs")
    assert (count_rows(report), len(report["files"])) == (30, 3)
    assert report["files"][2]["path"] == str(root / "logs/current/conn.log")
    assert report["passed_over"] == {str(root / "logs/loop"): "a link to a file that is missing"}
    assert count_rows(inspect_json(root)) == 30


@pytest.mark.parametrize(
    ("name", "flow_count", "duplicate_count"),
    [
        ("logs/live-copy-overlaps-archive", 12, 9),
        ("logs/tsv-and-json-counted-twice", 12, 12),
        ("logs/open-conn-log-counted", 11, 4),
        ("logs/one-flow-logged-repeatedly", 1, 19),
        ("tables/interim-conn-log-counted", 20, 12),
    ],
)
def test_each_flow_counts_once(office_bundle, name, flow_count, duplicate_count):
    path = INPUTS / name / "logs"
    for arguments in (["inspect"], ["score"], ["score", "--model", office_bundle]):
        report = run_cli(*arguments, path, "--json").parse_json()
        skips = [item for file in report["files"] for item in file["skipped_by_cause"].items()]
        assert count_rows(report) == flow_count
        assert {cause for cause, _ in skips} == {"logged more than once"}
        assert sum(stats["count"] for _, stats in skips) == duplicate_count


def test_partial_addresses_are_skipped(office_bundle):
    path = INPUTS / "logs/partial-address-accepted/logs"
    for arguments in (["inspect"], ["score"], ["score", "--model", office_bundle]):
        (file,) = run_cli(*arguments, path, "--json").parse_json()["files"]
        assert file["rows"] == 10
        assert file["skipped_by_cause"]["an incomplete IP address"]["rows"] == [4, 7]


def test_rotated_capture_is_one_flow_with_files_in_time_order():
    files = inspect_json(INPUTS / "files/rotated")["files"]
    paths = [INPUTS / f"files/rotated/cap.pcap{index or ''}" for index in range(12)]
    assert [file["path"] for file in files] == list(map(str, paths))
    assert [file["sha256"] for file in files] == [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in paths
    ]
    (whole,) = inspect_json(INPUTS / "files/whole.pcap")["files"]
    assert [file["rows"] for file in files] == [whole["rows"], *[0] * 11] == [1, *[0] * 11]
    assert files[0]["tallies"] == whole["tallies"]
