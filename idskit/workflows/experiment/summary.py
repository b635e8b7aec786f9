"""Summarizing an experiment's runs: means with intervals, and paired tests within each group."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from idskit.evaluation.predictions import PairedMetric, run_paired_test
from idskit.evaluation.repeated_runs import (
    Estimate,
    adjust_p_values,
    compute_p_value,
    estimate_mean,
)
from idskit.training.run import VALIDATION_LEAK
from idskit.utils.public_fields import RENDERING_ONLY
from idskit.workflows.experiment.plan import MetricName, Plan, Variant
from idskit.workflows.experiment.runs import FinishedRun

SIGNIFICANCE_LEVEL = 0.05
ONE_RUN = "bootstrap of one run"  # it omits the spread between seeds, so it decides nothing


@dataclass(frozen=True)
class VariantResult:
    """The metrics of one model over its seeds and folds."""

    model: str
    run_count: int
    metrics: dict[MetricName, Estimate]
    claims: dict[MetricName, float]
    leaks: list[str]
    bundles: list[str]
    variant: Variant = field(repr=False, metadata=RENDERING_ONLY)
    runs: Sequence[FinishedRun] = field(repr=False, metadata=RENDERING_ONLY)  # by seed and fold


@dataclass(frozen=True)
class PairedComparison:
    """A model's metric minus that of its group's first model, on the same test rows."""

    model: str
    reference: str
    metric: PairedMetric
    method: str  # the test, or why there is none
    difference: Estimate | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None  # by Holm's method, over the tests of the group
    is_significant: bool | None = None


@dataclass(frozen=True)
class ResultGroup:
    """The models of one table that share a dataset and a task."""

    table: str
    data: str
    task: str
    results: list[VariantResult]
    comparisons: list[PairedComparison]


def summarize_runs(
    plan: Plan, variants: Sequence[Variant], runs: Sequence[tuple[Variant, FinishedRun]]
) -> list[ResultGroup]:
    """Return the groups that have a finished run, in the order of `variants`."""
    runs_by_variant = defaultdict(list)
    for variant, run in runs:
        runs_by_variant[id(variant)].append(run)
    results_by_group = defaultdict(list)
    for variant in variants:
        if variant_runs := runs_by_variant[id(variant)]:
            key = (variant.table, variant.data, variant_runs[0].record.task)
            results_by_group[key].append(_summarize_variant(plan, variant, variant_runs))
    return [
        ResultGroup(*key, results, _compare_with_first(results, plan.compare_by))
        for key, results in results_by_group.items()
    ]


def _summarize_variant(plan: Plan, variant: Variant, runs: Sequence[FinishedRun]) -> VariantResult:
    names = dict.fromkeys([*plan.metrics, plan.compare_by, *variant.claims])
    return VariantResult(
        variant.name,
        len(runs),
        {name: estimate for name in names if (estimate := _estimate_metric(runs, name))},
        dict(variant.claims),
        list(
            dict.fromkeys(
                leak for run in runs for leak in run.record.leaks if leak != VALIDATION_LEAK
            )
        ),
        [str(run.path) for run in runs],
        variant,
        runs,
    )


def _estimate_metric(runs: Sequence[FinishedRun], name: MetricName) -> Estimate | None:
    """Return the mean over `runs`. One run has only its interval over test rows, if any."""
    if not (runs := [run for run in runs if run.get_metric(name) is not None]):
        return None
    values = [value for run in runs if (value := run.get_metric(name)) is not None]
    if len(runs) == 1:
        return Estimate(values[0], *runs[0].metrics.intervals.get(name, ()))
    estimate = estimate_mean(values, ratio := _compute_test_train_ratio(runs))
    if not ratio:  # seeds that agree on one test set do not remove its sampling error
        estimate = _widen_interval(estimate, _estimate_metric(runs[:1], name) or estimate)
    max_value = np.inf if name == "reconstruction_loss" else 1.0
    return Estimate(*(min(max_value, max(0.0, value)) for value in vars(estimate).values()))


def _compute_test_train_ratio(runs: Sequence[FinishedRun]) -> float:
    if len({run.record.test_fingerprint for run in runs}) == 1:
        return 0
    return statistics.mean(
        run.record.rows["test"] / (run.record.rows["train"] + run.record.rows["validation"])
        for run in runs
    )


def _compare_with_first(
    results: Sequence[VariantResult], metric: PairedMetric
) -> list[PairedComparison]:
    comparisons = [_compare_pair(result, results[0], metric) for result in results[1:]]
    p_values = [item.p_value for item in comparisons if item.p_value is not None]
    adjusted_values = iter(adjust_p_values(p_values))
    return [
        item
        if item.p_value is None
        else replace(
            item,
            adjusted_p_value=(adjusted := next(adjusted_values)),
            is_significant=None if item.method == ONE_RUN else adjusted < SIGNIFICANCE_LEVEL,
        )
        for item in comparisons
    ]


def _compare_pair(
    result: VariantResult, reference: VariantResult, metric: PairedMetric
) -> PairedComparison:
    def index_runs(item: VariantResult) -> dict[tuple[int, str], FinishedRun]:
        runs = (run for run in item.runs if getattr(run.metrics, metric) is not None)
        return {(run.record.seed, run.record.test_fingerprint): run for run in runs}

    runs, reference_runs = index_runs(result), index_runs(reference)
    pairs = [(run, reference_runs[key]) for key, run in runs.items() if key in reference_runs]
    comparison = PairedComparison(result.model, reference.model, metric, "none: other test rows")
    if not pairs:
        return comparison
    differences = [
        getattr(run.metrics, metric) - getattr(other.metrics, metric) for run, other in pairs
    ]
    if ratio := _compute_test_train_ratio([run for run, _ in pairs]):
        return replace(
            comparison,
            method="corrected resampled t-test",
            difference=estimate_mean(differences, ratio),
            p_value=compute_p_value(differences, ratio),
        )
    # On one test set, a difference must hold over its rows as well as over the seeds.
    run, other = pairs[np.argsort(differences, kind="stable")[len(pairs) // 2]]
    row_test = run_paired_test({"model": run.predictions, "reference": other.predictions}, metric)
    if not row_test:
        return comparison
    over_rows = Estimate(row_test.margin, *row_test.interval)
    if len(pairs) == 1:
        return replace(comparison, method=ONE_RUN, difference=over_rows, p_value=row_test.p_value)
    return replace(
        comparison,
        method="t-test over seeds, and bootstrap",
        difference=_widen_interval(estimate_mean(differences, 0), over_rows),
        p_value=max(compute_p_value(differences, 0), row_test.p_value),
    )


def _widen_interval(estimate: Estimate, other: Estimate) -> Estimate:
    """Return `estimate` with an interval that reaches as far from its mean as that of `other`."""
    offsets = [
        bound - item.mean
        for item in (estimate, other)
        for bound in (item.low, item.high)
        if bound is not None
    ]
    return Estimate(estimate.mean, estimate.mean + min(offsets), estimate.mean + max(offsets))
