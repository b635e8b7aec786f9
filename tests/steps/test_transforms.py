from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler

from idskit.detector.graph import OnnxGraph
from idskit.sdk import ModelError
from idskit.sdk.steps import Feature, SklearnTransform, columns_of

TRANSFORMS = ("one-hot", "min-max", "z-score", "signed-log", "pca", "correlation")
MIXED_FEATURES = (
    Feature("a"),
    Feature("c", "category", 3),
    Feature("b"),
    Feature("i", "indicator"),
)
MAX_VALUE = float(np.float32(1e30))


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("min-max", MinMaxScaler()),
        ("z-score", StandardScaler()),
        ("signed-log", FunctionTransformer(np.log1p)),
    ],
)
def test_scalers_match_scikit_learn_and_preserve_category_codes(
    create_step, apply_transform, nsl_kdd_rows, name, oracle
):
    numeric_indices = columns_of(nsl_kdd_rows.features, "number")
    scaled = apply_transform(create_step(name), nsl_kdd_rows)
    expected = oracle.fit_transform(nsl_kdd_rows.x[:, numeric_indices].astype(float))
    assert_allclose(scaled.x[:, numeric_indices], expected, rtol=1e-5, atol=1e-5)
    assert_array_equal(scaled.x[:, 1:4], nsl_kdd_rows.x[:, 1:4])
    assert scaled.features == nsl_kdd_rows.features


def test_signed_log_is_odd_function(create_step, apply_transform, make_rows):
    rows = make_rows([[-np.e + 1], [0], [np.e - 1]], [0, 0, 1])
    assert_allclose(
        apply_transform(create_step("signed-log"), rows).x.ravel(), [-1, 0, 1], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("min-max", {}, [0, 1]),
        ("min-max", {"margin": 2}, [-2, 3]),
        ("z-score", {}, [-1000, 1000]),
    ],
)
def test_out_of_range_values_are_clipped(
    create_step, apply_transform, make_rows, name, settings, expected
):
    features = (Feature("n"), Feature("constant"), Feature("c", "category", 2000))
    rows = make_rows([[1, 7, 0], [2, 7, 1]], [0, 1], features)
    new_rows = make_rows([[-1e30, -1e30, 5], [1e30, 1e30, 2000]], [0, 1], features)
    x = apply_transform(create_step(name, **settings), rows, new_rows).x
    assert x.T.tolist() == [expected, [0, 0], [5, 2000]]


def test_one_hot_matches_pandas(create_step, apply_transform, nsl_kdd_rows):
    encoded = apply_transform(create_step("one-hot"), nsl_kdd_rows)
    assert_array_equal(
        encoded.x, pd.get_dummies(pd.DataFrame(nsl_kdd_rows.x), columns=[1, 2, 3], dtype=float)
    )
    assert encoded.features[38] == Feature("c1#0", "indicator")


def test_unseen_and_rare_values_are_all_zeros(create_step, apply_transform, make_rows):
    rows = make_rows([[0], [1], [2]], [0, 0, 1], [Feature("c", "category", 3)])
    new_rows = replace(rows, x=np.float32([[1], [2], [3]]))
    assert apply_transform(create_step("one-hot"), rows, new_rows).x.tolist() == [
        [0, 1, 0],
        [0, 0, 1],
        [0, 0, 0],
    ]
    assert apply_transform(create_step("one-hot", most_levels=2), rows, new_rows).x.tolist() == [
        [0, 1],
        [0, 0],
        [0, 0],
    ]


@pytest.mark.parametrize("preceding_steps", [(), ("min-max",), ("one-hot", "min-max")])
def test_pca_matches_scikit_learn(create_step, apply_transform, nsl_kdd_rows, preceding_steps):
    for name in preceding_steps:
        nsl_kdd_rows = apply_transform(create_step(name), nsl_kdd_rows)
    numeric_indices, category_indices = (
        columns_of(nsl_kdd_rows.features, *kinds)
        for kinds in (("number", "indicator"), ("category",))
    )
    expected = PCA(0.9998, svd_solver="full").fit_transform(
        nsl_kdd_rows.x[:, numeric_indices].astype(float)
    )
    result = apply_transform(create_step("pca"), nsl_kdd_rows)
    components, passthrough = np.split(result.x, [expected.shape[1]], axis=1)
    assert_array_equal(passthrough, nsl_kdd_rows.x[:, category_indices])
    # Components of equal variance are defined only up to a rotation, which preserves norms.
    assert_allclose(*(np.linalg.norm(x, axis=1) for x in (components, expected)), rtol=1e-4)
    assert_allclose(components[:, :2], expected[:, :2], rtol=1e-4, atol=1e-4)


def test_correlation_selection_matches_pandas(create_step, apply_transform, nsl_kdd_rows):
    frame = pd.DataFrame(
        nsl_kdd_rows.x.astype(float), columns=[feature.name for feature in nsl_kdd_rows.features]
    )
    frame = frame.filter(like="n").loc[:, lambda numeric_frame: numeric_frame.std() > 0]
    relevance = pd.get_dummies(nsl_kdd_rows.y, dtype=float).apply(frame.corrwith).abs().max(axis=1)
    names = [
        feature.name
        for feature in apply_transform(create_step("correlation"), nsl_kdd_rows).features
    ]
    selected_names = [name for name in names if name.startswith("n")]
    correlations = frame.corr().abs()
    assert {"c1", "c2", "c3"} <= set(names)
    assert (relevance[selected_names] > 0.01).all()
    assert (np.triu(correlations.loc[selected_names, selected_names], 1) <= 0.9).all()
    redundant = relevance[relevance > 0.01].index.difference(selected_names)
    assert len(redundant)
    for name in redundant:
        assert (
            (correlations.loc[name, selected_names] > 0.9)
            & (relevance[selected_names] >= relevance[name])
        ).any()


def test_correlation_keeps_column_that_indicates_middle_class(
    create_step, apply_transform, make_rows
):
    y = np.tile([0, 1, 2], 10)
    rows = make_rows(np.column_stack([np.ones(30), y == 1]), y)
    assert apply_transform(create_step("correlation"), rows).features == (Feature("n1"),)


@given(
    names=st.lists(st.sampled_from(TRANSFORMS), min_size=1, max_size=4),
    numbers=arrays(np.float32, (12, 2), elements=st.floats(-MAX_VALUE, MAX_VALUE, width=32)),
    column_indices=st.lists(st.integers(0, 3), min_size=1, unique=True),
)
def test_any_pipeline_returns_finite_rows(
    create_step, apply_transform, make_rows, names, numbers, column_indices
):
    row_indices = np.arange(12)
    x = np.column_stack([numbers[:, 0], row_indices % 4, numbers[:, 1], row_indices % 2])
    rows = make_rows(
        x[:, column_indices], row_indices % 2, [MIXED_FEATURES[column] for column in column_indices]
    )
    for name in names:
        rows = apply_transform(create_step(name), rows.take(row_indices < 6), rows)
        assert rows.x.shape == (12, len(rows.features))
        assert (np.abs(rows.x) <= MAX_VALUE).all()
        assert len({feature.name for feature in rows.features}) == len(rows.features)


@pytest.mark.parametrize("make_transformer", [RobustScaler, lambda: SelectKBest(k=2)])
def test_sklearn_transform_matches_wrapped_transformer(
    apply_transform, make_blobs, make_rows, make_transformer
):
    class WrappedTransform(SklearnTransform):
        def transformer(self, seed):
            return make_transformer()

    numeric_rows, category = make_blobs(50, 50), Feature("c", "category", 2)
    rows = make_rows(
        np.column_stack([numeric_rows.y, numeric_rows.x]),
        numeric_rows.y,
        [category, *numeric_rows.features],
    )
    result, oracle = (
        apply_transform(WrappedTransform(), rows),
        make_transformer().fit(numeric_rows.x, numeric_rows.y),
    )
    assert_allclose(
        result.x, np.column_stack([oracle.transform(numeric_rows.x), numeric_rows.y]), atol=1e-5
    )
    names = oracle.get_feature_names_out([feature.name for feature in numeric_rows.features])
    assert result.features == (*map(Feature, names), category)


def test_sklearn_transform_error_names_unconvertible_transformer(make_blobs):
    class WrappedTransform(SklearnTransform):
        def transformer(self, seed):
            return FunctionTransformer(np.tanh, feature_names_out="one-to-one")

    with pytest.raises(ModelError, match="cannot convert FunctionTransformer"):
        WrappedTransform().fit(make_blobs(5, 5), 0)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_is_batch_invariant(create_step, nsl_kdd_rows, name):
    graph, x = (
        OnnxGraph(create_step(name).fit(nsl_kdd_rows, 0).export.graph),
        nsl_kdd_rows.x[:600] + np.float32(0.37),
    )
    assert_array_equal(np.concatenate([graph(part) for part in np.split(x, 200)]), graph(x))
