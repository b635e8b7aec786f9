"""The checkpoints of `train`: one directory per run, named by a digest of its data and settings."""

import hashlib
import json
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from idskit.contracts.errors import IdskitError, ModelError
from idskit.contracts.loader import ReadOptions
from idskit.detector.bundle import Bundle
from idskit.training.fitting import TrainingPlan
from idskit.training.run import TrainingData
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.models.repository import ModelRepository, StoredModel

CHECKPOINTS_DIRECTORY = "checkpoints"
FINISHED_BUNDLE_NAME = "finished.idskit"
DIGEST_LENGTH = 24
MAX_CHECKPOINT_AGE = timedelta(days=30)
NO_CHECKPOINT_NOTE = "No checkpoint matches these files and settings, so training starts over."
DISCARDED_CHECKPOINT_NOTE = (
    "An interrupted run's checkpoint was discarded, as --resume was not set."
)
FINISHED_RUN_NOTE = "An interrupted command had finished this model, so it was not trained again."


class RunCheckpoints:
    """The checkpoint directories of one command's runs, beside the registry."""

    def __init__(
        self,
        repository: ModelRepository,
        plans: Sequence[TrainingPlan],
        data: TrainingData,
        options: ReadOptions,
    ) -> None:
        self._root = repository.path.absolute().with_name(CHECKPOINTS_DIRECTORY)
        self._directories = [self._root / _compute_digest(plan, data, options) for plan in plans]
        self.plans = [
            replace(plan, checkpoint_directory=directory)
            for plan, directory in zip(plans, self._directories, strict=True)
        ]

    def prepare_directories(self, resume: bool) -> tuple[str, ...]:
        """Remove these runs' checkpoints unless `resume` is set, and return notes for the user."""
        has_checkpoint = any(
            path.is_file() for directory in self._directories for path in directory.rglob("[!.]*")
        )
        if resume:
            return () if has_checkpoint else (NO_CHECKPOINT_NOTE,)
        self._remove_directories(self._directories)
        return (DISCARDED_CHECKPOINT_NOTE,) if has_checkpoint else ()

    def read_finished_bundle(self, index: int) -> Bundle | None:
        """Return the bundle that was stored for `plans[index]`, unless it is missing or corrupt."""
        try:
            model = StoredModel.from_file(self._directories[index] / FINISHED_BUNDLE_NAME)
            notes = [*model.read_record().notes, FINISHED_RUN_NOTE]
        except ModelError:
            return None
        # The digest has no names, so this command's may differ.
        plan = self.plans[index]
        updates = {"recipe": plan.recipe.name, "command": list(plan.command), "notes": notes}
        return replace(model.bundle, record=model.bundle.record | updates)

    def write_finished_bundle(self, index: int, bundle: Bundle) -> None:
        """Store the result of `plans[index]`. After a failure, --resume would train it again."""
        with suppress(OSError, IdskitError):
            self._directories[index].mkdir(parents=True, exist_ok=True)
            with open_atomic_file(self._directories[index] / FINISHED_BUNDLE_NAME) as file:
                file.write(bundle.to_bytes())

    def remove_checkpoints(self) -> None:
        """Remove these runs' checkpoints, and any others that are over `MAX_CHECKPOINT_AGE` old."""
        self._remove_directories(self._directories)
        cutoff_time = time.time() - MAX_CHECKPOINT_AGE.total_seconds()
        with suppress(OSError):  # the root is missing or not empty, or another command is using it
            self._remove_directories(
                [
                    directory
                    for directory in self._root.glob("[0-9a-f]" * DIGEST_LENGTH)
                    if all(path.stat().st_mtime < cutoff_time for path in directory.glob("**"))
                ]
            )
            self._root.rmdir()

    @staticmethod
    def _remove_directories(directories: Sequence[Path]) -> None:
        for directory in directories:
            shutil.rmtree(directory, ignore_errors=True)


def _compute_digest(plan: TrainingPlan, data: TrainingData, options: ReadOptions) -> str:
    dataset = data.select_dataset(plan)
    key = (
        version("idskit"),
        [stats.sha256 for stats in dataset.read_stats],
        data.test_set and data.test_set.fingerprint,
        dataset.schema.model_dump(mode="json"),
        (options.label, options.benign, options.timezone, options.date_order),
        (dataset.label_rules and dataset.label_rules.sha256, data.time_range),
        plan.recipe.dump_settings(),
        (plan.task, plan.false_alarms, plan.seed),
        plan.warm_start and plan.warm_start.parent.sha256,
    )
    return hashlib.sha256(json.dumps(key, default=repr).encode()).hexdigest()[:DIGEST_LENGTH]
