"""Verifying that an exported ONNX graph computes the same output as the native model."""

import numpy as np

from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Export, Matrix
from idskit.detector.graph import OnnxGraph

PARITY_TOLERANCE = 1e-3  # absolute for values up to 1, relative above
MAX_PROBE_ROWS = 20_000


def load_verified_graph(export: Export, x: Matrix, component_name: str) -> OnnxGraph:
    """Return the loaded graph. Raise `ModelError` if it differs from the native model on `x`."""
    graph = OnnxGraph(export.graph)
    probe_rows = np.ascontiguousarray(x[:: -(-len(x) // MAX_PROBE_ROWS)])
    expected, actual = np.asarray(export.native(probe_rows)), graph(probe_rows)
    if expected.shape != actual.shape:
        mismatch = f"its row shape is {actual.shape[1:]}, expected {expected.shape[1:]}"
    elif not np.isfinite(expected).all():
        raise ModelError(
            f"{component_name} returns values that are not finite, so nothing was registered. "
            "Scale the features first, for example with the signed-log step."
        )
    elif not np.allclose(actual, expected, rtol=PARITY_TOLERANCE, atol=PARITY_TOLERANCE):
        mismatch = f"the maximum absolute error is {np.abs(actual - expected).max():.3g}"
    else:
        return graph
    raise ModelError(
        f"The ONNX export of {component_name} disagrees with the native model: {mismatch}. "
        "Nothing was registered. Report this to the plugin's author, or use another recipe."
    )
