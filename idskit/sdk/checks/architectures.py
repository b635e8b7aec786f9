"""Conformance checks for classifiers and novelty models."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from idskit.contracts.architecture import Architecture, Job, Novelty
from idskit.contracts.plugin_entry import assert_contract
from idskit.contracts.rows import Export, Matrix, Rows
from idskit.sdk.checks import exports
from idskit.sdk.checks.runner import CheckSuite
from idskit.sdk.checks.synthetic_rows import (
    copy_rows,
    has_equal_arrays,
    inject_unseen_categories,
    made_up_rows,
)

SEED = 7
MAX_EPOCHS = 2
SUM_TOLERANCE = 1e-3


def limit_epochs(architecture: Architecture) -> Architecture:
    """Return a copy of `architecture` with each `*epochs` setting capped at `MAX_EPOCHS`."""
    epoch_counts = {
        name: min(value, MAX_EPOCHS)
        for name, value in architecture
        if name.endswith("epochs") and value
    }
    return architecture.model_copy(update=epoch_counts)


def build_architecture_checks(architecture: Architecture) -> CheckSuite:
    """Return the checks for `architecture`, by name."""
    is_novelty = isinstance(architecture, Novelty)
    job = _build_job((600,) if is_novelty else (360, 140, 100))
    job_copy = _copy_job(job)
    test_rows = inject_unseen_categories(made_up_rows((90, 30, 30), seed=2))
    get_export = cache(lambda: architecture.fit(job_copy).export)

    def check_determinism() -> None:
        fitted_exports = get_export(), architecture.fit(_copy_job(job)).export
        outputs = (exports.run_exported_graph(export, test_rows.x) for export in fitted_exports)
        assert_contract(exports.is_close(*outputs), exports.NONDETERMINISM_MESSAGE)

    def check_inputs_unchanged() -> None:
        is_unchanged = has_equal_arrays(job_copy.train, job.train) and has_equal_arrays(
            job_copy.validation, job.validation
        )
        assert_contract(is_unchanged, exports.INPUT_MUTATION_MESSAGE)
        exports.check_input_unchanged(get_export(), test_rows.x)

    def check_binary_classification() -> None:
        """For two classes, libraries often output one column instead of one per class."""
        binary_job = _build_job((360, 240))
        binary_export = architecture.fit(binary_job).export
        _compute_attack_probabilities(binary_export, binary_job.validation)
        exports.check_native_parity(binary_export, binary_job.validation.x)

    compute_scores = _compute_anomaly_scores if is_novelty else _compute_attack_probabilities
    checks: dict[str, Callable[[], object]] = {
        "runs": get_export,
        "rows": lambda: compute_scores(get_export(), test_rows),
        "learns": lambda: _check_attack_ranking(compute_scores(get_export(), test_rows), test_rows),
        "export": lambda: exports.check_native_parity(get_export(), test_rows.x),
        "batches": lambda: exports.check_batch_invariance(get_export(), test_rows.x),
        "repeat": check_determinism,
        "inputs": check_inputs_unchanged,
    }
    return checks if is_novelty else checks | {"binary": check_binary_classification}


def _build_job(class_counts: tuple[int, ...]) -> Job:
    validation = made_up_rows([count // 4 for count in class_counts], seed=1)
    return Job(made_up_rows(class_counts), validation, SEED, "cpu")


def _copy_job(job: Job) -> Job:
    return replace(job, train=copy_rows(job.train), validation=copy_rows(job.validation))


def _compute_attack_probabilities(export: Export, rows: Rows) -> Matrix:
    """Return each row's attack probability, after validating the graph's output."""
    output = exports.run_exported_graph(export, rows.x)
    column_count, class_count = output.shape[1], len(rows.classes)
    assert_contract(
        column_count == class_count,
        f"The graph outputs {column_count} columns for {class_count} classes.",
    )
    sums_to_one = np.allclose(output.sum(axis=1), 1, atol=SUM_TOLERANCE)
    assert_contract(
        sums_to_one and output.min() >= -SUM_TOLERANCE,
        "Each output row must be probabilities that sum to 1.",
    )
    return 1 - output[:, 0]


def _compute_anomaly_scores(export: Export, rows: Rows) -> Matrix:
    output = exports.run_exported_graph(export, rows.x)
    assert_contract(
        output.shape[1] == 1 and output.min() >= 0,
        "Each output row must be one non-negative anomaly score.",
    )
    return output[:, 0]


def _check_attack_ranking(scores: Matrix, rows: Rows) -> None:
    assert_contract(
        scores[rows.y > 0].mean() > scores[rows.y == 0].mean() + exports.ROUNDING_TOLERANCE,
        "Easily separable attacks score no higher than benign rows. "
        "Check the order of the output columns.",
    )
