"""Training a network through the Python API leaves the caller's process configuration unchanged."""

import logging
import os
import sys

import pytest

from idskit.sdk.networks.runtime import DeviceContext
from tests.support import run_subprocess

# A new process, because the variables are set around the first import of Keras.
TRAINING_SCRIPT = """
import logging, os, sys
import absl.logging  # its import sets the level of its logger
import idskit

VARIABLE_NAMES = (
    "KERAS_BACKEND", "KERAS_HOME", "TF_CPP_MIN_LOG_LEVEL", "TF_FORCE_GPU_ALLOW_GROWTH",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)

def get_process_state():
    return (
        {name: os.environ.get(name) for name in VARIABLE_NAMES},
        [logging.getLogger(name).level for name in ("", "absl", "jax", "tensorflow", "tf2onnx")],
        list(logging.root.handlers),
        os.fstat(2).st_ino,
    )

logging.getLogger("tf2onnx").setLevel(logging.INFO)
expected = get_process_state()
idskit.train(sys.argv[1], "m", recipe="bilstm", settings={"model.epochs": 1, "model.steps": 2})
assert get_process_state() == expected, (get_process_state(), expected)
print("stderr restored", file=sys.stderr)
"""


@pytest.mark.parametrize(
    "variables",
    [
        {},
        pytest.param(
            {"KERAS_BACKEND": "jax", "TF_FORCE_GPU_ALLOW_GROWTH": "false"}, marks=pytest.mark.slow
        ),
    ],
    ids=["unset", "set by the caller"],
)
def test_train_restores_environment_log_levels_and_stderr(synthetic_logs, tmp_path, variables):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KERAS_", "TF_", "XLA_"))
    }
    result = run_subprocess(
        synthetic_logs[0],
        command=[sys.executable, "-c", TRAINING_SCRIPT],
        env={**environment, "HOME": str(tmp_path), **variables},
    )
    assert result.stderr == "stderr restored\n"
    assert not (tmp_path / ".keras").exists()


def test_device_scope_restores_configuration_after_exception(monkeypatch, caplog):
    def read_configuration():
        return os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"), logging.getLogger("tf2onnx").level

    def raise_in_scope():
        with DeviceContext().open_scope():
            assert read_configuration() == ("true", logging.CRITICAL)
            raise KeyboardInterrupt

    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    caplog.set_level(logging.INFO, "tf2onnx")
    with pytest.raises(KeyboardInterrupt):
        raise_in_scope()
    assert read_configuration() == (None, logging.INFO)
