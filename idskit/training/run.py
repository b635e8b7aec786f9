"""One training run: fit a detector, evaluate and audit it, and bundle it with its record."""

import time
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit.contracts.errors import InputError
from idskit.contracts.loader import BENIGN
from idskit.detector.bundle import Bundle
from idskit.detector.detector import Detector
from idskit.evaluation import audit
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.inputs.time_range import TimeRange
from idskit.scoring.attribution import compute_feature_importance
from idskit.training import evaluate
from idskit.training.dataset import Dataset
from idskit.training.fitting import FitResult, TrainingPlan, TransformedRows, fit_detector
from idskit.training.lineage import (
    build_training_state,
    find_parent_overlap,
    get_absent_class_notes,
)
from idskit.training.memory import measure_scoring_memory
from idskit.training.record import OUTCOMES_KEY, TrainingRecord, get_library_versions
from idskit.training.sampling import format_downsampling_note

VALIDATION_LEAK = "the metrics are from the validation rows, which also selected the threshold"


@dataclass(frozen=True)
class TrainingData:
    """The training and test files' contents, read once and shared by several runs."""

    dataset: Dataset
    test_set: evaluate.HoldoutSet | None  # None without --test
    notes: list[str]
    read_seconds: float
    time_range: TimeRange = field(default_factory=TimeRange)  # of the training flows

    def select_dataset(self, plan: TrainingPlan) -> Dataset:
        """Return the dataset, with per-host features only if the plan's recipe uses them."""
        return self.dataset if plan.recipe.features.context else self.dataset.drop_host_features()


def train_bundle(data: TrainingData, plan: TrainingPlan, notes: tuple[str, ...] = ()) -> Bundle:
    """Return the bundle of a newly trained and evaluated detector, with `notes` in its record."""
    start_time = time.perf_counter()
    dataset = data.select_dataset(plan)
    fitted = fit_detector(dataset, plan)
    manifest, models = fitted.manifest, fitted.models
    plan.progress("Testing")
    test_set = None if plan.test_on_validation else data.test_set
    holdout = test_set or evaluate.build_holdout_set(fitted.test, dataset)
    result = evaluate.evaluate_detector(holdout, detector := Detector(manifest, fitted.graphs))
    if result.metrics is None and manifest.task != "anomaly":
        raise InputError("The test set is empty. Add more distinct rows, or pass --test.")

    findings = _collect_audit_findings(dataset, fitted, holdout)
    leaks = manifest.leaks + holdout.leaks + (VALIDATION_LEAK,) * plan.test_on_validation
    if warm_start := plan.warm_start:
        parent_leaks, parent_findings = find_parent_overlap(warm_start, holdout, dataset)
        leaks, findings = leaks + parent_leaks, findings + parent_findings
        notes += get_absent_class_notes(warm_start, dataset)
    if plan.recipe.features.context and plan.hold_out_test and plan.recipe.split.by == "random":
        findings.append(audit.SHARED_HOSTS_FINDING)
    if result.metrics:
        findings += audit.find_small_classes(result.metrics)
    row_counts = {name: len(indices) for name, indices in vars(fitted.split_indices).items()}
    downsampled_by_role = {
        role: counts
        for role, counts in (("training", dataset.downsampled), ("test", holdout.downsampled))
        if counts
    }
    notes += tuple(
        format_downsampling_note(counts, role) for role, counts in downsampled_by_role.items()
    )
    notes += tuple(_get_unused_row_notes(dataset, fitted, plan))
    if not test_set and (skipped_count := sum(stats.skipped for stats in result.read_stats)):
        notes += (f"The model skipped {skipped_count:,} test rows, which its metrics exclude.",)
    if plan.false_alarms is not None:
        notes += tuple(manifest.benign_tail.get_sample_size_warnings(plan.false_alarms))
    notes += tuple(manifest.get_low_recall_warnings(manifest.threshold))
    timings = {"read": data.read_seconds, **fitted.timings}
    record = TrainingRecord(
        recipe=plan.recipe.name,
        settings=plan.recipe.dump_settings(),
        seed=plan.seed,
        task=manifest.task,
        format=manifest.inputs.format,
        features=manifest.inputs.view,
        columns=tuple(manifest.inputs.kinds),
        false_alarms=plan.false_alarms,
        threshold=manifest.threshold,
        leaks=leaks,
        training_files=dataset.read_stats,
        test_files=result.read_stats if test_set else [],
        test_fingerprint=holdout.fingerprint,
        rows=row_counts | {"test": result.row_count},
        steps=fitted.step_runs,
        history=tuple(stage for model in models for stage in model.history),
        views=tuple(view for model in models for view in model.views),
        device=models[0].device,
        libraries=get_library_versions(name for model in models for name in model.libraries),
        timings=timings | {"total": data.read_seconds + time.perf_counter() - start_time},
        scoring_rows_per_second=evaluate.measure_throughput(detector, dataset.frame),
        test_alert_rate=result.alert_rate,
        metrics=result.metrics,
        audit=findings,
        importance=compute_feature_importance(detector, fitted.importance_rows),
        notes=[*data.notes, *notes, *(note for model in models for note in model.notes)],
        command=plan.command,
        sampled=downsampled_by_role,
        label_rules=dataset.label_rules,
        since=data.time_range.since,
        until=data.time_range.until,
        memory=measure_scoring_memory(fitted, dataset.frame),
        cpu_seconds=fitted.cpu_seconds,
        warm_start=warm_start.parent if warm_start else None,
    )
    return Bundle(
        manifest,
        fitted.graphs,
        record.to_json() | {OUTCOMES_KEY: result.predictions.to_json()},
        training_state=build_training_state(dataset, plan, fitted),
    )


def _collect_audit_findings(
    dataset: Dataset, fitted: FitResult, holdout: evaluate.HoldoutSet
) -> list[audit.AuditFinding]:
    features, findings = list(dataset.schema.kinds), list(fitted.audit_findings)
    if not isinstance(holdout.rows, TransformedRows):
        test_fingerprints = [
            audit.compute_row_fingerprints(batch.frame[features])
            for _, batches in holdout.rows
            for batch in batches
        ]
        train_fingerprints = dataset.row_fingerprints.gather(
            np.append(fitted.split_indices.train, fitted.split_indices.validation)
        )
        if test_fingerprints:
            findings += audit.find_train_test_overlap(
                train_fingerprints, pl.concat(test_fingerprints)
            )
    labels = dataset.frame[CLASS_COLUMN].fill_null(BENIGN)
    return findings + audit.find_label_conflicts(
        dataset.group_indices, labels if fitted.manifest.task == "multiclass" else labels == BENIGN
    )


def _get_unused_row_notes(dataset: Dataset, fitted: FitResult, plan: TrainingPlan) -> list[str]:
    split = plan.recipe.split
    unused_count = len(dataset.frame) - sum(map(len, vars(fitted.split_indices).values()))
    if plan.task == "anomaly":
        is_fully_labeled = dataset.frame[CLASS_COLUMN].count() == len(dataset.frame)
        note = "Unlabeled rows were treated as benign, including any attacks among them."
        return [] if is_fully_labeled else [note]
    if unused_count and plan.hold_out_test and not split.after:
        return [f"{unused_count:,} test rows duplicate a training row and were excluded."]
    if unused_count and split.hold_out:
        return [f"{unused_count:,} held-out rows were not used, because --test sets the test rows."]
    return []
