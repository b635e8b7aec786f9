"""TabM: an ensemble of perceptrons that share nearly all their weights."""

from functools import partial

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from idskit.sdk.networks import Model, Network, Tensor, keras
from idskit_models.blocks import DropoutRate, LayerWidths


class TabM(Network):
    """`members` perceptrons over piecewise-linear embeddings of the columns."""

    members: PositiveInt = 8
    widths: LayerWidths = (128, 128, 128)
    dropout: DropoutRate = 0
    bins: NonNegativeInt = 16  # equal-width bins over 0..1; 0 disables the embeddings
    embedding_size: PositiveInt = 4
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 2e-3

    def hidden(self, x: Tensor) -> Tensor:
        """Return the members' activations, as [rows, members, width]."""
        from idskit_models.layers import BatchEnsembleDense

        x = keras.ops.expand_dims(self.embed_features(x) if self.bins else x, 1)
        for width in self.widths:
            x = keras.ops.relu(BatchEnsembleDense(self.members, width)(x))
            if self.dropout:
                x = keras.layers.Dropout(self.dropout)(x)
        return x

    def embed_features(self, x: Tensor) -> Tensor:
        """Return trainable piecewise-linear functions of each column, initially the identity."""
        x = keras.ops.expand_dims(x, -1)
        bin_activations = keras.ops.clip(
            x * self.bins - np.arange(self.bins, dtype=np.float32), 0, 1
        )
        offsets = _apply_grouped_dense(
            bin_activations, self.embedding_size, kernel_initializer="zeros"
        )
        return keras.layers.Flatten()(x + offsets)

    def build_output_layer(self, logit_count: int) -> Model:
        """Return a separate output layer for each member."""
        return partial(_apply_grouped_dense, units=logit_count, bias_axes="po")


def _apply_grouped_dense(x: Tensor, units: int, **options: str) -> Tensor:
    """Apply a separate dense layer to each group of [rows, groups, inputs]."""
    return keras.layers.EinsumDense("rpi,pio->rpo", (x.shape[1], units), **options)(x)
