"""A fast novelty model: the anomaly score is the distance to the nearest benign cluster."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from pydantic import Field
from threadpoolctl import threadpool_limits

from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.models import Export, Feature, FittedModel, Job, Matrix, Novelty, Rows, Stage
from idskit.sdk.steps import columns_of, one_hot

Float64Array = NDArray[np.float64]

MIN_STANDARD_DEVIATION = 0.5  # of a column's logarithm, so that a rare flag does not dominate
MAX_Z_SCORE = 10.0  # z-scores are clipped to this magnitude
MIN_VARIANCE = 0.1  # added within each cluster, where many columns are constant
CATEGORY_WEIGHT = 8  # multiplies the squared difference between one-hot indicators
MAX_CLUSTERED_LEVELS = 24  # per category; rarer values affect the distance, but not the clustering
MIN_ROWS_PER_CLUSTER = 5  # on average
KMEANS_MAX_ITERATIONS = 15


class Centres(Novelty):
    """k-means clusters, each with a separate variance for every column."""

    clusters: int = Field(64, ge=1, le=1024)
    rarity: float = Field(8, ge=0, le=1000)  # distance penalty per unit of -ln(cluster weight)
    most_rows: int = Field(20_000, ge=1)

    def fit(self, job: Job) -> FittedModel:
        """Cluster up to `most_rows` benign rows, and return the exported distance function."""
        # Import before `threadpool_limits`, which affects only libraries that are loaded.
        from sklearn.cluster import KMeans

        job.progress("Clustering")
        start_time = time.perf_counter()
        shuffled_indices = np.random.default_rng(job.seed).permutation(len(job.train))
        rows = job.train.take(shuffled_indices[: self.most_rows])
        scaler = _LogScaler.from_rows(rows)
        scaled = scaler(rows.x)
        # With several threads, the order of summation is nondeterministic.
        with threadpool_limits(1):
            distances = _ClusterDistances.from_memberships(
                rows,
                scaled,
                self._compute_membership_weights(
                    rows, scaled, partial(KMeans, random_state=job.seed)
                ),
                self.rarity,
            )

        graph = GraphBuilder(len(rows.features))
        # In the transposed layout, operators process long vectors and Gather copies whole rows.
        transposed = graph.op("Transpose", graph.input)
        scaled_columns = (
            scaler.add_to_graph(graph, transposed) if len(scaler.column_indices) else None
        )
        anomaly_score = distances.add_to_graph(graph, transposed, scaled_columns)
        export = Export(graph.finish(anomaly_score, 1), lambda x: distances(x, scaler(x)))
        stage = Stage(type(self).__name__, len(rows), time.perf_counter() - start_time)
        return FittedModel(export, (stage,), libraries=("scikit-learn",))

    def _compute_membership_weights(
        self, rows: Rows, scaled: Float64Array, create_kmeans: Callable[..., Any]
    ) -> Float64Array:
        """Return [rows, clusters]: each row's fraction of the total weight, in its cluster."""
        category_indices = columns_of(rows.features, "category")
        features = [rows.features[column_index] for column_index in category_indices]
        indicators = one_hot(rows.x[:, category_indices], features, MAX_CLUSTERED_LEVELS)
        cluster_count = min(self.clusters, len(rows) // MIN_ROWS_PER_CLUSTER + 1)
        weight = rows.weight / rows.weight.sum(dtype=np.float64)
        # KMeans warns if there are fewer distinct rows than clusters.
        with warnings.catch_warnings(action="ignore"):
            labels = create_kmeans(
                cluster_count, n_init=1, max_iter=KMEANS_MAX_ITERATIONS
            ).fit_predict(
                np.hstack([scaled, 2 * indicators], dtype=np.float32), sample_weight=weight
            )
        return np.asarray((labels[:, None] == np.unique(labels[weight > 0])) * weight[:, None])


@dataclass(frozen=True)
class _LogScaler:
    """The z-score of the signed logarithm of every non-categorical column."""

    column_indices: NDArray[np.intp]
    mean: Float64Array
    scale: Float64Array

    @staticmethod
    def from_rows(rows: Rows) -> "_LogScaler":
        column_indices = columns_of(rows.features, "number", "indicator")
        logs = _compute_signed_log(rows.x[:, column_indices])
        return _LogScaler(
            column_indices,
            logs.mean(axis=0),
            1 / np.maximum(logs.std(axis=0), MIN_STANDARD_DEVIATION),
        )

    def __call__(self, x: Matrix) -> Float64Array:
        return np.clip(
            (_compute_signed_log(x[:, self.column_indices]) - self.mean) * self.scale,
            -MAX_Z_SCORE,
            MAX_Z_SCORE,
        )

    def add_to_graph(self, graph: GraphBuilder, transposed: str) -> str:
        logs = graph.signed_log(
            graph.op("Gather", transposed, self.column_indices.astype(np.int64))
        )
        centered = graph.op("Sub", logs, _to_float32(self.mean[:, None]))
        return graph.clip(
            graph.op("Mul", centered, _to_float32(self.scale[:, None])), -MAX_Z_SCORE, MAX_Z_SCORE
        )


@dataclass(frozen=True)
class _ClusterDistances:
    """The distance to each cluster, as an expanded quadratic. Arrays have a column per cluster."""

    quadratic_coefficients: Float64Array  # one row per scaled column
    linear_coefficients: Float64Array
    intercepts: Float64Array
    category_distances: dict[int, Float64Array]  # by column index; one row per category code
    output_scale: float  # keeps the float32 rounding error of the terms small relative to 1

    @staticmethod
    def from_memberships(
        rows: Rows, scaled: Float64Array, membership_weights: Float64Array, rarity: float
    ) -> "_ClusterDistances":
        cluster_weights = membership_weights.sum(axis=0)
        normalized_weights = membership_weights / cluster_weights
        centroids = scaled.T @ normalized_weights
        precision = 1 / ((scaled**2).T @ normalized_weights - centroids**2 + MIN_VARIANCE)
        return _ClusterDistances(
            precision,
            -2 * centroids * precision,
            (centroids**2 * precision).sum(axis=0) - rarity * np.log(cluster_weights),
            {
                int(column_index): _compute_category_distances(
                    rows.x[:, column_index], rows.features[column_index], normalized_weights
                )
                for column_index in columns_of(rows.features, "category")
            },
            MIN_VARIANCE / len(rows.features),
        )

    def __call__(self, x: Matrix, scaled: Float64Array) -> Float64Array:
        distances = (
            scaled**2 @ self.quadratic_coefficients
            + scaled @ self.linear_coefficients
            + self.intercepts
        )
        for column_index, table in self.category_distances.items():
            distances += table[x[:, column_index].clip(0, len(table) - 1).astype(int)]
        return np.asarray(distances.min(axis=1, keepdims=True).clip(0) * self.output_scale)

    def add_to_graph(self, graph: GraphBuilder, transposed: str, scaled: str | None) -> str:
        terms: list[str] = []
        for column_index, table in self.category_distances.items():
            code = graph.clip(
                graph.op("Gather", transposed, np.array(column_index, np.int64)), 0, len(table) - 1
            )
            code_indices = graph.op("Cast", code, to=TensorProto.INT64)
            distances = table if terms else table + self.intercepts
            terms.append(
                graph.op("Gather", _to_float32(distances * self.output_scale), code_indices)
            )
        total = (
            graph.op("Sum", *terms) if terms else _to_float32(self.intercepts * self.output_scale)
        )
        if scaled:
            powers = graph.op("Concat", scaled, graph.op("Mul", scaled, scaled), axis=0)
            weights = (
                np.vstack([self.linear_coefficients, self.quadratic_coefficients])
                * self.output_scale
            )
            total = graph.op("Gemm", powers, _to_float32(weights), total, transA=1)
        return graph.op("Relu", graph.op("ReduceMin", total, np.ones(1, np.int64)))


def _compute_category_distances(
    codes: Matrix, feature: Feature, normalized_weights: Float64Array
) -> Float64Array:
    """Return [codes, clusters]: the distance from a code's one-hot vector to a cluster's mean."""
    frequencies = np.zeros((feature.levels + 1, normalized_weights.shape[1]))
    np.add.at(frequencies, codes.clip(0, feature.levels).astype(int), normalized_weights)
    return np.asarray(CATEGORY_WEIGHT * (1 - 2 * frequencies + (frequencies**2).sum(axis=0)))


def _compute_signed_log(x: Matrix) -> Float64Array:
    return np.asarray(np.sign(x) * np.log1p(np.abs(x), dtype=np.float64))


def _to_float32(values: Float64Array | float) -> Matrix:
    return np.asarray(values, np.float32)
