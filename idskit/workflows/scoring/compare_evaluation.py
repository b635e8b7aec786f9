"""The results that `compare` ranks: stored test metrics, or metrics on given datasets."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from functools import partial

from idskit.contracts.errors import InputError, MisfitError, SettingError, format_name_list
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback
from idskit.detector.detector import Detector
from idskit.evaluation.accumulator import MetricsAccumulator
from idskit.evaluation.metrics import Metrics, binarize_metrics, recompute_metrics
from idskit.evaluation.predictions import RowPredictions
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.scoring.compatibility import resolve_read_options
from idskit.training.record import OUTCOMES_KEY, TrainingRecord
from idskit.workflows.models.repository import StoredModel
from idskit.workflows.scoring.job import ScoringJob, ScoringTotals
from idskit.workflows.scoring.results import check_rows_scored


@dataclass(frozen=True)
class ComparisonCell:
    """The result of one model on one dataset."""

    metrics: Metrics | None  # None if the model is incompatible with the dataset
    trained_on: bool = False

    def to_binary(self) -> ComparisonCell:
        """Return a copy with the metrics reduced to benign versus attack."""
        return replace(self, metrics=self.metrics and binarize_metrics(self.metrics))


@dataclass(frozen=True)
class EvaluationResults:
    """Each model's metrics and predictions, and the reasons not to rank some."""

    results: dict[str, tuple[Metrics, RowPredictions]]
    unranked_reasons: dict[str, str]
    tested_on: list[str]
    matrix: dict[str, dict[str, ComparisonCell]]
    notes: list[str]


def _describe_leaks(leaks_by_ref: dict[str, tuple[str, ...]]) -> dict[str, str]:
    return {
        ref: f"leaks: {'; '.join(descriptions)}"
        for ref, descriptions in leaks_by_ref.items()
        if descriptions
    }


def load_stored_results(
    models_by_ref: dict[str, StoredModel], records: dict[str, TrainingRecord]
) -> EvaluationResults:
    """Return the test results in the models' records."""
    results = {}
    for ref, record in records.items():
        if record.metrics is None:
            raise SettingError(f"{ref} has no test metrics. Pass --on FILE with labeled data.")
        results[ref] = (
            recompute_metrics(record.metrics),  # another release may have defined them otherwise
            RowPredictions.from_json(models_by_ref[ref].bundle.record[OUTCOMES_KEY]),
        )

    unranked_reasons = _describe_leaks({ref: record.leaks for ref, record in records.items()})
    fingerprints = {
        ref: record.test_fingerprint
        for ref, record in records.items()
        if ref not in unranked_reasons
    }
    # Rank only the largest group of models that share their test rows.
    for shared_fingerprint, group_size in Counter(fingerprints.values()).most_common(1):
        if group_size == 1 < len(fingerprints):
            raise SettingError(
                f"{format_name_list(fingerprints)} were tested on different rows, so their metrics "
                "cannot be ranked. Pass --on FILE to test them all on one labeled file."
            )
        unranked_reasons |= {
            ref: "tested on other rows; use --on FILE"
            for ref in fingerprints
            if fingerprints[ref] != shared_fingerprint
        }
    findings = ((ref, finding) for ref, record in records.items() for finding in record.audit)
    notes = [
        f"{ref}: {finding.text}"
        for ref, finding in findings
        if finding.kind in ("overlap", "shared hosts")
    ]
    return EvaluationResults(results, unranked_reasons, [], {}, notes)


def evaluate_on_datasets(
    models_by_ref: dict[str, StoredModel],
    records: dict[str, TrainingRecord],
    datasets: dict[str, Input],
    options: ReadOptions,
    progress: ProgressCallback,
) -> EvaluationResults:
    """Score `datasets` with each model, and pool those that all can score and none has seen.

    Each model reads every dataset, so these must come from `make_pipes_replayable`.
    """
    matrix: dict[str, dict[str, ComparisonCell]] = {ref: {} for ref in models_by_ref}
    accumulators, notes, compatibility_errors = {}, [], []
    for ref, model in models_by_ref.items():
        record = records[ref]
        calibration_suffix = " or calibrated" * bool(record.calibration_files)
        training_files = [*record.training_files, *record.calibration_files]
        manifest = model.bundle.manifest
        detector = Detector(manifest, model.bundle.graphs)
        job = ScoringJob(ref, detector, resolve_read_options(manifest.inputs, options))
        for dataset_name, dataset in datasets.items():
            inputs = InputCollection([dataset], job.options, progress)
            try:
                totals = inputs.read_distinct_flows(partial(_accumulate_totals, job, inputs))
            except MisfitError as error:
                compatibility_errors.append(error)
                matrix[ref][dataset_name] = ComparisonCell(None)
                continue
            accumulators[ref, dataset_name] = totals.metrics_accumulator
            check_rows_scored(totals.read_stats)
            if (metrics := totals.metrics_accumulator.compute_metrics()) is None:
                raise InputError(
                    f"{dataset_name} has no labels, which compare requires. Use idskit score."
                )
            trained_on_paths = [
                file.path for file in totals.read_stats if file.is_duplicate_of_any(training_files)
            ]
            matrix[ref][dataset_name] = ComparisonCell(metrics, bool(trained_on_paths))
            notes += [
                f"{ref} was trained{calibration_suffix} on {path}, which inflates its metrics."
                for path in trained_on_paths
            ]
            if skipped_count := sum(file.skipped for file in totals.read_stats):
                notes.append(f"{ref} skipped {skipped_count:,} rows of {dataset_name}.")
    if compatibility_errors and (
        len(datasets) == 1 or len(compatibility_errors) == len(accumulators)
    ):
        raise compatibility_errors[0]

    compatible_datasets = [
        dataset_name
        for dataset_name in datasets
        if all(cells[dataset_name].metrics for cells in matrix.values())
    ]
    pooled_datasets = [
        dataset_name
        for dataset_name in compatible_datasets
        if not any(cells[dataset_name].trained_on for cells in matrix.values())
    ] or compatible_datasets
    results = {
        ref: _merge_accumulators(
            [accumulators[ref, dataset_name] for dataset_name in pooled_datasets]
        )
        for ref in models_by_ref
        if pooled_datasets
    }
    notes += ["No dataset is compatible with every model, so no model is ranked."] * (
        not compatible_datasets
    )
    # Train-test overlap invalidates only the stored metrics. A recipe's leaks apply to any data.
    unranked_reasons = _describe_leaks(
        {ref: model.bundle.manifest.leaks for ref, model in models_by_ref.items()}
    )
    notes += [f"{ref} {reason}." for ref, reason in unranked_reasons.items() if ref not in results]
    for ref, cells in matrix.items():
        if seen_datasets := [name for name in pooled_datasets if cells[name].trained_on]:
            verb = "trained or calibrated" if records[ref].calibration_files else "trained"
            reason = f"was {verb} on {format_name_list(seen_datasets, 3)}"
            unranked_reasons.setdefault(ref, reason)
    return EvaluationResults(results, unranked_reasons, pooled_datasets, matrix, notes)


def _merge_accumulators(accumulators: list[MetricsAccumulator]) -> tuple[Metrics, RowPredictions]:
    merged, *others = accumulators
    for other in others:
        merged.merge_counts(other)
    metrics = merged.compute_metrics()
    assert metrics is not None  # every accumulator has labeled rows
    return metrics, merged.build_row_predictions()


def _accumulate_totals(job: ScoringJob, inputs: InputCollection) -> ScoringTotals:
    totals = ScoringTotals(MetricsAccumulator(job.detector.manifest, keep_row_predictions=True))
    deque(job.score_files(inputs, totals), maxlen=0)
    return totals
