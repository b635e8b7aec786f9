"""Optimizations of an exported ONNX graph that preserve its outputs."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from idskit.detector.graph import NETWORK_GRAPH_NAME


@dataclass(frozen=True)
class MatMulPattern:
    """A MatMul by a constant `kernel`, then an elementwise operator with a constant `vector`.

    If the operator is Add, the pattern is a linear layer.
    """

    matmul_node: onnx.NodeProto
    elementwise_node: onnx.NodeProto
    kernel: NDArray[np.float64]
    vector: NDArray[np.float64]


def simplify_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Optimize `model` in place, make its serialization deterministic, and return it."""
    while _fold_column_scale(model.graph) or _merge_linear_layers(model.graph):
        pass
    _sort_nodes(model.graph)
    _drop_unused_constants(model.graph)
    _canonicalize_names(model.graph)
    # The converter lists operator sets in the order of a Python set.
    model.opset_import.sort(key=lambda opset: opset.domain)
    return model


def _list_subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the graphs inside a loop or branch `node`, at any depth."""
    return [
        subgraph
        for attribute in node.attribute
        if attribute.HasField("g")
        for subgraph in _list_graphs(attribute.g)
    ]


def _list_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(body for node in graph.node for body in _list_subgraphs(node))]


def _count_value_uses(graph: onnx.GraphProto) -> Counter[str]:
    use_counts: Counter[str] = Counter()
    for subgraph in _list_graphs(graph):
        use_counts.update(name for node in subgraph.node for name in node.input)
        use_counts.update(output.name for output in subgraph.output)
    return use_counts


def _find_matmul_patterns(
    graph: onnx.GraphProto, operator: str, use_counts: Counter[str]
) -> dict[str, MatMulPattern]:
    """Return the patterns whose elementwise node is `operator`, keyed by their output name."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    matmul_nodes = {node.output[0]: node for node in graph.node if node.op_type == "MatMul"}
    patterns = {}
    for node in graph.node:
        matmul_node = matmul_nodes.get(node.input[0]) if node.op_type == operator else None
        if matmul_node is None or use_counts[matmul_node.output[0]] > 1:
            continue
        if matmul_node.input[1] in constants and node.input[1] in constants:
            kernel, vector = (
                numpy_helper.to_array(constants[consumer.input[1]]).astype(np.float64)
                for consumer in (matmul_node, node)
            )
            if kernel.ndim == 2 and vector.shape == kernel.shape[1:]:
                patterns[node.output[0]] = MatMulPattern(matmul_node, node, kernel, vector)
    return patterns


def _merge_linear_layers(graph: onnx.GraphProto) -> bool:
    """Merge two linear layers with no activation between them, if that saves multiplications.

    Return whether a pair was merged.
    """
    use_counts = _count_value_uses(graph)
    layers = _find_matmul_patterns(graph, "Add", use_counts)
    for second in layers.values():
        first = layers.get(second.matmul_node.input[0])
        if first is None or use_counts[second.matmul_node.input[0]] > 1:
            continue
        kernel, bias = first.kernel @ second.kernel, first.vector @ second.kernel + second.vector
        if kernel.size > first.kernel.size + second.kernel.size:
            continue
        second.matmul_node.input[0] = first.matmul_node.input[0]
        for node, values in ((second.matmul_node, kernel), (second.elementwise_node, bias)):
            _set_constant(graph, node, values)
        graph.node.remove(first.matmul_node)
        graph.node.remove(first.elementwise_node)
        return True
    return False


def _fold_column_scale(graph: onnx.GraphProto) -> bool:
    """Fold a per-column factor, such as batch normalization's, into the preceding kernel.

    Return whether a factor was folded.
    """
    for pattern in _find_matmul_patterns(graph, "Mul", _count_value_uses(graph)).values():
        _set_constant(graph, pattern.matmul_node, pattern.kernel * pattern.vector)
        pattern.matmul_node.output[0] = pattern.elementwise_node.output[0]
        graph.node.remove(pattern.elementwise_node)
        return True
    return False


def _set_constant(
    graph: onnx.GraphProto, node: onnx.NodeProto, values: NDArray[np.float64]
) -> None:
    """Replace the second input of `node` with a new float32 initializer of `values`."""
    node.input[1] = f"{node.output[0]}/{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), node.input[1]))


def _drop_unused_constants(graph: onnx.GraphProto) -> None:
    use_counts = _count_value_uses(graph)
    for index in reversed(range(len(graph.initializer))):
        if not use_counts[graph.initializer[index].name]:
            del graph.initializer[index]


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Sort the nodes in an order that depends only on their edges. The converter's order varies."""
    producer_indices = {
        name: index for index, node in enumerate(graph.node) for name in node.output if name
    }
    dependencies: dict[int, list[int]] = {}
    pending_indices = [producer_indices[output.name] for output in graph.output]
    while pending_indices:
        if (index := pending_indices.pop()) not in dependencies:
            node = graph.node[index]
            names = [
                *node.input,
                *(name for body in _list_subgraphs(node) for name in _count_value_uses(body)),
            ]
            dependencies[index] = [
                producer_indices[name] for name in names if name in producer_indices
            ]
            pending_indices += dependencies[index]
    nodes = [
        deepcopy(graph.node[index]) for index in TopologicalSorter(dependencies).static_order()
    ]
    del graph.node[:]
    graph.node.extend(nodes)


def _canonicalize_names(graph: onnx.GraphProto) -> None:
    """Number all values in order of use.

    The converter's names depend on how many layers the process has created.
    """
    new_names = {"": ""}  # "" marks an omitted optional input

    def get_canonical_name(name: str) -> str:
        return new_names.setdefault(name, f"v{len(new_names)}")

    graphs = _list_graphs(graph)
    for node in (node for subgraph in graphs for node in subgraph.node):
        node.input[:] = map(get_canonical_name, list(node.input))
        node.output[:] = map(get_canonical_name, list(node.output))
        node.name = ""
    for subgraph in graphs:
        subgraph.name, subgraph.doc_string = NETWORK_GRAPH_NAME, ""
        del subgraph.value_info[:]
        for tensor in subgraph.initializer:
            tensor.name = get_canonical_name(tensor.name)
        subgraph.initializer.sort(key=lambda tensor: tensor.name)
        for value in (*subgraph.input, *subgraph.output):
            value.name = get_canonical_name(value.name)
            for dimension in value.type.tensor_type.shape.dim:
                dimension.ClearField("dim_param")
