"""Building one ONNX model from operators and from graphs of different opset versions."""

from collections.abc import Callable, Mapping, Sequence

import onnx
from onnx import helper, inliner, version_converter

from idskit.detector.bundle import GRAPH_PRODUCER_NAME
from idskit.sdk.graphs import OPSETS, GraphBuilder

MIN_OPSET = 20  # the first with RegexFullMatch
INTERNAL_NAME_PREFIX = "idskit/"  # of every tensor that is neither an input nor an output


class MergedGraphBuilder(GraphBuilder):
    """Builds a model with any inputs and outputs, into which `embed` merges the `graphs`."""

    def __init__(self, graphs: Sequence[bytes]) -> None:
        super().__init__(0)
        self._inputs: dict[str, tuple[str, int]] = {}
        self._opsets = OPSETS | {"": MIN_OPSET}
        for graph in graphs:
            for opset in onnx.load_from_string(graph).opset_import:
                domain = opset.domain if opset.domain != "ai.onnx" else ""
                self._opsets[domain] = max(opset.version, self._opsets.get(domain, 0))

    def add_input(self, name: str, element_type: int) -> str:
        """Declare the input vector `name`, and return its tensor."""
        tensor = f"input_{len(self._inputs)}"
        self._inputs[tensor] = name, element_type
        return tensor

    def find_unique_values(self, vector: str) -> tuple[str, str]:
        """Return the distinct values of `vector`, and each element's index among them."""
        values, first_indices, indices = (f"Unique_{len(self._nodes)}_{i}" for i in range(3))
        self._nodes.append(helper.make_node("Unique", [vector], [values, first_indices, indices]))
        return values, indices

    def embed(self, converted: bytes, source: str) -> str:
        """Apply the graph `converted` to `source` in this model's opset, and return its output."""
        model = inliner.inline_local_functions(onnx.load_from_string(converted))
        if any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            model = version_converter.convert_version(model, self._opsets[""])
        graph, prefix = model.graph, f"embedded_{len(self._nodes)}_"
        _rename_tensors(graph, lambda name: prefix + name)
        constant_names = {constant.name for constant in graph.initializer}
        (input_name,) = {value.name for value in graph.input} - constant_names
        self._nodes += [helper.make_node("Identity", [source], [input_name]), *graph.node]
        self._constants += graph.initializer
        return str(graph.output[0].name)

    def build_model(
        self, outputs: Mapping[str, onnx.ValueInfoProto], metadata: dict[str, str]
    ) -> onnx.ModelProto:
        """Return the model. `outputs` maps a tensor to the declaration of its output."""
        inputs = {
            tensor: helper.make_tensor_value_info(name, element_type, ["n"])
            for tensor, (name, element_type) in self._inputs.items()
        }
        public_names = {tensor: value.name for tensor, value in {**inputs, **outputs}.items()}
        graph = helper.make_graph(self._nodes, "detector", [], [], self._constants)
        _rename_tensors(graph, lambda name: public_names.get(name, INTERNAL_NAME_PREFIX + name))
        graph.input.extend(inputs.values())
        graph.output.extend(outputs.values())
        opsets = [helper.make_opsetid(*opset) for opset in sorted(self._opsets.items())]
        model = helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name=GRAPH_PRODUCER_NAME,
        )
        helper.set_model_props(model, metadata)
        return model


def _rename_tensors(graph: onnx.GraphProto, get_new_name: Callable[[str], str]) -> None:
    """Rename the tensors of `graph` and its subgraphs, and clear node names, which may collide."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = get_new_name(value.name)
    for constant in graph.initializer:
        constant.name = get_new_name(constant.name)
    for node in graph.node:
        node.ClearField("name")
        for names in (node.input, node.output):
            names[:] = [name and get_new_name(name) for name in names]  # "" omits an operand
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_tensors(attribute.g, get_new_name)
