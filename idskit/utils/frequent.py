"""Selection of rows whose key is frequent, without a hash table of all keys."""

import numpy as np
import polars as pl


def filter_frequent(rows: pl.DataFrame, key: pl.Expr, min_count: int) -> pl.DataFrame:
    """Return the rows whose value of `key` is in at least `min_count` rows.

    Use it before a `group_by` that would otherwise make a group of each row, as in a flood.
    """
    hashes = rows.select(key.hash()).to_series()
    ordered = np.sort(hashes.to_numpy())
    run_ends = ordered[min_count - 1 :]
    frequent = pl.Series(run_ends[run_ends == ordered[: len(run_ends)]]).set_sorted().unique()
    return rows.filter(hashes.is_in(frequent.implode())) if len(frequent) else rows.clear()
