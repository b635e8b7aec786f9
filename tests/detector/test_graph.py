"""Graphs that access files, fail or do not terminate."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from idskit.contracts.errors import ModelError
from idskit.detector import graph as graph_module
from idskit.detector.graph import OnnxGraph

INPUT_ROWS = np.ones((3, 4), np.float32)
ADD_NODE = make_node("Add", ["x", "w"], ["y"])


def make_value_info(name, element_type=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, element_type, shape)


def make_constant(name, values):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values)))


def make_model(*nodes, inputs="x", element_type=TensorProto.FLOAT, functions=(), **graph_options):
    graph = helper.make_graph(
        nodes,
        "g",
        list(map(make_value_info, inputs)),
        [make_value_info("y", element_type)],
        **graph_options,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets, functions=functions)


def make_external_tensor(name):
    tensor = TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value="secret")
    return tensor


BRANCH = helper.make_graph(
    [make_node("Abs", ["v"], ["o"])], "b", [], [make_value_info("o")], [make_external_tensor("v")]
)
FUNCTION = helper.make_function(
    *("custom", "F", [], ["o"]),
    [make_node("Constant", [], ["o"], value=make_external_tensor("v"))],
    [helper.make_opsetid("", 18)],
)
SPARSE_TENSOR = helper.make_sparse_tensor(
    make_external_tensor("w"), numpy_helper.from_array(np.arange(1)), [4]
)
EXTERNAL_DATA_MODELS = {
    "initializer": make_model(ADD_NODE, initializer=[make_external_tensor("w")]),
    "sparse": make_model(ADD_NODE, sparse_initializer=[SPARSE_TENSOR]),
    "function": make_model(
        make_node("F", [], ["w"], domain="custom"), ADD_NODE, functions=[FUNCTION]
    ),
    "subgraph": make_model(
        make_constant("c", True),
        make_node("If", ["c"], ["w"], then_branch=BRANCH, else_branch=BRANCH),
        ADD_NODE,
    ),
    "attribute": make_model(
        make_node("Shape", ["x"], ["s"]),
        make_node("ConstantOfShape", ["s"], ["w"], value=make_external_tensor("v")),
        ADD_NODE,
    ),
}


@pytest.mark.parametrize("location", EXTERNAL_DATA_MODELS)
def test_external_tensor_is_never_read(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.float32(7).tofile("secret")
    unpadded = EXTERNAL_DATA_MODELS[location].SerializeToString()
    padded = unpadded.replace(b"\x08location\x12\x06secret", b"\x88\x00location\x12\x05secre")
    assert padded != unpadded
    for serialized in (unpadded, padded):
        with pytest.raises(ModelError, match="external tensor files"):
            OnnxGraph(serialized)


def test_graph_cannot_set_options_that_write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    profiled = make_model(make_node("Abs", ["x"], ["y"]))
    options = {"session_options": {"enable_profiling": 1}}
    helper.set_model_props(profiled, {"ort_config": json.dumps(options)})
    with pytest.raises(ModelError, match="could write files"):
        OnnxGraph(profiled.SerializeToString())
    assert not any(tmp_path.iterdir())
    onnxruntime.InferenceSession(profiled.SerializeToString()).end_profiling()
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        (make_model(make_node("NoSuchOperator", ["x"], ["y"])), "cannot be loaded"),
        (make_model(ADD_NODE, inputs="xw"), "takes 2 inputs"),
        (make_model(make_constant("y", INPUT_ROWS), inputs=""), "takes 0 inputs"),
        (make_model(make_constant("w", np.ones(5, np.float32)), ADD_NODE), "failed"),
        (make_model(make_node("Transpose", ["x"], ["y"])), "one row per flow"),
        (make_model(make_node("ReduceSum", ["x"], ["y"], keepdims=0)), "one row per flow"),
        (
            make_model(make_node("IsNaN", ["x"], ["y"]), element_type=TensorProto.BOOL),
            "one row per flow",
        ),
    ],
)
def test_invalid_graph_raises_model_error_and_prints_nothing(model, expected_message, capfd):
    with pytest.raises(ModelError, match=expected_message):
        OnnxGraph(model.SerializeToString())(INPUT_ROWS)
    assert capfd.readouterr() == ("", "")


def test_finite_loop_runs_and_infinite_loop_times_out(monkeypatch):
    def load_loop_graph(iteration_count):
        loop_inputs = (
            make_value_info("i", TensorProto.INT64, []),
            make_value_info("go", TensorProto.BOOL, []),
        )
        nodes = [make_node("Identity", ["go"], ["on"]), make_node("Neg", ["a"], ["b"])]
        outputs = [make_value_info("on", TensorProto.BOOL, []), make_value_info("b")]
        body = helper.make_graph(nodes, "body", [*loop_inputs, make_value_info("a")], outputs)
        loop = make_node("Loop", ["n", "", "x"], ["y"], body=body)
        return OnnxGraph(make_model(make_constant("n", iteration_count), loop).SerializeToString())

    assert (load_loop_graph(3)(INPUT_ROWS) == -INPUT_ROWS).all()
    monkeypatch.setattr(graph_module, "LOOP_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(ModelError, match="timed out"):
        load_loop_graph(2**62)(INPUT_ROWS)
