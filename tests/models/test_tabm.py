"""TabM matches a reference that computes each member separately."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from idskit.detector.graph import OnnxGraph
from idskit.sdk.networks import keras
from idskit.sdk.networks.trainer import Examples
from idskit_models.tabm import TabM
from tests.models.networks import COLUMN_COUNT, make_job, make_separable_rows
from tests.models.test_network_architectures import randomize_weights


@pytest.mark.parametrize("class_count", [2, 3])
def test_member_losses_and_probabilities_are_averaged(class_count):
    built_network = TabM(members=4, widths=(5,), bins=0).build_network(COLUMN_COUNT, class_count)
    input_scale, kernel, output_scale, bias, head_kernels, head_biases = (
        10 * weight for weight in randomize_weights(built_network.model).get_weights()
    )
    built_network.model.set_weights(
        [input_scale, kernel, output_scale, bias, head_kernels, head_biases]
    )
    rows = make_separable_rows(30, class_count)
    member_probabilities = []
    for member in range(4):
        member_kernel = kernel * np.outer(input_scale[member], output_scale[member])
        logits = (
            np.maximum(rows.x @ member_kernel + bias[member], 0) @ head_kernels[member]
            + head_biases[member]
        )
        logits = np.pad(logits.astype(np.float64), ((0, 0), (class_count - logits.shape[1], 0)))
        member_probabilities.append(softmax(logits, axis=1))
    np.testing.assert_allclose(
        built_network.model(rows.x), np.mean(member_probabilities, axis=0), atol=1e-4
    )

    (phase,), weight = built_network.phases, np.linspace(0.2, 3, 30, dtype=np.float32)
    loss = phase.compute_loss(Examples(rows.x, rows.y, weight), phase.model(rows.x))
    member_losses = [
        -weight * np.log(probabilities[np.arange(30), rows.y])
        for probabilities in member_probabilities
    ]
    np.testing.assert_allclose(loss, np.mean(member_losses, axis=0), rtol=1e-3, atol=1e-4)


def test_members_are_initialized_differently_and_ensemble_loss_selects_epoch():
    network, job = TabM(members=4, widths=(8,), dropout=0.1, epochs=2), make_job()
    first_scales = network.build_network(COLUMN_COUNT, 3).model.get_weights()[1]
    assert len(np.unique(first_scales, axis=0)) == 4
    fitted = network.fit(job)
    loss = log_loss(job.validation.y, OnnxGraph(fitted.export.graph)(job.validation.x))
    assert loss == pytest.approx(min(fitted.history[0].validation_loss), rel=1e-3)


def test_embedding_is_column_plus_piecewise_linear_offset():
    x = keras.Input((2,))
    model = randomize_weights(keras.Model(x, TabM(bins=4, embedding_size=1).embed_features(x)))
    values = np.linspace(-0.5, 1.5, 42, dtype=np.float32).reshape(21, 2)
    for column, increments in enumerate(model.get_weights()[0]):
        offsets = np.interp(
            values[:, column], np.linspace(0, 1, 5), np.cumsum([0, *increments[:, 0]])
        )
        np.testing.assert_allclose(model(values)[:, column], values[:, column] + offsets, atol=1e-5)
