"""Bounding training memory: keep all rows up to a limit, and a stratified sample above it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.contracts.loader import BENIGN, ROW
from idskit.contracts.rows import MAX_MATRIX_VALUE
from idskit.evaluation.accumulator import WEIGHT_COLUMN
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN

# These model the peak memory of training the `default` recipe with equally many --test rows,
# excluding the memory of the libraries.
MEMORY_BUDGET_BYTES, ROW_OVERHEAD_BYTES = 3_000_000_000, 250
CELL_BYTES_BY_KIND, TEXT_CELL_BYTES = {"number": 16, "code": 28}, 52

BUFFER_GROWTH_FACTOR = 1.25  # the buffer is downsampled when it exceeds `max_rows` by this factor
FILE_INDEX_SHIFT = 40  # a row id has the file index in its high bits and the row number below
MAX_PRIORITY = np.iinfo(np.uint64).max

Priorities = NDArray[np.uint64]
Counts = NDArray[np.int64]


def compute_default_max_rows(column_kinds: Iterable[str]) -> int:
    """Return the row count that `MEMORY_BUDGET_BYTES` allows, rounded down to thousands."""
    cell_bytes = sum(CELL_BYTES_BY_KIND.get(kind, TEXT_CELL_BYTES) for kind in column_kinds)
    return MEMORY_BUDGET_BYTES // (ROW_OVERHEAD_BYTES + cell_bytes) // 1000 * 1000


@dataclass(frozen=True)
class DownsampleCounts:
    """The row counts of one stratum before (`rows`) and after (`kept`) downsampling."""

    rows: int
    kept: int


@dataclass(frozen=True)
class ReservoirSample:
    """The rows that a `StratifiedReservoir` retained."""

    # (file index, frame) in input order. The frames have WEIGHT_COLUMN if rows were dropped.
    frames: list[tuple[int, pl.DataFrame]]
    downsampled: dict[str, DownsampleCounts]  # by stratum; empty if no row was dropped


@dataclass(frozen=True)
class _BufferedBatch:
    file_index: int
    frame: pl.DataFrame
    stratum_indices: NDArray[np.uint16]
    priorities: Priorities

    def filter_by_priority(self, max_priorities: Priorities) -> _BufferedBatch:
        if (mask := self.priorities <= max_priorities[self.stratum_indices]).all():
            return self
        return _BufferedBatch(
            self.file_index,
            self.frame.filter(mask),
            self.stratum_indices[mask],
            self.priorities[mask],
        )


class StratifiedReservoir:
    """A bottom-k sample of each stratum: the benign rows, and each attack type.

    A row's random priority is a hash of the seed, its file index and its row number. Each stratum
    retains its lowest priorities. Quotas only shrink as rows are added, so a dropped row could
    never be in the final sample, and the result is independent of the batch boundaries.
    """

    def __init__(self, max_rows: int, seed: int) -> None:
        self.max_rows = max_rows
        self._salt = _hash_splitmix64(np.array([seed], np.uint64))
        self._index_by_stratum = {BENIGN: 0}  # indices into the two arrays below
        self._input_counts: Counts = np.zeros(1, np.int64)
        self._max_priorities: Priorities = np.full(1, MAX_PRIORITY, np.uint64)
        self._batches: list[_BufferedBatch] = []
        self._buffered_row_count = 0

    def add_rows(self, file_index: int, frame: pl.DataFrame) -> None:
        """Add the rows of `frame`. Unlabeled rows go to the benign stratum."""
        strata = self._assign_strata(frame)
        self._input_counts += np.bincount(strata, minlength=len(self._input_counts))
        file_offset = np.uint64(file_index << FILE_INDEX_SHIFT)
        row_ids = frame[ROW].to_numpy().astype(np.uint64) + file_offset
        batch = _BufferedBatch(file_index, frame, strata, _hash_splitmix64(row_ids + self._salt))
        batch = batch.filter_by_priority(self._max_priorities)
        if len(batch.frame):
            self._batches.append(batch)
            self._buffered_row_count += len(batch.frame)
        if self._buffered_row_count > BUFFER_GROWTH_FACTOR * self.max_rows:
            self._downsample_strata()

    def discard_file(self, file_index: int, row_count: int) -> None:
        """Remove the `row_count` rows added so far for a file, which must all be unlabeled."""
        self._batches = [batch for batch in self._batches if batch.file_index != file_index]
        self._input_counts[0] -= row_count

    def draw_sample(self) -> ReservoirSample:
        """Return the retained rows, weighted by the inverse of their stratum's sampling rate."""
        retained_counts = self._downsample_strata()
        downsampled = {
            stratum: DownsampleCounts(int(self._input_counts[index]), int(retained_counts[index]))
            for stratum, index in sorted(self._index_by_stratum.items())
            if retained_counts[index] < self._input_counts[index]
        }
        weights = (self._input_counts / np.maximum(retained_counts, 1)).astype(np.float32)
        frames = []
        for batch in self._batches:
            frame = batch.frame
            if downsampled:
                frame = frame.hstack([pl.Series(WEIGHT_COLUMN, weights[batch.stratum_indices])])
            frames.append((batch.file_index, frame))
        return ReservoirSample(frames, downsampled)

    def _assign_strata(self, frame: pl.DataFrame) -> NDArray[np.uint16]:
        """Return each row's stratum index, creating a stratum for each new attack type."""
        if ATTACK_TYPE_COLUMN not in frame:
            return np.zeros(len(frame), np.uint16)
        names = frame[ATTACK_TYPE_COLUMN].fill_null(BENIGN)
        for name in names.unique():
            self._index_by_stratum.setdefault(name, len(self._index_by_stratum))
        padding = (0, len(self._index_by_stratum) - len(self._input_counts))
        self._input_counts = np.pad(self._input_counts, padding)
        self._max_priorities = np.pad(self._max_priorities, padding, constant_values=MAX_PRIORITY)
        stratum_dtype = pl.Enum(list(self._index_by_stratum))
        return names.cast(stratum_dtype).to_physical().to_numpy().astype(np.uint16)

    def _downsample_strata(self) -> Counts:
        """Reduce each stratum to its quota, and return the retained row counts."""
        input_counts = self._input_counts
        quotas = _compute_quotas(input_counts, self.max_rows)
        if np.array_equal(quotas, input_counts) and self._buffered_row_count == input_counts.sum():
            return quotas
        strata = np.concatenate([batch.stratum_indices for batch in self._batches])
        priorities = np.concatenate([batch.priorities for batch in self._batches])
        buffered_counts = np.bincount(strata, minlength=len(quotas))
        for stratum in np.flatnonzero(quotas < buffered_counts):
            rank = quotas[stratum] - 1
            self._max_priorities[stratum] = np.partition(priorities[strata == stratum], rank)[rank]
        for index, batch in enumerate(self._batches):  # in place, to avoid two copies in memory
            self._batches[index] = batch.filter_by_priority(self._max_priorities)
        self._batches = [batch for batch in self._batches if len(batch.frame)]
        retained_counts: Counts = np.minimum(quotas, buffered_counts)
        self._buffered_row_count = int(retained_counts.sum())
        return retained_counts


def _compute_quotas(input_counts: Counts, max_rows: int) -> Counts:
    """Return each stratum's row quota. Index 0 is the benign stratum.

    Benign rows and attacks each get half of `max_rows`, plus what the other does not use. Attack
    types divide their part equally: rare types are fully retained, and the others get the rest.
    """
    benign_count, attack_counts = input_counts[0], input_counts[1:]
    attack_budget = max_rows - min(benign_count, max_rows // 2)
    sizes = np.sort(attack_counts)
    equal_quotas = (attack_budget - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)
    max_per_type = attack_budget
    if attack_counts.sum() > attack_budget:
        max_per_type = max(1, equal_quotas[np.argmax(equal_quotas < sizes)])
    benign_budget = max_rows - min(int(attack_counts.sum()), max_rows - max_rows // 2)
    return np.append(min(benign_count, benign_budget), np.minimum(attack_counts, max_per_type))


def _hash_splitmix64(values: Priorities) -> Priorities:
    """Return the SplitMix64 hashes, which have no collisions and are the same in every NumPy."""
    state = values * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))


def downcast_features(frame: pl.DataFrame, kinds: Mapping[str, str]) -> pl.DataFrame:
    """Return `frame` with its "number" columns as float32, as the encoder would convert them.

    This halves their memory.
    """
    return pl.DataFrame(
        [_to_float32(series) if kinds.get(series.name) == "number" else series for series in frame]
    )


def _to_float32(series: pl.Series) -> pl.Series:
    """Return `series` as float32, clipping finite values that would overflow to infinity."""
    downcast = series.cast(pl.Float32)
    if not np.isinf(downcast.to_numpy()).any():
        return downcast
    return downcast.zip_with(
        series.is_infinite(), series.clip(-MAX_MATRIX_VALUE, MAX_MATRIX_VALUE).cast(pl.Float32)
    )


def format_downsampling_note(downsampled: dict[str, DownsampleCounts], role: str) -> str:
    """Return the note for the downsampled files of `role`, which is "training" or "test"."""
    summary = ", ".join(
        f"{stratum} {counts.kept:,} of {counts.rows:,}" for stratum, counts in downsampled.items()
    )
    return (
        f"The {role} files exceed the row limit, so these classes were downsampled: {summary}. "
        "Rows are weighted to compensate. With more memory, increase sample.most_rows."
    )


def get_row_weights(frame: pl.DataFrame) -> NDArray[np.float32]:
    """Return each row's sampling weight, which is 1 unless `frame` is downsampled."""
    if WEIGHT_COLUMN in frame:
        return frame[WEIGHT_COLUMN].to_numpy()
    return np.ones(len(frame), np.float32)
