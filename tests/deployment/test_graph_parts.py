"""Merging graphs of other opsets, and the patterns of category spellings."""

from decimal import Decimal

import numpy as np
import onnxruntime
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import TensorProto, helper, parser

from idskit.detector.encoder import canonicalize_category, get_category_key
from idskit.flows.parsing.converter import normalize_category
from idskit.workflows.deployment import patterns
from idskit.workflows.deployment.builder import MergedGraphBuilder

# As in a recurrent network, a loop reads an outer tensor. In opset 18, `axes` is an input.
OPSET_17_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
network (float[n] x) => (float[n] y) <int64 count = {2}, bool start = {1}> {
    y = Loop(count, start, x) <body = body (int64 i, bool more, float[n] sum)
        => (bool next, float[n] updated) {
        next = Identity(more)
        mean = ReduceMean<axes = [0]>(x)
        updated = Add(sum, mean)
    }>
}
"""


def run_model(builder, output, element_type, values):
    declaration = helper.make_tensor_value_info("out", element_type, ["n"])
    serialized = builder.build_model({output: declaration}, {}).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(serialized, options).run(None, {"x": values})[0].tolist()


def match_cells(pattern, cells):
    builder = MergedGraphBuilder([])
    matches = builder.op(
        "RegexFullMatch", builder.add_input("x", TensorProto.STRING), pattern=pattern
    )
    return run_model(builder, matches, TensorProto.BOOL, np.array(cells, object))


def get_cell_key(cell):
    return get_category_key(canonicalize_category(normalize_category(cell), "category"))


def test_graphs_of_an_older_opset_with_equal_tensor_names_are_merged():
    graph = parser.parse_model(OPSET_17_GRAPH).SerializeToString()
    builder = MergedGraphBuilder([graph])
    output = builder.embed(graph, builder.embed(graph, builder.add_input("x", TensorProto.FLOAT)))
    assert run_model(builder, output, TensorProto.FLOAT, np.float32([1, 3])) == [17, 19]


@given(st.decimals(-5000, 5000, places=3) | st.integers(0, 300).map(Decimal))
@example(Decimal("12e345"))  # a hexadecimal identifier can be such a number
@example(Decimal("7e-900"))
def test_number_pattern_matches_the_cells_with_that_key(value):
    cells = ["true", "False", "0x10", "", "1.2.3"]
    for number in (value, -value, value * 10, value + 1):
        plain = f"{number:f}"
        cells += [plain, f"{plain}0", plain.replace(".", ","), f"{number:e}", f" {number:E} "]
    expected = [get_cell_key(cell) == value for cell in cells]
    assert match_cells(patterns.build_number_pattern(value, "category"), cells) == expected


@given(st.text("aZé.*[\\^$|( \uff21\u212aЖ", min_size=1, max_size=6).filter(str.strip))
def test_text_pattern_matches_the_cells_with_that_key(text):
    key = get_cell_key(text)
    cells = [
        text,
        text.upper(),
        f"b'{text}'",
        f"\xa0{text}\t",
        text + "a",
        text[1:],
        "a" * len(text),
    ]
    expected = [get_cell_key(cell) == key for cell in cells]
    assert match_cells(patterns.build_text_pattern(key, "category"), cells) == expected
