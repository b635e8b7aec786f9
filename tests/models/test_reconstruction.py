"""The autoencoder novelty model."""

import numpy as np
from sklearn.metrics import roc_auc_score

from idskit.sdk.models import Job
from idskit.training.parity import load_verified_graph
from idskit_models.reconstruction import Reconstruction
from tests.models.networks import COLUMN_COUNT, make_separable_rows


def test_attacks_rank_first_despite_contaminated_training_rows():
    train_rows, test_rows = make_separable_rows(900), make_separable_rows(120, seed=1)
    contaminated_rows = train_rows.take((train_rows.y == 0) | (np.arange(900) < 12))
    job = Job(contaminated_rows, test_rows.take(test_rows.y == 0), device="cpu")
    network = Reconstruction(code_size=1, epochs=2)  # a bottleneck even for so few columns
    fitted = network.fit(job)
    scores = load_verified_graph(fitted.export, test_rows.x, "reconstruction")(test_rows.x)
    assert scores.shape == (120, 1)
    assert roc_auc_score(test_rows.y > 0, scores[:, 0]) > 0.99
    np.testing.assert_allclose(
        scores[test_rows.y == 0].mean(), min(fitted.history[0].validation_loss), rtol=1e-4
    )
    assert network.fit(job).export.graph == fitted.export.graph


def test_anomaly_score_is_mean_absolute_error():
    built_network, x = Reconstruction().build_network(COLUMN_COUNT, 1), make_separable_rows(20).x
    errors = np.abs(built_network.phases[0].model(x) - x)
    np.testing.assert_allclose(
        built_network.model(x), errors.mean(axis=1, keepdims=True), rtol=1e-5
    )
