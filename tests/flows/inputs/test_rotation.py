"""Rotated captures are one capture, and unrelated captures are not."""

import gzip
import random
import struct
import subprocess

import pytest

from idskit.flows.inputs.rotation import get_series_name
from tests.flows.inputs.test_archives import build_tar, build_zip
from tests.support import read_flows, require_program, run_cli, write_input_file

START = 1_767_340_800
FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 101)


def build_capture(times):
    """Return a capture with one packet of the same UDP flow at each of `times`."""
    ip_header = struct.pack("!BBHIBBH", 0x45, 0, 28, 0, 64, 17, 0) + bytes([10, 0, 0, 1] * 2)
    packet = ip_header[:-1] + b"\2" + struct.pack("!HHHH", 40_000, 7000, 8, 0)
    return FILE_HEADER + b"".join(
        struct.pack("<IIII", START + time, 0, len(packet), len(packet)) + packet for time in times
    )


def list_counts(*paths):
    files = run_cli("inspect", *paths, "--json").parse_json()["files"]
    return [(file["path"].rpartition("/")[2], file["tallies"]["packets"]) for file in files]


PARTS = [build_capture(range(start, start + 10)) for start in range(0, 30, 10)]


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["cap.pcap", "cap.pcap1", "cap.pcap2"], id="tcpdump -C"),
        pytest.param(["cap.pcap1", "cap.pcap2", "cap.pcap0"], id="tcpdump -W after wrapping"),
        pytest.param(["cap.pcap8.gz", "cap.pcap9.gz", "cap.pcap10"], id="tcpdump -z"),
        pytest.param([f"2026-01-02_08:00:{second}0.pcap" for second in range(3)], id="tcpdump -G"),
        pytest.param([f"eth0_0000{n}_202601020800{n}0.pcap" for n in range(3)], id="dumpcap"),
        pytest.param([f"log.pcap.{START + 10 * n}" for n in range(3)], id="Suricata"),
    ],
)
@pytest.mark.parametrize("build_archive", [None, build_tar, build_zip])
def test_series_is_read_in_time_order(tmp_path, names, build_archive):
    contents = [
        gzip.compress(part) if name.endswith(".gz") else part
        for name, part in zip(names, PARTS, strict=True)
    ]
    members = dict(reversed(list(zip(names, contents, strict=True))))
    if build_archive:
        members = {"captures": build_archive(members)}
    paths = [write_input_file(tmp_path, content, name) for name, content in members.items()]
    assert list_counts(*paths) == list(zip(names, [30, 0, 0], strict=True))


@pytest.mark.parametrize(
    "captures",
    [
        pytest.param({"a.pcap": PARTS[0], "b.pcap": PARTS[1]}, id="other names"),
        pytest.param({"eth0_1.pcap": PARTS[0], "eth1_2.pcap": PARTS[1]}, id="other sensors"),
        pytest.param({"1.pcap": PARTS[0], "2.pcap": build_capture(range(5, 15))}, id="overlap"),
        pytest.param({"1.pcap": PARTS[0], "2.pcap": build_capture(range(900, 910))}, id="gap"),
    ],
)
def test_unrelated_captures_stay_separate(tmp_path, captures):
    for name, content in captures.items():
        write_input_file(tmp_path, content, name)
    assert list_counts(tmp_path) == [(name, 10) for name in captures]


def test_series_in_different_directories_stay_separate():
    assert get_series_name("day1/cap.pcap1") != get_series_name("day2/cap.pcap2")


def test_empty_and_truncated_files_do_not_end_a_series(tmp_path):
    for index, content in enumerate([PARTS[0], FILE_HEADER, PARTS[1][:-5], PARTS[2]]):
        write_input_file(tmp_path, content, f"cap_{index}.pcap")
    first, *_ = files = run_cli("inspect", tmp_path, "--json").parse_json()["files"]
    assert [file["tallies"]["packets"] for file in files] == [29, 0, 0, 0]
    assert "cap_2.pcap: The capture is truncated after frame 9" in first["notes"][0]


def test_editcap_split_gives_the_whole_capture(
    tmp_path, real_data_directory, train_cached_bundle, synthetic_logs
):
    whole = real_data_directory / "one-capture/test7/test7.pcap"
    (directory := tmp_path / "parts").mkdir()
    editcap = [require_program("editcap"), "-c", "300", whole, directory / "part.pcapng"]
    subprocess.run(editcap, check=True)
    paths = list(directory.iterdir())
    random.Random(0).shuffle(paths)
    model = ("--model", train_cached_bundle(synthetic_logs[0], "--features", "common"), "--json")
    for options in (("--json",), model):
        reports = [run_cli("score", *files, *options).parse_json() for files in ([whole], paths)]
        for report in reports:
            for incident in report["incidents"]:
                del incident["example"]["file"], incident["files"]
        for key in ("rows_scored", "incidents", "timeline"):
            assert reports[0][key] == reports[1][key]
    row = len(read_flows(whole)[0])
    expected, explanation = (
        run_cli("explain", path, "--row", row, *model).parse_json() for path in (whole, directory)
    )
    assert explanation == expected | {"file": explanation["file"]}
