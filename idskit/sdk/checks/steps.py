"""Conformance checks for cleaners, samplers and transforms."""

from dataclasses import astuple
from functools import cache

import numpy as np

from idskit.contracts.plugin_entry import assert_contract
from idskit.contracts.rows import Feature, Matrix, Rows
from idskit.contracts.step import Cleaner, Sampler, Transform
from idskit.sdk.checks import exports
from idskit.sdk.checks.exports import INPUT_MUTATION_MESSAGE, NONDETERMINISM_MESSAGE
from idskit.sdk.checks.runner import CheckSuite
from idskit.sdk.checks.synthetic_rows import (
    copy_rows,
    has_equal_arrays,
    inject_unseen_categories,
    made_up_rows,
    simulate_raw_rows,
)

SEED = 7


def build_cleaner_checks(cleaner: Cleaner) -> CheckSuite:
    """Return the checks for `cleaner`, by name."""
    column = simulate_raw_rows(made_up_rows()).x[:, 3].astype(np.float64)
    column_copy = column.copy()
    get_fill = cache(lambda: cleaner.fill(column_copy))

    def check_fill_values() -> None:
        fills = astuple(get_fill()), astuple(cleaner.fill(np.zeros(1)))
        assert_contract(
            np.isfinite(fills).all(),
            "Fill values must be finite, even for a column with one value.",
        )

    return {
        "runs": get_fill,
        "output": check_fill_values,
        "repeat": lambda: assert_contract(
            cleaner.fill(column.copy()) == get_fill(),
            "Two calls of fill with the same values differ.",
        ),
        "inputs": lambda: assert_contract(
            np.array_equal(column_copy, column), INPUT_MUTATION_MESSAGE
        ),
    }


def build_sampler_checks(sampler: Sampler) -> CheckSuite:
    """Return the checks for `sampler`, by name."""
    rows = simulate_raw_rows(made_up_rows())
    rows_copy = copy_rows(rows)
    get_sampled_rows = cache(lambda: sampler.sample(rows_copy, SEED))

    def check_determinism() -> None:
        assert_contract(
            has_equal_arrays(sampler.sample(copy_rows(rows), SEED), get_sampled_rows()),
            NONDETERMINISM_MESSAGE,
        )

    return {
        "runs": get_sampled_rows,
        "rows": lambda: _check_sampled_rows(get_sampled_rows(), rows),
        "repeat": check_determinism,
        "inputs": lambda: assert_contract(
            has_equal_arrays(rows_copy, rows), INPUT_MUTATION_MESSAGE
        ),
    }


def build_transform_checks(transform: Transform) -> CheckSuite:
    """Return the checks for `transform`, by name."""
    rows = simulate_raw_rows(made_up_rows())
    rows_copy = copy_rows(rows)
    x = inject_unseen_categories(simulate_raw_rows(made_up_rows(seed=1))).x
    get_fitted_transform = cache(lambda: transform.fit(rows_copy, SEED))

    def check_determinism() -> None:
        fitted_transforms = get_fitted_transform(), transform.fit(copy_rows(rows), SEED)
        assert_contract(
            exports.is_close(
                *(exports.run_exported_graph(fitted.export, x) for fitted in fitted_transforms)
            ),
            NONDETERMINISM_MESSAGE,
        )

    def check_inputs_unchanged() -> None:
        assert_contract(has_equal_arrays(rows_copy, rows), INPUT_MUTATION_MESSAGE)
        exports.check_input_unchanged(get_fitted_transform().export, x)

    return {
        "runs": get_fitted_transform,
        "rows": lambda: _check_feature_values(
            exports.run_exported_graph(get_fitted_transform().export, x),
            get_fitted_transform().features,
        ),
        "export": lambda: exports.check_native_parity(get_fitted_transform().export, x),
        "batches": lambda: exports.check_batch_invariance(get_fitted_transform().export, x),
        "repeat": check_determinism,
        "inputs": check_inputs_unchanged,
    }


def _check_sampled_rows(sampled: Rows, rows: Rows) -> None:
    for name in ("x", "y", "weight", "incomplete"):
        array, dtype = getattr(sampled, name), getattr(rows, name).dtype
        assert_contract(
            len(array) == len(sampled), f"{name} and y differ in length. Use Rows.take."
        )
        assert_contract(array.dtype == dtype, f"{name} must be {dtype}, not {array.dtype}.")
    has_same_schema = (sampled.features, sampled.classes) == (rows.features, rows.classes)
    assert_contract(has_same_schema, "A sampler must not change features or classes.")
    assert_contract(
        np.array_equal(np.unique(sampled.y), np.unique(rows.y)),
        "The sampler added a class to y, or removed all rows of one.",
    )
    is_valid_weight = np.isfinite(sampled.weight) & (sampled.weight >= 0)
    assert_contract(is_valid_weight.all(), "Weights must be finite and non-negative.")
    assert_contract(np.isfinite(sampled.x).all(), "The sampled x contains NaN or infinite values.")
    _check_feature_values(sampled.x, sampled.features)


def _check_feature_values(x: Matrix, features: tuple[Feature, ...]) -> None:
    assert_contract(
        x.shape[1] == len(features),
        f"features has {len(features)} entries, but the matrix has {x.shape[1]} columns.",
    )
    for values, feature in zip(x.T, features, strict=True):
        max_code = feature.levels if feature.kind == "category" else 1
        assert_contract(
            feature.kind == "number" or np.isin(values, np.arange(max_code + 1)).all(),
            f"The feature {feature.name!r} must contain integer codes from 0 to {max_code}, "
            'or have the kind "number".',
        )
