"""Keras' update rules, with its default constants, on one flat vector of weights."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from idskit.sdk.networks.runtime import Tensor, keras

OptimizerName = Literal["adam", "adamw", "sgd", "rmsprop"]

ADAM_BETA_2, RMSPROP_RHO, EPSILON = 0.999, 0.9, 1e-7
DEFAULT_MOMENTUMS = {"adam": 0.9, "adamw": 0.9, "sgd": 0.9, "rmsprop": 0.0}
DEFAULT_WEIGHT_DECAYS = {"adam": 0.0, "adamw": 0.004, "sgd": 0.0, "rmsprop": 0.0}


class OptimizerState(NamedTuple):
    """The tensors that an optimizer updates in each step."""

    weights: Tensor
    first_moment: Tensor  # Adam's mean gradient, or the velocity of SGD and RMSprop
    second_moment: Tensor  # the mean squared gradient; SGD leaves it at 0
    step_count: Tensor


@dataclass(frozen=True)
class Optimizer:
    """An update rule. A setting that is None has the default of the optimizer `name`."""

    name: OptimizerName = "adam"
    momentum: float | None = None  # Adam's beta_1
    weight_decay: float | None = None  # decoupled from the gradient

    def apply_gradient(
        self, state: OptimizerState, gradient: Tensor, learning_rate: Tensor
    ) -> OptimizerState:
        """Return `state` after one step."""
        ops = keras.ops
        momentum = DEFAULT_MOMENTUMS[self.name] if self.momentum is None else self.momentum
        decay = DEFAULT_WEIGHT_DECAYS[self.name] if self.weight_decay is None else self.weight_decay
        weights, first, second = state.weights, state.first_moment, state.second_moment
        step_count = state.step_count + 1
        if decay:
            weights = weights - weights * decay * learning_rate
        match self.name:
            case "adam" | "adamw":
                first = first + (gradient - first) * (1 - momentum)
                second = second + (gradient * gradient - second) * (1 - ADAM_BETA_2)
                step_size = (
                    learning_rate
                    * ops.sqrt(1 - ADAM_BETA_2**step_count)
                    / (1 - momentum**step_count)
                )
                update = step_size * first / (ops.sqrt(second) + EPSILON)
            case "sgd":
                update = first = momentum * first + learning_rate * gradient
            case "rmsprop":
                second = RMSPROP_RHO * second + (1 - RMSPROP_RHO) * gradient * gradient
                increment = learning_rate * gradient / ops.sqrt(second + EPSILON)
                update = first = momentum * first + increment
        return OptimizerState(weights - update, first, second, step_count)
