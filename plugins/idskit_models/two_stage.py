"""A binary stage that detects attacks, and an attack classifier that runs only above a score."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.models import Export, Matrix, Rows
from idskit_models.conditional_graph import ConditionalBranch, blend_outputs

BYPASS_BENIGN_QUANTILE = 0.9  # the fraction of benign rows that may bypass the attack classifier
BYPASS_THRESHOLD_BOUNDS = 1e-12, 0.01  # bounds on the score up to which a row bypasses it
MAX_QUANTILE_ROWS = 20_000  # the sample size for estimating that score


def binarize_labels(rows: Rows) -> Rows:
    """Return `rows` with all attack types merged into one class."""
    return replace(rows, y=np.minimum(rows.y, 1), classes=(rows.classes[0], "attack"))


def select_attack_rows(rows: Rows) -> Rows:
    """Return the attack rows, with the attack types numbered from 0."""
    attacks = rows.take(rows.y > 0)
    return replace(attacks, y=attacks.y - 1, classes=rows.classes[1:])


def build_two_stage_export(binary_stage: Export, attack_classifier: Export, rows: Rows) -> Export:
    """Return an export that computes P(type) = P(attack) P(type | attack).

    The scores of the benign `rows` set a bypass threshold. Up to it, all attack types are equally
    likely and `attack_classifier` does not run.
    """
    type_count = len(rows.classes) - 1
    benign_indices = np.flatnonzero(rows.y == 0)
    benign_scores = binary_stage.native(
        rows.x[benign_indices[:: -(-len(benign_indices) // MAX_QUANTILE_ROWS)]]
    )[:, 1]
    bypass_threshold = np.quantile(benign_scores, BYPASS_BENIGN_QUANTILE, method="lower").clip(
        *BYPASS_THRESHOLD_BOUNDS
    )
    # Many flows may score exactly the threshold. The 0.1% margin keeps rounding from sending them
    # all to the attack classifier.
    low, high = float(bypass_threshold) * 1.001, float(bypass_threshold) * 2
    uniform = np.full((1, type_count), 1 / type_count, np.float32)

    def predict_native(x: Matrix) -> NDArray[np.float64]:
        benign, attack = np.hsplit(binary_stage.native(x), 2)
        return np.hstack(
            [
                benign,
                blend_outputs(
                    attack, low, high, attack * uniform, attack * attack_classifier.native(x)
                ),
            ]
        )

    graph = GraphBuilder(len(rows.features))
    binary_output = graph.embed(binary_stage.graph, graph.input)
    benign, attack = graph.select(binary_output, [0]), graph.select(binary_output, [1])
    branch = ConditionalBranch(graph, attack, low, high)
    conditional_probabilities = graph.embed(
        attack_classifier.graph, branch.gather_active_rows(graph.input)
    )
    joint_probabilities = graph.op(
        "Mul", conditional_probabilities, branch.gather_active_rows(attack)
    )
    type_probabilities = branch.blend_outputs(
        graph.op("MatMul", attack, uniform), joint_probabilities
    )
    return Export(
        graph.finish(graph.join([benign, type_probabilities]), type_count + 1), predict_native
    )
