import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

from idskit.sdk.steps import one_hot
from idskit_steps import ivf_index
from idskit_steps.neighbors import NeighborSearch


def compute_recall(x, neighbor_count):
    """Return the fraction of approximate neighbors within the true k-th neighbor's distance."""
    neighbor_indices = (
        NeighborSearch(neighbor_count, "approximate", 0).fit(x).kneighbors(x, return_distance=False)
    )
    assert (np.diff(np.sort(neighbor_indices), axis=1) > 0).all()
    x = x.astype(float)
    queries = x[::10]
    max_distances = KDTree(x).query(queries, neighbor_count)[0][:, -1:]
    return (
        np.linalg.norm(x[neighbor_indices[::10]] - queries[:, None], axis=2)
        <= max_distances * 1.001
    ).mean()


@pytest.mark.parametrize("scaled", [False, True])
def test_approximate_search_has_high_recall_on_nsl_kdd(
    create_step, apply_transform, nsl_kdd_rows, scaled
):
    rows = apply_transform(create_step("min-max"), nsl_kdd_rows) if scaled else nsl_kdd_rows
    assert compute_recall(one_hot(rows.x, rows.features), 6) > 0.97


def test_approximate_search_has_high_recall_on_unscaled_netflow(real_data_directory):
    """Durations near 2**32 make float32 dot products imprecise, and floods duplicate rows."""
    frame = pd.read_csv(real_data_directory / "netflow-v2" / "nf-bot-iot-v2.csv.gz", nrows=20_000)
    x = frame.loc[:, "L4_DST_PORT":"FTP_COMMAND_RET_CODE"].to_numpy(np.float32)
    assert compute_recall(np.ascontiguousarray(x), 6) > 0.98


def test_search_falls_back_when_probed_cells_have_too_few_rows(make_blobs):
    assert compute_recall(make_blobs(100).x, 100) == 1


def test_result_is_independent_of_core_count(make_blobs, monkeypatch):
    x, results = make_blobs(9000, column_count=16).x, []
    for core_count in (1, 3):
        monkeypatch.setattr(ivf_index.os, "cpu_count", lambda core_count=core_count: core_count)
        results.append(ivf_index.IvfIndex(x, 4, 0).find_neighbors(x))
    assert_array_equal(*results)


@pytest.mark.parametrize("name", ["lof", "enn"])
def test_approximate_and_exact_search_drop_nearly_the_same_rows(
    create_step, apply_transform, nsl_kdd_rows, name
):
    rows = apply_transform(create_step("min-max"), nsl_kdd_rows)
    exact, approximate = (
        set(map(bytes, create_step(name, search=search).sample(rows, 0).x))
        for search in ("exact", "approximate")
    )
    assert len(exact ^ approximate) < 0.15 * (len(set(map(bytes, rows.x))) - len(exact))
