"""The evidence store is private, is always removed, and reports a lack of space."""

import resource
import signal
import subprocess
import sys
import tempfile
import time

import pytest

import idskit
from idskit.analysis import partitioning
from tests.analysis.support import add_port_scan
from tests.support import run_cli, run_subprocess
from tests.traffic import Traffic, write_large_conn_log

SPILLING_COMMAND = [
    sys.executable,
    "-c",
    "import runpy; from idskit.analysis import partitioning\n"
    "partitioning.MAX_PARTITION_ROWS = 60; runpy.run_module('idskit', run_name='__main__')",
]


@pytest.fixture
def log_directory(tmp_path):
    return add_port_scan(Traffic(), port_count=300).write_logs(tmp_path / "logs")


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", 60)
    return directory


def test_store_is_private_and_removed_on_success(log_directory, temporary_directory):
    modes = set()

    def record_modes(*_):
        modes.update(path.stat().st_mode & 0o777 for path in temporary_directory.iterdir())

    assert len(idskit.score(log_directory, progress=record_modes).leads) == 1
    assert (modes, list(temporary_directory.iterdir())) == ({0o700}, [])


def test_store_is_removed_on_failure(log_directory, temporary_directory, tmp_path):
    baseline = Traffic().write_logs(tmp_path / "baseline")
    run_cli("score", log_directory, "--baseline", baseline).assert_failure("baseline is empty")
    assert list(temporary_directory.iterdir()) == []


def test_unusable_directory_is_a_clear_error(log_directory, temporary_directory):
    temporary_directory.rmdir()  # permissions would not restrict root
    run_cli("score", log_directory).assert_failure("temporary directory", "TMPDIR")


def test_failed_write_is_a_clear_error(log_directory, temporary_directory):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = run_subprocess(
        "score", log_directory, command=SPILLING_COMMAND, preexec_fn=limit_file_size
    )
    result.assert_failure("temporary directory", "TMPDIR")
    assert list(temporary_directory.iterdir()) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_store_is_removed_on_a_signal(temporary_directory, tmp_path, signal_number):
    path = write_large_conn_log(tmp_path / "conn.log", "office", 40_000)
    with subprocess.Popen(
        [*SPILLING_COMMAND, "score", path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not any(temporary_directory.glob("*/*")):
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(signal_number)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in stderr
    assert list(temporary_directory.iterdir()) == []
