"""A bounded store of recent rows, which are looked up by a 64-bit hash."""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays, concat_rows, count_rows, take_rows

HASH = "key_hash"
GENERATION_COUNT = 8  # runs in the capacity; merging larger runs would need more memory


class History:
    """Keeps at least the latest `capacity` rows, in a few runs that are sorted by HASH."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.runs: list[ColumnArrays] = []  # oldest first

    def add_rows(self, rows: ColumnArrays) -> None:
        """Store `rows`, which must be sorted by HASH, and drop the runs beyond the capacity."""
        if not count_rows(rows):
            return
        rows = rows | {"is_present": np.ones(count_rows(rows), bool)}
        # Merging runs of similar size keeps them few, at a logarithmic cost per row.
        while self.runs and self._can_merge(count_rows(self.runs[-1]), count_rows(rows)):
            rows = concat_rows([self.runs.pop(), rows])
            order = np.argsort(rows[HASH], kind="stable")  # linear for two sorted runs
            rows = take_rows(rows, order[rows["is_present"].take(order)])
        self.runs.append(rows)
        while sum(map(count_rows, self.runs[1:])) >= self.capacity:
            del self.runs[0]

    def _can_merge(self, older_count: int, newer_count: int) -> bool:
        return older_count < min(2 * newer_count, self.capacity // GENERATION_COUNT)

    def contains(self, hashes: Array) -> Array:
        """Return a mask of the `hashes` that were stored. Sorted `hashes` are found faster."""
        is_found = np.zeros(len(hashes), bool)
        for run in self.runs:
            is_found |= _search_run(run, hashes)[1]
        return is_found

    def pop_rows(self, hashes: Array) -> list[ColumnArrays]:
        """Remove and return the rows that have one of the distinct `hashes`, in several parts."""
        parts = []
        for run in self.runs:
            indices, is_found = _search_run(run, hashes)
            parts.append(take_rows(run, indices[is_found]))
            del parts[-1]["is_present"]
            run["is_present"][indices[is_found]] = False
        return parts


def _search_run(run: ColumnArrays, hashes: Array) -> tuple[Array, Array]:
    """Return the index of each of `hashes` in `run`, and a mask of those that are present."""
    indices = np.searchsorted(run[HASH], hashes, "right") - 1
    return indices, (run[HASH].take(indices) == hashes) & run["is_present"].take(indices)
