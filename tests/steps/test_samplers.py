from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.combine import SMOTEENN
from imblearn.over_sampling import ADASYN, SMOTE
from imblearn.under_sampling import EditedNearestNeighbours, RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn.neighbors import LocalOutlierFactor
from sklearn.utils.class_weight import compute_sample_weight

from idskit.sdk import ModelError
from idskit.sdk.steps import Feature, Fill, ImblearnSampler, columns_of

NEIGHBOR_SAMPLERS = ("lof", "smote", "adasyn", "enn")
OTHER_SAMPLERS = ("drop-missing", "drop-duplicates", "z-outliers", "under-sample", "class-weights")

pytestmark = pytest.mark.filterwarnings("error")


def sort_rows(x, y):
    table = np.column_stack([x, y])
    return table[np.lexsort(table.T)]


def wrap_sampler(sampler):
    class WrappedSampler(ImblearnSampler):
        def sampler(self, rows, seed):
            return sampler

    return WrappedSampler()


def test_clean_fills_with_mean_zero_and_extremes(create_step):
    assert create_step("clean").fill(np.array([-1.0, 2, 8])) == Fill(
        empty=3, nan=0, above=8, below=-1
    )


def test_drop_missing_exempts_mostly_incomplete_class(create_step, make_rows):
    rows = make_rows(np.arange(6)[:, None], [0, 0, 0, 1, 1, 1])
    rows = replace(rows, incomplete=np.array([0, 1, 0, 1, 1, 0], bool))
    assert create_step("drop-missing").sample(rows, 0).x.ravel().tolist() == [0, 2, 3, 4, 5]


def test_drop_duplicates_matches_pandas(create_step, make_rows):
    rng = np.random.default_rng(0)
    rows = make_rows(rng.choice([-0.0, 0.0, 1, 2], (200, 3)), rng.integers(2, size=200))
    expected = pd.DataFrame(rows.x + 0).assign(y=rows.y).drop_duplicates()
    result = create_step("drop-duplicates").sample(rows, 0)
    assert_array_equal(np.column_stack([result.x, result.y]), expected)


def test_z_outliers_match_scipy_on_the_numbers(create_step, nsl_kdd_rows):
    x = nsl_kdd_rows.x[:, columns_of(nsl_kdd_rows.features, "number")].astype(float)
    is_inlier = (np.abs(zscore(x[:, x.std(axis=0) > 0])) <= 5).all(axis=1)
    assert not is_inlier.all()
    assert_array_equal(
        create_step("z-outliers", most_lost=0.9).sample(nsl_kdd_rows, 0).x,
        nsl_kdd_rows.x[is_inlier],
    )


@pytest.mark.parametrize("name", ["z-outliers", "lof"])
def test_outlier_steps_exempt_rare_and_outlying_classes(create_step, make_blobs, name):
    rows = make_blobs(5000, 60, 10, separation=0)
    is_outlier = (rows.y == 1) | (np.arange(len(rows)) == np.argmax(rows.y == 2))
    is_outlier[np.argmax(rows.y == 0)] = True
    rows.x[is_outlier] *= 40
    counts = create_step(name).sample(rows, 0).counts()
    assert counts[0] < 5000
    assert counts[1:].tolist() == [60, 10]


def test_lof_matches_scikit_learn(create_step, make_blobs):
    rows = make_blobs(400, 200)
    is_inlier = LocalOutlierFactor(20, contamination=0.1).fit_predict(rows.x) == 1
    assert_array_equal(create_step("lof").sample(rows, 0).x, rows.x[is_inlier])


@pytest.mark.parametrize(
    ("name", "settings", "oracle"),
    [
        ("smote", {}, SMOTE(random_state=3)),
        ("smote", {"rarest": 1}, SMOTE(sampling_strategy="minority", random_state=3)),
        ("smote", {"ratio": 0.2}, SMOTE(sampling_strategy={2: 80}, random_state=3)),
        ("adasyn", {}, ADASYN(random_state=3)),
        ("enn", {}, EditedNearestNeighbours()),
        ("enn", {"agree": "mode"}, EditedNearestNeighbours(kind_sel="mode")),
        (
            "under-sample",
            {},
            RandomUnderSampler(sampling_strategy={0: 180, 1: 100, 2: 40}, random_state=3),
        ),
    ],
)
def test_samplers_match_imbalanced_learn(create_step, make_blobs, name, settings, oracle):
    rows = make_blobs(400, 100, 40, separation=1)
    result = create_step(name, **settings).sample(rows, 3)
    assert len(result) != len(rows)
    assert_array_equal(
        sort_rows(result.x, result.y), sort_rows(*oracle.fit_resample(rows.x, rows.y))
    )


def test_class_weights_match_scikit_learn_and_are_idempotent(create_step, make_blobs):
    rows = make_blobs(400, 100, 1)
    for _ in range(2):
        rows = create_step("class-weights").sample(rows, 0)
        assert_allclose(rows.weight, compute_sample_weight("balanced", rows.y), rtol=1e-6)


@pytest.mark.parametrize("name", ["smote", "adasyn"])
@pytest.mark.parametrize(
    ("sizes", "separation"),
    [((60, 2, 1), 1), ((60, 20), 100), ((60, 60), 1), ((60, 59), 0), ((2, 1), 1)],
)
def test_oversampling_handles_tiny_isolated_and_balanced_classes(
    create_step, make_blobs, name, sizes, separation
):
    rows = make_blobs(*sizes, separation=separation)
    result = create_step(name).sample(rows, 0)
    assert_allclose(result.counts(), sizes[0], atol=1)
    for label in range(len(sizes)):
        original, synthetic = rows.x[rows.y == label], result.x[result.y == label]
        assert ((synthetic >= original.min(axis=0)) & (synthetic <= original.max(axis=0))).all()


@pytest.mark.parametrize("name", ["smote", "adasyn"])
def test_synthetic_rows_have_existing_categories(create_step, apply_transform, nsl_kdd_rows, name):
    rows = nsl_kdd_rows.take(slice(1500))
    synthetic = create_step(name).sample(rows, 0).take(slice(len(rows), None))
    assert len(synthetic)
    assert {(y, *x[1:4]) for x, y in zip(synthetic.x, synthetic.y, strict=True)} <= {
        (y, *x[1:4]) for x, y in zip(rows.x, rows.y, strict=True)
    }
    encoded_before_sampling = (
        create_step(name)
        .sample(apply_transform(create_step("one-hot"), rows), 0)
        .take(slice(len(rows), None))
    )
    assert_array_equal(
        encoded_before_sampling.x, apply_transform(create_step("one-hot"), synthetic).x
    )


def test_enn_never_drops_entire_class(create_step, make_blobs):
    rows = make_blobs(300, 3, 2, separation=0)
    assert 1 not in EditedNearestNeighbours().fit_resample(rows.x, rows.y)[1]
    assert create_step("enn").sample(rows, 0).counts()[1:].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in OTHER_SAMPLERS),
        *(
            (name, {"search": search})
            for name in NEIGHBOR_SAMPLERS
            for search in ("exact", "approximate")
        ),
    ],
)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 7, 70]), max_size=3),
    scale=st.sampled_from([0, 1, 1e29]),
)
def test_samplers_keep_classes_and_alignment(create_step, make_rows, name, settings, sizes, scale):
    y = np.repeat(np.arange(len(sizes) + 1), [*sizes, 2])
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=len(y)) * scale, rng.integers(3, size=len(y))])
    rows = make_rows(x, y, [Feature("n"), Feature("c", "category", 2)])
    rows = replace(rows, weight=np.float32(y + 1), incomplete=rows.x[:, 0] > scale)
    result, repeated_result = (create_step(name, **settings).sample(rows, 5) for _ in range(2))
    assert_array_equal(result.counts() > 0, rows.counts() > 0)
    assert_array_equal(result.x, repeated_result.x)
    assert (result.x.dtype, result.y.dtype, result.weight.dtype) == ("f4", "i8", "f4")
    assert np.isfinite(result.x).all()
    assert set(result.x[:, 1]) <= {0, 1, 2}
    assert (result.x[result.incomplete, 0] > scale).all()
    is_resizing_sampler = name in ("under-sample", "smote", "adasyn")
    assert (
        name == "class-weights"
        or (result.weight == (1 if is_resizing_sampler else result.y + 1)).all()
    )


def test_imblearn_sampler_supports_adding_and_dropping_rows(make_blobs):
    rows, sampler = make_blobs(200, 30, separation=0.7), SMOTEENN(random_state=0)
    result = wrap_sampler(sampler).sample(rows, 0)
    assert_array_equal(result.x, sampler.fit_resample(rows.x, rows.y)[0])
    assert len(result.weight) == len(result.incomplete) == len(result)


def test_imblearn_sampler_error_names_failed_sampler(make_blobs):
    with pytest.raises(ModelError, match="SMOTE cannot resample"):
        wrap_sampler(SMOTE()).sample(make_blobs(20, 2), 0)
