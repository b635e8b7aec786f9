"""An experiment's training runs, each stored as a bundle under a digest of what determines it."""

import hashlib
import json
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from idskit.contracts.errors import IdskitError, ModelError
from idskit.evaluation.metrics import Metrics
from idskit.evaluation.predictions import RowPredictions
from idskit.training.fitting import TrainingPlan
from idskit.training.record import OUTCOMES_KEY, TrainingRecord
from idskit.training.run import TrainingData, train_bundle
from idskit.workflows.experiment.datasets import MODEL_NAME
from idskit.workflows.experiment.plan import MetricName, Variant
from idskit.workflows.models.repository import StoredModel
from idskit.workflows.training.request import TrainRequest

RUNS_DIRECTORY = "runs"
PRETRAINING_STAGE = "autoencoder"  # the first phase of a `PretrainedNetwork`


@dataclass(frozen=True)
class PlannedRun:
    """One seed and fold of a variant."""

    variant: Variant
    plan: TrainingPlan

    def compute_digest(self, request: TrainRequest, data: TrainingData) -> str:
        """Return a digest of the data and settings. Paths and names in the plan are left out."""
        plan, dataset = self.plan, data.select_dataset(self.plan)
        key = (
            version("idskit"),
            [stats.sha256 for stats in dataset.read_stats],
            data.test_set and data.test_set.fingerprint,
            dataset.label_rules and dataset.label_rules.sha256,
            dataset.schema.model_dump(mode="json"),
            (request.options.timezone, request.options.date_order),
            plan.recipe.dump_settings(),
            (plan.task, plan.false_alarms, plan.seed, plan.test_on_validation),
        )
        return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class FinishedRun:
    """A run's stored results."""

    path: Path
    record: TrainingRecord
    metrics: Metrics
    predictions: RowPredictions
    bundle_bytes: int

    def get_metric(self, name: MetricName) -> float | None:
        """Return the metric `name`, or None if the run does not have it."""
        if name != "reconstruction_loss":
            value: float | None = getattr(self.metrics, name)
            return value
        # The stage keeps the weights of the epoch with the lowest validation loss.
        stages = (stage for stage in self.record.history if stage.name == PRETRAINING_STAGE)
        return min((loss for stage in stages for loss in stage.validation_loss), default=None)


def read_finished_run(path: Path) -> FinishedRun | None:
    """Return the run in the bundle at `path`, or None if it is missing or corrupt."""
    try:
        model = StoredModel.from_file(path)
        record = model.read_record()
    except ModelError:
        return None
    predictions = RowPredictions.from_json(model.bundle.record[OUTCOMES_KEY])
    if record.metrics is None:
        return None
    return FinishedRun(path, record, record.metrics, predictions, len(model.bundle_bytes))


def execute_run(data: TrainingData, plan: TrainingPlan) -> bytes | str:
    """Return the serialized bundle, or an error message, so that other runs can continue."""
    try:
        bundle = train_bundle(data, plan)
    except IdskitError as error:
        return str(error)
    except Exception as error:  # from a plugin or a library, or MemoryError
        return f"{type(error).__name__}: {error}"
    if not bundle.record["metrics"]:
        return "The test rows have no labels, so there are no metrics to compare."
    return replace(bundle, name=MODEL_NAME).to_bytes()
