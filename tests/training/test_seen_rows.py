"""The row hashes that a network's bundle stores."""

import numpy as np
import polars as pl
import pytest

from idskit.training import seen_rows

KINDS = {"bytes": "number", "service": "category"}


def compute_hashes(values, service="dns"):
    frame = pl.DataFrame({"bytes": values}).with_columns(service=pl.lit(service))
    return seen_rows.compute_row_hashes(frame, KINDS)


def test_stored_hash_is_stable_and_ignores_type_and_case():
    assert (
        compute_hashes([5]).tolist()
        == compute_hashes([5.0], "DNS").tolist()
        == [10361882598663174692]
    )
    assert compute_hashes([5], "http") != compute_hashes([5]) != compute_hashes([6])


def test_sample_of_many_rows_estimates_the_overlap():
    seen_hashes = seen_rows.select_smallest_hashes(compute_hashes(np.arange(500_000)))
    assert len(seen_hashes) == seen_rows.MAX_HASH_COUNT
    test_hashes = compute_hashes(np.arange(490_000, 530_000))
    seen_count, checked_count = seen_rows.count_seen_rows(seen_hashes, test_hashes)
    assert seen_count / checked_count == pytest.approx(0.25, abs=0.02)
    assert seen_rows.count_seen_rows(seen_hashes, test_hashes[10_000:])[0] == 0
