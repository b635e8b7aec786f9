"""Nearest-neighbor search with the interface that imbalanced-learn and scikit-learn expect."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from idskit.sdk.steps import Matrix

if TYPE_CHECKING:
    from idskit_steps.ivf_index import IvfIndex

SearchMethod = Literal["auto", "exact", "approximate"]

MAX_EXACT_PAIR_COUNT = 50_000_000  # queries times rows, up to which "auto" uses exact search
BLOCK_ROWS = 256


class NeighborSearch:
    """Queries must be rows passed to `fit`, so each one's first neighbor is itself or a copy.

    With fewer than `n_neighbors` rows the other neighbors repeat, so a sampler accepts any class
    size.
    """

    def __init__(self, n_neighbors: int, method: SearchMethod, seed: int) -> None:
        self.n_neighbors, self._method, self._seed = n_neighbors, method, seed

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.n_neighbors, self._method, self._seed)

    def set_params(self, n_jobs: int | None) -> None:
        """Ignore `n_jobs`, which imbalanced-learn sets. The search always uses every core."""

    def fit(self, x: Matrix) -> Self:
        """Store the rows to search, and return `self`."""
        self._x = x
        self._ivf_index: IvfIndex | None = None
        return self

    def kneighbors(self, queries: Matrix, return_distance: Literal[False]) -> NDArray[np.intp]:
        """Return the row indices of each query's neighbors, nearest first."""
        neighbor_count = min(self.n_neighbors, len(self._x))
        is_small = len(queries) * len(self._x) <= MAX_EXACT_PAIR_COUNT
        if self._method == "exact" or (self._method == "auto" and is_small):
            neighbor_indices = self._search_exact(queries, neighbor_count)
        else:
            neighbor_indices = self._search_approximate(queries, neighbor_count)
        other_ranks = np.resize(
            np.arange(1, neighbor_count), self.n_neighbors - 1
        )  # all 0 if there is one row
        return neighbor_indices[:, [0, *other_ranks]]

    def kneighbors_graph(self, queries: Matrix) -> Any:
        """Return a sparse matrix of the distances to each query's neighbors, nearest first."""
        from scipy.sparse import csr_matrix

        neighbor_indices = self.kneighbors(queries, return_distance=False)
        squared_distances = np.empty(neighbor_indices.shape)
        # Recompute the distances, because a search by dot products rounds off the smallest ones.
        for start in range(0, len(queries), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            differences = (self._x[neighbor_indices[block]] - queries[block, None]).astype(
                np.float64
            )
            squared_distances[block] = np.einsum("ijk,ijk->ij", differences, differences)
        order = np.argsort(squared_distances, axis=1, kind="stable")
        distances = np.sqrt(np.take_along_axis(squared_distances, order, axis=1)).ravel()
        sorted_indices = np.take_along_axis(neighbor_indices, order, axis=1).ravel()
        row_offsets = np.arange(0, neighbor_indices.size + 1, self.n_neighbors)
        return csr_matrix(
            (distances, sorted_indices, row_offsets), shape=(len(queries), len(self._x))
        )

    def _search_exact(self, queries: Matrix, neighbor_count: int) -> NDArray[np.intp]:
        from sklearn.neighbors import NearestNeighbors

        index = NearestNeighbors(n_neighbors=neighbor_count).fit(self._x.astype(np.float64))
        return np.asarray(index.kneighbors(queries.astype(np.float64), return_distance=False))

    def _search_approximate(self, queries: Matrix, neighbor_count: int) -> NDArray[np.intp]:
        from idskit_steps.ivf_index import IvfIndex

        self._ivf_index = self._ivf_index or IvfIndex(self._x, neighbor_count, self._seed)
        return self._ivf_index.find_neighbors(queries)
