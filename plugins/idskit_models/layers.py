"""Custom Keras layers. Importing this module imports Keras."""

import numpy as np

from idskit.sdk.networks import Tensor, keras

ops = keras.ops


class ScaledResidual(keras.layers.Layer):
    """`scale * attended + original`, where `scale` is trainable and initialized to 0."""

    def build(self, shapes: list[tuple[int, ...]]) -> None:
        self.scale = self.add_weight(shape=(), initializer="zeros")

    def call(self, inputs: list[Tensor]) -> Tensor:
        attended, original = inputs
        return self.scale * attended + original


class FusedLstm(keras.layers.Layer):
    """Keras' `LSTM`, with the same weights, computed as one matrix product per step.

    The batch is the last axis, so each gate is a contiguous block that needs no copy. The steps are
    unrolled, so the exported graph has no loop.
    """

    def __init__(self, units: int, go_backwards: bool = False) -> None:
        super().__init__()
        self.units, self.go_backwards = units, go_backwards

    def build(self, shape: tuple[int, ...]) -> None:
        gate_units = 4 * self.units  # input, forget, candidate, output
        self.kernel = self.add_weight(shape=(shape[-1], gate_units), initializer="glorot_uniform")
        self.recurrent_kernel = self.add_weight(
            shape=(self.units, gate_units), initializer="orthogonal"
        )
        unit_forget_bias = keras.initializers.Constant(np.repeat([0.0, 1.0, 0.0, 0.0], self.units))
        self.bias = self.add_weight(shape=(gate_units,), initializer=unit_forget_bias)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], self.units

    def call(self, x: Tensor) -> Tensor:
        x = ops.transpose(x, (1, 2, 0))
        steps = ops.unstack(ops.concatenate([x, ops.ones_like(x[:, :1])], axis=1), x.shape[0])
        weight_blocks = [self.kernel, ops.expand_dims(self.bias, 0), self.recurrent_kernel]
        weights = ops.transpose(ops.concatenate(weight_blocks))
        first_step, *later_steps = reversed(steps) if self.go_backwards else steps
        # The initial state is 0, so the first step needs no recurrent kernel and no forget gate.
        input_gate, _, candidate, output_gate = ops.split(
            ops.matmul(weights[:, : -self.units], first_step), 4
        )
        cell_state = ops.sigmoid(input_gate) * ops.tanh(candidate)
        hidden_state = ops.sigmoid(output_gate) * ops.tanh(cell_state)
        for step in later_steps:
            gates = ops.matmul(weights, ops.concatenate([step, hidden_state]))
            input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4)
            cell_state = ops.sigmoid(forget_gate) * cell_state + ops.sigmoid(input_gate) * ops.tanh(
                candidate
            )
            hidden_state = ops.sigmoid(output_gate) * ops.tanh(cell_state)
        return ops.transpose(hidden_state)


class BatchEnsembleDense(keras.layers.Layer):
    """BatchEnsemble: one shared kernel, with input and output scales for each member.

    The input is [rows, members, columns], or [rows, 1, columns] in the first such layer. That
    layer's input scales are initialized randomly, which is the only initial difference between
    members.
    """

    def __init__(self, member_count: int, units: int) -> None:
        super().__init__()
        self.member_count, self.units = member_count, units

    def build(self, shape: tuple[int, ...]) -> None:
        _, input_member_count, column_count = shape
        initializer = (
            "ones"
            if input_member_count == self.member_count
            else keras.initializers.RandomNormal(stddev=1)
        )
        self.input_scale = self.add_weight(
            shape=(self.member_count, column_count), initializer=initializer
        )
        self.kernel = self.add_weight(
            shape=(column_count, self.units), initializer="glorot_uniform"
        )
        self.output_scale = self.add_weight(
            shape=(self.member_count, self.units), initializer="ones"
        )
        self.bias = self.add_weight(shape=(self.member_count, self.units), initializer="zeros")

    def call(self, x: Tensor) -> Tensor:
        product = ops.matmul(ops.reshape(x * self.input_scale, (-1, x.shape[-1])), self.kernel)
        return (
            ops.reshape(product, (-1, self.member_count, self.units)) * self.output_scale
            + self.bias
        )
