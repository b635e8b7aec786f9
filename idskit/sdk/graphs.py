"""Building the ONNX graph of an `Export`, from operators or from a scikit-learn object."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, compose, helper, load_from_string, numpy_helper

from idskit.contracts.errors import ModelError

ML = "ai.onnx.ml"
# Pinned, so that a newer onnx package does not write graphs that ONNX Runtime cannot yet load.
OPSETS = {"": 18, ML: 3}
IR_VERSION = 8
MULTIPLICATIONS_PER_SLICE = 1000  # per row, a MatMul of this size takes as long as one Slice
LOG_SIMD_WIDTH = 4


class GraphBuilder:
    """Builds an ONNX graph from float32 rows to float32 rows, one operator at a time.

    Tensors are passed by name, starting with `input`, which has `columns` columns.
    """

    input = "rows"

    def __init__(self, columns: int) -> None:
        self._column_count = columns
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, operator: str, /, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add `operator`, and return its output's name. `inputs` are tensor names or constants."""
        output_name = f"{operator}_{len(self._nodes)}"
        input_names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in inputs
        ]
        self._nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def select(self, source: str, columns: Sequence[int] | NDArray[np.intp]) -> str:
        """Return the tensor of the `columns` of `source`.

        It uses MatMul or Slice, because Gather is several times slower than either.
        """
        contiguous_runs = np.split(
            np.asarray(columns, np.int64), np.flatnonzero(np.diff(columns) != 1) + 1
        )
        if source == self.input:
            if np.array_equal(columns, range(self._column_count)):
                return source
            if self._column_count * len(columns) < MULTIPLICATIONS_PER_SLICE * (
                len(contiguous_runs) - 1
            ):
                return self.op(
                    "MatMul", source, np.eye(self._column_count, dtype=np.float32)[:, columns]
                )
        axis = np.ones(1, np.int64)
        return self.join(
            [self.op("Slice", source, run[:1], run[-1:] + 1, axis) for run in contiguous_runs]
        )

    def join(self, parts: Sequence[str]) -> str:
        """Return the tensor that concatenates `parts` along the column axis."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=1)

    def clip(self, source: str, low: float, high: float) -> str:
        """Return the tensor of `source` clipped to the range from `low` to `high`."""
        return self.op("Clip", source, np.array(low, np.float32), np.array(high, np.float32))

    def signed_log(self, source: str) -> str:
        """Return the tensor sign(x) ln(1 + |x|), where x is `source`."""
        # ONNX Runtime computes Log with SIMD, and rounds the trailing scalar elements differently.
        # Padding rows make each result independent of its row index in the batch.
        pad_widths = np.array([0, 0, LOG_SIMD_WIDTH - 1, 0], np.int64)
        padded = self.op("Pad", self.op("Abs", source), pad_widths)
        logs = self.op("Log", self.op("Add", padded, np.ones((), np.float32)))
        magnitudes = self.op("Slice", logs, pad_widths[:1], -pad_widths[2:3])
        # Three times as fast as Sign, and equal to it wherever the logarithm is not 0.
        signs = self.clip(self.op("Mul", source, np.array(1e8, np.float32)), -1, 1)
        return self.op("Mul", magnitudes, signs)

    def embed(self, converted: bytes, source: str) -> str:
        """Apply `converted`, a graph from `convert`, to `source`, and return its output's name."""
        prefix = f"embedded_{len(self._nodes)}_"
        subgraph = compose.add_prefix_graph(load_from_string(converted).graph, prefix)
        self._nodes += [
            helper.make_node("Identity", [source], [subgraph.input[0].name]),
            *subgraph.node,
        ]
        self._constants += subgraph.initializer
        return str(subgraph.output[0].name)

    def finish(self, output: str, columns: int) -> bytes:
        """Return the serialized model whose output is the tensor `output`, of width `columns`."""
        if output == self.input:
            output = self.op("Identity", output)
        graph = helper.make_graph(
            self._nodes,
            "idskit",
            [
                helper.make_tensor_value_info(
                    self.input, TensorProto.FLOAT, ["n", self._column_count]
                )
            ],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["n", columns])],
            self._constants,
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())

    def _add_constant(self, values: NDArray[Any]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values, name))
        return name


def convert(fitted: Any, columns: int) -> bytes:
    """Return `fitted`, which takes `columns` input columns, as ONNX bytes from skl2onnx.

    The graph outputs a transformer's transformed values or a classifier's probabilities.
    """
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn.base import is_classifier

    try:
        with warnings.catch_warnings(action="ignore"):
            model = convert_sklearn(
                fitted,
                name="idskit",  # the default is random, which would make the bytes irreproducible
                initial_types=[(GraphBuilder.input, FloatTensorType([None, columns]))],
                target_opset=OPSETS,
                options={"zipmap": False} if is_classifier(fitted) else None,
            )
    except Exception as error:  # converters share no exception type
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"skl2onnx cannot convert {type(fitted).__name__}: {cause} "
            "The plugin must build this graph with GraphBuilder. Until it does, use another recipe."
        ) from error
    del model.graph.output[:-1]  # a classifier's labels come before its probabilities
    return bytes(model.SerializeToString())
