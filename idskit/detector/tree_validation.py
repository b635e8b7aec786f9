"""Checking the decision trees of an ONNX graph, since ONNX Runtime follows a cycle forever."""

from collections.abc import Iterator, Sequence
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# The fields of onnx.proto that lead to tree nodes: number, and scalar type or message name.
# Importing `onnx` for its own classes would take longer than scoring a small file. Every field is
# declared as repeated, which also reads a singular one.
ONNX_FIELDS: dict[str, dict[str, tuple[int, Any]]] = {
    "Model": {"graphs": (7, "Graph"), "functions": (25, "Function")},
    "Graph": {"nodes": (1, "Node")},
    "Function": {"nodes": (7, "Node"), "defaults": (11, "Attribute")},
    "Node": {"attributes": (5, "Attribute")},
    "Attribute": {
        "name": (1, _Field.TYPE_BYTES),
        "graph": (6, "Graph"),
        "integers": (8, _Field.TYPE_INT64),
        "strings": (9, _Field.TYPE_BYTES),
        "graphs": (11, "Graph"),
        "reference": (21, _Field.TYPE_BYTES),
    },
}
MAX_NODE_ID = 2**31 - 1  # ONNX Runtime truncates larger ids, which could form a cycle


def has_valid_trees(serialized: bytes) -> bool:
    """Return whether every tree ensemble in the `serialized` model ends in leaves."""
    if b"TreeEnsemble" not in serialized:
        return True
    try:
        model = _build_model_class().FromString(serialized)
        defaults = [default for function in model.functions for default in function.defaults]
        graphs = [*model.graphs, *model.functions, *_list_subgraphs(defaults)]
        for attributes in _walk_node_attributes(graphs):
            if b"nodes_truenodeids" in attributes:
                _check_tree_ensemble(attributes)
    except message.DecodeError, KeyError, ValueError:  # CycleError is a ValueError
        return False
    return True


def _check_tree_ensemble(attributes: dict[bytes, Any]) -> None:
    """Raise KeyError or ValueError if the attributes are inconsistent or form a cycle."""
    if any(attribute.reference for attribute in attributes.values()):
        raise ValueError("an attribute's value is in the caller of a function")

    def get_integers(name: bytes) -> np.ndarray:
        values = np.array(attributes[name].integers, np.int64)
        if (np.abs(values) > MAX_NODE_ID).any():
            raise ValueError("a node id is out of range")
        return values

    children = np.stack([get_integers(b"nodes_truenodeids"), get_integers(b"nodes_falsenodeids")])
    if b"nodes_nodeids" in attributes:  # TreeEnsembleRegressor and TreeEnsembleClassifier
        trees, parents = get_integers(b"nodes_treeids"), get_integers(b"nodes_nodeids")
        is_edge = np.array([mode != b"LEAF" for mode in attributes[b"nodes_modes"].strings])
    else:  # TreeEnsemble
        trees, parents = np.zeros(1, np.int64), np.arange(children.shape[1])
        is_edge = (
            np.stack([get_integers(b"nodes_trueleafs"), get_integers(b"nodes_falseleafs")]) == 0
        )
    trees, parents, children, is_edge = np.broadcast_arrays(trees, parents, children, is_edge)
    if (children > parents)[is_edge].all():  # already in topological order
        return
    sorter: TopologicalSorter[tuple[int, int]] = TopologicalSorter()
    for tree, parent, child in np.stack([trees, parents, children])[:, is_edge].T.tolist():
        sorter.add((tree, child), (tree, parent))
    sorter.prepare()


def _walk_node_attributes(graphs: Sequence[Any]) -> Iterator[dict[bytes, Any]]:
    """Yield the attributes of every node of `graphs` and of their subgraphs, by name."""
    for graph in graphs:
        for node in graph.nodes:
            attributes = {b"".join(attribute.name[-1:]): attribute for attribute in node.attributes}
            if len(attributes) < len(node.attributes):
                raise ValueError("a node repeats an attribute")
            yield attributes
            yield from _walk_node_attributes(_list_subgraphs(node.attributes))


def _list_subgraphs(attributes: Sequence[Any]) -> list[Any]:
    return [graph for attribute in attributes for graph in (*attribute.graph, *attribute.graphs)]


@cache
def _build_model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in ONNX_FIELDS.items():
        declaration = file.message_type.add(name=message_name)
        for name, (number, field_type) in fields.items():
            field = declaration.field.add(name=name, number=number, label=_Field.LABEL_REPEATED)
            if isinstance(field_type, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, field_type
            else:
                field.type = field_type
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
