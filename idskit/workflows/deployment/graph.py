"""`Detector.predict_verdicts` as one ONNX model, from named columns to scores and verdicts."""

import json
from functools import reduce

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from idskit.detector.manifest import Manifest, NoveltyScale
from idskit.flows.records.labels import RESERVED_CLASS_NAME
from idskit.workflows.deployment import inputs
from idskit.workflows.deployment.builder import MergedGraphBuilder
from idskit.workflows.deployment.encoder import COLUMN_AXIS, add_encoder
from idskit.workflows.models.repository import StoredModel

METADATA_KEY = "idskit"
METADATA_VERSION = 1
_NAN, _INFINITY = np.array(np.nan, np.float32), np.array(np.inf, np.float32)


def build_detector_graph(model: StoredModel) -> onnx.ModelProto:
    """Return the ONNX model that scores rows as `model` does."""
    manifest, transforms = model.bundle.manifest, list(model.bundle.graphs)
    graph = MergedGraphBuilder(transforms)
    novelty_graph = transforms.pop() if manifest.novelty else None
    classifier_graph = transforms.pop() if manifest.task != "anomaly" else None
    op, threshold = graph.op, np.array(manifest.threshold, np.float32)

    encoded, is_skipped = add_encoder(graph, manifest)
    # A recurrent layer rounds differently at batch size 1, so a row is appended.
    features = op("Pad", encoded, np.array([0, 0, 1, 0], np.int64))
    for transform in transforms:
        features = graph.embed(transform, features)

    def apply_head(head_graph: bytes) -> str:
        output = op("Cast", graph.embed(head_graph, features), to=TensorProto.FLOAT)
        return op("Slice", output, np.zeros(1, np.int64), np.full(1, -1, np.int64))

    def skip_non_finite(values: str) -> str:
        return op("Or", is_skipped, op("Not", op("Less", op("Abs", values), _INFINITY)))

    scores: list[str] = []
    verdict: str | np.ndarray = _to_index(0)
    if novelty_graph and manifest.novelty:
        anomaly_scores = op("Squeeze", apply_head(novelty_graph), COLUMN_AXIS)
        is_skipped = skip_non_finite(anomaly_scores)
        scores.append(_scale_anomaly_scores(graph, anomaly_scores, manifest.novelty))
        is_alert = op("Greater", scores[-1], threshold)
        verdict = op("Where", is_alert, _to_index(len(manifest.classes)), verdict)
    if classifier_graph:
        probabilities = apply_head(classifier_graph)
        total, attack_class = _summarize_attack_classes(graph, probabilities, manifest)
        is_skipped = skip_non_finite(total)
        scores.append(graph.clip(total, 0, 1))
        verdict = op("Where", op("Greater", scores[-1], threshold), attack_class, verdict)

    verdict = op("Where", is_skipped, _to_index(len(manifest.verdicts)), verdict)
    verdict_names = np.array([*manifest.verdicts, RESERVED_CLASS_NAME], object)
    outputs = {
        op("Where", is_skipped, _NAN, op("Max", *scores)): make_tensor_value_info(
            inputs.SCORE_OUTPUT, TensorProto.FLOAT, ["n"]
        ),
        op("Gather", verdict_names, verdict): make_tensor_value_info(
            inputs.VERDICT_OUTPUT, TensorProto.STRING, ["n"]
        ),
    }
    if classifier_graph:
        masked = op("Where", op("Unsqueeze", is_skipped, COLUMN_AXIS), _NAN, probabilities)
        outputs[masked] = make_tensor_value_info(
            inputs.PROBABILITIES_OUTPUT, TensorProto.FLOAT, ["n", len(manifest.classes)]
        )
    return graph.build_model(outputs, {METADATA_KEY: _format_metadata(model)})


def _summarize_attack_classes(
    graph: MergedGraphBuilder, probabilities: str, manifest: Manifest
) -> tuple[str, str]:
    """Return the sum of the attack classes' probabilities, and the most probable attack class."""
    attack_indices = range(1, len(manifest.classes))
    columns = [graph.op("Gather", probabilities, _to_index(i), axis=1) for i in attack_indices]
    # ReduceSum would add in another order than `compute_attack_score`, and round differently.
    total = reduce(lambda left, right: graph.op("Add", left, right), columns)
    attack_probabilities = graph.select(probabilities, attack_indices)
    best_index = graph.op("ArgMax", attack_probabilities, axis=1, keepdims=0)
    return total, graph.op("Add", best_index, _to_index(1))


def _scale_anomaly_scores(
    graph: MergedGraphBuilder, anomaly_scores: str, scale: NoveltyScale
) -> str:
    """Return `np.interp` of `anomaly_scores`, by a binary search for each one's left knot."""
    op, knots, scores = graph.op, np.array(scale.departures), np.array(scale.scores)
    widths, slopes = np.diff(knots), np.zeros(len(knots))
    np.divide(np.diff(scores), widths, out=slopes[:-1], where=widths > 0)
    step_count = len(knots).bit_length()
    # No value is greater than or equal to NaN, so the search never selects the padding.
    padded_knots = np.append(knots, np.full(2**step_count - len(knots), np.nan))
    values = op("Cast", anomaly_scores, to=TensorProto.DOUBLE)
    index: str | np.ndarray = _to_index(0)
    for bit in reversed(range(step_count)):
        candidate = op("Add", index, _to_index(1 << bit))
        is_reached = op("GreaterOrEqual", values, op("Gather", padded_knots, candidate))
        index = op("Where", is_reached, candidate, index)
    offsets = op("Max", op("Sub", values, op("Gather", knots, index)), np.zeros(()))
    interpolated = op(
        "Add", op("Mul", op("Gather", slopes, index), offsets), op("Gather", scores, index)
    )
    return op("Cast", interpolated, to=TensorProto.FLOAT)


def _to_index(value: int) -> np.ndarray:
    return np.array(value, np.int64)


def _format_metadata(model: StoredModel) -> str:
    manifest, schema = model.bundle.manifest, model.bundle.manifest.inputs
    return json.dumps(
        {
            "version": METADATA_VERSION,
            "model": model.bundle.name,
            "model_sha256": model.sha256,
            "task": manifest.task,
            "classes": manifest.classes,
            "verdicts": [*manifest.verdicts, RESERVED_CLASS_NAME],
            "threshold": manifest.threshold,
            "features": schema.view,
            "format": schema.format if schema.view == "native" else None,
            "mapping_version": schema.mapping_version,
            "builds": schema.build.names if schema.build else [],
            "inputs": inputs.describe_inputs(schema),
            "nan_sentinel": inputs.NAN_SENTINEL,
            "notes": inputs.list_input_notes(schema),
        }
    )
