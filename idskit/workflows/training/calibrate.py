"""The calibrate workflow: refit a model's threshold and drift profile on benign traffic."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from idskit.alerts.schema import SCORE
from idskit.contracts.errors import InputError, ModelError, SettingError
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.detector import compute_threshold
from idskit.detector.manifest import DEFAULT_FALSE_ALARM_RATE
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.scoring.compatibility import resolve_read_options
from idskit.scoring.drift import DriftAccumulator
from idskit.scoring.pipeline import score_files
from idskit.training.threshold import compute_benign_tail
from idskit.workflows.models.loading import LoadedModel
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.training.calibration_rows import (
    BenignRowSelector,
    UnlabeledRowsError,
    find_flagged_channels,
)
from idskit.workflows.validation import validate_false_alarms

MIN_ROW_COUNT = 100  # fewer cannot show even a false-alarm rate of 1%
MIN_RECALL = 0.05  # of the model's validation attacks, at the new threshold


@dataclass(frozen=True)
class CalibrationReport:
    """The result of `calibrate_model`."""

    model: str
    based_on: str
    false_alarms: float
    rows: int
    threshold: float
    threshold_before: float
    alert_rate_before: float  # on the calibration rows, at `threshold_before`
    files: list[FileReadStats]
    notes: list[str]


def calibrate_model(
    paths: Sequence[Input],
    loaded_model: LoadedModel,
    repository: ModelRepository,
    *,
    name: str | None = None,
    false_alarms: float | None = None,
    options: ReadOptions = ReadOptions(),
    progress: ProgressCallback = ignore_progress,
) -> CalibrationReport:
    """Register a new version that alerts on at most the fraction `false_alarms` of the flows."""
    validate_false_alarms(false_alarms)
    model, detector = loaded_model.model, loaded_model.detector
    if not (name := name or model.name or model.bundle.name):
        raise SettingError(
            f"{model.ref} has no model name to register the new version under. Pass --name."
        )
    repository.check_can_register(name)
    manifest, record = model.bundle.manifest, model.read_record()
    false_alarm_rate = next(
        candidate
        for candidate in (false_alarms, record.false_alarms, DEFAULT_FALSE_ALARM_RATE)
        if candidate is not None
    )

    options = resolve_read_options(manifest.inputs, options)
    label_normalizer = LabelNormalizer(options.benign)

    def score_benign_rows() -> tuple[
        np.ndarray, list[FileReadStats], BenignRowSelector, DriftAccumulator
    ]:
        selector, drift = replace(initial_selector), DriftAccumulator()
        score_batches, read_stats = [np.zeros(0, np.float32)], []
        for file in inputs:
            for scored_batch in score_files(
                [(file, selector)],
                detector,
                model.ref,
                label_normalizer,
                drift=drift,
                row_filter=selector.filter_rows,
            ):
                score_batches.append(scored_batch.batch.frame[SCORE].to_numpy())
                inputs.report_file_progress("Scoring", file)
            read_stats.append(file.read_stats)
        return np.concatenate(score_batches), read_stats, selector, drift

    with make_pipes_replayable(paths) as files:
        inputs = InputCollection(files, options, progress)
        initial_selector, result = BenignRowSelector(manifest.inputs), None
        # Only unlabeled rows need the analyzers, so the first such row restarts the pass.
        with suppress(UnlabeledRowsError):
            result = inputs.read_distinct_flows(score_benign_rows)
        if result is None:
            initial_selector.flagged_channels = find_flagged_channels(files, options, progress)
            initial_selector.is_analyzed = True
            inputs = InputCollection(files, options, progress)
            result = inputs.read_distinct_flows(score_benign_rows)
    scores, read_stats, selector, drift = result
    _check_row_count(len(scores), read_stats, selector)

    benign_tail = compute_benign_tail(scores, false_alarm_rate)
    threshold = compute_threshold(benign_tail, false_alarm_rate)
    has_low_recall = (
        threshold > manifest.threshold and manifest.estimate_recall(threshold) < MIN_RECALL
    )
    # Under a name of its own it replaces no working model, and gets only the warning below.
    if threshold >= 1 or (has_low_recall and name == (model.name or model.bundle.name)):
        raise ModelError(
            f"{model.ref} scores too many of these flows as high as attacks, so at a false alarm "
            f"rate of {false_alarm_rate:g} it could almost never alert. Nothing was registered. "
            "If they hold an attack, calibrate on another period. Otherwise, raise "
            "--false-alarms, or train on this site's flows, with --task anomaly if unlabeled."
        )
    notes = [
        *manifest.get_low_recall_warnings(threshold),
        *benign_tail.get_sample_size_warnings(false_alarm_rate),
        *inputs.get_notes(),
        *selector.get_notes(),
    ]
    notes += [
        f"The model was trained on {file.path}, so other flows will alert more often than these."
        for file in read_stats
        if file.is_duplicate_of_any(record.training_files)
    ]
    manifest_updates = {
        "threshold": threshold,
        "benign_tail": benign_tail,
        "profile": drift.build_calibrated_profile(manifest),
    }
    provenance_note = (
        f"Calibrated from {model.ref}, whose test metrics do not apply at this threshold."
    )
    record = replace(
        record,
        false_alarms=false_alarm_rate,
        threshold=threshold,
        metrics=None,
        test_alert_rate=None,
        calibration_files=read_stats,
        notes=[provenance_note, *notes],
    )
    bundle = replace(
        model.bundle, manifest=manifest.model_copy(update=manifest_updates), record=record.to_json()
    )
    alert_rate_before = float((scores > np.float32(manifest.threshold)).mean())
    new_ref = repository.register_model(name, bundle)
    return CalibrationReport(
        new_ref,
        model.ref,
        false_alarm_rate,
        len(scores),
        threshold,
        manifest.threshold,
        alert_rate_before,
        read_stats,
        notes,
    )


def _check_row_count(
    row_count: int, read_stats: Sequence[FileReadStats], selector: BenignRowSelector
) -> None:
    if not any(file.rows for file in read_stats):
        cause = read_stats[0].describe_empty_cause()
        raise InputError(f"There is no benign traffic to calibrate on: {cause}.")
    if row_count < MIN_ROW_COUNT:
        problem = f"There are too few benign flows to calibrate on: {row_count:,}"
        raise InputError(
            " ".join(
                [
                    problem if row_count else "There is no benign traffic to calibrate on",
                    f"(at least {MIN_ROW_COUNT} flows are required).",
                    *selector.get_notes(),
                    "Use a longer period without attacks.",
                ]
            )
        )
