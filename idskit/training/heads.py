"""Fitting a detector's heads (the classifier and the novelty model) and its alert threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from idskit.contracts.architecture import FittedModel, Job
from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Matrix, Rows
from idskit.detector.detector import compute_attack_score, compute_novelty_score, compute_threshold
from idskit.detector.manifest import BenignTail, NoveltyScale
from idskit.training.novelty import fit_novelty_scale
from idskit.training.parity import load_verified_graph
from idskit.training.recipe import Recipe, RecipeHead
from idskit.training.threshold import (
    Scores,
    compute_benign_tail,
    find_capped_threshold,
    find_min_error_threshold,
)


@dataclass(frozen=True)
class FittedHeads:
    """The fitted models with their architecture names, and the manifest fields they determine."""

    models: list[tuple[str, FittedModel]]
    novelty: NoveltyScale | None
    threshold: float
    benign_tail: BenignTail
    attack_scores: list[float]


def fit_heads(
    recipe: Recipe, job: Job, false_alarm_rate: float | None, initial_weights: Mapping[str, bytes]
) -> FittedHeads:
    """Return the recipe's fitted heads and a threshold chosen on `job.validation`.

    The threshold meets `false_alarm_rate` or, if that is None, follows the recipe's rule.
    `initial_weights` are by recipe section, and empty without a warm start.
    """
    models: list[tuple[str, FittedModel]] = []
    is_benign = job.validation.y == 0

    def fit_head(section: str, head: RecipeHead, head_job: Job) -> Matrix:
        """Fit `head`, append it to `models`, and return its output on all validation rows."""
        job.progress("Training")
        head_job = replace(
            head_job,
            checkpoint_directory=job.checkpoint_directory and job.checkpoint_directory / section,
            initial_weights=initial_weights.get(section),
        )
        models.append((head.use, model := head.architecture.fit(head_job)))
        job.progress("Verifying the ONNX export")
        output = load_verified_graph(model.export, job.validation.x, head.use)(job.validation.x)
        if not np.isfinite(output).all():
            raise ModelError(f"{head.use} returns values that are not finite. Try another recipe.")
        return output

    scale = None
    scores = np.zeros(len(job.validation), np.float32)
    if recipe.model:
        scores = compute_attack_score(fit_head("model", recipe.model, job))
    if recipe.novelty:
        benign_job = replace(
            job,
            train=_select_benign_rows(job.train),
            validation=_select_benign_rows(job.validation),
        )
        anomaly_scores = fit_head("novelty", recipe.novelty, benign_job)[:, 0]
        benign_scores = scores[is_benign] if recipe.model else None
        scale = fit_novelty_scale(anomaly_scores[is_benign], benign_scores, recipe.novelty_fraction)
        scores = np.maximum(scores, compute_novelty_score(anomaly_scores, scale))

    # All benign rows have the same weight, so only statistics that include attacks use weights.
    tail, weights = compute_benign_tail(scores[is_benign], false_alarm_rate), job.validation.weight
    if false_alarm_rate is not None:
        threshold = compute_threshold(tail, false_alarm_rate)
    elif recipe.threshold.rule == "fewest-errors":
        threshold = find_min_error_threshold(scores, ~is_benign, weights)
    else:
        threshold = find_capped_threshold(scores, job.validation, job.train)
    attack_scores = _compute_percentiles(scores[~is_benign], weights[~is_benign])
    return FittedHeads(models, scale, threshold, tail, attack_scores)


def _compute_percentiles(scores: Scores, weights: Scores) -> list[float]:
    if not len(scores):
        return []
    levels = np.arange(0.5, 100)
    return list(map(float, np.percentile(scores, levels, method="inverted_cdf", weights=weights)))


def _select_benign_rows(rows: Rows) -> Rows:
    return replace(rows.take(rows.y == 0), classes=rows.classes[:1])
