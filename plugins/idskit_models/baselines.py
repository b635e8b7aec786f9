"""The four baseline networks of the AE-DTNN paper (its section 4.2)."""

from pydantic import PositiveInt

from idskit.sdk.networks import Network, PretrainedNetwork, Tensor, keras
from idskit_models.blocks import (
    DropoutRate,
    LayerWidths,
    TransformerEncoderMixin,
    apply_dense_layers,
    apply_mirrored_decoder,
    reshape_to_sequence,
)


class Cnn(Network):
    """A one-dimensional convolutional network over a row's columns."""

    filters: LayerWidths = (16, 32, 32)
    kernel_size: PositiveInt = 3
    widths: LayerWidths = (128, 64, 32)
    epochs: PositiveInt = 10

    def hidden(self, x: Tensor) -> Tensor:
        """Return `x` after one convolution block per entry of `filters`, then dense layers."""
        layers = keras.layers
        x = layers.Reshape((-1, 1))(x)
        for filters in self.filters:
            x = layers.Conv1D(filters, self.kernel_size, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
            x = layers.MaxPooling1D(padding="same")(x)
        return apply_dense_layers(layers.Flatten()(x), self.widths)


class Autoencoder(PretrainedNetwork):
    """A pretrained encoder, followed directly by the output layer."""

    widths: LayerWidths = (128, 64, 32)  # the last is the code size
    pretrain_epochs: PositiveInt = 10
    joint: bool = True

    def autoencoder(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the code and the reconstruction of `x`."""
        code = apply_dense_layers(x, self.widths)
        return code, apply_mirrored_decoder(code, self.widths[:-1], x.shape[-1])

    def hidden(self, x: Tensor) -> Tensor:
        """Return the code `x` unchanged."""
        return x


class Dnn(Network):
    """A dense network with batch normalization and dropout."""

    widths: LayerWidths = (64, 32, 16)
    dropout: DropoutRate = 0.3

    def hidden(self, x: Tensor) -> Tensor:
        """Return `x` after one dense block per entry of `widths`."""
        for width in self.widths:
            x = keras.layers.BatchNormalization()(apply_dense_layers(x, [width]))
            x = keras.layers.Dropout(self.dropout)(x)
        return x


class Transformer(TransformerEncoderMixin, Network):
    """A linear embedding and one Transformer encoder."""

    tokens: PositiveInt = 1  # the number of tokens that a row is split into for self-attention
    width: PositiveInt = 128

    def hidden(self, x: Tensor) -> Tensor:
        """Return the flattened output of the encoder."""
        if self.tokens > 1:
            x = reshape_to_sequence(x, self.tokens)
        return keras.layers.Flatten()(self.apply_encoder(keras.layers.Dense(self.width)(x)))
