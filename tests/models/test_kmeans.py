from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from idskit.detector.graph import OnnxGraph
from idskit.sdk.models import Feature, Job, Rows
from idskit_models.kmeans import Centres

pytestmark = pytest.mark.filterwarnings("error")
FEATURES = (Feature("bytes"), Feature("service", "category", 3), Feature("gap"), Feature("flag"))
MAX_VALUE = float(np.float32(1e30))


def make_job(x, features=FEATURES):
    ones = np.ones(len(x), np.float32)
    x = np.ascontiguousarray(x, np.float32)
    rows = Rows(x, np.zeros(len(x), np.int64), ones, ones < 0, features, ("benign",))
    return Job(rows, rows)


def make_traffic(row_count=900):
    """Return flows of three services, each with a different typical size."""
    rng, service = np.random.default_rng(0), np.arange(row_count) % 3
    size = 100.0 ** (service + 1) * rng.lognormal(0, 0.1, row_count)
    return np.float32(np.column_stack([size, service, rng.normal(size=row_count), 0 * size]))


@pytest.fixture(scope="module")
def export():
    return Centres().fit(make_job(make_traffic())).export


@pytest.mark.parametrize(
    "outlier",
    [[1e9, 2, 0, 0], [-100, 0, 0, 0], [100, 3, 0, 0], [100, 2, 0, 0], [100, 0, 0, 1]],
    ids=["large", "negative", "new service", "another service's size", "a constant changes"],
)
def test_outlier_scores_higher_than_benign_flows(outlier):
    graph = OnnxGraph(Centres(clusters=6).fit(make_job(make_traffic())).export.graph)
    assert graph(np.float32([outlier]))[0, 0] > np.quantile(graph(make_traffic()), 0.99)


@settings(deadline=None, derandomize=True, max_examples=50)
@given(arrays(np.float32, (5, 4), elements=st.floats(-MAX_VALUE, MAX_VALUE, width=32)))
def test_graph_score_is_finite_and_matches_native_for_any_input(export, x):
    scores = OnnxGraph(export.graph)(x)
    assert np.isfinite(scores).all()
    assert (scores >= 0).all()
    assert_allclose(scores, export.native(x), rtol=1e-4, atol=1e-4)


def test_score_is_deterministic_and_batch_invariant(export):
    assert Centres().fit(make_job(make_traffic())).export.graph == export.graph
    graph, x = OnnxGraph(export.graph), make_traffic()
    assert_array_equal(np.concatenate([graph(row[None]) for row in x]), graph(x))


@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [0], [1]])
@pytest.mark.parametrize(
    "x", [make_traffic(1), make_traffic(30), make_traffic(1).repeat(99, axis=0)], ids=len
)
def test_trains_on_few_rows_and_single_column_kind(x, columns):
    job = make_job(x[:, columns], tuple(FEATURES[index] for index in columns))
    graph = OnnxGraph(Centres().fit(job).export.graph)
    assert graph(np.float32([[1e20, 3, 0, 0]])[:, columns])[0, 0] > graph(job.train.x).max()


def test_low_weight_cluster_scores_higher():
    job = make_job(np.float32([[10], [1e6]]).repeat(50, axis=0), FEATURES[:1])
    job = replace(job, train=replace(job.train, weight=np.float32([99, 1]).repeat(50)))
    frequent_score, rare_score = OnnxGraph(Centres().fit(job).export.graph)(
        np.float32([[10], [1e6]])
    )[:, 0]
    assert rare_score / frequent_score == pytest.approx(np.log(0.01) / np.log(0.99), rel=0.01)


def test_auc_on_nsl_kdd_exceeds_isolation_forest(real_data_directory):
    frame = pd.read_csv(
        real_data_directory / "nsl-kdd" / "KDDTrain+.txt.gz", header=None, nrows=12_000
    )
    is_attack, features = (
        (frame[41] != "normal").to_numpy(),
        [Feature(str(index)) for index in range(41)],
    )
    for index in (1, 2, 3):
        values = frame[index].value_counts().index
        frame[index] = values.get_indexer(frame[index])
        features[index] = Feature(str(index), "category", len(values))
    x = np.ascontiguousarray(frame.iloc[:, :41], np.float32)
    benign_x = x[:6000][~is_attack[:6000]]
    kmeans_scores = OnnxGraph(Centres().fit(make_job(benign_x, tuple(features))).export.graph)(
        x[6000:]
    )
    forest_scores = -IsolationForest(random_state=0).fit(benign_x).score_samples(x[6000:])
    assert roc_auc_score(is_attack[6000:], kmeans_scores) > roc_auc_score(
        is_attack[6000:], forest_scores
    )
