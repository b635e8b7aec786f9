"""SAE-AM: a sparse autoencoder with positional and channel self-attention, then a perceptron."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from idskit.sdk.models import Rows, View
from idskit.sdk.networks import Phase, PretrainedNetwork, Tensor, keras
from idskit_models.attribution import attribute_attention, group_input_columns
from idskit_models.blocks import (
    DropoutRate,
    LayerWidths,
    apply_dense_layers,
    apply_mirrored_decoder,
)

POSITION_MAP_LAYER_NAME, CHANNEL_MAP_LAYER_NAME = "position_map", "channel_map"
CODE_LAYER_NAME = "code"
MAX_VIEW_ROWS_PER_CLASS = 256
SIMD_WIDTH = 8

LinearProjection = Callable[[Tensor], Tensor]  # along the last axis


class SaeAm(PretrainedNetwork):
    """`sparse_autoencoder` and `attention` can be disabled for the paper's ablations."""

    sparse_autoencoder: bool = True
    encoder_widths: LayerWidths = (64,)
    code_size: PositiveInt = 30
    penalty: NonNegativeFloat = 1e-3  # L1, on the code's activations
    attention: bool = True
    channels: PositiveInt = 4
    widths: LayerWidths = (160, 80, 40)
    dropout: DropoutRate = 0.5
    pretrain_learning_rate: PositiveFloat = 1e-4
    pretrain_batch_size: PositiveInt = 64
    batch_size: PositiveInt = 64
    joint: bool = True

    def autoencoder(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the code after attention, and the reconstruction if `sparse_autoencoder`."""
        code = x
        if self.sparse_autoencoder:
            code = keras.layers.Dense(
                self.code_size,
                "relu",
                activity_regularizer=keras.regularizers.L1(self.penalty),
                name=CODE_LAYER_NAME,
            )(apply_dense_layers(x, self.encoder_widths))
        if self.attention:
            code = self.apply_attention(code)
        if not self.sparse_autoencoder:
            return code, None
        return code, apply_mirrored_decoder(code, self.encoder_widths, x.shape[-1], "sigmoid")

    def hidden(self, x: Tensor) -> Tensor:
        """Return `x` after the perceptron's hidden layers."""
        return apply_dense_layers(x, self.widths, self.dropout)

    def phases(self, features: int, classes: int) -> tuple[Phase, ...]:
        """Return the phases. Pretraining uses XLA, which speeds up attention's small products."""
        *pretraining, classifier = super().phases(features, classes)
        return *(replace(phase, use_xla=self.attention) for phase in pretraining), classifier

    def apply_attention(self, code: Tensor) -> Tensor:
        """Expand each value to `channels`, and return both attention modules' projected sum."""
        expanded = _apply_pointwise(
            keras.layers.Dense(self.channels), keras.layers.Reshape((-1, 1))(code)
        )
        projection = keras.layers.Dense(1, use_bias=False)  # the layers after it have biases
        project = partial(_apply_pointwise, projection)
        return apply_positional_attention(expanded, project) + apply_channel_attention(
            expanded, project
        )

    def build_views(self, phases: tuple[Phase, ...], rows: Rows) -> tuple[View, ...]:
        """Return the mean attention that each position, channel and input receives, by class."""
        if not self.attention or not len(rows):
            return ()
        model = phases[0].model
        layers = [
            model.get_layer(name) for name in (POSITION_MAP_LAYER_NAME, CHANNEL_MAP_LAYER_NAME)
        ]
        attention_model = keras.Model(model.input, [layer.output for layer in layers])
        position_names = (
            tuple(f"code {index + 1}" for index in range(self.code_size))
            if self.sparse_autoencoder
            else tuple(feature.name for feature in rows.features)
        )
        channel_names = tuple(f"channel {index + 1}" for index in range(self.channels))
        views = (
            View("Fraction of positional attention received, by class", position_names, {}),
            View("Fraction of channel attention received, by class", channel_names, {}),
        )
        samples = {
            rows.classes[label]: rows.x[np.flatnonzero(rows.y == label)[:MAX_VIEW_ROWS_PER_CLASS]]
            for label in np.flatnonzero(rows.counts())
        }
        for class_name, sample in samples.items():
            for view, attention_weights in zip(views, attention_model(sample), strict=True):
                mean_weights = np.asarray(attention_weights).mean(axis=(0, 1))[: len(view.columns)]
                view.rows[class_name] = tuple(mean_weights.tolist())
        if not self.sparse_autoencoder:  # the positions are the inputs
            return views
        encoder = keras.Model(model.input, model.get_layer(CODE_LAYER_NAME).output)
        x = np.concatenate(list(samples.values()))
        attention = np.asarray(attention_model(x)[0]).mean(axis=1)[:, : self.code_size]
        groups = group_input_columns(rows.features)
        fractions = attribute_attention(
            encoder, x, attention.astype(np.float32), rows.x.mean(axis=0), groups
        )
        class_fractions = np.split(fractions, np.cumsum(list(map(len, samples.values())))[:-1])
        means = (tuple(values.mean(axis=0).tolist()) for values in class_fractions)
        title = "Positional attention attributed to each input, by class"
        return *views, View(title, tuple(groups), dict(zip(samples, means, strict=True)))


def apply_positional_attention(a: Tensor, project: LinearProjection) -> Tensor:
    """Return equations 1 and 2 of the paper on [rows, positions, channels], after `project`.

    Both attention modules are linear in their values, so `project` is applied to the values, which
    takes fewer multiplications. The names a, b, c, d and s are the paper's.
    """
    layers, channel_count = keras.layers, a.shape[-1]

    def build_feature_map(name: str) -> Tensor:
        convolution = layers.Dense(channel_count, use_bias=False, name=f"{name}_convolution")
        normalization = layers.BatchNormalization(name=f"{name}_normalization")
        return _apply_pointwise(lambda flat: layers.ReLU()(normalization(convolution(flat))), a)

    b, c = build_feature_map("b"), build_feature_map("c")
    d = project(_apply_pointwise(layers.Dense(channel_count, name="d_convolution"), a))
    # Masked positions pad the softmax axis to a multiple of SIMD_WIDTH.
    position_count, padding = a.shape[1], -a.shape[1] % SIMD_WIDTH
    b, d = (keras.ops.pad(x, [[0, 0], [0, padding], [0, 0]]) for x in (b, d))
    padding_mask = np.pad(
        np.zeros((position_count, position_count), np.float32),
        [(0, 0), (0, padding)],
        constant_values=-1e4,
    )
    attention_logits = keras.ops.matmul(c, keras.ops.swapaxes(b, 1, 2))
    s = layers.Softmax(name=POSITION_MAP_LAYER_NAME)(attention_logits + padding_mask)
    return _apply_scaled_residual("alpha", keras.ops.matmul(s, d), project(a))


def apply_channel_attention(a: Tensor, project: LinearProjection) -> Tensor:
    """Return equation 4 of the paper, after `project`. The attention map is softmax(A·Aᵀ)."""
    ops = keras.ops
    attention_map = keras.layers.Softmax(name=CHANNEL_MAP_LAYER_NAME)(
        ops.matmul(ops.swapaxes(a, 1, 2), a)
    )
    attended = ops.matmul(a, project(ops.swapaxes(attention_map, 1, 2)))
    return _apply_scaled_residual("beta", attended, project(a))


def _apply_scaled_residual(name: str, attended: Tensor, original: Tensor) -> Tensor:
    """Return the flattened residual sum.

    Flattening also prevents ONNX Runtime from fusing the scale into the MatMul, which is slower.
    """
    from idskit_models.layers import ScaledResidual

    return ScaledResidual(name=name)([keras.layers.Flatten()(x) for x in (attended, original)])


def _apply_pointwise(layer: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
    """Apply `layer` as a convolution of width 1: one matrix product over all rows and positions."""
    flat = layer(keras.ops.reshape(a, (-1, a.shape[-1])))
    return keras.ops.reshape(flat, (-1, a.shape[1], flat.shape[-1]))
