"""Interpreter discovery, and the errors for a library that cannot be imported."""

import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support import run_cli, run_subprocess

FIND_PYTHON = [str(Path(__file__).parents[1] / "scripts" / "find-python")]
API_SCRIPT = """
import sys, idskit
try:
    idskit.train(sys.argv[1], "m")
except idskit.SettingError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def bin_directory(tmp_path):
    """A PATH with the shell utilities, a `python3` that fails, and a `uv` that finds nothing."""
    for name, target in {
        "cat": "cat",
        "dirname": "dirname",
        "python3": "false",
        "uv": "false",
    }.items():
        (tmp_path / name).symlink_to(shutil.which(target))
    return tmp_path


def test_versioned_interpreter_is_preferred_to_python3(bin_directory):
    (bin_directory / "python3.14").symlink_to(sys.executable)
    result = run_subprocess(command=FIND_PYTHON, env={"PATH": str(bin_directory)}).assert_success()
    assert Path(result.stdout.strip()).samefile(sys.executable)


def test_missing_interpreter_is_reported_in_one_line(bin_directory):
    result = run_subprocess(command=FIND_PYTHON, env={"PATH": str(bin_directory)})
    result.assert_failure("needs Python 3.14")
    assert result.stderr.count("\n") == 1


def break_library(directory, package):
    """Return an environment in which importing `package` raises AttributeError."""
    (directory / f"{package}.py").write_text("raise AttributeError('numpy has no such name')")
    path = os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path}


@pytest.mark.parametrize(
    ("package", "recipe"),
    [
        ("tensorflow", "dae-bilstm"),
        ("tf2onnx", "dae-bilstm"),
        ("lightgbm", "default"),
        ("onnx", "default"),
        ("onnxruntime", "default"),
    ],
)
def test_broken_library_is_named_with_its_version(tmp_path, synthetic_logs, package, recipe):
    environment = break_library(tmp_path, package)
    result = run_subprocess(
        "train", synthetic_logs[0], "--name", "m", "--recipe", recipe, env=environment
    )
    result.assert_failure(
        f"{package} {version(package)} cannot be imported", "numpy has no such name"
    )
    run_cli("models", "show", "m").assert_failure()


@pytest.mark.parametrize("package", ["lightgbm", "onnxruntime"])
def test_python_api_raises_setting_error_for_broken_library(tmp_path, synthetic_logs, package):
    command, environment = [sys.executable, "-c", API_SCRIPT], break_library(tmp_path, package)
    run_subprocess(synthetic_logs[0], command=command, env=environment).assert_failure(
        f"{package} {version(package)}"
    )
