"""Conversion of boosted trees to an ONNX graph."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from idskit.sdk.graphs import ML, GraphBuilder

TreeNode = dict[str, Any]  # a node in the format of LightGBM's `Booster.dump_model`

ZERO_THRESHOLD = np.float32(1e-35)  # LightGBM treats values up to this magnitude as 0


def build_probability_graph(model: dict[str, Any], column_count: int) -> bytes:
    """Return a graph with one probability per class, from the dumped classifier `model`."""
    trees, trees_per_round = get_tree_roots(model), model["num_tree_per_iteration"]
    graph = GraphBuilder(column_count)
    # ONNX Runtime sums into one target faster than into several, so each class is an operator.
    return finish_with_softmax(
        graph,
        [
            add_tree_ensemble(graph, trees[class_index::trees_per_round], graph.input)
            for class_index in range(trees_per_round)
        ],
    )


def get_tree_roots(model: dict[str, Any]) -> list[TreeNode]:
    """Return the root of each tree of the dumped `model`, in boosting order."""
    return [tree["tree_structure"] for tree in model["tree_info"]]


def finish_with_softmax(graph: GraphBuilder, margins: Sequence[str]) -> bytes:
    """Return the serialized `graph` with class probabilities as its output.

    `margins` has one margin per class or, for two classes, only that of the second.
    """
    logits = graph.join(margins)
    if len(margins) == 1:  # ONNX Runtime's Sigmoid loses precision on small scores
        logits = graph.op("MatMul", logits, np.array([[0, 1]], np.float32))
    return graph.finish(graph.op("Softmax", logits, axis=1), max(2, len(margins)))


def add_tree_ensemble(
    graph: GraphBuilder,
    trees: Sequence[TreeNode],
    source: str,
    base_value: float = 0,
    mode: Literal["BRANCH_LEQ", "BRANCH_LT"] = "BRANCH_LEQ",
) -> str:
    """Add a node that sums `base_value` and `trees` on `source`, and return its output name.

    `mode` is LightGBM's comparison with a float64 threshold, or XGBoost's with a float32 one.
    """
    attributes: dict[str, list[Any]] = defaultdict(list)

    def append_attributes(**values: Any) -> None:
        for name, attribute_value in values.items():
            attributes[name].append(attribute_value)

    for tree_id, root in enumerate(trees):
        nodes = [root]
        for node_id, node in enumerate(nodes):  # breadth first: the list grows during iteration
            is_leaf = "leaf_value" in node
            append_attributes(
                nodes_treeids=tree_id,
                nodes_nodeids=node_id,
                nodes_modes="LEAF" if is_leaf else mode,
                nodes_featureids=node.get("split_feature", 0),
                nodes_values=node.get("threshold", 0),
                nodes_truenodeids=0 if is_leaf else len(nodes),
                nodes_falsenodeids=0 if is_leaf else len(nodes) + 1,
            )
            if is_leaf:
                value = float(node["leaf_value"])
                append_attributes(
                    target_treeids=tree_id,
                    target_nodeids=node_id,
                    target_ids=0,
                    target_weights=value,
                )
            else:
                nodes += [node["left_child"], node["right_child"]]
    thresholds = attributes["nodes_values"]
    attributes["nodes_values"] = (
        _round_thresholds_to_float32(thresholds)
        if mode == "BRANCH_LEQ"
        else np.array(thresholds, np.float32)
    ).tolist()
    append_attributes(base_values=float(base_value))
    return graph.op("TreeEnsembleRegressor", source, domain=ML, n_targets=1, **attributes)


def _round_thresholds_to_float32(thresholds: Sequence[float]) -> NDArray[np.float32]:
    """Return float32 thresholds that split every float32 as LightGBM's float64 ones do."""
    float32_max = float(np.finfo(np.float32).max)
    exact = np.clip(np.array(thresholds, np.float64), -float32_max, float32_max)
    rounded = exact.astype(np.float32)
    negative_infinity = np.float32(-np.inf)
    rounded = np.where(rounded > exact, np.nextafter(rounded, negative_infinity), rounded)
    return np.where(
        exact < 0,
        np.minimum(rounded, np.nextafter(-ZERO_THRESHOLD, negative_infinity)),
        np.maximum(rounded, ZERO_THRESHOLD),
    )
