import gzip
import os
import socket
import sys
import threading
import time

import pytest

from idskit import ClusterError
from idskit.workflows.executor import open_executor
from idskit.workflows.scoring import distributed
from tests.flows.inputs.test_archives import build_tar
from tests.support import run_cli, run_subprocess, write_input_file

COMPARED_KEYS = (
    "rows_read",
    "rows_skipped",
    "alerts",
    "suppressed",
    "incidents",
    "timeline",
    "scores",
    "files",
    "metrics",
)


@pytest.fixture
def working_directory(synthetic_logs, tmp_path, monkeypatch):
    """A working directory with logs: malformed, compressed, and with reordered columns midway."""
    monkeypatch.setattr(distributed, "PARTITION_BYTES_RANGE", (200_000, 200_000))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    lines = synthetic_logs[1].read_text().splitlines(keepends=True)
    reversed_lines = [
        "\t".join(line[:-1].split("\t")[::-1]) + "\n" for line in [lines[2][8:], *lines[3:]]
    ]
    write_input_file(tmp_path, "".join([*lines[:9000], "truncated\n", *lines[9000:]]), "logs/a.log")
    write_input_file(tmp_path, gzip.compress(synthetic_logs[0].read_bytes()), "logs/b.log.gz")
    # Its first 4,997 rows repeat those of a.log, and so do 1,000 after the columns change.
    other_text = "".join(reversed_lines[1001:]).replace("\t10.0.", "\t10.3.")
    write_input_file(
        tmp_path, "".join([*lines[:5000], *reversed_lines[:1001], other_text]), "logs/c.log"
    )
    for index, name in enumerate(("DDoS", "ddos")):
        text = "".join(lines).replace("flood", name).replace("\t10.0.", f"\t10.{index + 1}.")
        write_input_file(tmp_path, text, f"logs/d{name}-{name[0] < 'Z'}.log")
    archive = build_tar({"conn.log": "".join(lines[:300]).encode()}, "w:gz")
    write_input_file(tmp_path, archive, "logs/b.tar.gz")
    write_input_file(tmp_path, "port 1-99", "allow")
    return tmp_path


def score_logs(working_directory, model, *options):
    options = ("--allow", "allow", "--all", "--out", "out.parquet", "--json", *options)
    report = run_cli("score", "logs", "--model", model, *options).parse_json()
    return {key: report[key] for key in COMPARED_KEYS}, (
        working_directory / "out.parquet"
    ).read_bytes()


def test_cluster_matches_single_process_even_if_worker_is_killed(
    working_directory, office_bundle, dask_cluster
):
    expected = score_logs(working_directory, office_bundle)
    assert (expected[0]["rows_skipped"], expected[0]["alerts"] > 1000) == (1 + 297 + 5997, True)
    assert (
        score_logs(working_directory, office_bundle, "--cluster", dask_cluster.address) == expected
    )

    def kill_busy_worker():
        while sum(map(bool, dask_cluster.client.processing().values())) < 2:
            time.sleep(0.005)
        dask_cluster.workers[0].kill()

    (kill_thread := threading.Thread(target=kill_busy_worker, daemon=True)).start()
    assert (
        score_logs(working_directory, office_bundle, "--cluster", dask_cluster.address) == expected
    )
    assert not kill_thread.is_alive()
    assert dask_cluster.workers[0].poll() is not None

    write_input_file(working_directory, "IN_PKTS,OUT_PKTS,L4_DST_PORT\n1,2,3\n", "logs/d.csv")
    result = run_cli("score", "logs", "--model", office_bundle, "--cluster", dask_cluster.address)
    result.assert_failure("logs/d.csv is incompatible with", exit_status=3)


def test_local_cluster_matches_single_process_and_writes_no_stderr(synthetic_logs, office_bundle):
    command = ("score", synthetic_logs[1], "--model", office_bundle, "--json")
    result = run_subprocess(*command, "--cluster", "local")
    assert result.parse_json()["incidents"] == run_cli(*command).parse_json()["incidents"]
    assert result.stderr == ""


def test_local_cluster_needs_no_main_guard_and_reports_task_errors(
    synthetic_logs, office_bundle, tmp_path
):
    call = f"idskit.score({str(synthetic_logs[1])!r}, {str(office_bundle)!r}, cluster='local')"
    script = write_input_file(tmp_path, f"import idskit\nprint({call}.rows_scored)", "script.py")
    assert run_subprocess(script, command=[sys.executable]).assert_success().stdout == "12346\n"
    with open_executor("local") as executor, pytest.raises(ClusterError, match="No such file"):
        list(executor.map_tasks(os.stat, [tmp_path / "absent"]))


def test_unresponsive_scheduler_fails_without_output(synthetic_logs, office_bundle, tmp_path):
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        result = run_subprocess(
            "score",
            synthetic_logs[1],
            "--model",
            office_bundle,
            "--cluster",
            address,
            "--out",
            tmp_path / "a.csv",
        )
    result.assert_failure("No Dask scheduler responds")
    assert list(tmp_path.iterdir()) == []
