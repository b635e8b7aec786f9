import numpy as np
import pytest

from idskit.utils.factorize import find_representative_rows


@pytest.mark.parametrize("row_count", [0, 1, 2, 500])
@pytest.mark.parametrize("order", "CF")
def test_each_distinct_row_has_one_representative(row_count, order):
    values = np.array([0, 1, 2.5, 1e30], np.float32)
    matrix = np.random.default_rng(0).choice(values, (row_count, 4)).copy(order)
    representatives = find_representative_rows(matrix)
    assert np.array_equal(matrix[representatives], matrix)
    assert len(set(representatives)) == len(set(map(tuple, matrix)))


def test_hash_collisions_merge_no_rows(monkeypatch):
    monkeypatch.setattr(np, "einsum", lambda _, bits, weights: np.zeros(len(bits), np.uint64))
    matrix = np.array([[1, 2], [2, 1], [1, 2], [3, 4]], np.float32)
    representatives = find_representative_rows(matrix)
    assert np.array_equal(matrix[representatives], matrix)
    assert np.array_equal(representatives[representatives], representatives)
