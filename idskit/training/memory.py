"""Measuring the memory that a detector's graphs need for scoring."""

import json
import tempfile
from pathlib import Path

import onnxruntime
import polars as pl

from idskit.contracts.rows import Matrix
from idskit.detector.encoder import FeatureEncoder
from idskit.detector.graph import FATAL_LOG_SEVERITY
from idskit.training.fitting import FitResult
from idskit.training.record import ScoringMemory

MEMORY_BATCH_ROWS = 128  # the batch size of AE-DTNN's memory table


def measure_scoring_memory(fitted: FitResult, frame: pl.DataFrame) -> ScoringMemory:
    """Return the memory that the graphs of `fitted` use on a sample of `frame`."""
    encoder = FeatureEncoder(fitted.manifest.inputs.kinds, fitted.manifest.encoder)
    x = encoder(frame.sample(MEMORY_BATCH_ROWS, with_replacement=True, seed=0)).copy(order="C")
    batch_bytes, transform_count = x.nbytes, len(fitted.graphs) - len(fitted.models)
    for index, graph in enumerate(fitted.graphs):
        output, output_bytes = profile_graph(graph, x)
        batch_bytes += output_bytes
        if index < transform_count:  # the classifier and the novelty model share their input
            x = output
    return ScoringMemory(sum(map(len, fitted.graphs)), batch_bytes)


def profile_graph(graph: bytes, x: Matrix) -> tuple[Matrix, int]:
    """Return the output of a verified `graph`, and the total size of its operators' outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_LOG_SEVERITY
    options.intra_op_num_threads = 1
    # Higher levels insert layout conversions that depend on the CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.enable_profiling = True
    with tempfile.TemporaryDirectory() as directory:
        options.profile_file_prefix = str(Path(directory, "profile"))
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        output = session.run(None, {session.get_inputs()[0].name: x})[0]
        events = json.loads(Path(session.end_profiling()).read_bytes())
    return output, sum(int(event["args"].get("output_size", 0)) for event in events)
