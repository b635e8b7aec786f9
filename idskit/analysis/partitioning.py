"""Assignment of rows to partitions of bounded size. It depends on content, never on order."""

import math
from collections.abc import Iterable

import polars as pl

MAX_PARTITION_ROWS = 400_000  # on average
MAX_MEMORY_PARTITION_COUNT = 3
SAMPLE_COLUMNS = ("start", "src", "dst")
SAMPLING_INTERVAL = 256

_pair_hash = pl.col("src").hash(1) ^ pl.col("dst").hash(2)


def get_max_memory_rows() -> int:
    """Return the number of rows, in all tables, up to which evidence needs no temporary files."""
    return MAX_MEMORY_PARTITION_COUNT * MAX_PARTITION_ROWS


def sample_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return about one in `SAMPLING_INTERVAL` rows, chosen by their content."""
    digest = (
        pl.col("start").hash(3) ^ pl.col("sport").hash(4) ^ pl.col("dport").hash(5) ^ _pair_hash
    )
    return rows.filter(digest % SAMPLING_INTERVAL == 0)


class Partitioner:
    """Hashes rows by `key`, and splits a key that alone would fill a partition.

    Such a source is split by destination, and such a pair or destination by time. Analyzers then
    still see whole channels, or true rates. `index` is the expression of a row's partition.
    """

    def __init__(self, key: str, row_count: int, samples: Iterable[pl.DataFrame]) -> None:
        self.partition_count = max(1, math.ceil(row_count / MAX_PARTITION_ROWS))
        self.split_hosts: list[str] = []
        self.index = pl.col(key).hash() % self.partition_count
        if self.partition_count == 1:
            return
        sample = pl.concat(rows.select(SAMPLE_COLUMNS) for rows in samples)
        self.split_hosts = sorted(_find_heavy_values(sample, pl.col(key)))
        if not self.split_hosts:
            return
        is_heavy = pl.col(key).is_in(self.split_hosts)
        if key == "src":
            by_pair = _pair_hash % self.partition_count
            self.index = pl.when(is_heavy).then(by_pair).otherwise(self.index)
            is_heavy = _pair_hash.is_in(_find_heavy_values(sample, _pair_hash).implode())
        if len(starts := sample.filter(is_heavy)["start"].drop_nulls().sort()):
            bounds = starts.gather_every(math.ceil(len(starts) / self.partition_count))[1:]
            by_time = pl.lit(bounds).search_sorted(pl.col("start")).cast(pl.UInt64)
            self.index = pl.when(is_heavy).then(by_time).otherwise(self.index)


def _find_heavy_values(sample: pl.DataFrame, value: pl.Expr) -> pl.Series:
    counts = sample.group_by(value=value).len()
    return counts.filter(pl.col("len") * SAMPLING_INTERVAL > MAX_PARTITION_ROWS)["value"]
