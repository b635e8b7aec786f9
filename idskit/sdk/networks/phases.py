"""A training phase: its loss, its epochs, its learning-rate schedule and early stopping."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from idskit.contracts.architecture import Job
from idskit.contracts.errors import ModelError
from idskit.contracts.rows import Matrix, Rows
from idskit.sdk.networks.checkpoints import Arrays, Checkpoint, PhaseProgress
from idskit.sdk.networks.losses import ClassLoss
from idskit.sdk.networks.optimizers import Optimizer
from idskit.sdk.networks.runtime import DeviceContext, Model, Tensor, keras, suppress_stderr
from idskit.sdk.networks.trainer import BatchPredictor, Examples, Trainer, VariableValues

# An epoch repeats a small dataset up to this many steps. Otherwise the whole run would be a few
# dozen steps.
MIN_STEPS_PER_EPOCH = 64
TARGET_CALL_SECONDS = 0.25  # progress updates and Ctrl-C wait for one compiled call to return
MIN_PROBABILITY = 1e-30  # keeps a logarithm finite


@dataclass(frozen=True)
class Schedule:
    """A phase's epochs. `patience` and `plateau` count those since the lowest validation loss."""

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int = 0  # 0 disables early stopping
    plateau: int = 0  # the learning rate halves after this many epochs; 0 keeps it constant
    min_learning_rate: float = 1e-5

    def get_next_learning_rate(self, learning_rate: float, stale_epochs: int) -> float:
        """Return the next epoch's learning rate, after `stale_epochs` without improvement."""
        if self.plateau and stale_epochs and stale_epochs % self.plateau == 0:
            return max(learning_rate / 2, min(learning_rate, self.min_learning_rate))
        return learning_rate


@dataclass(frozen=True)
class Phase:
    """A model and its training objective. A network's phases run in order and may share layers."""

    name: str
    model: Model
    # The loss: squared error for "inputs", absolute error for "usual inputs", and `class_loss` on
    # logits for "classes". Logits of shape [rows, members, classes] are an ensemble's: each member
    # has a separate loss, and their probabilities are averaged.
    learns: Literal["inputs", "usual inputs", "classes"]
    schedule: Schedule
    # Frozen layers whose output is the input of `model`. They run once per row, not per epoch.
    frozen_encoder: Model | None = None
    # Whether TensorFlow uses XLA on a CPU too. XLA speeds up many small matrix products, and is
    # several times slower at dropout, convolutions and recurrent layers.
    use_xla: bool = False
    # `Network.build_network` sets these two from the network's settings.
    optimizer: Optimizer = Optimizer()
    class_loss: ClassLoss = ClassLoss()

    def compute_loss(self, examples: Examples, outputs: Tensor) -> Tensor:
        """Return the loss of each row of `examples`, from the model's `outputs`."""
        ops = keras.ops
        if self.learns == "inputs":
            return ops.mean(ops.square(outputs - examples.x), axis=-1)
        if self.learns == "usual inputs":
            return compute_absolute_error(examples.x, outputs)
        logits = expand_binary_logits(outputs)
        return examples.weight * self.class_loss.compute_row_losses(examples.labels, logits)


def compute_absolute_error(x: Tensor, outputs: Tensor) -> Tensor:
    """Return the mean absolute error of each row.

    As a loss it is minimized by the median, so rare rows keep a high reconstruction error.
    """
    return keras.ops.mean(keras.ops.abs(outputs - x), axis=-1)


def _is_ensemble(outputs: Tensor) -> bool:
    return len(outputs.shape) == 3


def expand_binary_logits(outputs: Tensor) -> Tensor:
    """Return one logit per class. A single logit z becomes [0, z]: its softmax is the sigmoid."""
    if outputs.shape[-1] > 1:
        return outputs
    return outputs * np.array([0, 1], np.float32)


def compute_probabilities(outputs: Tensor) -> Tensor:
    """Return class probabilities from logits, averaged over the members of an ensemble."""
    probabilities = keras.ops.softmax(expand_binary_logits(outputs))
    return keras.ops.mean(probabilities, axis=1) if _is_ensemble(probabilities) else probabilities


def _format_losses(progress: PhaseProgress) -> str:
    if not progress.train_losses:
        return ""
    return f"loss {progress.train_losses[-1]:.4g}, validation {progress.validation_losses[-1]:.4g}"


class PhaseRunner:
    """Trains one phase, from its start or from a checkpoint."""

    def __init__(self, phase: Phase, job: Job, device_context: DeviceContext) -> None:
        self._start_time = time.perf_counter()
        self._phase, self._job = phase, job
        self._progress_label = f"Training the {phase.name}"
        job.progress(self._progress_label, 0, phase.schedule.epochs)
        self._frozen_encoder = (
            BatchPredictor(phase.frozen_encoder, device_context) if phase.frozen_encoder else None
        )
        self._train_examples = Examples(
            *map(keras.ops.convert_to_tensor, self._build_examples(job.train))
        )
        self._validation_examples = self._build_examples(job.validation)
        self._trainer = Trainer(
            phase.model,
            phase.compute_loss,
            phase.use_xla or bool(device_context.gpu_name),
            phase.optimizer,
        )
        self._predictor = BatchPredictor(phase.model, device_context)
        self._rng = np.random.default_rng(job.seed)
        self._steps_per_call = 1
        # Compilers log on first use. An empty step range compiles the loop and updates no weight.
        with suppress_stderr():
            self._trainer.run_steps(self._train_examples, self._sample_batch_indices(), range(0), 0)

    def run_epochs(
        self, checkpoint: Checkpoint | None, save_checkpoint: Callable[[Checkpoint], None]
    ) -> Checkpoint:
        """Train until the last epoch or early stopping, and return the last checkpoint."""
        schedule = self._phase.schedule
        progress = PhaseProgress(schedule.learning_rate)
        best_values: Arrays = []
        if checkpoint:
            progress, best_values = checkpoint.progress, checkpoint.best_values
            self._trainer.restore_state(checkpoint.trainer_state)
            self._rng.bit_generator.state = progress.rng_state
            self._start_time -= progress.seconds
        train_losses, validation_losses = progress.train_losses, progress.validation_losses
        while True:
            epoch = len(train_losses)
            train_losses.append(
                self._run_epoch(epoch, progress.learning_rate, _format_losses(progress))
            )
            variable_values = self._trainer.get_variable_values()
            validation_losses.append(
                self._compute_validation_loss(variable_values)
                if len(self._job.validation)
                else train_losses[-1]
            )
            self._require_finite_loss(train_losses[-1] + validation_losses[-1])
            stale_epochs = epoch - int(np.argmin(validation_losses))
            if not stale_epochs:
                best_values = [np.asarray(value) for value in chain(*variable_values)]
            progress.is_finished = (
                epoch + 1 == schedule.epochs or 0 < stale_epochs == schedule.patience
            )
            progress.learning_rate = schedule.get_next_learning_rate(
                progress.learning_rate, stale_epochs
            )
            progress.rng_state = dict(self._rng.bit_generator.state)
            progress.seconds = time.perf_counter() - self._start_time
            trainer_state = [] if progress.is_finished else self._trainer.dump_state()
            save_checkpoint(checkpoint := Checkpoint(progress, trainer_state, best_values))
            if progress.is_finished:
                return checkpoint

    def _build_examples(self, rows: Rows) -> Examples:
        x: Matrix = self._frozen_encoder(rows.x) if self._frozen_encoder else rows.x
        return Examples(x, rows.y.astype(np.int32), rows.weight)

    def _sample_batch_indices(self) -> Tensor:
        """Return one epoch's row indices, as [steps, batch size].

        The last batch is filled from an additional permutation.
        """
        row_count = len(self._job.train)
        batch_size = min(self._phase.schedule.batch_size, row_count)
        step_count = max(math.ceil(row_count / batch_size), MIN_STEPS_PER_EPOCH)
        permutations = [
            self._rng.permutation(row_count)
            for _ in range(math.ceil(step_count * batch_size / row_count))
        ]
        indices = np.concatenate(permutations)[: step_count * batch_size]
        return keras.ops.convert_to_tensor(indices.astype(np.int32).reshape(step_count, batch_size))

    def _run_epoch(self, epoch: int, learning_rate: float, note: str) -> float:
        """Train for one epoch, and return its mean loss."""
        batch_indices = self._sample_batch_indices()
        step_count, completed_steps = batch_indices.shape[0], 0
        self._trainer.reset_loss()
        while completed_steps < step_count:
            start_time = time.perf_counter()
            step_range = range(
                completed_steps, min(completed_steps + self._steps_per_call, step_count)
            )
            loss_sum = self._trainer.run_steps(
                self._train_examples, batch_indices, step_range, learning_rate
            )
            self._require_finite_loss(loss_sum)
            steps_per_second = len(step_range) / (time.perf_counter() - start_time)
            self._steps_per_call = math.ceil(steps_per_second * TARGET_CALL_SECONDS)
            completed_steps = step_range.stop
            self._job.progress(
                self._progress_label,
                epoch + completed_steps / step_count,
                self._phase.schedule.epochs,
                note,
            )
        return float(loss_sum / step_count)

    def _compute_validation_loss(self, variable_values: VariableValues) -> float:
        outputs = keras.ops.convert_to_tensor(
            self._predictor(self._validation_examples.x, variable_values)
        )
        # The ensemble's loss keeps improving after its members begin to overfit.
        if _is_ensemble(outputs):
            outputs = keras.ops.log(compute_probabilities(outputs) + MIN_PROBABILITY)
        return float(
            np.asarray(
                self._phase.compute_loss(self._validation_examples, outputs), np.float64
            ).mean()
        )

    def _require_finite_loss(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise ModelError(
                f"The {self._phase.name}'s loss is not finite, so nothing was registered. Scale "
                "the features with the signed-log and min-max steps, or lower the learning rate."
            )
