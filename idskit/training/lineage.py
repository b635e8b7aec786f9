"""The rows that a model and its ancestors trained on: storing them, and finding them in a test."""

import numpy as np

from idskit.contracts.errors import format_name_list
from idskit.evaluation.audit import AuditFinding
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.training.dataset import Dataset
from idskit.training.evaluate import HoldoutSet
from idskit.training.fitting import FitResult, TrainingPlan, TransformedRows
from idskit.training.seen_rows import compute_row_hashes, count_seen_rows, select_smallest_hashes
from idskit.training.warm_start import Lineage, WarmStart, serialize_training_state

# Unrelated files share some rows, because flows such as DNS queries and probes repeat.
MAX_COINCIDENTAL_FRACTION = 0.05


def build_training_state(
    dataset: Dataset, plan: TrainingPlan, fitted: FitResult
) -> dict[str, bytes]:
    """Return what a warm start from `fitted` needs, or nothing if there can be none."""
    sections = [section for section in ("model", "novelty") if getattr(plan.recipe, section)]
    weights = {
        section: model.weights
        for section, model in zip(sections, fitted.models, strict=True)
        if model.weights
    }
    if not weights or plan.recipe.split.after:  # its split indices are not into the dataset
        return {}
    parent, split = plan.warm_start, fitted.split_indices
    kinds = parent.lineage.hashed_columns if parent else dict[str, str](dataset.schema.kinds)
    row_hashes = [
        compute_row_hashes(dataset.frame, kinds)[np.append(split.train, split.validation)]
    ]
    file_hashes = {stats.sha256 for stats in dataset.read_stats}
    if parent:
        row_hashes.append(parent.row_hashes)
        file_hashes.update(parent.lineage.file_hashes)
    lineage = Lineage(fitted.step_features, kinds, tuple(sorted(file_hashes)))
    return serialize_training_state(weights, lineage, select_smallest_hashes(*row_hashes))


def get_absent_class_notes(warm_start: WarmStart, dataset: Dataset) -> tuple[str, ...]:
    """Return a note if `dataset` lacks attack classes of a multiclass parent."""
    missing = sorted({*warm_start.manifest.classes[1:]} - {*dataset.frame[CLASS_COLUMN].unique()})
    if warm_start.manifest.task != "multiclass" or not missing:
        return ()
    return (
        f"No training row is {format_name_list(missing)}, so this model may detect them less often "
        f"than {warm_start.parent.model}. Add the parent's rows of those classes.",
    )


def find_parent_overlap(
    warm_start: WarmStart, holdout: HoldoutSet, dataset: Dataset
) -> tuple[tuple[str, ...], list[AuditFinding]]:
    """Return the leaks and the audit findings for test rows that the parent has seen."""
    assert not isinstance(holdout.rows, TransformedRows)
    kinds = warm_start.lineage.hashed_columns
    hashes = [
        compute_row_hashes(batch.frame, kinds) for _, batches in holdout.rows for batch in batches
    ]
    seen_count, checked_count = count_seen_rows(
        warm_start.row_hashes, np.concatenate([np.zeros(0, np.uint64), *hashes])
    )
    if not seen_count:
        return (), []
    text = (
        f"the parent {warm_start.parent.model} was trained on {seen_count:,} of "
        f"{checked_count:,} checked test rows"
    )
    test_files = [stats for stats, _ in holdout.rows if stats.sha256] or dataset.read_stats
    shares_file = any(stats.sha256 in warm_start.lineage.file_hashes for stats in test_files)
    if shares_file or seen_count > MAX_COINCIDENTAL_FRACTION * checked_count:
        return (text,), []
    return (), [AuditFinding("overlap", f"T{text[1:]}, or on rows with the same features.")]
