"""The feature encoder, and the rules that skip a row for its nulls, as ONNX operators."""

import numpy as np
from onnx import TensorProto

from idskit.contracts.rows import MAX_MATRIX_VALUE
from idskit.detector.encoder import build_category_codes
from idskit.detector.manifest import ImputationRule, Manifest, Vocabulary
from idskit.flows.records import common
from idskit.scoring.missing_values import MAX_NULL_FEATURE_FRACTION, list_non_null_features
from idskit.workflows.deployment import patterns
from idskit.workflows.deployment.builder import MergedGraphBuilder
from idskit.workflows.deployment.inputs import NAN_SENTINEL, get_input_names, is_text_kind

COLUMN_AXIS = np.ones(1, np.int64)
# The fraction by which a CSV parser may round NAN_SENTINEL.
SENTINEL_TOLERANCE = 1e-12


def add_encoder(graph: MergedGraphBuilder, manifest: Manifest) -> tuple[str, str]:
    """Declare the inputs, and return the encoded matrix and the mask of the skipped rows."""
    columns, null_masks = [], {}
    for column, input_name in get_input_names(manifest.inputs).items():
        kind, rule = manifest.inputs.kinds[column], manifest.encoder[column]
        if is_text_kind(kind):
            assert isinstance(rule, Vocabulary)
            values = graph.add_input(input_name, TensorProto.STRING)
            encoded, null_masks[column] = _encode_text(graph, values, rule, kind)
        else:
            values = graph.add_input(input_name, TensorProto.DOUBLE)
            null_masks[column] = is_null = graph.op("IsNaN", values)
            if isinstance(rule, Vocabulary):
                encoded = _encode_codes(graph, values, rule)
            else:
                encoded = _impute_numbers(graph, values, is_null, rule)
        columns.append(graph.op("Unsqueeze", encoded, COLUMN_AXIS))
    return graph.join(columns), _find_skipped_rows(graph, null_masks, manifest)


def list_null_limits(manifest: Manifest) -> list[tuple[list[str], float]]:
    """Return groups of columns, each with the number of nulls above which a row is skipped."""
    columns = list(manifest.inputs.kinds)
    required_columns = [
        column.name
        for column in common.COLUMNS
        if manifest.inputs.view == "common" and column.name in columns and column.is_feature
    ]
    return [
        (columns, len(columns) - 1),
        (list_non_null_features(manifest), MAX_NULL_FEATURE_FRACTION * len(columns)),
        (required_columns, 0),
    ]


def _find_skipped_rows(
    graph: MergedGraphBuilder, null_masks: dict[str, str], manifest: Manifest
) -> str:
    counts = {
        name: graph.op("Cast", mask, to=TensorProto.FLOAT) for name, mask in null_masks.items()
    }
    is_skipped, *conditions = (
        graph.op("Greater", graph.op("Sum", *map(counts.__getitem__, names)), _to_float32(limit))
        for names, limit in list_null_limits(manifest)
        if names
    )
    for condition in conditions:
        is_skipped = graph.op("Or", is_skipped, condition)
    return is_skipped


def _impute_numbers(
    graph: MergedGraphBuilder, values: str, is_null: str, rule: ImputationRule
) -> str:
    imputed = values
    for condition, replacement in (
        (is_null, rule.empty),
        (_find_nan_sentinels(graph, values), rule.nan),
        (graph.op("Equal", values, _to_float64(np.inf)), rule.above),
        (graph.op("Equal", values, _to_float64(-np.inf)), rule.below),
    ):
        imputed = graph.op("Where", condition, _to_float64(replacement), imputed)
    bounds = _to_float64(-MAX_MATRIX_VALUE), _to_float64(MAX_MATRIX_VALUE)
    return graph.op("Cast", graph.op("Clip", imputed, *bounds), to=TensorProto.FLOAT)


def _find_nan_sentinels(graph: MergedGraphBuilder, values: str) -> str:
    distances = graph.op("Abs", graph.op("Sub", values, _to_float64(NAN_SENTINEL)))
    return graph.op("Less", distances, _to_float64(-NAN_SENTINEL * SENTINEL_TOLERANCE))


def _encode_codes(graph: MergedGraphBuilder, values: str, vocabulary: Vocabulary) -> str:
    codes, unseen_code = build_category_codes(vocabulary), len(vocabulary.values)
    null_code = _to_float32(codes.get(None, unseen_code))
    is_finite = graph.op("Less", graph.op("Abs", values), _to_float64(np.inf))
    encoded = graph.op("Where", is_finite, _to_float32(unseen_code), null_code)
    encoded = graph.op("Where", _find_nan_sentinels(graph, values), null_code, encoded)
    for key, code in codes.items():
        if key is not None and not isinstance(key, str):
            is_match = graph.op("Equal", values, _to_float64(float(key)))
            encoded = graph.op("Where", is_match, _to_float32(code), encoded)
    return encoded


def _encode_text(
    graph: MergedGraphBuilder, cells: str, vocabulary: Vocabulary, kind: str
) -> tuple[str, str]:
    """Return the codes of `cells` and their null mask. Each distinct cell is matched once."""
    codes, unseen_code = build_category_codes(vocabulary), len(vocabulary.values)
    distinct_cells, indices = graph.find_unique_values(cells)
    # A later match overrides an earlier one: a stored spelling has precedence over its number.
    number_patterns = {
        patterns.build_number_pattern(key, kind): code
        for key, code in codes.items()
        if key is not None and not isinstance(key, str)
    }
    text_patterns = {
        patterns.build_text_pattern(key, kind): code
        for key, code in codes.items()
        if isinstance(key, str)
    }
    encoded: str | np.ndarray = _to_float32(unseen_code)
    for pattern, code in (number_patterns | text_patterns).items():
        is_match = graph.op("RegexFullMatch", distinct_cells, pattern=pattern)
        encoded = graph.op("Where", is_match, _to_float32(code), encoded)
    is_null = graph.op("RegexFullMatch", distinct_cells, pattern=patterns.build_null_pattern())
    encoded = graph.op("Where", is_null, _to_float32(codes.get(None, unseen_code)), encoded)
    return graph.op("Gather", encoded, indices), graph.op("Gather", is_null, indices)


def _to_float32(value: float) -> np.ndarray:
    return np.array(value, np.float32)


def _to_float64(value: float) -> np.ndarray:
    return np.array(value, np.float64)
