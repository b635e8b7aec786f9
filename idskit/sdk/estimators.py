"""The base class for architectures that wrap a scikit-learn-style classifier."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from idskit.contracts.architecture import Architecture, FittedModel, Job, Stage
from idskit.contracts.errors import ModelError, format_name_list
from idskit.contracts.rows import Export, Rows
from idskit.sdk.graphs import convert

TRAINING_STAGE = "Training"


class Losses(NamedTuple):
    """The loss after each iteration, for estimators that train iteratively."""

    train: Sequence[float] = ()
    validation: Sequence[float] = ()


class EstimatorArchitecture(Architecture):
    """Implement `estimator`. Override `train` or `export` to replace the scikit-learn defaults."""

    library_names: ClassVar[tuple[str, ...]] = ("scikit-learn", "skl2onnx")

    @abstractmethod
    def estimator(self, seed: int) -> Any:
        """Return an unfitted classifier with `fit` and `predict_proba`."""

    def train(self, estimator: Any, job: Job) -> Losses:
        """Fit `estimator` in place on `job.train`, and return its losses, if any."""
        from sklearn.utils.validation import has_fit_parameter

        rows = job.train
        if np.all(rows.weight == 1):
            estimator.fit(rows.x, rows.y)
        elif has_fit_parameter(estimator, "sample_weight"):
            estimator.fit(rows.x, rows.y, sample_weight=rows.weight)
        else:
            raise ModelError(
                f"{type(estimator).__name__} cannot train on weighted rows. "
                "Remove the weighting step from the recipe or, if the rows were downsampled, "
                "increase sample.most_rows."
            )
        return Losses()

    def export(self, estimator: Any, rows: Rows) -> bytes:
        """Return the fitted estimator's `predict_proba` as a serialized ONNX graph."""
        return convert(estimator, len(rows.features))

    def build_export(self, estimator: Any, job: Job) -> Export:
        """Return the graph from `export`, with the `predict_proba` function that it must match."""

        def predict_probabilities(x: Any) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return estimator.predict_proba(x)

        return Export(self.export(estimator, job.train), predict_probabilities)

    def fit(self, job: Job) -> FittedModel:
        """Train and export the estimator. Raise `ModelError` if a class has no training rows."""
        rows = job.train
        class_counts = zip(rows.classes, rows.counts(), strict=True)
        if empty_classes := [name for name, count in class_counts if not count]:
            raise ModelError(
                f"No training rows remain for {format_name_list(empty_classes)}. "
                "Add more rows of these classes."
            )
        estimator = self.estimator(job.seed)
        job.progress(TRAINING_STAGE)
        start_time = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                losses = self.train(estimator, job)
        except ValueError as error:
            raise ModelError(
                f"{type(estimator).__name__} cannot be trained on these rows: {error} "
                "Try other settings or another recipe."
            ) from error
        stage = Stage(
            type(self).__name__,
            len(rows),
            time.perf_counter() - start_time,
            tuple(map(float, losses.train)),
            tuple(map(float, losses.validation)),
        )
        job.progress("Exporting")
        return FittedModel(
            self.build_export(estimator, job), (stage,), libraries=self.library_names
        )
