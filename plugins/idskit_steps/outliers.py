"""Steps that drop outliers from the training rows."""

import warnings

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from idskit.sdk import SettingError
from idskit.sdk.steps import Matrix, Rows, columns_of, one_hot
from idskit_steps.cleaning import RowFilter
from idskit_steps.neighbors import NeighborSearch, SearchMethod
from idskit_steps.scaling import compute_mean_and_std


class ZOutliers(RowFilter):
    """Drops rows by z-score."""

    threshold: float = Field(5, gt=0)  # standard deviations, in any numeric column
    per_class: bool = False  # use the mean and standard deviation of each row's own class
    classes: tuple[str, ...] = ()  # the classes to filter, in any letter case; by default, all

    def find_rows_to_drop(self, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Return a mask of the rows with a z-score beyond `threshold`."""
        x = rows.x[:, columns_of(rows.features, "number")]
        labels = self._resolve_labels(rows)
        if not self.per_class:
            return self._find_outliers(x) & np.isin(rows.y, labels)
        is_outlier = np.zeros(len(rows), bool)
        for label in labels:
            if (is_member := rows.y == label).any():
                is_outlier[is_member] = self._find_outliers(x[is_member])
        return is_outlier

    def _resolve_labels(self, rows: Rows) -> list[int]:
        label_by_name = {name.casefold(): label for label, name in enumerate(rows.classes)}
        for name in self.classes:
            if name.casefold() not in label_by_name:
                raise SettingError(
                    f"z-outliers.classes lists {name!r}, but the classes are "
                    f"{', '.join(rows.classes)}. For the attack classes of a binary task, set "
                    "the step's multiclass = true."
                )
        labels = [label_by_name[name.casefold()] for name in self.classes]
        return labels or list(range(len(rows.classes)))

    def _find_outliers(self, x: Matrix) -> NDArray[np.bool_]:
        mean, std = compute_mean_and_std(x)
        max_deviation = self.threshold * std
        return np.asarray(((x < mean - max_deviation) | (x > mean + max_deviation)).any(axis=1))


class LocalOutliers(RowFilter):
    """Drops rows by local outlier factor."""

    neighbours: int = Field(20, ge=1)
    contamination: float = Field(0.1, gt=0, le=0.5)  # the fraction of rows flagged as outliers
    search: SearchMethod = "auto"

    def find_rows_to_drop(self, rows: Rows, seed: int) -> NDArray[np.bool_]:
        """Return a mask of the rows with the highest local outlier factor."""
        from sklearn.neighbors import LocalOutlierFactor

        x = one_hot(rows.x, rows.features)
        neighbor_count = min(self.neighbours, len(x) - 1)
        graph = NeighborSearch(neighbor_count + 1, self.search, seed).fit(x).kneighbors_graph(x)
        estimator = LocalOutlierFactor(
            neighbor_count, metric="precomputed", contamination=self.contamination
        )
        with warnings.catch_warnings(action="ignore"):  # it warns about duplicate rows
            return np.asarray(estimator.fit_predict(graph) == -1)
