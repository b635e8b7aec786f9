"""Archives are read as the directory that they hold."""

import bz2
import gzip
import hashlib
import io
import random
import sys
import tarfile
import zipfile

import pytest

from idskit.flows import limits
from idskit.flows.inputs import discovery
from tests.analysis.support import add_beacon, list_leads, score_json
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file
from tests.traffic import Traffic

FLOWS = format_delimited(make_netflow_rows(10)).encode()
MORE_FLOWS = format_delimited(make_netflow_rows(7)).encode()
MEMBERS = {
    "./logs/a.csv": FLOWS,
    "./logs/day/b.csv.gz": gzip.compress(MORE_FLOWS),
    "./logs/._a.csv": b"\0\5\x16\7",
    "__MACOSX/logs/._a.csv": b"\0\5\x16\7",
    "./logs/.DS_Store": b"\0\0\0\1Bud1",
}


def build_tar(members, mode="w", links=()):
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode=mode) as tar:
            for name, target in dict(links).items():
                header = tarfile.TarInfo(name)
                header.type, header.linkname = tarfile.SYMTYPE, target
                tar.addfile(header)
            for name, content in members.items():
                header = tarfile.TarInfo(name)
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
        return buffer.getvalue()


def build_zip(members, method=zipfile.ZIP_DEFLATED):
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return buffer.getvalue()


def patch_zip_directory(content, offset, value):
    index = content.index(b"PK\1\2") + offset
    return content[:index] + bytes([value]) + content[index + 1 :]


def inspect_json(*paths):
    return run_cli("inspect", *paths, "--json").parse_json()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


ARCHIVES = {
    **{mode: build_tar(MEMBERS, mode) for mode in ("w", "w:gz", "w:bz2", "w:xz", "w:zst")},
    "stored zip": build_zip(MEMBERS, zipfile.ZIP_STORED),
    "deflated zip": build_zip(MEMBERS),
    "gzip of zip": gzip.compress(build_zip(MEMBERS)),
}


@pytest.mark.parametrize("kind", ARCHIVES)
@pytest.mark.parametrize("location", ["argument", "directory", "stdin"])
def test_members_are_read_and_hashed_with_their_archive(tmp_path, monkeypatch, kind, location):
    content = ARCHIVES[kind]
    path = write_input_file(tmp_path, content, "evidence")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    name = "-" if location == "stdin" else str(path)
    report = inspect_json(tmp_path if location == "directory" else name)
    assert [(file["path"], file["rows"], file["sha256"]) for file in report["files"]] == [
        (f"{name}/logs/a.csv", 10, compute_sha256(FLOWS)),
        (f"{name}/logs/day/b.csv.gz", 7, compute_sha256(MEMBERS["./logs/day/b.csv.gz"])),
    ]
    archive = {"path": name, "sha256": compute_sha256(content), "bytes": len(content)}
    assert [file["archives"] for file in report["files"]] == [[archive]] * 2
    assert report["passed_over"] == {}


def test_member_paths_are_only_names(tmp_path):
    (tmp_path / "in").mkdir()
    content = build_tar({"../out.csv": FLOWS, str(tmp_path / "absolute.csv"): MORE_FLOWS})
    report = inspect_json(write_input_file(tmp_path / "in", content))
    assert [file["rows"] for file in report["files"]] == [10, 7]
    assert not list(tmp_path.rglob("*.csv"))


def test_nested_archives_are_read_up_to_the_limit(tmp_path):
    content = FLOWS
    for index in range(limits.ARCHIVE_DEPTH):
        content = (build_zip if index % 2 else build_tar)({"inner": content})
    (file,) = inspect_json(path := write_input_file(tmp_path, content))["files"]
    assert (file["rows"], len(file["archives"])) == (10, limits.ARCHIVE_DEPTH)
    assert inspect_json(file["path"])["files"][0]["rows"] == 10
    path.write_bytes(build_tar({"inner": content}))
    run_cli("inspect", path).assert_failure("the limit is 4 levels")


def test_concatenated_tar_files_are_read_to_the_end(tmp_path):
    path = write_input_file(tmp_path, build_tar({"a": FLOWS}) + build_tar({"b": MORE_FLOWS}))
    assert [file["rows"] for file in inspect_json(path)["files"]] == [10, 7]


def test_files_that_are_not_read_are_named(tmp_path):
    links = {"logs/current": "../spool", "logs/old": "/mnt/old"}
    members = {"spool/a.csv": FLOWS, ".cache/b.csv": FLOWS, "README": b"text\n"}
    path = write_input_file(tmp_path, build_tar(members, links=links))
    assert inspect_json(path)["passed_over"] == {
        f"{path}/.cache/b.csv": "in a hidden directory",
        f"{path}/README": "text in no known flow format",
        f"{path}/logs/old": "a link to a file that is missing",
    }


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        pytest.param(patch_zip_directory(build_zip({"a": FLOWS}), 8, 1), "password", id="locked"),
        pytest.param(patch_zip_directory(build_zip({"a": FLOWS}), 10, 9), "method 9", id="method"),
        pytest.param(patch_zip_directory(build_zip({"a": FLOWS}), 16, 0), "CRC", id="checksum"),
        pytest.param(ARCHIVES["deflated zip"][:-30], "corrupt archive", id="truncated zip"),
        pytest.param(ARCHIVES["w"][:700], "archive in logs/a.csv", id="truncated member"),
        pytest.param(ARCHIVES["w"][:1024], "at byte 1,024", id="truncated between members"),
        pytest.param(ARCHIVES["w"].replace(b"b.csv", b"c.csv"), "bad checksum", id="tar header"),
        pytest.param(ARCHIVES["w:gz"][:-20], "truncated or corrupt gzip", id="truncated gzip"),
        pytest.param(build_zip({"[Content_Types].xml": "", "a": FLOWS}), "spreadsheet", id="xlsx"),
        pytest.param(build_zip({"a.csv": "x,y\n1,2\n"}), "--label", id="unknown table"),
        pytest.param(build_zip({}), "No flow file", id="empty"),
    ],
)  # fmt: skip
def test_unreadable_archive_is_an_error_that_names_the_cause(tmp_path, content, phrase):
    run_cli("inspect", write_input_file(tmp_path, content)).assert_failure(phrase)


def test_encrypted_archive_in_a_directory_is_named(tmp_path):
    write_input_file(tmp_path, FLOWS)
    content = patch_zip_directory(build_zip({"sample.exe": b"MZ"}), 8, 1)
    path = write_input_file(tmp_path, content, "malware.zip")
    assert inspect_json(tmp_path)["passed_over"] == {str(path): "an encrypted archive"}


@pytest.mark.parametrize("kind", ["w", "deflated zip"])
def test_corrupted_bytes_never_give_a_traceback(tmp_path, kind):
    generator = random.Random(0)
    for _ in range(25):
        content = bytearray(ARCHIVES[kind])
        content[generator.randrange(min(len(content), 2048))] = generator.randrange(256)
        result = run_cli("inspect", write_input_file(tmp_path, bytes(content)))
        assert result.exit_status in (0, 1)


@pytest.mark.parametrize("build_archive", [build_tar, build_zip])
def test_limits_of_size_and_member_count(tmp_path, monkeypatch, build_archive):
    monkeypatch.setattr(limits, "ARCHIVE_FREE_BYTES", 1000)
    monkeypatch.setattr(limits, "ARCHIVE_RATIO", 50)
    path = write_input_file(tmp_path, gzip.compress(build_archive({"a": FLOWS * 2000})))
    run_cli("inspect", path).assert_failure("over 50 times its size")
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 4)
    path.write_bytes(build_archive(MEMBERS))
    run_cli("inspect", path).assert_failure("over 4 members")


@pytest.mark.parametrize("build_archive", [build_tar, build_zip])
def test_declared_size_is_refused_before_a_member_is_opened(tmp_path, monkeypatch, build_archive):
    monkeypatch.setattr(limits, "ARCHIVE_FREE_BYTES", 4 << 20)
    monkeypatch.setattr(discovery, "open_input_file", lambda *_: pytest.fail("a member was opened"))
    path = write_input_file(tmp_path, bz2.compress(build_archive({"a": FLOWS + bytes(8 << 20)})))
    run_cli("inspect", path).assert_failure("over 1,000 times its size")


def test_analyzers_read_a_truncated_archive_as_far_as_it_goes(tmp_path):
    logs = add_beacon(Traffic(), times=range(0, 60_000, 60)).write_logs(tmp_path / "logs")
    content = build_tar({"conn.log": (logs / "conn.log").read_bytes()}, "w:gz")
    path = write_input_file(tmp_path, content[:-3000])
    report = score_json(path)
    assert str(path) in report["notes"][0]
    assert not report["analysis"]["is_sufficient"]
    assert 500 < list_leads(report)[0]["flows"] < 1000


def test_zip_of_small_logs_is_scored_like_its_directory(tmp_path):
    logs = add_beacon(Traffic()).write_logs(tmp_path / "logs")
    content = build_zip({path.name: path.read_bytes() for path in logs.iterdir()})
    actual, expected = (
        [(lead["description"], lead["flows"]) for lead in list_leads(score_json(path))]
        for path in (write_input_file(tmp_path, content), logs)
    )
    assert actual == expected != []


def test_alert_in_a_member_is_explained_by_its_path(tmp_path, synthetic_logs, office_bundle):
    log = b"".join(synthetic_logs[1].read_bytes().splitlines(True)[:50])
    path = write_input_file(tmp_path, build_tar({"a.log": log[:-900], "b/c.log": log}, "w:gz"))
    options = ("--row", 30, "--model", office_bundle, "--json")
    expected = run_cli("explain", write_input_file(tmp_path, log, "c"), *options).parse_json()
    explanation = run_cli("explain", path / "b/c.log", *options).parse_json()
    assert explanation == expected | {"file": str(path / "b/c.log")}
    run_cli("explain", path, *options).assert_failure("several files")
    run_cli("explain", path / "d.log", *options).assert_failure("not an archive that holds it")
