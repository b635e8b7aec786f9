"""Early exit for a binary model: clearly benign flows are scored by its first trees only."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.models import Export, Job, Matrix
from idskit_models.boosted_graph import add_tree_ensemble, finish_with_softmax, get_tree_roots
from idskit_models.conditional_graph import ConditionalBranch, Float64Array, blend_outputs

if TYPE_CHECKING:
    from lightgbm import Booster

CANDIDATE_TREE_COUNTS = (5, 10)  # if more are needed, the later trees matter at low thresholds
MIN_EXIT_FRACTION = 0.8  # of benign validation rows; fewer would not offset the branch's cost
MIN_BENIGN_ROWS = 1000  # validation rows required to verify a rule
MAX_EXIT_SCORE = 0.01  # a validation row that the full model scores higher must not exit early
BLEND_MARGIN_OFFSETS = 0.2, 0.1  # logits below the lowest margin that must not exit early


@dataclass(frozen=True)
class EarlyExitRule:
    """A row exits if the margin of the first `tree_count` trees is at most `low_margin`."""

    tree_count: int
    low_margin: float  # from here to `high_margin`, the other trees' weight rises from 0 to 1
    high_margin: float
    median_remaining_margin: float  # the other trees' median contribution, over the rows that exit


def build_early_exit_export(booster: "Booster", job: Job) -> Export | None:
    """Return an export with an early exit.

    Return None unless a few trees let most benign rows exit, and no training or validation attack.
    """
    from scipy.special import expit

    if not (rule := _find_early_exit_rule(booster, job)):
        return None

    def predict_native(x: Matrix) -> Float64Array:
        partial_margins, full_margins = (
            _predict_margins(booster, x, rule.tree_count),
            _predict_margins(booster, x),
        )
        margins = blend_outputs(
            partial_margins,
            rule.low_margin,
            rule.high_margin,
            partial_margins + rule.median_remaining_margin,
            full_margins,
        )
        return np.column_stack([expit(-margins), expit(margins)])

    trees, graph = get_tree_roots(booster.dump_model()), GraphBuilder(len(job.train.features))
    early_margin = add_tree_ensemble(
        graph, trees[: rule.tree_count], graph.input, rule.median_remaining_margin
    )
    branch = ConditionalBranch(
        graph,
        early_margin,
        rule.low_margin + rule.median_remaining_margin,
        rule.high_margin + rule.median_remaining_margin,
    )
    remaining_margin = add_tree_ensemble(
        graph,
        trees[rule.tree_count :],
        branch.gather_active_rows(graph.input),
        -rule.median_remaining_margin,
    )
    full_margin = graph.op("Add", branch.gather_active_rows(early_margin), remaining_margin)
    return Export(
        finish_with_softmax(graph, [branch.blend_outputs(early_margin, full_margin)]),
        predict_native,
    )


def _find_early_exit_rule(booster: "Booster", job: Job) -> EarlyExitRule | None:
    validation = job.validation
    is_benign = validation.y == 0
    if is_benign.sum() < MIN_BENIGN_ROWS:
        return None
    full_margins = _predict_margins(booster, validation.x)
    must_not_exit = ~is_benign | (full_margins > np.log(MAX_EXIT_SCORE / (1 - MAX_EXIT_SCORE)))
    for tree_count in CANDIDATE_TREE_COUNTS:
        if 2 * tree_count > (booster.best_iteration or booster.current_iteration()):
            break
        partial_margins = _predict_margins(booster, validation.x, tree_count)
        min_margin = partial_margins[must_not_exit].min(initial=np.inf)
        # Training attacks are numerous, so score them only if the validation rows pass.
        if (partial_margins[is_benign] < min_margin).mean() < MIN_EXIT_FRACTION:
            continue
        min_margin = min(
            min_margin, _predict_margins(booster, job.train.x[job.train.y > 0], tree_count).min()
        )
        low, high = (float(min_margin - offset) for offset in BLEND_MARGIN_OFFSETS)
        if (exits_early := partial_margins <= low)[is_benign].mean() >= MIN_EXIT_FRACTION:
            return EarlyExitRule(
                tree_count,
                low,
                high,
                float(np.median((full_margins - partial_margins)[exits_early])),
            )
    return None


def _predict_margins(booster: "Booster", x: Matrix, tree_count: int | None = None) -> Float64Array:
    """Return the margins (logits) of the first `tree_count` trees, or of all if it is None."""
    return np.asarray(booster.predict(x, raw_score=True, num_iteration=tree_count))
