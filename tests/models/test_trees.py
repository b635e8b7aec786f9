from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from idskit.detector.graph import OnnxGraph
from idskit.sdk import ModelError
from idskit.sdk.estimators import EstimatorArchitecture
from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.models import Feature, Job, Rows
from idskit_models.boosting import LightGBM
from idskit_models.conditional_graph import ConditionalBranch, blend_outputs
from idskit_models.forests import AdaBoost, RandomForest
from idskit_models.row_weights import merge_repeated_rows
from idskit_models.xgboost_trees import XGBoost

pytestmark = pytest.mark.filterwarnings("error")
TWO_STAGE_MODEL = LightGBM(gate=True, balance=0.5, column_share=0.4)
TREE_MODELS = [
    LightGBM(),
    XGBoost(rounds=20, patience=2),
    TWO_STAGE_MODEL,
    RandomForest(trees=10),
    AdaBoost(rounds=10),
]


class Logistic(EstimatorArchitecture):
    def estimator(self, seed):
        return LogisticRegression()


class Discriminant(EstimatorArchitecture):
    def estimator(self, seed):
        return LinearDiscriminantAnalysis()


def make_job(x, y):
    x, y = np.ascontiguousarray(x, np.float32), np.asarray(y, np.int64)
    features = tuple(Feature(f"n{index}") for index in range(x.shape[1]))
    classes = tuple(f"c{label}" for label in range(y.max() + 1))
    rows = Rows(x, y, np.ones(len(y), np.float32), np.zeros(len(y), bool), features, classes)
    is_validation = np.arange(len(y)) % 5 == 0
    return Job(rows.take(~is_validation), rows.take(is_validation))


def make_blob_job(class_count, row_count=600):
    y = np.arange(row_count) % class_count
    return make_job(np.random.default_rng(0).normal(size=(row_count, 3)) + 2 * y[:, None], y)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("architecture", [*TREE_MODELS, Logistic()], ids=type)
def test_graph_matches_native_model_and_is_deterministic(architecture, class_count):
    job = make_blob_job(class_count)
    export = architecture.fit(job).export
    probabilities = OnnxGraph(export.graph)(job.validation.x)
    assert probabilities.dtype == np.float32
    assert_allclose(probabilities, export.native(job.validation.x), atol=1e-5)
    assert (probabilities.argmax(axis=1) == job.validation.y).mean() > 0.8
    assert architecture.fit(job).export.graph == export.graph


@pytest.mark.parametrize(
    ("architecture", "oracle"),
    [(RandomForest(), RandomForestClassifier), (AdaBoost(), AdaBoostClassifier)],
)
def test_baselines_match_scikit_learn_defaults(architecture, oracle):
    job = replace(make_blob_job(3), seed=4)
    expected = oracle(random_state=4).fit(job.train.x, job.train.y).predict_proba(job.validation.x)
    assert_allclose(
        OnnxGraph(architecture.fit(job).export.graph)(job.validation.x), expected, atol=1e-5
    )


@pytest.mark.parametrize("architecture", TREE_MODELS, ids=type)
def test_sample_weights_shift_predictions(architecture):
    job = make_blob_job(2)
    weighted_rows = replace(job.train, weight=np.float32(1 + 99 * job.train.y))
    unweighted_mean, weighted_mean = (
        architecture.fit(replace(job, train=rows)).export.native(job.validation.x)[:, 1].mean()
        for rows in (job.train, weighted_rows)
    )
    assert weighted_mean > unweighted_mean + 0.005


def test_estimator_without_weight_support_rejects_weighted_rows():
    job = make_blob_job(2)
    with pytest.raises(ModelError, match="weighted rows"):
        Discriminant().fit(replace(job, train=replace(job.train, weight=job.train.weight * 2)))


@pytest.mark.parametrize("center", [0, 1e-35, -1e-35, 1, 2**24, -(2**32), 1e30])
@pytest.mark.parametrize("architecture", [LightGBM(), XGBoost(rounds=20)], ids=type)
def test_boosted_trees_split_between_adjacent_floats(architecture, center):
    values = [np.float32(center)]
    for _ in range(4):
        values = [np.nextafter(values[0], -np.inf), *values, np.nextafter(values[-1], np.inf)]
    values = np.float32([*values, -7, 0, 7])
    indices = np.arange(1200) % len(values)
    job = make_job(values[indices, None], indices % 2)
    export = architecture.fit(job).export
    probe = np.float32([*values, *-values, 1e-35, -1e-35, 1e-40, -1e30])[:, None]
    assert_allclose(OnnxGraph(export.graph)(probe), export.native(probe), atol=1e-5)


def test_lightgbm_reports_progress_and_exports_best_round(capfd):
    reports = []
    job = replace(make_blob_job(2), progress=lambda stage, *arguments: reports.append(arguments))
    fitted = LightGBM(min_gain=0).fit(job)
    (stage,) = fitted.history
    round_count = len(stage.validation_loss)
    assert len(stage.loss) == round_count < 100
    assert [report[:2] for report in reports if report] == [
        (index + 1, 100) for index in range(round_count)
    ]
    true_class_probabilities = np.choose(
        job.validation.y, OnnxGraph(fitted.export.graph)(job.validation.x).T
    )
    assert -np.log(true_class_probabilities).mean() == pytest.approx(
        min(stage.validation_loss), rel=1e-4
    )
    assert capfd.readouterr() == ("", "")


def test_lightgbm_trains_on_small_dataset_without_validation_rows():
    job = make_blob_job(2, row_count=20)
    job = replace(job, validation=job.validation.take(slice(0)))
    predicted = LightGBM().fit(job).export.native(job.train.x).argmax(axis=1)
    assert (predicted == job.train.y).mean() > 0.9


@pytest.mark.parametrize(
    "architecture", [LightGBM(), XGBoost(), TWO_STAGE_MODEL, AdaBoost()], ids=type
)
def test_constant_features_raise_model_error(architecture):
    with pytest.raises(ModelError):
        architecture.fit(make_job(np.ones((100, 2)), np.arange(100) % 2))


def test_lightgbm_is_stable_and_exact_on_rare_classes_of_real_flows(real_data_directory):
    frame = pl.read_parquet(real_data_directory / "netflow-v2" / "nf-ton-iot-v2.parquet")[::4]
    x = frame[:, "PROTOCOL":"FTP_COMMAND_RET_CODE"].cast(pl.Float64).to_numpy()
    job = make_job(np.nan_to_num(x).clip(-1e30, 1e30), frame["Attack"].rank("dense") - 1)
    assert job.train.counts().min() < 5
    fitted = LightGBM(rounds=30, patience=0).fit(job)
    assert (np.diff(fitted.history[0].loss) < 0).all()
    graph = OnnxGraph(fitted.export.graph)
    assert_allclose(graph(job.validation.x), fitted.export.native(job.validation.x), atol=1e-5)


def test_two_stage_model_distributes_binary_score_over_attack_types():
    job = make_blob_job(4)
    fitted = LightGBM(gate=True, rounds=12, naming_rounds=7, patience=0).fit(job)
    assert [(stage.name, len(stage.loss)) for stage in fitted.history] == [
        ("Gate", 12),
        ("Namer", 7),
    ]
    x = job.validation.x
    oracle = LightGBM(rounds=12).estimator(0).fit(job.train.x, job.train.y > 0)
    probabilities = OnnxGraph(fitted.export.graph)(x)
    assert_allclose(probabilities[:, 0], oracle.predict_proba(x)[:, 0], atol=1e-5)
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_clearly_benign_rows_bypass_attack_classifier_in_any_batch():
    y = np.arange(3000) % 3
    job = make_job(np.random.default_rng(0).normal(size=(len(y), 3)) + 4 * y[:, None], y)
    graph, x = OnnxGraph(TWO_STAGE_MODEL.fit(job).export.graph), job.validation.x
    batch_output = graph(x)
    is_bypassed = np.ptp(batch_output[:, 1:], axis=1) == 0
    assert is_bypassed[job.validation.y == 0].mean() > 0.5
    assert batch_output[is_bypassed, 0].min() >= 0.99
    assert (np.concatenate([graph(row[None]) for row in x]) == batch_output).all()


def test_mislabeled_validation_attack_does_not_stop_attack_classifier_early():
    job = make_blob_job(4)
    mislabeled = job.validation.take(np.argsort(job.validation.y)[[0, -1]])
    fitted = TWO_STAGE_MODEL.fit(replace(job, validation=replace(mislabeled, y=np.array([0, 1]))))
    type_probabilities = OnnxGraph(fitted.export.graph)(np.float32([[6, 6, 6]]))[0, 1:]
    assert type_probabilities[-1] / type_probabilities.sum() > 0.9


def test_indistinguishable_attack_types_get_most_frequent_label():
    y = np.array([0, 0, 0, 1, 2, 2] * 50)
    job = make_job((y > 0)[:, None], y)
    probabilities = OnnxGraph(TWO_STAGE_MODEL.fit(job).export.graph)(np.float32([[0], [1]]))
    assert probabilities.argmax(axis=1).tolist() == [0, 2]


@pytest.mark.parametrize("validation_row_count", [0, 1, 6])
def test_two_stage_model_trains_on_small_dataset(validation_row_count):
    job = make_blob_job(3, row_count=30)
    job = replace(job, validation=job.validation.take(slice(validation_row_count)))
    predicted = OnnxGraph(TWO_STAGE_MODEL.fit(job).export.graph)(job.train.x).argmax(axis=1)
    assert (predicted == job.train.y).mean() > 0.9


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize(("balance", "odds"), [(0, 9), (0.5, 3), (1, 1)])
def test_balance_moves_weight_between_attack_types_only(gate, balance, odds):
    y = np.repeat([0, 0, 1, 2], [1000, 1000, 900, 100])
    job = make_job((np.arange(len(y)) >= 1000)[:, None], y)
    model = LightGBM(gate=gate, balance=balance, patience=0, min_gain=0, naming_rounds=50)
    ((benign, common, rare),) = model.fit(job).export.native(np.float32([[1]]))
    assert benign == pytest.approx(0.5, abs=0.01)
    assert common / rare == pytest.approx(odds, rel=0.02)


def test_repeated_rows_are_merged_without_changing_the_attack_fraction():
    x, y = np.repeat([[0], [1], [1], [2]], [9, 1, 16, 4], axis=0), np.repeat([0, 1], [10, 20])
    rows = Rows(np.float32(x), y, np.ones(30, np.float32), y < 0, (Feature("n"),), ("b", "a"))
    merged = merge_repeated_rows(rows, 0.5)
    assert (merged.x.ravel().tolist(), merged.y.tolist()) == ([0, 1, 1, 2], [0, 0, 1, 1])
    assert_allclose(merged.weight, [10 * 3 / 4, 10 * 1 / 4, 20 * 4 / 6, 20 * 2 / 6], rtol=1e-6)


def test_flood_of_one_repeated_row_is_learned_after_merging():
    x = np.random.default_rng(0).integers(0, 500, (3000, 2))
    y = np.repeat([0, 1, 2], [2400, 300, 300])
    x[y > 0] = np.array([[250, 1000], [251, 1000]])[y[y > 0] - 1]
    export = LightGBM(gate=True, repeat_power=0.5, min_leaf_rows=5).fit(make_job(x, y)).export
    assert (export.native(np.float32(x)).argmax(axis=1) == y).all()


def make_mostly_benign_job(separation, row_count=8000):
    """Return a job with 10% attacks, shifted by `separation` standard deviations in column 0."""
    y = (np.arange(row_count) % 50 >= 45).astype(int)
    x = np.random.default_rng(0).normal(size=(row_count, 3))
    x[:, 0] += separation * y
    return make_job(x, y)


def test_early_exit_changes_only_scores_of_clearly_benign_flows():
    job = make_mostly_benign_job(separation=7)
    full_export, early_exit_export = (
        LightGBM(screen=is_enabled, patience=0, rounds=40).fit(job).export for is_enabled in (0, 1)
    )
    x = np.vstack([job.train.x, job.validation.x])
    y = np.concatenate([job.train.y, job.validation.y])
    graph = OnnxGraph(early_exit_export.graph)
    scores, expected = graph(x)[:, 1], full_export.native(x)[:, 1]
    assert_allclose(scores, early_exit_export.native(x)[:, 1], rtol=1e-4)
    is_changed = ~np.isclose(scores, expected, rtol=1e-4, atol=0)
    assert is_changed.any()
    assert not y[is_changed].any()
    assert max(scores[is_changed].max(), expected[is_changed].max()) < 0.01
    assert (np.concatenate([graph(row[None]) for row in x[:300]])[:, 1] == scores[:300]).all()


@pytest.mark.parametrize(
    "job",
    [make_mostly_benign_job(separation=1), make_mostly_benign_job(7, 900)],
    ids=["overlapping classes", "few rows"],
)
def test_early_exit_is_omitted_without_validation_evidence(job):
    full_export, early_exit_export = (
        LightGBM(screen=is_enabled, patience=0, rounds=40).fit(job).export for is_enabled in (0, 1)
    )
    assert early_exit_export.graph == full_export.graph


def test_conditional_branch_blends_linearly_between_bounds():
    graph = GraphBuilder(1)
    branch = ConditionalBranch(graph, graph.input, 1, 3)
    tenfold = graph.op("Mul", branch.gather_active_rows(graph.input), np.array(10, np.float32))
    onnx_graph = OnnxGraph(graph.finish(branch.blend_outputs(graph.input, tenfold), 1))
    x = np.float32([[0.5], [1], [2], [3], [4]])
    assert onnx_graph(x).ravel().tolist() == [0.5, 1, 11, 30, 40]
    assert blend_outputs(x, 1, 3, x, 10 * x).tolist() == onnx_graph(x).tolist()
    assert onnx_graph(x[:1]).tolist() == [[0.5]]
