"""Checks for null values in features that were almost never null in training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from idskit.contracts.errors import MisfitError, format_name_list
from idskit.contracts.loader import Batch
from idskit.detector.manifest import Manifest, Vocabulary
from idskit.flows.enrichment import host_features

MAX_NULL_FEATURE_FRACTION = 0.25  # of all features; only those non-null in training count
MAX_TRAINING_NULL_FRACTION = 0.001
MIN_EMPTY_COLUMN_ROW_COUNT = 20  # in fewer rows, a column can be all null by chance


def has_too_many_nulls(frame: pl.DataFrame, manifest: Manifest) -> np.ndarray:
    """Return a mask of the rows that exceed MAX_NULL_FEATURE_FRACTION and cannot be scored."""
    null_counts = np.zeros(len(frame), np.int32)
    for name in list_non_null_features(manifest):
        if (column := frame[name]).has_nulls():
            null_counts += column.is_null().to_numpy()
    return null_counts > MAX_NULL_FEATURE_FRACTION * len(manifest.profile)


@dataclass
class EmptyColumnTracker:
    """The numeric features that have been null in every row read so far from one file."""

    empty_columns: list[str]
    row_count: int = 0

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Return a tracker of the numeric features that were almost never null in training."""
        encodings = manifest.encoder
        return cls(
            [
                name
                for name in list_non_null_features(manifest)
                if not isinstance(encodings[name], Vocabulary)
            ]
        )

    def track_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` unchanged, and stop tracking each column that contains a value."""
        for batch in batches:
            self.row_count += (row_count := len(batch.frame))
            self.empty_columns = [
                name for name in self.empty_columns if batch.frame[name].null_count() == row_count
            ]
            yield batch

    def merge_tracker(self, other: Self) -> None:
        """Merge `other`, which tracked another partition of the same file."""
        self.row_count += other.row_count
        self.empty_columns = [name for name in self.empty_columns if name in other.empty_columns]

    def check_empty_columns(self, file: str, model: str) -> None:
        """Raise `MisfitError` if a column is all null. Call after reading the whole file."""
        if not self.empty_columns or self.row_count < MIN_EMPTY_COLUMN_ROW_COUNT:
            return
        column_names = (
            ["the timestamp or an address"]
            if self.empty_columns[0] in host_features.FEATURE_EXPRESSIONS
            else self.empty_columns
        )
        verb = "are" if len(column_names) > 1 else "is"
        raise MisfitError(
            f"{file} is incompatible with {model}: "
            f"{format_name_list(column_names)} {verb} empty in every row.\n"
            "Export the flows with all fields, or exclude the column from training with --without."
        )


def list_non_null_features(manifest: Manifest) -> list[str]:
    """Return the features that were almost never null in training."""
    return [
        name
        for name, column in manifest.profile.items()
        if column.empty_share < MAX_TRAINING_NULL_FRACTION
    ]
