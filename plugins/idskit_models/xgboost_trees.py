"""XGBoost, with its library's default settings."""

import json
import sys
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from idskit.sdk import ModelError
from idskit.sdk.estimators import EstimatorArchitecture, Losses
from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.models import Job, Rows
from idskit_models.boosted_graph import TreeNode, add_tree_ensemble, finish_with_softmax
from idskit_models.row_weights import get_sample_weights

if TYPE_CHECKING:
    from xgboost.sklearn import XGBClassifier

DISTRIBUTION_NAME = "xgboost" if sys.platform == "darwin" else "xgboost-cpu"  # as in pyproject.toml


class XGBoost(EstimatorArchitecture):
    """Gradient-boosted trees that grow level by level."""

    library_names: ClassVar[tuple[str, ...]] = (DISTRIBUTION_NAME,)

    rounds: int = Field(100, ge=1)
    learning_rate: float = Field(0.3, gt=0, le=1)
    depth: int = Field(6, ge=1, le=30)
    min_leaf_weight: float = Field(1, ge=0)  # the sum of the Hessians in a leaf
    l2: float = Field(1, ge=0)
    row_share: float = Field(1, gt=0, le=1)
    column_share: float = Field(1, gt=0, le=1)
    patience: int = Field(0, ge=0)  # rounds without a lower validation loss; 0 never stops early

    def estimator(self, seed: int) -> "XGBClassifier":
        """Return an untrained classifier."""
        from xgboost.sklearn import XGBClassifier

        return XGBClassifier(
            n_estimators=self.rounds,
            learning_rate=self.learning_rate,
            max_depth=self.depth,
            min_child_weight=self.min_leaf_weight,
            reg_lambda=self.l2,
            subsample=self.row_share,
            colsample_bytree=self.column_share,
            random_state=seed,
        )

    def train(self, estimator: "XGBClassifier", job: Job) -> Losses:
        """Train `estimator` in place, and return its loss for each round."""
        row_sets = [job.train, *[job.validation] * bool(len(job.validation))]
        if self.patience and len(job.validation):
            estimator.set_params(early_stopping_rounds=self.patience)
        estimator.fit(
            job.train.x,
            job.train.y,
            sample_weight=get_sample_weights(job.train),
            eval_set=[(rows.x, rows.y) for rows in row_sets],
            sample_weight_eval_set=[rows.weight for rows in row_sets],
            verbose=False,
        )
        if not estimator.get_booster().get_score():
            raise ModelError(
                "XGBoost found no column that separates the classes. "
                "Check the labels, or train on more rows."
            )
        return Losses(*(next(iter(loss.values())) for loss in estimator.evals_result().values()))

    def export(self, estimator: "XGBClassifier", rows: Rows) -> bytes:
        """Return the trained `estimator` as a serialized ONNX graph."""
        booster = estimator.get_booster()
        booster = booster[: getattr(booster, "best_iteration", self.rounds - 1) + 1]
        model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        trees = list(map(_convert_tree, model["trees"]))
        margin_count = len(trees) // booster.num_boosted_rounds()
        # The stored intercept's scale depends on the objective, so it is measured on one row.
        row = rows.x[:1]
        intercepts = np.ravel(booster.inplace_predict(row, predict_type="margin")) - np.ravel(
            booster.inplace_predict(
                row, predict_type="margin", base_margin=np.zeros((1, margin_count))
            )
        )
        graph = GraphBuilder(len(rows.features))
        margins = [
            add_tree_ensemble(
                graph, trees[index::margin_count], graph.input, intercept, "BRANCH_LT"
            )
            for index, intercept in enumerate(intercepts)
        ]
        return finish_with_softmax(graph, margins)


def _convert_tree(tree: dict[str, Any], index: int = 0) -> TreeNode:
    """Return the node at `index` of a tree in XGBoost's JSON format, with its descendants."""
    value = tree["split_conditions"][index]
    if tree["left_children"][index] < 0:
        return {"leaf_value": value}
    return {
        "split_feature": tree["split_indices"][index],
        "threshold": value,
        "left_child": _convert_tree(tree, tree["left_children"][index]),
        "right_child": _convert_tree(tree, tree["right_children"][index]),
    }
