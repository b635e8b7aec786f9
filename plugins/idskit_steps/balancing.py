"""Class balancing: weighting, undersampling and oversampling."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from idskit.sdk.steps import ImblearnSampler, Rows, Sampler
from idskit_steps.neighbors import NeighborSearch, SearchMethod


class ClassWeights(Sampler):
    """Gives every class the same total weight."""

    def sample(self, rows: Rows, seed: int) -> Rows:
        """Return `rows` with a mean weight of 1. Weight ratios within a class are preserved."""
        class_weight_sums = np.bincount(rows.y, rows.weight)
        target_weight_sum = len(rows) / np.count_nonzero(class_weight_sums)
        return replace(
            rows,
            weight=(rows.weight * target_weight_sum / class_weight_sums[rows.y]).astype(np.float32),
        )


class _ClassResizingSampler(ImblearnSampler):
    """Normalizes each class's mean weight to 1, so that weights do not undo the resizing."""

    def sample(self, rows: Rows, seed: int) -> Rows:
        class_mean_weights = np.bincount(rows.y, rows.weight)[rows.y] / rows.counts()[rows.y]
        return super().sample(
            replace(rows, weight=(rows.weight / class_mean_weights).astype(np.float32)), seed
        )


class UnderSample(_ClassResizingSampler):
    """Random undersampling. Followed by `smote`, it equalizes classes and keeps the row count."""

    ratio: float = Field(1, gt=0)  # maximum class size, relative to the mean class size

    def sampler(self, rows: Rows, seed: int) -> Any:
        """Return an undersampler that limits each class to `ratio` times the mean size."""
        from imblearn.under_sampling import RandomUnderSampler

        counts = {label: int(count) for label, count in enumerate(rows.counts()) if count}
        max_size = int(np.ceil(min(self.ratio / len(counts), 1) * len(rows)))
        target_sizes = {label: min(count, max_size) for label, count in counts.items()}
        return RandomUnderSampler(sampling_strategy=target_sizes, random_state=seed)


class Smote(_ClassResizingSampler):
    """Oversamples minority classes by interpolating between nearest neighbors."""

    neighbours: int = Field(5, ge=1)
    ratio: float = Field(1, gt=0, le=1)  # target class size, relative to the largest class
    rarest: int = Field(0, ge=0)  # oversample only this many of the smallest classes; 0 for all
    search: SearchMethod = "auto"

    def sampler(self, rows: Rows, seed: int) -> Any:
        """Return imbalanced-learn's SMOTE with `NeighborSearch` as its index."""
        from imblearn.over_sampling import SMOTE

        search = NeighborSearch(self.neighbours + 1, self.search, seed)
        return SMOTE(
            sampling_strategy=self.compute_target_sizes(rows), k_neighbors=search, random_state=seed
        )

    def compute_target_sizes(self, rows: Rows) -> dict[int, int]:
        """Return the target row count of each class to oversample, keyed by label."""
        counts = rows.counts()
        target_size = round(self.ratio * int(counts.max()))
        minority_labels = [
            int(label)
            for label in np.argsort(counts, kind="stable")
            if 0 < counts[label] < target_size
        ]
        return dict.fromkeys(sorted(minority_labels[: self.rarest or None]), target_size)


class Adasyn(Smote):
    """SMOTE that generates more rows where a class's neighbors belong to other classes."""

    def sampler(self, rows: Rows, seed: int) -> Any:
        """Return a sampler that runs ADASYN on each class separately."""
        search = NeighborSearch(self.neighbours + 1, self.search, seed)
        return _AdasynByClass(self.compute_target_sizes(rows), search, np.random.RandomState(seed))


class _AdasynByClass:
    """Runs ADASYN per class, because imbalanced-learn's fails entirely if one class fails."""

    def __init__(
        self,
        target_sizes: dict[int, int],
        search: NeighborSearch,
        random_state: np.random.RandomState,
    ) -> None:
        self._target_sizes, self._search, self._random_state = target_sizes, search, random_state

    def fit_resample(self, x: Any, y: Any) -> tuple[Any, Any]:
        x_parts, y_parts = [x], [y]
        for label, target_size in self._target_sizes.items():
            synthetic_x = self._oversample_class(x, y, {label: target_size})[len(x) :].copy()
            x_parts.append(synthetic_x)
            y_parts.append(np.full(len(synthetic_x), label))
        return np.concatenate(x_parts), np.concatenate(y_parts)

    def _oversample_class(self, x: Any, y: Any, target_sizes: dict[int, int]) -> Any:
        from imblearn.over_sampling import ADASYN, SMOTE

        options = {"sampling_strategy": target_sizes, "random_state": self._random_state}
        try:
            return ADASYN(n_neighbors=self._search, **options).fit_resample(x, y)[0]
        except RuntimeError, ValueError:
            # No row has a neighbor of another class, or each row's synthetic count rounds to 0.
            return SMOTE(k_neighbors=self._search, **options).fit_resample(x, y)[0]


class EditedNeighbors(ImblearnSampler):
    """Drops rows whose neighbors have another class, except in the smallest class."""

    neighbours: int = Field(3, ge=1)
    agree: Literal["all", "mode"] = "all"  # which neighbors must have the row's class
    search: SearchMethod = "auto"

    def sampler(self, rows: Rows, seed: int) -> Any:
        """Return imbalanced-learn's ENN with `NeighborSearch` as its index."""
        from imblearn.under_sampling import EditedNearestNeighbours

        search = NeighborSearch(self.neighbours + 1, self.search, seed)
        return EditedNearestNeighbours(n_neighbors=search, kind_sel=self.agree)
