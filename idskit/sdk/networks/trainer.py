"""A training loop that runs many steps per compiled call, on rows that stay on the device.

These networks are so small that Keras' `fit` spends most of a step fetching its batch and
dispatching operations. Here the whole loop, batching included, is one compiled function.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from idskit.contracts.rows import Matrix
from idskit.sdk.networks.checkpoints import Arrays
from idskit.sdk.networks.optimizers import Optimizer, OptimizerState
from idskit.sdk.networks.runtime import DeviceContext, Model, Tensor, get_backend, keras

INFERENCE_BATCH_SIZE = 512


class Examples(NamedTuple):
    """Input rows with their labels and sample weights."""

    x: Tensor
    labels: Tensor
    weight: Tensor


LossFunction = Callable[[Examples, Tensor], Tensor]  # (examples, outputs) to a loss per row
VariableValues = tuple[list[Tensor], list[Tensor]]  # (trainable, non-trainable)


class TrainerState(NamedTuple):
    """The tensors that each training step updates."""

    weights: Tensor  # one flat vector, so that an update is a dozen operations, not hundreds
    non_trainable_values: list[Tensor]  # batch normalization statistics and dropout seeds
    first_moment: Tensor  # this and the next two are as in `OptimizerState`
    second_moment: Tensor
    step_count: Tensor
    loss_sum: Tensor  # summed over steps


def _read_variable_values(variables: list[Any]) -> list[Tensor]:
    return [keras.ops.convert_to_tensor(variable.numpy()) for variable in variables]


def assign_variable_values(model: Model, values: Arrays) -> None:
    """Write `values` to the trainable variables of `model`, then to the non-trainable ones."""
    variables = model.trainable_variables + model.non_trainable_variables
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value.astype(variable.dtype))  # the backends' seeds differ in type


class Trainer:
    """Trains a copy of the weights of `model`, whose variables do not change."""

    def __init__(
        self,
        model: Model,
        loss_function: LossFunction,
        use_xla: bool,
        optimizer: Optimizer = Optimizer(),
    ) -> None:
        self._model, self._loss_function, self._update_rule = model, loss_function, optimizer
        self._compiled_function = get_backend().compile_function(self._apply_steps, use_xla)
        flat_weights = np.concatenate(
            [variable.numpy().ravel() for variable in model.trainable_variables]
        )
        weights, zeros, zero = map(
            keras.ops.convert_to_tensor, (flat_weights, np.zeros_like(flat_weights), np.float32(0))
        )
        non_trainable_values = _read_variable_values(model.non_trainable_variables)
        self.state = TrainerState(weights, non_trainable_values, zeros, zeros, zero, zero)

    def run_steps(
        self, examples: Examples, batch_indices: Tensor, step_range: range, learning_rate: float
    ) -> float:
        """Run one step on each batch of row indices in `batch_indices[step_range]`.

        Return the sum of the steps' losses since `reset_loss`.
        """
        scalars = (np.int32(step_range.start), np.int32(step_range.stop), np.float32(learning_rate))
        self.state = self._compiled_function(
            self.state, examples, batch_indices, *map(keras.ops.convert_to_tensor, scalars)
        )
        return float(self.state.loss_sum)

    def reset_loss(self) -> None:
        """Set the loss sum to 0."""
        self.state = self.state._replace(loss_sum=keras.ops.convert_to_tensor(np.float32(0)))

    def get_variable_values(self) -> VariableValues:
        """Return the current values of the trainable and non-trainable variables."""
        return self._unflatten_weights(self.state.weights), self.state.non_trainable_values

    def dump_state(self) -> Arrays:
        """Return `state` as NumPy arrays."""
        return [np.asarray(tensor) for tensor in keras.tree.flatten(self.state)]

    def restore_state(self, arrays: Arrays) -> None:
        """Set `state` to a result of `dump_state`, which may be from the other backend."""
        tensors = [
            keras.ops.convert_to_tensor(array.astype(current.dtype))
            for array, current in zip(arrays, self.dump_state(), strict=True)
        ]
        self.state = keras.tree.pack_sequence_as(self.state, tensors)

    def _unflatten_weights(self, weights: Tensor) -> list[Tensor]:
        shapes = [tuple(variable.shape) for variable in self._model.trainable_variables]
        end_offsets = list(accumulate(map(math.prod, shapes)))
        return list(map(keras.ops.reshape, keras.ops.split(weights, end_offsets[:-1]), shapes))

    def _apply_steps(
        self,
        state: TrainerState,
        examples: Examples,
        batch_indices: Tensor,
        start: Tensor,
        stop: Tensor,
        learning_rate: Tensor,
    ) -> TrainerState:
        def run_step(step_index: Tensor, state: TrainerState) -> TrainerState:
            batch = Examples(
                *(keras.ops.take(tensor, batch_indices[step_index], axis=0) for tensor in examples)
            )
            return self._apply_step(state, batch, learning_rate)

        return TrainerState(*keras.ops.fori_loop(start, stop, run_step, state))

    def _compute_gradients(
        self, state: TrainerState, weights: list[Tensor], batch: Examples
    ) -> tuple[TrainerState, list[Tensor]]:
        """Return `state` after the forward pass on `batch`, and the gradients of `weights`."""

        def compute_batch_loss(weights: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            outputs, non_trainable_values, regularization_losses = self._model.stateless_call(
                weights, state.non_trainable_values, batch.x, training=True, return_losses=True
            )
            loss = keras.ops.mean(self._loss_function(batch, outputs))
            return loss + sum(regularization_losses), non_trainable_values

        (loss, values), gradients = get_backend().compute_gradients(compute_batch_loss, weights)
        values = [keras.ops.convert_to_tensor(value) for value in values]
        state = state._replace(non_trainable_values=values, loss_sum=state.loss_sum + loss)
        return state, [keras.ops.convert_to_tensor(tensor, sparse=False) for tensor in gradients]

    def _apply_step(
        self, state: TrainerState, batch: Examples, learning_rate: Tensor
    ) -> TrainerState:
        ops, weights = keras.ops, self._unflatten_weights(state.weights)
        state, gradients = self._compute_gradients(state, weights, batch)
        gradient = ops.concatenate([ops.reshape(tensor, (-1,)) for tensor in gradients])
        optimizer_state = OptimizerState(
            state.weights, state.first_moment, state.second_moment, state.step_count
        )
        updated = self._update_rule.apply_gradient(optimizer_state, gradient, learning_rate)
        return state._replace(**updated._asdict())


class BatchPredictor:
    """Runs inference on any number of rows, in fixed-size batches so that it compiles once."""

    def __init__(self, model: Model, device_context: DeviceContext) -> None:
        self._model = model
        self._compiled_function = get_backend().compile_function(
            lambda weights, non_trainable_values, x: model.stateless_call(
                weights, non_trainable_values, x, training=False
            )[0],
            use_xla=bool(device_context.gpu_name),
        )

    def __call__(self, x: Matrix, values: VariableValues | None = None) -> Matrix:
        """Return the outputs for `x`, with `values` if provided, else the model's variables."""
        weights, non_trainable_values = values or (
            _read_variable_values(self._model.trainable_variables),
            _read_variable_values(self._model.non_trainable_variables),
        )
        result = np.empty((len(x), *self._model.output_shape[1:]), np.float32)
        for offset in range(0, len(x), INFERENCE_BATCH_SIZE):
            rows = x[offset : offset + INFERENCE_BATCH_SIZE]
            padded = np.pad(rows, ((0, INFERENCE_BATCH_SIZE - len(rows)), (0, 0)))
            outputs = np.asarray(self._compiled_function(weights, non_trainable_values, padded))
            result[offset : offset + len(rows)] = outputs[: len(rows)]
        return result
