import pickle
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from idskit.alerts.schema import SCORE, VERDICT
from idskit.evaluation.accumulator import WEIGHT_COLUMN, MetricsAccumulator
from idskit.evaluation.predictions import RowPredictions, run_paired_test
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN

CLASSES = ("benign", "dos", "never true", "scan")


def make_manifest(classes):
    return SimpleNamespace(classes=classes, verdicts=(*classes, "unknown"), kinds=classes[1:])


def compute_batched_metrics(classes, true_labels, verdict, score):
    accumulator = MetricsAccumulator(make_manifest(classes))
    frame = pl.DataFrame(
        {
            CLASS_COLUMN: true_labels,
            ATTACK_TYPE_COLUMN: true_labels,
            VERDICT: verdict,
            SCORE: np.float32(score),
        }
    )
    for batch in frame.iter_slices(97):
        accumulator.add_rows(batch)
    return accumulator.compute_metrics()


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    true_labels = rng.choice(["benign", "dos", "scan", "unknown to the model"], 900)
    verdict = rng.integers(0, 4, 900)
    predicted_labels, is_attack = np.array(CLASSES)[verdict], true_labels != "benign"
    score = (rng.beta(0.2, 0.2, 900) * 0.8 + 0.2 * is_attack).round(2)
    metrics = compute_batched_metrics(CLASSES, true_labels, verdict, score)

    names = list(metrics.per_class)
    expected = sklearn_metrics.precision_recall_fscore_support(
        true_labels, predicted_labels, labels=names, zero_division=0
    )
    actual = [list(vars(scores).values()) for scores in metrics.per_class.values()]
    np.testing.assert_allclose(actual, np.transpose(expected))
    matrix = [list(row.values()) for row in metrics.confusion.values()]
    assert (
        matrix
        == sklearn_metrics.confusion_matrix(true_labels, predicted_labels, labels=names).tolist()
    )
    assert metrics.accuracy == sklearn_metrics.accuracy_score(true_labels, predicted_labels)
    assert metrics.macro_f1 == pytest.approx(
        sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    )
    assert metrics.detection_rate == sklearn_metrics.recall_score(is_attack, verdict > 0)
    assert metrics.false_alarm_rate == (verdict > 0)[~is_attack].mean()
    assert metrics.roc_auc == pytest.approx(sklearn_metrics.roc_auc_score(is_attack, score))
    assert metrics.pr_auc == pytest.approx(
        sklearn_metrics.average_precision_score(is_attack, score)
    )
    for average in ("macro", "weighted"):
        *expected, _ = sklearn_metrics.precision_recall_fscore_support(
            true_labels, predicted_labels, average=average, zero_division=0
        )
        actual = [getattr(metrics, f"{average}_{name}") for name in ("precision", "recall", "f1")]
        assert actual == pytest.approx(expected)
    false_alarms, detected, _ = sklearn_metrics.roc_curve(is_attack, score, drop_intermediate=False)
    assert metrics.detection_at == {
        str(rate): detected[false_alarms <= rate].max() for rate in (0.001, 0.01)
    }
    assert metrics.unseen_recall == (verdict > 0)[true_labels == "unknown to the model"].mean()
    wilson = stats.binomtest((true_labels == predicted_labels).sum(), 900).proportion_ci(
        method="wilson"
    )
    assert metrics.intervals["accuracy"] == pytest.approx(tuple(wilson))


def test_calibration_error_matches_scikit_learn():
    rng = np.random.default_rng(0)
    score = rng.random(5000)
    is_attack = rng.random(5000) < score**2
    metrics = compute_batched_metrics(
        CLASSES, np.where(is_attack, "dos", "benign"), is_attack.astype(int), score
    )
    attack_fractions, mean_scores = calibration_curve(is_attack, score, n_bins=10)
    expected = np.average(
        abs(attack_fractions - mean_scores), weights=np.histogram(score, 10, (0, 1))[0]
    )
    assert metrics.calibration_error == pytest.approx(expected, abs=1e-4)


def test_macro_f1_interval_matches_row_bootstrap():
    rng = np.random.default_rng(0)
    true_labels = rng.choice([0, 1, 3], 600, p=[0.8, 0.15, 0.05])
    verdict = np.where(rng.random(600) < 0.1, rng.choice([0, 1, 3], 600), true_labels)
    resamples = (rng.integers(0, 600, 600) for _ in range(400))
    f1 = [
        sklearn_metrics.f1_score(true_labels[rows], verdict[rows], average="macro")
        for rows in resamples
    ]
    metrics = compute_batched_metrics(CLASSES, np.array(CLASSES)[true_labels], verdict, verdict > 0)
    assert metrics.intervals["macro_f1"] == pytest.approx(np.quantile(f1, [0.025, 0.975]), abs=0.01)


def test_unknown_verdict_counts_as_detected_and_misclassified_but_not_as_a_class():
    metrics = compute_batched_metrics(CLASSES, ["benign", "dos", "dos"], [0, 1, 4], [0, 1, 1])
    assert (metrics.detection_rate, metrics.accuracy) == (1, pytest.approx(2 / 3))
    assert metrics.macro_f1 == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.confusion["dos"] == {"benign": 0, "dos": 1, "unknown": 1}


def test_unknown_false_alarms_lower_macro_f1_as_named_ones_do():
    def compute_f1(true_labels, verdicts):
        metrics = compute_batched_metrics(CLASSES, true_labels, verdicts, np.sign(verdicts))
        low, high = metrics.intervals["macro_f1"]
        assert low <= metrics.macro_f1 <= high
        return metrics.macro_f1

    for attack_labels, attack_verdicts, named in (
        ([], [], [1] * 10),
        (["dos"] * 10, [1] * 10, [1] * 10),
        (["dos", "scan"] * 10, [1, 3] * 10, [1, 3] * 5),
    ):
        true_labels, correct = attack_labels + ["benign"] * 100, attack_verdicts + [0] * 90
        expected = compute_f1(true_labels, correct + named)
        assert compute_f1(true_labels, correct + [4] * 10) == pytest.approx(expected)


@pytest.mark.parametrize(("first_only_correct", "second_only_correct"), [(30, 25), (40, 12)])
def test_paired_test_agrees_with_mcnemar_test(first_only_correct, second_only_correct):
    true_labels = pl.Series(["benign", "dos"] * 1000)
    inverted_labels = true_labels.replace({"benign": "dos", "dos": "benign"})
    rows = pl.int_range(2000, eager=True)
    first = inverted_labels.zip_with(rows.is_between(100, 299 + second_only_correct), true_labels)
    second = inverted_labels.zip_with(rows.is_between(100 - first_only_correct, 299), true_labels)
    result = run_paired_test(
        {
            name: RowPredictions.from_labels(true_labels, labels, [])
            for name, labels in (("a", first), ("b", second))
        }
    )
    mcnemar = stats.binomtest(first_only_correct, first_only_correct + second_only_correct).pvalue
    assert result.is_real == (mcnemar < 0.05)
    assert result.p_value == pytest.approx(mcnemar, abs=0.12)


def test_any_alert_is_correct_for_a_label_without_attack_type():
    metrics = compute_batched_metrics(
        CLASSES, ["benign", "attack", "attack", None], [0, 1, 3, 1], [0, 1, 1, 1]
    )
    assert (metrics.rows, metrics.accuracy) == (3, 1)


def test_rate_with_zero_denominator_is_none():
    metrics = compute_batched_metrics(CLASSES, ["benign"], [0], [0])
    assert (metrics.detection_rate, metrics.roc_auc, metrics.false_alarm_rate) == (None, None, 0)


def test_merged_weighted_metrics_match_scikit_learn(monkeypatch):
    monkeypatch.setattr("idskit.evaluation.ranking.MAX_BUFFERED_ROW_COUNT", 200)
    rng = np.random.default_rng(0)
    true_labels, verdict = rng.choice(["benign", "dos", "scan"], 900), rng.choice([0, 1, 3], 900)
    predicted_labels, is_attack = np.array(CLASSES)[verdict], true_labels != "benign"
    score = np.float32((rng.random(900) * 0.8 + 0.2 * is_attack).round(2))
    weight = np.float32(np.where(is_attack, rng.choice([1, 2.5], 900), 40))
    frame = pl.DataFrame(
        {
            CLASS_COLUMN: true_labels,
            ATTACK_TYPE_COLUMN: true_labels,
            VERDICT: verdict,
            SCORE: score,
            WEIGHT_COLUMN: weight,
        }
    )
    merged = MetricsAccumulator(make_manifest(CLASSES))
    for batch in frame.iter_slices(250):
        accumulator = MetricsAccumulator(make_manifest(CLASSES))
        accumulator.add_rows(batch)
        merged.merge_counts(pickle.loads(pickle.dumps(accumulator)))
    metrics, weight_options = merged.compute_metrics(), {"sample_weight": weight}
    assert metrics.rows == 900
    assert (metrics.accuracy, metrics.macro_f1, metrics.pr_auc, metrics.roc_auc) == pytest.approx(
        (
            sklearn_metrics.accuracy_score(true_labels, predicted_labels, **weight_options),
            sklearn_metrics.f1_score(
                true_labels, predicted_labels, average="macro", **weight_options
            ),
            sklearn_metrics.average_precision_score(is_attack, score, **weight_options),
            sklearn_metrics.roc_auc_score(is_attack, score, **weight_options),
        )
    )
    false_alarm_test = stats.binomtest((verdict > 0)[~is_attack].sum(), (~is_attack).sum())
    wilson = tuple(false_alarm_test.proportion_ci(method="wilson"))
    assert metrics.intervals["false_alarm_rate"] == pytest.approx(wilson)
