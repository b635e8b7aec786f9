"""Tree ensembles with cycles, which ONNX Runtime would follow forever."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from idskit.detector.bundle import Bundle
from idskit.detector.graph import OnnxGraph
from idskit.detector.tree_validation import has_valid_trees
from tests.support import run_cli, write_input_file


def serialize_node(node, opset=3):
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy"]
    graph = helper.make_graph([node], "g", values[:1], values[1:])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


def make_regressor(true_ids):
    """Return a tree whose ids are not in topological order: root 3, branch 2, leaves 1 and 0."""
    return helper.make_node(
        *("TreeEnsembleRegressor", ["x"], ["y"]),
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * 4,
        nodes_nodeids=[3, 2, 1, 0],
        nodes_modes=["BRANCH_LEQ"] * 2 + ["LEAF"] * 2,
        nodes_featureids=[0] * 4,
        nodes_values=[0.0, 1.0, 0.0, 0.0],
        nodes_truenodeids=true_ids,
        nodes_falsenodeids=[2, 1, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[0, 1],
        target_ids=[0, 0],
        target_weights=[5.0, 7.0],
    )


def test_unordered_tree_with_a_shared_leaf_is_accepted():
    graph = OnnxGraph(serialize_node(make_regressor([0, 0, 0, 0])))
    assert graph(np.float32([[-1], [2]])).tolist() == [[5], [7]]


@pytest.mark.parametrize("true_ids", [[0, 3, 0, 0], [0, 2, 0, 0], [0, 2**32 + 3, 0, 0]])
def test_cycle_is_rejected_at_any_depth(true_ids):
    node = make_regressor(true_ids)
    assert not has_valid_trees(serialize_node(node))
    branch = helper.make_graph([node], "b", [], [])
    assert not has_valid_trees(serialize_node(helper.make_node("If", [], [], then_branch=branch)))


@pytest.mark.parametrize(("is_leaf", "expected"), [(1, True), (0, False)])
def test_cycle_in_the_newer_operator_is_rejected(is_leaf, expected):
    node = helper.make_node(
        *("TreeEnsemble", ["x"], ["y"]),
        domain="ai.onnx.ml",
        nodes_modes=numpy_helper.from_array(np.zeros(2, np.uint8)),
        nodes_truenodeids=[1, 0],
        nodes_trueleafs=[0, is_leaf],
        nodes_falsenodeids=[0, 0],
        nodes_falseleafs=[1, 1],
    )
    assert has_valid_trees(serialize_node(node, opset=5)) == expected


def test_bundle_with_a_cycle_is_rejected_by_every_command(office_bundle, synthetic_logs, tmp_path):
    bundle = Bundle.from_bytes(office_bundle.read_bytes(), "m")
    model = onnx.load_from_string(bundle.graphs[0])
    trees = next(node for node in model.graph.node if node.op_type == "TreeEnsembleRegressor")
    next(item for item in trees.attribute if item.name == "nodes_truenodeids").ints[0] = 0
    graphs = (model.SerializeToString(), *bundle.graphs[1:])
    path = write_input_file(tmp_path, replace(bundle, graphs=graphs).to_bytes())
    run_cli("models", "import", path).assert_failure("cycle")
    run_cli("score", synthetic_logs[1], "--model", path).assert_failure("cycle")
    result = run_cli("models", "verify", path)
    assert (result.exit_status, "cycle" in result.stdout) == (1, True)
