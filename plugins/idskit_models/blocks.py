"""Layers and settings that several networks share."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt

from idskit.sdk.networks import Tensor, keras

LayerWidths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


def apply_dense_layers(x: Tensor, widths: Iterable[int], dropout: float = 0) -> Tensor:
    """Return `x` after one ReLU layer per entry of `widths`, each with `dropout` if nonzero."""
    for width in widths:
        x = keras.layers.Dense(width, activation="relu")(x)
        if dropout:
            x = keras.layers.Dropout(dropout)(x)
    return x


def apply_mirrored_decoder(
    code: Tensor,
    encoder_widths: Sequence[int],
    column_count: int,
    output_activation: str | None = None,
) -> Tensor:
    """Return the reconstruction of `code`, through `encoder_widths` in reverse order."""
    return keras.layers.Dense(column_count, activation=output_activation)(
        apply_dense_layers(code, reversed(encoder_widths))
    )


def reshape_to_sequence(x: Tensor, max_steps: int) -> Tensor:
    """Return [rows, steps, step size]: each row in equal chunks, the last one padded with zeros."""
    column_count = x.shape[-1]
    step_size = -(-column_count // max_steps)
    if padding := -column_count % step_size:
        x = keras.ops.pad(x, [[0, 0], [0, padding]])
    return keras.layers.Reshape(((column_count + padding) // step_size, step_size))(x)


class TransformerEncoderMixin(BaseModel):
    """The Transformer encoder of AE-DTNN's table 16."""

    heads: PositiveInt = 8
    key_size: PositiveInt = 64
    feed_forward: PositiveInt = 128

    def apply_encoder(self, x: Tensor) -> Tensor:
        """Return `x` after the self-attention and feed-forward blocks."""
        x = x + keras.layers.LayerNormalization(epsilon=1e-6)(self.apply_attention(x))
        x = x + keras.layers.Dense(x.shape[-1])(apply_dense_layers(x, [self.feed_forward]))
        return keras.layers.LayerNormalization(epsilon=1e-6)(x)

    def apply_attention(self, x: Tensor) -> Tensor:
        """Return self-attention over [rows, tokens, width], or over [rows, width] as one token."""
        if len(x.shape) == 3:
            return keras.layers.MultiHeadAttention(self.heads, self.key_size)(x, x)
        # A single token has attention weight 1 for any query and key, so those projections have no
        # effect and no gradient. Only the value and output projections remain.
        values = keras.layers.Dense(self.heads * self.key_size)(x)
        return keras.layers.Dense(x.shape[-1])(values)
