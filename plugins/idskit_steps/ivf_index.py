"""Approximate nearest-neighbor search with an inverted file (IVF) index, built on FAISS.

Rows are grouped in cells, and a query probes a few of them. The search iterates over cells instead
of queries, so that all queries of a cell are one matrix product, which BLAS runs far faster than
one scan per query.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
from numpy.typing import NDArray

from idskit.sdk.steps import Matrix
from idskit_steps.cleaning import find_first_occurrences

IndexArray = NDArray[np.intp]

MIN_PROBE_COUNT = 4
MAX_PROBES_PER_NEIGHBOR = 3
MAX_PROBE_DISTANCE_RATIO = 2.25  # as a ratio of squared distances
CELL_COUNT_FACTOR = 1.5  # the cell count divided by the square root of the row count
MAX_MAGNITUDE = 1e17  # sums of squares of larger values overflow float32
BLOCK_ROWS = 4096
# The precision of a squared distance from float32 dot products, relative to the squared query norm.
DISTANCE_RESOLUTION = 1e-4


class IvfIndex:
    """An index over the rows of `x` that finds `neighbor_count` neighbors per query."""

    def __init__(self, x: Matrix, neighbor_count: int, seed: int) -> None:
        self._neighbor_count = neighbor_count
        self._scale = np.float32(
            MAX_MAGNITUDE / max(MAX_MAGNITUDE, float(x.max()), -float(x.min()))
        )
        # A flood has many identical rows, and no query needs more than `neighbor_count` of them.
        first_occurrences = find_first_occurrences(x)
        retained_indices = np.flatnonzero(_rank_duplicates(first_occurrences) < neighbor_count)
        self._x, self._original_indices = x[retained_indices] * self._scale, retained_indices
        # Random rows as centroids give balanced cells. k-means wastes centroids on heavy tails.
        distinct_indices = np.flatnonzero(first_occurrences[retained_indices] == retained_indices)
        cell_count = min(
            len(distinct_indices), int(CELL_COUNT_FACTOR * np.sqrt(len(distinct_indices)))
        )
        self._centroids = self._x[
            np.random.default_rng(seed).choice(distinct_indices, cell_count, replace=False)
        ]
        _, cell_ids = _find_nearest_in_blocks(self._x, self._centroids, 1)
        self._rows_by_cell = _group_rows_by_cell(
            np.arange(len(retained_indices)), cell_ids.ravel(), cell_count
        )

    def find_neighbors(self, queries: Matrix) -> IndexArray:
        """Return the row indices of each query's neighbors, nearest first."""
        distinct_indices, inverse_indices = np.unique(
            find_first_occurrences(queries), return_inverse=True
        )
        queries = queries[distinct_indices] * self._scale
        cell_count = len(self._centroids)
        # A small cluster without a centroid is divided among many almost equidistant cells.
        max_probe_count = min(
            max(MAX_PROBES_PER_NEIGHBOR * self._neighbor_count, MIN_PROBE_COUNT), cell_count
        )
        squared_distances, nearest_cells = _find_nearest_in_blocks(
            queries, self._centroids, max_probe_count
        )
        is_probed = squared_distances <= MAX_PROBE_DISTANCE_RATIO * squared_distances[:, :1]
        is_probed[:, :MIN_PROBE_COUNT] = True
        queries_by_cell = _group_rows_by_cell(
            np.nonzero(is_probed)[0], nearest_cells[is_probed], cell_count
        )
        probed_cells = [
            cell
            for cell in range(cell_count)
            if len(queries_by_cell[cell]) and len(self._rows_by_cell[cell])
        ]

        def search_cell(cell: int) -> tuple[Matrix, IndexArray]:
            row_indices, centroid = self._rows_by_cell[cell], self._centroids[cell]
            neighbor_count = min(self._neighbor_count, len(row_indices))
            centered_queries = queries[queries_by_cell[cell]]
            centered_queries -= centroid  # small norms keep dot products precise
            distances, neighbor_indices = _find_nearest(
                centered_queries, self._x[row_indices] - centroid, neighbor_count
            )
            return distances, row_indices[neighbor_indices]

        heap = faiss.ResultHeap(len(queries), self._neighbor_count)
        for cell, result in zip(
            probed_cells, _map_in_threads(search_cell, probed_cells), strict=True
        ):
            heap.add_result_subset(queries_by_cell[cell], *result)
        heap.finalize()
        if (incomplete_queries := np.flatnonzero(heap.I[:, -1] < 0)).size:
            heap.I[incomplete_queries] = _find_nearest(
                queries[incomplete_queries], self._x, self._neighbor_count
            )[1]
        return np.asarray(self._original_indices[heap.I[inverse_indices]])


def _find_nearest_in_blocks(
    queries: Matrix, x: Matrix, neighbor_count: int
) -> tuple[Matrix, IndexArray]:
    def search_block(start: int) -> tuple[Matrix, IndexArray]:
        return _find_nearest(queries[start : start + BLOCK_ROWS], x, neighbor_count)

    squared_distances, neighbor_indices = zip(
        *_map_in_threads(search_block, range(0, len(queries), BLOCK_ROWS)), strict=True
    )
    return np.concatenate(squared_distances), np.concatenate(neighbor_indices)


def _find_nearest(queries: Matrix, x: Matrix, neighbor_count: int) -> tuple[Matrix, IndexArray]:
    """Return squared distances and row indices of each query's nearest rows in `x`.

    Distances come from dot products, or from differences where dot products are too imprecise.
    """
    squared_distances, neighbor_indices = faiss.knn(queries, x, neighbor_count)
    squared_norms = np.einsum("ij,ij->i", queries, queries)
    if (
        imprecise_queries := np.flatnonzero(
            squared_distances[:, -1] < DISTANCE_RESOLUTION * squared_norms
        )
    ).size:
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(x)
        parameters, selector = faiss.SearchParameters(), faiss.IDSelectorAll()
        parameters.sel = selector  # any selector disables the dot-product implementation
        squared_distances[imprecise_queries], neighbor_indices[imprecise_queries] = index.search(
            queries[imprecise_queries], neighbor_count, params=parameters
        )
    return squared_distances, neighbor_indices


def _map_in_threads[T](function: Callable[[int], T], items: Iterable[int]) -> Iterator[T]:
    """Yield `function(item)` in order. Each call uses one thread, so any core count agrees."""
    with ThreadPoolExecutor(
        os.cpu_count(), initializer=faiss.omp_set_num_threads, initargs=(1,)
    ) as pool:
        yield from pool.map(function, items)


def _group_rows_by_cell(
    row_indices: IndexArray, cell_ids: IndexArray, cell_count: int
) -> list[IndexArray]:
    """Return, for each of `cell_count` cells, the `row_indices` that `cell_ids` assigns to it."""
    end_offsets = np.cumsum(np.bincount(cell_ids, minlength=cell_count))
    return np.split(row_indices[np.argsort(cell_ids, kind="stable")], end_offsets[:-1])


def _rank_duplicates(keys: IndexArray) -> IndexArray:
    """Return, for each key, the number of equal keys before it."""
    order = np.argsort(keys, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return rank
