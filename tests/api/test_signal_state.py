"""Only the command line changes how its process handles signals."""

import sys

import pytest

from tests.support import run_subprocess

# Runs in a subprocess, because in-process CLI tests change this process's signal state.
API_PROGRAM = """
import ctypes, signal, sys
import polars  # its import installs a SIGINT handler

class SignalAction(ctypes.Structure):  # struct sigaction on Linux
    _fields_ = [
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    ]

def get_signal_state(number):
    action = SignalAction()
    assert ctypes.CDLL(None).sigaction(number, None, ctypes.byref(action)) == 0
    return signal.getsignal(number), action.handler, action.flags

signal.siginterrupt(signal.SIGINT, False)
expected = [get_signal_state(number) for number in (signal.SIGINT, signal.SIGTERM)]
import idskit
idskit.inspect(sys.argv[1])
idskit.train(sys.argv[1], name="m", settings={"model.rounds": 5})
idskit.score(sys.argv[1], model="m")
assert [get_signal_state(number) for number in (signal.SIGINT, signal.SIGTERM)] == expected
"""
CLI_WITHOUT_POLARS = (
    "import sys; sys.modules['polars'] = None; from idskit.cli.app import main; main()"
)


@pytest.mark.skipif(sys.platform != "linux", reason="the layout of struct sigaction is Linux's")
def test_api_calls_do_not_change_signal_state(synthetic_logs):
    run_subprocess(synthetic_logs[0], command=[sys.executable, "-c", API_PROGRAM]).assert_success()


def test_command_help_does_not_import_polars():
    result = run_subprocess("score", "--help", command=[sys.executable, "-c", CLI_WITHOUT_POLARS])
    assert "--model" in result.get_unwrapped_stdout()
