"""Checks on an `Export`, shared by transforms and architectures."""

import numpy as np

from idskit.contracts.plugin_entry import assert_contract
from idskit.contracts.rows import Export, Matrix
from idskit.detector.graph import OnnxGraph
from idskit.training.parity import load_verified_graph

ROUNDING_TOLERANCE = 1e-5  # summation order depends on the row count and the thread count
NONDETERMINISM_MESSAGE = "Two runs with the same seed differ. Derive all randomness from the seed."
INPUT_MUTATION_MESSAGE = "The component modified its input arrays. Modify a copy instead."


def run_exported_graph(export: Export, x: Matrix) -> Matrix:
    """Return the graph's output for `x`, after validating its dtype, shape and finiteness."""
    output = OnnxGraph(export.graph)(x)
    is_matrix = output.ndim == 2 and output.dtype == np.float32
    assert_contract(is_matrix, "The graph must output a float32 matrix.")
    assert_contract(
        len(output) == len(x), f"The graph outputs {len(output)} rows for {len(x)} input rows."
    )
    assert_contract(np.isfinite(output).all(), "The graph outputs NaN or infinite values.")
    return output


def check_native_parity(export: Export, x: Matrix) -> None:
    """Check that `export.graph` and `export.native` agree on `x`."""
    load_verified_graph(export, x.copy(), "this component")


def check_batch_invariance(export: Export, x: Matrix) -> None:
    """Check that the graph's output for `x` does not depend on the batch size."""
    graph = OnnxGraph(export.graph)
    for batch_size in (1, 7):
        batched_output = np.concatenate(
            [graph(x[offset : offset + batch_size]) for offset in range(0, len(x), batch_size)]
        )
        assert_contract(
            is_close(batched_output, graph(x)),
            f"The output differs with batch size {batch_size}. "
            "A row's output must not depend on other rows.",
        )


def check_input_unchanged(export: Export, x: Matrix) -> None:
    """Check that `export.native` does not modify its argument."""
    export.native(x_copy := x.copy())
    assert_contract(np.array_equal(x_copy, x), INPUT_MUTATION_MESSAGE)


def is_close(first: Matrix, second: Matrix) -> bool:
    """Return whether both matrices have the same shape and values, within `ROUNDING_TOLERANCE`."""
    return first.shape == second.shape and np.allclose(
        first, second, rtol=ROUNDING_TOLERANCE, atol=ROUNDING_TOLERANCE
    )
