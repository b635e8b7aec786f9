"""Gradient-boosted trees."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from idskit.sdk import ModelError
from idskit.sdk.estimators import TRAINING_STAGE, EstimatorArchitecture, Losses
from idskit.sdk.models import Export, FittedModel, Job, Rows
from idskit_models.boosted_graph import build_probability_graph
from idskit_models.early_exit import build_early_exit_export
from idskit_models.row_weights import (
    balance_attack_weights,
    get_sample_weights,
    merge_repeated_rows,
)
from idskit_models.two_stage import binarize_labels, build_two_stage_export, select_attack_rows

if TYPE_CHECKING:
    from lightgbm import LGBMClassifier

MIN_ROWS_FOR_THREADS = 20_000  # with fewer rows, synchronization dominates
MAX_TRAINING_LOSS_ROWS = 50_000  # the training loss is measured on a sample of this size
BINARY_STAGE_SETTINGS = {
    "rounds",
    "bins",
    "patience",
    "column_share",
    "balance",
    "gate",
    "screen",
}


class LightGBM(EstimatorArchitecture):
    """Gradient-boosted trees.

    Category codes are split like numbers, so an unseen value is grouped with the rarest ones.
    """

    library_names: ClassVar[tuple[str, ...]] = ("lightgbm",)
    must_split: ClassVar[bool] = True

    rounds: int = Field(100, ge=1)
    learning_rate: float = Field(0.3, gt=0, le=1)  # large, because scoring time grows with rounds
    leaves: int = Field(31, ge=2, le=4096)
    depth: int = Field(0, ge=0)  # 0 for no limit
    min_leaf_rows: int = Field(20, ge=1)
    min_gain: float = Field(0.1, ge=0)
    # A rare class has a Hessian near 0, so without `l2` and `max_step` its leaf values diverge.
    l2: float = Field(1, ge=0)
    max_step: float = Field(3, ge=0)  # maximum leaf value before the learning rate; 0 for no limit
    patience: int = Field(5, ge=0)  # rounds without a lower validation loss; 0 never stops early
    column_share: float = Field(1, gt=0, le=1)  # fraction of the columns that each tree may use
    # A lower bound for `column_share`. With fewer, the informative column is seldom sampled.
    min_columns: int = Field(8, ge=1)
    balance: float = Field(0, ge=0, le=1)  # 1 gives every attack type the same total weight
    # Below 1, identical rows are merged, and weigh their number of copies to this power.
    repeat_power: float = Field(1, ge=0, le=1)
    bins: int = Field(255, ge=2, le=65_535)  # candidate thresholds per column
    gate: bool = False  # a binary stage detects attacks, and an attack classifier predicts the type
    screen: bool = False  # early exit: clearly benign flows are scored by the first trees only
    # The attack classifier's rounds. Validation rows have too few attacks for early stopping, which
    # would often keep one round.
    naming_rounds: int = Field(12, ge=1)
    naming_balance: float | None = Field(None, ge=0, le=1)  # by default, `balance`
    naming_bins: int = Field(255, ge=2, le=65_535)

    def fit(self, job: Job) -> FittedModel:
        """Return one model or, if `gate` is set and the task is multiclass, a two-stage model."""
        if self.repeat_power < 1:
            job = replace(job, train=merge_repeated_rows(job.train, self.repeat_power))
        if len(job.train.classes) == 2:
            return super().fit(job)
        train, validation = balance_attack_weights(job.train, self.balance), job.validation
        if not self.gate:
            return super().fit(replace(job, train=train))
        binary_stage = super().fit(
            replace(job, train=binarize_labels(train), validation=binarize_labels(validation))
        )
        if self.naming_balance is not None:
            train = balance_attack_weights(job.train, self.naming_balance)
        attack_job = replace(
            job, train=select_attack_rows(train), validation=select_attack_rows(validation)
        )
        shared_settings = self.model_dump(exclude=BINARY_STAGE_SETTINGS)
        attack_classifier = _AttackClassifier(
            rounds=self.naming_rounds, patience=0, bins=self.naming_bins, **shared_settings
        ).fit(attack_job)
        export = build_two_stage_export(
            binary_stage.export,
            attack_classifier.export,
            validation if 0 in validation.y else train,
        )
        history = (
            replace(binary_stage.history[0], name="Gate"),
            replace(attack_classifier.history[0], name="Namer"),
        )
        return replace(binary_stage, export=export, history=history)

    def estimator(self, seed: int) -> "LGBMClassifier":
        """Return an untrained, deterministic classifier."""
        from lightgbm import LGBMClassifier

        return LGBMClassifier(
            n_estimators=self.rounds,
            learning_rate=self.learning_rate,
            num_leaves=self.leaves,
            max_delta_step=self.max_step,
            max_bin=self.bins,
            max_depth=self.depth,
            reg_lambda=self.l2,
            min_split_gain=self.min_gain,
            random_state=seed,
            deterministic=True,
            force_col_wise=True,  # the default is chosen by timing, which is nondeterministic
            use_missing=False,  # rows are finite, so every split is a plain comparison
            verbose=-1,
        )

    def train(self, estimator: "LGBMClassifier", job: Job) -> Losses:
        """Train `estimator` in place, and return its loss for each round."""

        def report_progress(callback_env: Any) -> None:
            loss = callback_env.evaluation_result_list[-1][2]
            job.progress(
                TRAINING_STAGE, callback_env.iteration + 1, self.rounds, f"loss {loss:.4f}"
            )

        train = job.train
        evaluation_sets = [
            train.take(np.arange(0, len(train), -(-len(train) // MAX_TRAINING_LOSS_ROWS)))
        ]
        evaluation_sets += [job.validation] * bool(len(job.validation))
        callbacks: list[Callable[[Any], None]] = [report_progress]
        if self.patience and len(job.validation):
            callbacks.append(_build_early_stopping_callback(self.patience))
        # Trees must split a small dataset too, or every flow would get the same score.
        estimator.set_params(min_child_samples=min(self.min_leaf_rows, len(train) // 20 + 1))
        min_column_fraction = min(1, self.min_columns / len(train.features))
        estimator.set_params(colsample_bytree=max(self.column_share, min_column_fraction))
        if self.repeat_power < 1:  # one row may stand for a whole flood, and need its own bin
            estimator.set_params(min_data_in_bin=1, feature_pre_filter=False)
        if len(train) < MIN_ROWS_FOR_THREADS:
            estimator.set_params(n_jobs=1)
        elif "OMP_NUM_THREADS" in os.environ:  # as on a Dask worker; the default uses every core
            estimator.set_params(n_jobs=0)
        estimator.fit(
            train.x,
            train.y,
            sample_weight=get_sample_weights(train),
            eval_X=tuple(rows.x for rows in evaluation_sets),
            eval_y=tuple(rows.y for rows in evaluation_sets),
            eval_sample_weight=list(map(get_sample_weights, evaluation_sets)),
            callbacks=callbacks,
        )
        if self.must_split and not estimator.feature_importances_.any():
            raise ModelError(
                "LightGBM found no column that separates the classes. "
                "Check the labels, or train on more rows."
            )
        return Losses(*(next(iter(loss.values())) for loss in estimator.evals_result_.values()))

    def export(self, estimator: "LGBMClassifier", rows: Rows) -> bytes:
        """Return the trained `estimator` as a serialized ONNX graph."""
        return build_probability_graph(estimator.booster_.dump_model(), len(rows.features))

    def build_export(self, estimator: "LGBMClassifier", job: Job) -> Export:
        """Return the export, with an early exit if `screen` is set and the data supports one."""
        can_exit_early = self.screen and len(job.train.classes) == 2
        return (
            can_exit_early and build_early_exit_export(estimator.booster_, job)
        ) or super().build_export(estimator, job)


class _AttackClassifier(LightGBM):
    """Indistinguishable attack types are not an error: the most frequent one is predicted."""

    must_split: ClassVar[bool] = False


def _build_early_stopping_callback(patience: int) -> Callable[[Any], None]:
    """Return LightGBM's early stopping callback, restricted to the last evaluation set.

    Otherwise it would treat the sample of training rows as a second validation set.
    """
    from lightgbm import early_stopping

    builtin_callback = early_stopping(patience, verbose=False)

    def check_early_stopping(callback_env: Any) -> None:
        builtin_callback(
            replace(callback_env, evaluation_result_list=callback_env.evaluation_result_list[-1:])
        )

    vars(check_early_stopping)["order"] = builtin_callback.order  # after the losses are recorded
    return check_early_stopping
