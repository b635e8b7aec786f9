"""Commands make no network call, and write only their outputs, temporary files and the registry."""

import os
import re
import subprocess
import sys

import pytest

from tests.analysis.support import generate_mixed_traffic
from tests.support import IDSKIT_COMMAND, require_program, run_subprocess

TRAIN_NETWORK = ("--recipe", "dae-bilstm", "--set=model.epochs=1", "--set=model.pretrain_epochs=1")
API_SCRIPT = """
import sys, idskit
idskit.score(sys.argv[1], idskit.train(sys.argv[1], "m", settings={"model.rounds": 5})).alerts
"""
# A namespace starts with loopback down, and with no other interface.
ISOLATE = ("unshare", "--net", "--map-root-user")


@pytest.fixture
def run_isolated(tmp_path):
    """Return a function that runs a command with no network and an empty home directory.

    It returns the network system calls made, and the files then in the home directory.
    """
    require_program("strace")
    if subprocess.run(
        [require_program("unshare"), *ISOLATE[1:], "true"], capture_output=True
    ).returncode:
        pytest.skip("this user cannot create a network namespace")
    user_home, trace_path = tmp_path / "user", tmp_path / "trace"
    user_home.mkdir()
    strace = (
        "strace",
        "--follow-forks",
        "--seccomp-bpf",
        "--trace=network",
        "--output",
        trace_path,
    )
    environment = {
        "HOME": str(user_home),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "IDSKIT_HOME": os.environ["IDSKIT_HOME"],
    }

    def run_command(*arguments, **variables):
        options = {"env": environment | variables, "cwd": user_home}
        run_subprocess(
            *arguments, command=[*ISOLATE, *map(str, strace)], **options
        ).assert_success()
        system_calls = re.findall(r"^\d+ +(\w+\(.*)", trace_path.read_text(), re.MULTILINE)
        return system_calls, sorted(path.name for path in user_home.rglob("*"))

    return run_command


@pytest.fixture
def small_log(synthetic_logs, tmp_path):
    lines = synthetic_logs[0].read_text().splitlines(keepends=True)
    path = tmp_path / "small.log"
    path.write_text("".join(lines[:10] + lines[10::10]))
    return path


def test_isolation_detects_network_calls_and_written_files(run_isolated):
    script = "import socket; socket.socket(); open('unexpected', 'w')"
    (system_call, *_), files = run_isolated(sys.executable, "-c", script)
    assert system_call.startswith("socket(AF_INET")
    assert files == ["unexpected"]


@pytest.mark.parametrize(
    ("options", "backend"), [((), ""), (TRAIN_NETWORK, "tensorflow"), (TRAIN_NETWORK, "jax")]
)
def test_train_and_score_are_offline(run_isolated, small_log, options, backend):
    train_command = (*IDSKIT_COMMAND, "train", small_log, "--name", "m", *options)
    assert run_isolated(*train_command, KERAS_BACKEND=backend) == ([], [])
    score_command = (
        *IDSKIT_COMMAND,
        "score",
        small_log,
        "--model",
        "m",
        "--out",
        "a.csv",
        "--html",
        "r.html",
    )
    assert run_isolated(*score_command, ORT_DISABLE_TELEMETRY="0") == ([], ["a.csv", "r.html"])


def test_score_without_a_model_is_offline(run_isolated, tmp_path):
    log_directory = generate_mixed_traffic().write_logs(tmp_path / "logs")
    arguments = ("score", log_directory, "--out", "a.csv", "--html", "r.html")
    assert run_isolated(*IDSKIT_COMMAND, *arguments) == ([], ["a.csv", "r.html"])


def test_python_api_is_offline(run_isolated, small_log):
    assert run_isolated(sys.executable, "-c", API_SCRIPT, small_log) == ([], [])


def test_local_cluster_uses_only_loopback(run_isolated, small_log, office_bundle):
    require_program("ip")
    enable_loopback = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    score_command = (
        *IDSKIT_COMMAND,
        "score",
        small_log,
        "--model",
        office_bundle,
        "--cluster",
        "local",
    )
    system_calls, files = run_isolated(*enable_loopback, *score_command)
    addresses = set(
        re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', "\n".join(system_calls))
    )
    assert (addresses - {"::1"}, files) == ({"127.0.0.1"}, [])
