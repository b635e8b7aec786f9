"""Validating the bundle invariants that scoring relies on, beyond the field types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from idskit.detector.manifest import ColumnProfile, ImputationRule, Manifest, Vocabulary

FLOAT32_MAX = float(np.finfo(np.float32).max)


def validate_manifest(manifest: Manifest) -> None:
    """Raise `ValueError` if the fields of `manifest` are inconsistent or out of range."""
    is_anomaly, tail, novelty = manifest.task == "anomaly", manifest.benign_tail, manifest.novelty
    head_count = (not is_anomaly) + (novelty is not None)
    _require_condition(len(manifest.graphs) >= head_count, "the manifest lists too few graphs")
    _require_condition(
        len(set(manifest.classes)) == len(manifest.classes)
        and (len(manifest.classes) == 1) == is_anomaly,
        "the classes are invalid for the task",
    )
    _require_condition(
        len(tail.ranks) == len(tail.scores)
        and tail.ranks[:1] == (0,)
        and _is_sorted((*tail.ranks, tail.rows - 1, 1 << 62))
        and _is_sorted((0, *reversed(tail.scores), 1)),
        "the benign scores are unsorted or out of range",
    )
    _require_condition(
        novelty is None
        or (
            len(novelty.departures) == len(novelty.scores) > 0
            and _is_sorted(novelty.departures)
            and _is_sorted((0, *novelty.scores, 1))
        ),
        "the novelty scale is unsorted or out of range",
    )
    build = manifest.inputs.build
    _require_condition(build is None or len(build.names) > 0, "the build has no name")
    _require_condition(len(manifest.references) > 0, "the manifest has no reference row")
    _require_condition(
        all(map(_is_in_float32_range, manifest.references)), "a reference row is out of range"
    )
    for name, rule in manifest.encoder.items():
        is_number = manifest.inputs.kinds[name] == "number"
        _require_condition(
            is_number == isinstance(rule, ImputationRule),
            f"the encoding of {name} does not match its column kind",
        )
        profile = manifest.profile[name]
        _require_condition(
            _is_valid_histogram(profile, len(manifest.classes))
            and _has_valid_typical_values(profile.usual, rule),
            f"the profile of {name} is inconsistent",
        )


def validate_record(record: Any) -> None:
    """Validate the record fields that scoring reports. Other fields are validated when read."""
    metrics = record["metrics"] or {}
    for rate in (metrics.get("detection_rate"), metrics.get("false_alarm_rate")):
        _require_condition(rate is None or 0 <= rate <= 1, "a test metric is not between 0 and 1")


def _is_valid_histogram(profile: ColumnProfile, class_count: int) -> bool:
    return (
        _is_sorted(profile.edges)
        and _is_in_float32_range((profile.low, profile.high, *profile.edges))
        and [len(row) for row in profile.shares] == [len(profile.edges) + 1] * class_count
        and all(min(row) >= 0 and max(row) <= 1 for row in profile.shares)
    )


def _has_valid_typical_values(values: Sequence[float], rule: ImputationRule | Vocabulary) -> bool:
    if isinstance(rule, ImputationRule):
        return len(values) == 2 and _is_sorted(values) and _is_in_float32_range(values)
    return all(code.is_integer() and 0 <= code <= len(rule.values) for code in values)


def _is_sorted(values: Sequence[float]) -> bool:
    return list(values) == sorted(values)


def _is_in_float32_range(values: Sequence[float]) -> bool:
    return max(map(abs, values)) <= FLOAT32_MAX


def _require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
