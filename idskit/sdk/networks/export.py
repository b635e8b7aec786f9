"""Conversion of a Keras model to ONNX, always through TensorFlow on a CPU.

If TensorFlow detects a GPU, it traces cuDNN operations that ONNX lacks. In that case, and on JAX,
this module runs as a subprocess that rebuilds the network from its settings and weights.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from idskit.contracts.architecture import Architecture
from idskit.contracts.errors import ModelError, SettingError
from idskit.contracts.import_errors import translate_import_errors
from idskit.offline import disable_ipv6_probe
from idskit.sdk.networks.runtime import (
    Model,
    configure_backend,
    get_backend,
    keras,
    suppress_stderr,
)
from idskit.sdk.networks.simplify import simplify_model

OPSET = 17
REQUEST_FILENAME, WEIGHTS_FILENAME, GRAPH_FILENAME = "request.json", "weights.npz", "graph.onnx"


def to_onnx(network: Architecture, model: Model) -> bytes:
    """Return `model`, which `network` built, as a simplified and serialized ONNX graph."""
    with TemporaryDirectory(prefix="idskit-") as directory_name:
        directory = Path(directory_name)
        try:
            if get_backend().name == "tensorflow" and not get_backend().get_gpu_name():
                _convert_model(model, directory)
            else:
                _convert_model_in_subprocess(network, model, directory)
        except SettingError:
            raise
        except Exception as error:  # the converter's exceptions share no narrower base class
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
            raise ModelError(
                f"{type(network).__name__} cannot be exported to ONNX: {cause}\n"
                "Nothing was registered. Use layers that tf2onnx converts, or another recipe."
            ) from error
        return bytes(simplify_model(onnx.load(directory / GRAPH_FILENAME)).SerializeToString())


def _list_layers(layer: Model) -> list[Model]:
    """Return `layer` and its sublayers at any depth."""
    return [
        layer,
        *(
            descendant
            for sublayer in getattr(layer, "layers", ())
            for descendant in _list_layers(sublayer)
        ),
    ]


def _convert_model(model: Model, directory: Path) -> None:
    # Activity regularizers do not affect inference, and the converter fails on them.
    regularizers = [(layer, layer.activity_regularizer) for layer in _list_layers(model)]
    try:
        for layer, _ in regularizers:
            layer.activity_regularizer = None
        with translate_import_errors(), configure_backend(), suppress_stderr():
            model.export(
                str(directory / GRAPH_FILENAME),
                format="onnx",
                verbose=False,
                input_signature=[keras.InputSpec("float32", model.input_shape)],
                opset_version=OPSET,
            )
    finally:
        for layer, regularizer in regularizers:
            layer.activity_regularizer = regularizer


def _convert_model_in_subprocess(network: Architecture, model: Model, directory: Path) -> None:
    request = {
        "class": f"{type(network).__module__}:{type(network).__qualname__}",
        "settings": network.model_dump_json(),
        "shape": [model.input_shape[-1], model.output_shape[-1]],
    }
    (directory / REQUEST_FILENAME).write_text(json.dumps(request))
    np.savez(directory / WEIGHTS_FILENAME, *model.get_weights())
    environment = {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "-1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, directory],
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise ChildProcessError(
            process.stderr or f"the converter exited with status {process.returncode}"
        )


def _run_export_request(directory: Path) -> None:
    request = json.loads((directory / REQUEST_FILENAME).read_text())
    network = resolve_name(request["class"]).model_validate_json(request["settings"])
    network.prepare("cpu")
    model = network.build_network(*request["shape"]).model
    with np.load(directory / WEIGHTS_FILENAME, allow_pickle=False) as weights:
        model.set_weights(list(weights.values()))
    _convert_model(model, directory)


if __name__ == "__main__":
    disable_ipv6_probe()
    try:
        _run_export_request(Path(sys.argv[1]))
    except SettingError as error:
        sys.exit(str(error))
