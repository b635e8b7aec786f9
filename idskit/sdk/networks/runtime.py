"""Keras and its backend: import without logs, device selection, compilation and gradients.

No other training code is backend-specific, and the backend classes import only their own library.
"""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from idskit.contracts.architecture import Device
from idskit.contracts.errors import SettingError
from idskit.contracts.import_errors import translate_import_errors

Tensor = Any  # Keras ships no types
Model = Any

GPU_INSTALL_HINTS = {
    "tensorflow": 'install the gpu extra (pip install ".[gpu]" in a clone of idskit, on Linux)',
    "jax": 'install JAX for it (pip install "jax[cuda13]")',
}
# The backends read these at import or on the first use of a device. Existing values are kept.
BACKEND_VARIABLE_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # By default both backends allocate most of a GPU's memory at once.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
BACKEND_LOGGER_NAMES = ("absl", "jax", "tensorflow", "tf2onnx")
STDERR_FD = 2


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard Python warnings and all output to file descriptor 2, where native libraries log.

    Progress bars do not update inside the block, so keep it short.
    """
    sys.stderr.flush()
    with ExitStack() as stack:
        saved_fd = os.dup(STDERR_FD)
        stack.callback(os.close, saved_fd)
        stack.callback(os.dup2, saved_fd, STDERR_FD)
        stack.callback(sys.stderr.flush)
        with open(os.devnull, "wb") as null_file:  # noqa: PTH123
            os.dup2(null_file.fileno(), STDERR_FD)
        with warnings.catch_warnings(action="ignore"):
            yield


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`, and restore them on exit even if a library has overwritten them."""
    previous_values = {name: os.environ.get(name) for name in variables}
    try:
        os.environ.update(variables)
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _get_backend_variables() -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in BACKEND_VARIABLE_DEFAULTS.items()}


@contextmanager
def _hide_module(name: str) -> Iterator[None]:
    """Make importing `name` fail within the block, unless it is imported already."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(name, None)
    try:
        yield
    finally:
        if modules.get(name) is None:
            modules.pop(name, None)


@cache
def _load_keras() -> Any:
    backend_name = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if backend_name not in GPU_INSTALL_HINTS:
        raise SettingError(
            f"KERAS_BACKEND is {backend_name!r}. Unset it, or set it to tensorflow or jax."
        )
    variables = {**_get_backend_variables(), "KERAS_BACKEND": backend_name}
    # The import reads ~/.keras/keras.json if it exists, and otherwise creates it.
    has_config_file = os.path.exists(os.path.expanduser("~/.keras/keras.json"))  # noqa: PTH110, PTH111
    if "KERAS_HOME" not in os.environ and not has_config_file:
        variables["KERAS_HOME"] = os.devnull  # Keras ignores a failure to write there
    with (
        translate_import_errors(),
        suppress_stderr(),
        _override_environment(variables),
        _hide_module("matplotlib"),  # for Keras' image plots; it is slow, and writes a font cache
    ):
        module = import_module("keras")
        with suppress(ImportError):  # Keras imports it on JAX too, and it writes the same file
            import_module("tensorflow")
    return module


@contextmanager
def configure_backend() -> Iterator[None]:
    """Set the backend's environment variables and silence its loggers, until the block exits."""
    _load_keras()  # first, because absl must create its logger itself, with its own class
    with _override_environment(_get_backend_variables()), ExitStack() as stack:
        for logger in map(logging.getLogger, BACKEND_LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


class _LazyKeras:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not import Keras
            raise AttributeError(name)
        return getattr(_load_keras(), name)


# Importing Keras takes seconds, and validating a recipe's settings does not need it.
keras: Any = _LazyKeras()


@dataclass(frozen=True)
class DeviceContext:
    """The device that training runs on."""

    gpu_name: str | None = None  # None for the CPU

    def __str__(self) -> str:
        return f"gpu ({self.gpu_name})" if self.gpu_name else "cpu"

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Place Keras operations on this device, within `configure_backend`."""
        with configure_backend(), keras.device("gpu:0" if self.gpu_name else "cpu:0"):
            yield


class TensorFlowBackend:
    """The operations that Keras does not abstract, on TensorFlow."""

    name = "tensorflow"

    def __init__(self) -> None:
        self.tf = import_module("tensorflow")
        # TF32, the GPU default, has a 10-bit mantissa: too few bits to match the exported graph.
        self.tf.config.experimental.enable_tensor_float_32_execution(False)

    def get_gpu_name(self) -> str | None:
        """Return the name of the first GPU, or None if there is none."""
        config = self.tf.config
        for device in config.get_visible_devices("GPU"):
            return str(config.experimental.get_device_details(device).get("device_name", "unnamed"))
        return None

    def compile_function(self, function: Callable[..., Any], use_xla: bool) -> Any:
        """Return `function` as a TensorFlow graph, compiled with XLA if `use_xla`."""
        return self.tf.function(function, jit_compile=use_xla, autograph=False)

    def compute_gradients(self, loss_function: Callable[..., Any], weights: list[Tensor]) -> Any:
        """Return the (loss, auxiliary) pair of `loss_function(weights)`, and the gradients."""
        with self.tf.GradientTape() as tape:
            tape.watch(weights)
            loss, auxiliary = loss_function(weights)
        return (loss, auxiliary), tape.gradient(loss, weights, unconnected_gradients="zero")


class JaxBackend:
    """The operations that Keras does not abstract, on JAX."""

    name = "jax"

    def __init__(self) -> None:
        self.jax = import_module("jax")
        self.jax.config.update("jax_default_matmul_precision", "highest")  # not TF32

    def get_gpu_name(self) -> str | None:
        """Return the name of the first GPU, or None if there is none."""
        return next(
            (device.device_kind for device in self.jax.devices() if device.platform == "gpu"), None
        )

    def compile_function(self, function: Callable[..., Any], use_xla: bool) -> Any:
        """Return `function` compiled. JAX always uses XLA, so `use_xla` is ignored."""
        return self.jax.jit(function)

    def compute_gradients(self, loss_function: Callable[..., Any], weights: list[Tensor]) -> Any:
        """Return the (loss, auxiliary) pair of `loss_function(weights)`, and the gradients."""
        return self.jax.value_and_grad(loss_function, has_aux=True)(weights)


@cache
def get_backend() -> TensorFlowBackend | JaxBackend:
    """Return the backend that Keras runs on. The first call imports Keras."""
    return JaxBackend() if keras.backend.backend() == "jax" else TensorFlowBackend()


def select_device(device: Device) -> DeviceContext:
    """Start the backend and return the requested `device`. "auto" prefers a GPU."""
    with configure_backend(), suppress_stderr():
        gpu_name, backend_name = get_backend().get_gpu_name(), get_backend().name
    if device == "gpu" and not gpu_name:
        raise SettingError(
            f"Keras detects no GPU on {backend_name}. If this machine has an NVIDIA GPU and its "
            f"driver, {GPU_INSTALL_HINTS[backend_name]}. Otherwise use --device cpu."
        )
    return DeviceContext(None if device == "cpu" else gpu_name)
