"""Loading and running one ONNX graph, which is treated as untrusted input."""

import threading
from typing import Any

import numpy as np
import onnxruntime

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Matrix
from idskit.detector.tree_validation import has_valid_trees

# For a caller that imported ONNX Runtime before idskit could set ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()

# Rows. Keeps a graph's intermediate tensors in the CPU cache, whatever the reader's block size.
INFERENCE_BATCH_SIZE = 4096
NETWORK_GRAPH_NAME = "network"
NETWORK_BATCH_SIZE = 1024  # rows; a network's hidden layers are much wider than its input
FATAL_LOG_SEVERITY = 4
LOOP_TIMEOUT_SECONDS = 60  # per batch
# ONNX Runtime reads the external data of a subgraph, attribute or sparse tensor from the working
# directory. Every such tensor has the key "location", preceded by the last byte of the key's
# varint length: 8, or 0 if the varint is padded.
EXTERNAL_DATA_KEYS = (b"\x08location", b"\x00location")
# With ORT_LOAD_CONFIG_FROM_MODEL set, ONNX Runtime applies the options under this metadata key.
RUNTIME_CONFIG_KEY = b"ort_config"


def create_session(serialized: bytes) -> onnxruntime.InferenceSession:
    """Return a single-threaded CPU session. Unlike `OnnxGraph`, this trusts `serialized`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_LOG_SEVERITY
    # Callers parallelize over batches, which keeps results independent of the core count.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # The fallback prints, then retries the same provider.
    return onnxruntime.InferenceSession(
        serialized, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class OnnxGraph:
    """A callable that maps each input row to one output row. All failures raise `ModelError`."""

    def __init__(self, serialized: bytes) -> None:
        if any(key in serialized for key in EXTERNAL_DATA_KEYS):
            raise _build_graph_error("references external tensor files, which idskit never reads")
        if RUNTIME_CONFIG_KEY in serialized:
            raise _build_graph_error("sets ONNX Runtime options, which could write files")
        if not has_valid_trees(serialized):
            raise _build_graph_error("has a decision tree that is malformed or contains a cycle")
        try:
            self._session = create_session(serialized)
            input_names = [graph_input.name for graph_input in self._session.get_inputs()]
            is_network = self._session.get_modelmeta().graph_name == NETWORK_GRAPH_NAME
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
            raise _build_graph_error(
                f"cannot be loaded by ONNX Runtime ({_format_runtime_error(error)})"
            ) from error
        if len(input_names) != 1:
            raise _build_graph_error(f"takes {len(input_names)} inputs instead of one")
        self._input_name = input_names[0]
        self._batch_size = NETWORK_BATCH_SIZE if is_network else INFERENCE_BATCH_SIZE
        self._can_loop = b"Loop" in serialized

    def __call__(self, x: Matrix) -> Matrix:
        """Return the graph's first output for the rows of `x`."""
        if len(x) > (batch_size := self._batch_size):
            offsets = range(0, len(x), batch_size)
            return np.concatenate([self(x[offset : offset + batch_size]) for offset in offsets])
        if len(x) == 1:  # a recurrent layer rounds differently at batch size 1
            return self(x.repeat(2, axis=0))[:1]
        try:
            output = self._run_with_timeout(x) if self._can_loop else self._run_session(x)
        except TimeoutError as error:
            raise _build_graph_error(
                f"timed out after {LOOP_TIMEOUT_SECONDS} s on {len(x):,} rows"
            ) from error
        except Exception as error:
            raise _build_graph_error(f"failed ({_format_runtime_error(error)})") from error
        is_matrix = isinstance(output, np.ndarray) and output.ndim == 2 and output.dtype.kind == "f"
        if not is_matrix or len(output) != len(x):
            raise _build_graph_error("does not return a float matrix with one row per flow")
        matrix: Matrix = output
        return matrix

    def _run_session(self, x: Matrix, options: Any = None) -> Any:
        return self._session.run(None, {self._input_name: x}, options)[0]

    def _run_with_timeout(self, x: Matrix) -> Any:
        options = onnxruntime.RunOptions()
        options.log_severity_level = FATAL_LOG_SEVERITY
        timer = threading.Timer(LOOP_TIMEOUT_SECONDS, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._run_session(x, options)
        finally:
            timer.cancel()
            if options.terminate:
                raise TimeoutError


def _format_runtime_error(error: Exception) -> str:
    # Keep the end: the message starts with a location in ONNX Runtime's source code.
    return " ".join(str(error).split())[-200:]


def _build_graph_error(problem: str) -> ModelError:
    return ModelError(f"A graph of the model {problem}. Retrain the model, or use another one.")
