"""The `select-features` step."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest, f_classif

import idskit
from idskit.sdk.steps import Feature
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

METHODS = ("mutual-information", "anova", "trees")


@pytest.mark.parametrize("method", METHODS)
def test_informative_columns_are_kept_in_order(create_step, make_rows, apply_transform, method):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    category = np.where(y, 1, rng.choice([0, 2], 600))  # its mean code is the same in both classes
    columns = [np.full(600, 1e30), category, rng.normal(size=600), y * 1e20, rng.normal(size=600)]
    features = [Feature("constant"), Feature("category", "category", 3), *map(Feature, "abc")]
    rows = make_rows(np.transpose(columns), y, features)
    selected = apply_transform(create_step("select-features", method=method, count=2), rows)
    assert [feature.name for feature in selected.features] == ["category", "b"]
    np.testing.assert_array_equal(selected.x, rows.x[:, [1, 3]])


def test_anova_matches_scikit_learn(create_step, make_rows, nsl_kdd_rows):
    x = np.log1p(nsl_kdd_rows.x[:, 22:])
    step = create_step("select-features", method="anova", count=7)
    actual = step.fit(make_rows(x, nsl_kdd_rows.y), 0).export.native(x)
    np.testing.assert_array_equal(
        actual, SelectKBest(f_classif, k=7).fit_transform(x, nsl_kdd_rows.y)
    )


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [({}, 13), ({"fraction": 0.28}, 7), ({"fraction": 1e-12}, 1), ({"count": 99}, 25)],
)
def test_selected_column_count(create_step, make_blobs, settings, expected_count):
    fitted = create_step("select-features", **settings).fit(make_blobs(20, 20, column_count=25), 0)
    assert len(fitted.features) == expected_count


def test_scores_follow_row_weights(create_step, make_rows):
    y, is_late = np.arange(400) % 2, np.arange(400) >= 300
    rows = make_rows(np.transpose([y * ~is_late, y * is_late]), y)
    step = create_step("select-features", count=1)
    assert step.fit(rows, 0).features == (Feature("n0"),)
    weighted_rows = replace(rows, weight=np.where(is_late, 30, 1).astype(np.float32))
    assert step.fit(weighted_rows, 0).features == (Feature("n1"),)


@pytest.mark.parametrize("size", ["count = 2", "fraction = 0.2"])
def test_scored_file_may_lack_dropped_columns(tmp_path, size):
    rows, recipe_path = make_netflow_rows(300), tmp_path / "selected.toml"
    recipe_path.write_text(f'[[steps]]\nuse = "select-features"\n{size}\n[model]\nuse = "lightgbm"')
    path = write_input_file(tmp_path, format_delimited(rows))
    record = run_cli("train", path, "--name", "m", "--recipe", recipe_path, "--json").parse_json()
    assert len(record["columns"]) == record["steps"][0]["columns"] <= 2
    frame, model = pd.read_csv(path), idskit.load("m")
    dropped = next(
        name for name in ("L7_PROTO", "IN_PKTS", "IN_BYTES") if name not in record["columns"]
    )
    assert model.predict(frame.drop(columns=dropped)).equals(model.predict(frame))
