"""Each network matches its paper, and each custom layer matches the Keras layer it replaces."""

import numpy as np
import onnx
import pytest
from numpy.random import default_rng
from scipy.special import softmax

from idskit.detector.graph import OnnxGraph
from idskit.sdk.networks import keras
from idskit.sdk.networks.runtime import DeviceContext
from idskit_models.ae_dtnn import AeDtnn
from idskit_models.baselines import Autoencoder, Cnn, Dnn, Transformer
from idskit_models.recurrent import BiLstm, DaeBiLstm
from idskit_models.sae_am import SaeAm, apply_channel_attention, apply_positional_attention
from tests.models.networks import SMALL_NETWORKS, make_job


def find_layers(model, layer_type):
    nested = (
        find_layers(layer, layer_type) if hasattr(layer, "layers") else [layer]
        for layer in model.layers
    )
    return [layer for group in nested for layer in group if type(layer).__name__ == layer_type]


def list_dense_specs(model):
    return [(layer.units, layer.activation.__name__) for layer in find_layers(model, "Dense")]


def make_relu_specs(*widths):
    return [(width, "relu") for width in widths]


def make_linear_specs(*widths):
    return [(width, "linear") for width in widths]


def randomize_weights(model):
    rng = default_rng(0)
    model.set_weights([rng.uniform(-0.2, 0.3, weight.shape) for weight in model.get_weights()])
    return model


def test_ae_dtnn_has_the_layers_and_settings_of_tables_16_to_18():
    pretraining_phase, classifier_phase = AeDtnn().phases(118, 5)
    assert list_dense_specs(pretraining_phase.model) == make_relu_specs(64) + make_linear_specs(118)
    assert list_dense_specs(classifier_phase.model) == make_relu_specs(
        256, 128
    ) + make_linear_specs(8 * 64, 128) + make_relu_specs(128) + make_linear_specs(128, 5)
    assert classifier_phase.frozen_encoder.output is pretraining_phase.model.output
    assert (pretraining_phase.schedule.batch_size, pretraining_phase.schedule.learning_rate) == (
        64,
        1e-3,
    )
    assert (classifier_phase.schedule.batch_size, classifier_phase.schedule.learning_rate) == (
        128,
        1e-3,
    )
    assert classifier_phase.schedule.min_learning_rate == 1e-5


@pytest.mark.parametrize(
    ("parts", "hidden_specs"), [("ae", []), ("ae+dense", make_relu_specs(256, 128))]
)
def test_ae_dtnn_ablations_omit_later_layers(parts, hidden_specs):
    assert list_dense_specs(
        AeDtnn(parts=parts).phases(19, 2)[1].model
    ) == hidden_specs + make_linear_specs(1)


def test_ae_dtnn_matches_keras_transformer_block():
    model_under_test = randomize_weights(AeDtnn().phases(19, 5)[1].model)
    layers = keras.layers
    x = keras.Input((19,))
    token = layers.Reshape((1, 128))(layers.Dense(128, "relu")(layers.Dense(256, "relu")(x)))
    attention = layers.MultiHeadAttention(num_heads=8, key_dim=64)
    token = token + layers.LayerNormalization(epsilon=1e-6)(attention(token, token))
    feed_forward = layers.Dense(128)(layers.Dense(128, "relu")(token))
    token = layers.LayerNormalization(epsilon=1e-6)(token + feed_forward)
    reference_model = randomize_weights(keras.Model(x, layers.Dense(5)(layers.Flatten()(token))))

    unused = attention.query_dense.weights + attention.key_dense.weights
    shared = [
        weight
        for weight in reference_model.weights
        if all(weight is not unused_weight for unused_weight in unused)
    ]
    for weight, value in zip(shared, model_under_test.get_weights(), strict=True):
        weight.assign(value.reshape(weight.shape))
    rows = default_rng(1).normal(size=(50, 19)).astype(np.float32)
    np.testing.assert_allclose(model_under_test(rows), reference_model(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("column_count", "leading_shapes"),
    [(118, [(118, 64), (64, 256)]), (19, [(19, 64), (64, 19), (19, 256)])],
)
def test_export_merges_linear_layers_only_if_it_saves_multiplications(column_count, leading_shapes):
    network = AeDtnn()
    export = network.export_model(
        randomize_weights(network.build_network(column_count, 5).model), DeviceContext()
    )
    graph = onnx.load_from_string(export.graph).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    kernels = [shapes[node.input[1]] for node in graph.node if node.op_type == "MatMul"]
    assert kernels == [*leading_shapes, (256, 128), (128, 128), (128, 128), (128, 128), (128, 5)]
    rows = default_rng(1).normal(size=(50, column_count)).astype(np.float32)
    np.testing.assert_allclose(OnnxGraph(export.graph)(rows), export.native(rows), atol=1e-4)


def test_sae_am_has_the_papers_layers_and_settings():
    pretraining_phase, classifier_phase = SaeAm(attention=False, joint=False).phases(121, 5)
    assert list_dense_specs(pretraining_phase.model) == [
        *make_relu_specs(64, 30, 64),
        (121, "sigmoid"),
    ]
    assert list_dense_specs(classifier_phase.model) == make_relu_specs(
        160, 80, 40
    ) + make_linear_specs(5)
    assert [layer.rate for layer in find_layers(classifier_phase.model, "Dropout")] == [0.5] * 3
    assert (pretraining_phase.schedule.epochs, pretraining_phase.schedule.learning_rate) == (
        20,
        1e-4,
    )
    assert classifier_phase.schedule.learning_rate == 1e-3

    rows = default_rng(0).random((9, 121), np.float32)
    code = np.asarray(classifier_phase.frozen_encoder(rows))
    pretraining_phase.model(rows, training=True)
    assert float(sum(pretraining_phase.model.losses)) == pytest.approx(
        0.001 * code.sum(axis=1).mean()
    )


def test_attention_and_perceptron_ablation_trains_in_one_stage():
    settings = {**SMALL_NETWORKS["sae-am"].model_dump(), "sparse_autoencoder": False}
    fitted = SaeAm(**settings).fit(make_job())
    assert [stage.name for stage in fitted.history] == ["classifier"]
    assert list(fitted.views[0].columns) == [feature.name for feature in make_job().train.features]


def apply_identity(x):
    return x


@pytest.mark.parametrize("apply_attention", [apply_positional_attention, apply_channel_attention])
def test_attention_starts_as_the_identity(apply_attention):
    a, values = keras.Input((6, 4)), default_rng(0).normal(size=(3, 6, 4)).astype(np.float32)
    np.testing.assert_array_equal(
        keras.Model(a, apply_attention(a, apply_identity))(values), values.reshape(3, -1)
    )


def test_positional_attention_follows_equations_1_and_2():
    x = keras.Input((6, 4))
    model = keras.Model(x, apply_positional_attention(x, apply_identity))
    model.set_weights(
        [
            default_rng(seed).uniform(0.1, 1, weight.shape)
            for seed, weight in enumerate(model.weights)
        ]
    )
    a = default_rng(99).normal(size=(6, 4))

    def get_weights(name):
        return model.get_layer(name).get_weights()

    def compute_feature_map(name):
        gain, shift, mean, variance = get_weights(f"{name}_normalization")
        convolved = a @ get_weights(f"{name}_convolution")[0]
        return np.maximum(gain * (convolved - mean) / np.sqrt(variance + 1e-3) + shift, 0)

    b, c, (kernel, bias) = (
        compute_feature_map("b"),
        compute_feature_map("c"),
        get_weights("d_convolution"),
    )
    d, (alpha,) = a @ kernel + bias, get_weights("alpha")
    s = softmax(np.einsum("ik,jk->ji", b, c), axis=1)
    expected = alpha * np.einsum("ji,ik->jk", s, d) + a
    np.testing.assert_allclose(model(a[None])[0], expected.ravel(), atol=1e-5)


def test_channel_attention_follows_equation_4():
    inputs = keras.Input((6, 4))
    model = keras.Model(inputs, apply_channel_attention(inputs, apply_identity))
    model.set_weights([np.array(0.7)])
    a = default_rng(0).normal(0, 0.5, size=(4, 6))  # channels by positions, as in the paper
    expected = 0.7 * softmax(a @ a.T, axis=1) @ a + a
    np.testing.assert_allclose(model(a.T[None])[0], expected.T.ravel(), atol=1e-5)


@pytest.mark.parametrize("apply_attention", [apply_positional_attention, apply_channel_attention])
def test_projecting_inside_attention_equals_projecting_its_output(apply_attention):
    a, kernel = keras.Input((6, 4)), default_rng(3).normal(size=(4, 1)).astype(np.float32)
    unprojected = keras.Model(a, apply_attention(a, apply_identity))
    projected = keras.Model(a, apply_attention(a, lambda x: keras.ops.matmul(x, kernel)))
    unprojected.set_weights(
        [
            default_rng(seed).uniform(0.1, 1, weight.shape)
            for seed, weight in enumerate(unprojected.weights)
        ]
    )
    for layer in (layer for layer in projected.layers if layer.weights):
        layer.set_weights(unprojected.get_layer(layer.name).get_weights())
    values = default_rng(0).normal(size=(3, 6, 4)).astype(np.float32)
    expected = np.reshape(unprojected(values), (3, 6, 4)) @ kernel
    np.testing.assert_allclose(projected(values), expected[:, :, 0], atol=1e-4)


def test_the_deep_autoencoder_has_22141_parameters():
    pretraining_phase, classifier_phase = DaeBiLstm().phases(80, 2)
    assert pretraining_phase.model.count_params() == 22_141
    assert [units for units, _ in list_dense_specs(pretraining_phase.model)] == [
        64,
        50,
        34,
        25,
        34,
        50,
        64,
        80,
    ]
    assert (pretraining_phase.schedule.epochs, pretraining_phase.schedule.batch_size) == (20, 320)
    assert classifier_phase.model.input_shape == (None, 25)


@pytest.mark.parametrize(("column_count", "shape"), [(5, (5, 1)), (13, (5, 3)), (6, (3, 2))])
def test_bilstm_matches_keras_bidirectional_lstm(column_count, shape):
    model_under_test = randomize_weights(BiLstm(units=6, steps=5).phases(column_count, 3)[0].model)
    layers = keras.layers
    reference_model = keras.Sequential(
        [keras.Input(shape), layers.Bidirectional(layers.LSTM(6)), layers.Dense(3)]
    )
    reference_model.set_weights(model_under_test.get_weights())
    rows = default_rng(1).normal(size=(8, column_count)).astype(np.float32)
    padded = np.pad(rows, ((0, 0), (0, np.prod(shape) - column_count)))
    np.testing.assert_allclose(
        model_under_test(rows), reference_model(padded.reshape(8, *shape)), atol=1e-5
    )


def test_baselines_have_the_layers_of_section_4_2():
    cnn, dnn, transformer = (
        network_class().phases(19, 5)[0].model for network_class in (Cnn, Dnn, Transformer)
    )
    for layer_type in ("Conv1D", "BatchNormalization", "ReLU", "MaxPooling1D"):
        assert len(find_layers(cnn, layer_type)) == 3
    assert len(list_dense_specs(cnn)) == 3 + 1
    assert list_dense_specs(dnn) == make_relu_specs(64, 32, 16) + make_linear_specs(5)
    assert len(find_layers(dnn, "BatchNormalization")) == 3
    assert [layer.rate for layer in find_layers(dnn, "Dropout")] == [0.3] * 3
    assert list_dense_specs(transformer)[1:] == make_linear_specs(8 * 64, 128) + make_relu_specs(
        128
    ) + make_linear_specs(128, 5)
    pretraining_phase, classifier_phase = Autoencoder().phases(19, 5)
    assert list_dense_specs(pretraining_phase.model) == make_relu_specs(
        128, 64, 32, 64, 128
    ) + make_linear_specs(19)
    assert list_dense_specs(classifier_phase.model) == make_relu_specs(
        128, 64, 32
    ) + make_linear_specs(5)
