"""The classification losses: cross-entropy and focal loss, with optional label smoothing."""

from dataclasses import dataclass

import numpy as np

from idskit.sdk.networks.runtime import Tensor, keras

# At 0, the gradient of a power below 1 is infinite.
MIN_FOCAL_BASE = 1e-7


@dataclass(frozen=True)
class ClassLoss:
    """Keras' `CategoricalFocalCrossentropy`. With the defaults, it is the cross-entropy."""

    gamma: float = 0  # a class's term is multiplied by (1 - its probability) ** gamma
    alpha: float | None = None  # the weight of each attack class; benign has 1 - alpha
    label_smoothing: float = 0

    def compute_row_losses(self, labels: Tensor, logits: Tensor) -> Tensor:
        """Return each row's loss. For `logits` of [rows, members, classes], it is the mean."""
        ops, class_count = keras.ops, logits.shape[-1]
        is_ensemble = len(logits.shape) == 3
        if self == ClassLoss() and not is_ensemble:
            return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        targets = ops.one_hot(labels, class_count)
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / class_count
        if self.alpha is not None:
            targets *= np.array([1 - self.alpha] + [self.alpha] * (class_count - 1), np.float32)
        terms = ops.logsumexp(logits, axis=-1, keepdims=True) - logits
        if self.gamma:
            terms *= ops.power(ops.maximum(1 - ops.exp(-terms), MIN_FOCAL_BASE), self.gamma)
        return ops.sum(targets * (ops.mean(terms, axis=1) if is_ensemble else terms), axis=-1)
