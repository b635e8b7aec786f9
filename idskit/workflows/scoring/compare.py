"""The compare workflow: ranking models by their metrics on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from idskit.contracts.errors import SettingError
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.evaluation.metrics import Metrics, binarize_metrics
from idskit.evaluation.predictions import PairedTestResult, run_paired_test
from idskit.evaluation.ranking import ThresholdCurve
from idskit.flows.inputs.discovery import Input
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.training.record import TrainingRecord
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit.workflows.scoring.compare_evaluation import (
    ComparisonCell,
    evaluate_on_datasets,
    load_stored_results,
)
from idskit.workflows.scoring.margin import SeedSpreadTest

MIN_MACRO_F1_MARGIN = 0.01


@dataclass(frozen=True)
class ComparisonEntry:
    """One model's metrics, size and throughput."""

    model: str
    recipe: str
    task: str
    metrics: Metrics
    bytes: int  # bundle size
    rows_per_second: float  # graph inference only, on one core of the training machine
    curve: ThresholdCurve
    reason: str | None = None  # why it is not ranked


@dataclass(frozen=True)
class ComparisonReport:
    """The result of `compare_models`."""

    models: list[ComparisonEntry]  # best first, by macro-F1
    unranked: list[ComparisonEntry]
    margin: PairedTestResult | None  # between the top two models
    differences: dict[str, dict[str, Any]]  # by setting, then model
    tested_on: list[str]  # datasets pooled for the ranking; empty if stored test metrics are used
    matrix: dict[str, dict[str, ComparisonCell]]  # by model, then dataset; empty for one dataset
    notes: list[str]


def compare_models(
    models: Sequence[StoredModel],
    repository: ModelRepository,
    *,
    datasets: Sequence[Input] = (),
    options: ReadOptions = ReadOptions(),
    progress: ProgressCallback = ignore_progress,
) -> ComparisonReport:
    """Rank `models` by macro-F1 on the labeled `datasets`, or on their shared test rows.

    Other seeds of the two best models are looked up in `repository`.
    """
    models_by_ref = {model.ref: model for model in models}
    for model in models:
        if model.sha256 != models_by_ref[model.ref].sha256:
            raise SettingError(
                f"Two different models have the reference {model.ref}. Compare their bundles."
            )
    records = {ref: model.read_record() for ref, model in models_by_ref.items()}
    named_datasets = _name_datasets(datasets)
    if datasets:
        with make_pipes_replayable(list(named_datasets.values()), len(models_by_ref) > 1) as inputs:
            named_inputs = dict(zip(named_datasets, inputs, strict=True))
            evaluation = evaluate_on_datasets(
                models_by_ref, records, named_inputs, options, progress
            )
    else:
        evaluation = load_stored_results(models_by_ref, records)
    results, notes, matrix = evaluation.results, evaluation.notes, evaluation.matrix
    unranked_reasons = evaluation.unranked_reasons

    row_counts = {ref: results[ref][0].rows for ref in results if ref not in unranked_reasons}
    for ref in row_counts:
        if skipped_count := max(row_counts.values()) - row_counts[ref]:
            unranked_reasons[ref] = f"skipped {skipped_count:,} rows that another model scored"
    ranked_refs = [ref for ref in row_counts if ref not in unranked_reasons]
    compared_refs = records if matrix else ranked_refs
    binary_reason = _find_binary_reason(
        [results[ref][0] for ref in ranked_refs], [records[ref] for ref in compared_refs]
    )
    if binary_reason:
        matrix = {
            ref: {name: cell.to_binary() for name, cell in row.items()}
            for ref, row in matrix.items()
        }
        notes.append(binary_reason)
        results = {
            ref: (binarize_metrics(metrics), predictions.to_binary())
            for ref, (metrics, predictions) in results.items()
        }
    ranked_refs.sort(key=lambda ref: -results[ref][0].macro_f1)
    top_predictions = {ref: results[ref][1] for ref in ranked_refs[:2]}
    margin = run_paired_test(top_predictions) if ranked_refs[1:] else None
    if margin:
        metrics_by_ref = {ref: metrics for ref, (metrics, _) in results.items()}
        seed_test = SeedSpreadTest(records, metrics_by_ref, bool(binary_reason), repository)
        margin = seed_test.apply_to_margin(margin)
    notes += _get_binary_ranking_notes({ref: results[ref][0] for ref in ranked_refs})
    if ranked_refs[1:] and margin is None:
        notes.append("The top two models did not score the same rows, so their margin is untested.")

    def build_entry(ref: str, unranked_reason: str | None = None) -> ComparisonEntry:
        record, (metrics, predictions) = records[ref], results[ref]
        return ComparisonEntry(
            model=ref,
            recipe=record.recipe,
            task=record.task,
            metrics=metrics,
            bytes=len(models_by_ref[ref].bundle_bytes),
            rows_per_second=record.scoring_rows_per_second,
            curve=predictions.curve,
            reason=unranked_reason,
        )

    return ComparisonReport(
        models=list(map(build_entry, ranked_refs)),
        unranked=[
            build_entry(ref, reason) for ref, reason in unranked_reasons.items() if ref in results
        ],
        margin=margin,
        differences=_find_setting_differences(records),
        tested_on=evaluation.tested_on,
        matrix=matrix if len(named_datasets) > 1 else {},
        notes=notes,
    )


def _find_binary_reason(
    ranked_metrics: Sequence[Metrics], records: Sequence[TrainingRecord]
) -> str | None:
    """Return why attack types cannot be compared, or None if they can."""
    if ranked_metrics and all(metrics.detection_rate is None for metrics in ranked_metrics):
        return "The rows have no attack, so models are ranked by false alarms alone."
    if len({record.task == "multiclass" for record in records}) > 1:
        return (
            "Some models do not classify attack types, "
            "so all are evaluated on benign versus attack."
        )
    return None


def _get_binary_ranking_notes(ranked_metrics: dict[str, Metrics]) -> list[str]:
    """Return a note if another model outperforms the top-ranked one on benign versus attack.

    Multiclass macro-F1 rewards the correct attack type, which no model may be able to predict on
    data from another source.
    """
    binary_f1 = {ref: binarize_metrics(metrics).macro_f1 for ref, metrics in ranked_metrics.items()}
    top_ref, best_ref = (
        next(iter(ranked_metrics), ""),
        max(binary_f1, key=binary_f1.__getitem__, default=""),
    )
    if not binary_f1 or binary_f1[best_ref] - binary_f1[top_ref] < MIN_MACRO_F1_MARGIN:
        return []
    return [
        f"{top_ref} ranks first at classifying attack types, but {best_ref} detects attacks "
        f"better: its benign-versus-attack macro-F1 is {binary_f1[best_ref]:.3f}, "
        f"compared with {binary_f1[top_ref]:.3f}."
    ]


def _name_datasets(datasets: Sequence[Input]) -> dict[str, Input]:
    """Return `datasets` by display name, without duplicates."""
    unique_datasets: dict[object, tuple[str, Input]] = {}
    for number, dataset in enumerate(datasets, 1):
        if isinstance(dataset, str | PathLike):
            unique_datasets[Path(dataset).resolve()] = str(dataset), dataset
        else:
            unique_datasets[id(dataset)] = f"<frame {number}>", dataset
    return dict(unique_datasets.values())


def _find_setting_differences(records: dict[str, TrainingRecord]) -> dict[str, dict[str, Any]]:
    settings_by_ref = {ref: record.flatten_settings() for ref, record in records.items()}
    differences = {}
    for name in dict.fromkeys(name for settings in settings_by_ref.values() for name in settings):
        values = {
            ref: settings[name] for ref, settings in settings_by_ref.items() if name in settings
        }
        if len(set(map(repr, values.values()))) > 1:
            differences[name] = values
    return differences
