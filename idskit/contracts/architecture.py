"""The architecture contract. An architecture's pydantic fields are its settings."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.contracts.rows import Export, Rows
from idskit.contracts.settings import Settings

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class Job:
    """The inputs of `Architecture.fit`. Samplers are never applied to `validation`."""

    train: Rows
    validation: Rows
    seed: int = 0
    device: Device = "auto"
    progress: ProgressCallback = ignore_progress
    # For checkpoints; it may not exist yet. Its files are from an interrupted run of this job.
    checkpoint_directory: Path | None = None
    initial_weights: bytes | None = None  # for a warm start: an earlier `FittedModel.weights`


@dataclass(frozen=True)
class Stage:
    """The history of one training stage, with one loss per epoch or boosting round."""

    name: str
    rows: int
    seconds: float
    loss: tuple[float, ...] = ()
    validation_loss: tuple[float, ...] = ()


@dataclass(frozen=True)
class View:
    """A numeric table for the model card, such as attention weights per class."""

    title: str
    columns: tuple[str, ...]
    rows: dict[str, tuple[float, ...]]


@dataclass(frozen=True)
class FittedModel:
    """The result of `Architecture.fit`."""

    export: Export  # one probability per class in `Rows.classes`, or a `Novelty`'s anomaly score
    history: tuple[Stage, ...]
    device: str = "cpu"  # a description of the training device
    libraries: tuple[str, ...] = ()  # distributions whose versions are stored in the record
    views: tuple[View, ...] = ()
    weights: bytes | None = None  # stored in the bundle; None if a warm start is unsupported
    notes: tuple[str, ...] = ()  # for the training record


class Architecture(Settings):
    """The base class of trainable models. All subclasses except `Novelty` are classifiers."""

    # The settings that a warm start may change, because the weights stay valid.
    training_setting_names: ClassVar[frozenset[str]] = frozenset()

    def prepare(self, device: Device) -> None:
        """Select `device` before any data is read. Raise `SettingError` if it is unavailable."""
        if device == "gpu":
            raise SettingError(
                f"{type(self).__name__} trains on the CPU only. "
                "Use --device auto, or a recipe with a neural network."
            )

    @abstractmethod
    def fit(self, job: Job) -> FittedModel:
        """Train on `job.train`, and return the exported model with its training history."""


class Novelty(Architecture):
    """An anomaly detector. Its `Job` contains only benign rows.

    Its export outputs one non-negative anomaly score per row, higher for more anomalous rows.
    idskit calibrates it against the anomaly scores of the benign validation rows.
    """
