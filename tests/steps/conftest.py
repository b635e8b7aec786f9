from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

from idskit.sdk.steps import Feature, Rows
from idskit.training.parity import load_verified_graph
from idskit_steps import register_steps


@pytest.fixture(scope="session")
def create_step():
    """A function that creates a built-in step from its registered name and settings."""
    targets = {component.name: component.target for component in register_steps()}
    return lambda name, **settings: resolve_name(targets[name])(**settings)


@pytest.fixture(scope="session")
def make_rows():
    def make_rows(x, y, features=None):
        x, y = np.asarray(x, np.float32), np.asarray(y, np.int64)
        features = features or [Feature(f"n{index}") for index in range(x.shape[1])]
        classes = tuple(f"c{label}" for label in range(y.max() + 1))
        ones = np.ones(len(y), np.float32)
        return Rows(x, y, ones, np.zeros(len(y), bool), tuple(features), classes)

    return make_rows


@pytest.fixture(scope="session")
def make_blobs(make_rows):
    """A function that returns shuffled, overlapping classes of the requested sizes."""

    def make_blobs(*sizes, separation=1.5, column_count=4):
        rng = np.random.default_rng(0)
        y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        return make_rows(rng.normal(size=(len(y), column_count)) + separation * y[:, None], y)

    return make_blobs


@pytest.fixture(scope="session")
def apply_transform():
    """A function that fits a transform and runs its verified graph on `target_rows` or `rows`."""

    def apply_transform(transform, rows, target_rows=None):
        target_rows = rows if target_rows is None else target_rows
        fitted = transform.fit(rows, 0)
        graph = load_verified_graph(fitted.export, rows.x, "the step")
        return replace(target_rows, x=graph(target_rows.x), features=fitted.features)

    return apply_transform


@pytest.fixture(scope="session")
def nsl_kdd_rows(real_data_directory, make_rows):
    """The first 8,000 rows of KDDTrain+, in three classes: normal, neptune and other attacks."""
    frame = pd.read_csv(
        real_data_directory / "nsl-kdd" / "KDDTrain+.txt.gz", header=None, nrows=8000
    )
    features = [Feature(f"n{index}") for index in range(41)]
    for index in (1, 2, 3):
        frame[index], values = pd.factorize(frame[index])
        features[index] = Feature(f"c{index}", "category", len(values))
    y = frame[41].map({"normal": 0, "neptune": 1}).fillna(2)
    return make_rows(frame.iloc[:, :41], y, features)
