"""The one definition of a duplicate record. `docs/inputs.md` states it for users.

Records of one flow have the same protocol, addresses and ports. So do the flows of a flood that
reuses a port, so each rule needs more: an id, a time to the microsecond, or a whole run of records
that two files share.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.flows.duplicates.index import MAX_CLOCK_OFFSET, Entries

SECOND = 1_000_000
MIN_DISTINCTIVE_SECONDS = 0.02
MIN_MATCH_COUNT = 10
MIN_AGREEMENT = 0.8  # of a run's rows that match, or of the matches that have one clock offset
OFFSET_BIN = 50_000  # microseconds
# Flows on both sides of a log rotation match only within a short period.
MIN_RUN_SPAN, MIN_SENSOR_SPAN = 5 * SECOND, 60 * SECOND

_KEY = ("file", "row")
_MATCH_COLUMNS = (*_KEY, "id", "start", "duration", "packets", "rank", "priority", "resolution")

RowMask = NDArray[np.bool_]  # indexed by ROW


@dataclass
class IndexedFile:
    """What matching needs to know about one file."""

    name: str
    has_labels: bool
    has_flow_ids: bool  # as in `Loader`
    has_distinct_flows: bool
    entry_count: int = 0
    max_row: int = 0
    fraction_counts: Counter[int] = field(default_factory=Counter)  # by the unit that they divide

    def count_entries(self, entries: Entries) -> None:
        """Add `entries` to the counts."""
        self.entry_count += len(entries)
        self.max_row = max(self.max_row, entries["row"].max(initial=0))
        fractions = entries["start"] % SECOND
        self.fraction_counts[SECOND] += int(np.count_nonzero(fractions))
        self.fraction_counts[1000] += int(np.count_nonzero(fractions % 1000))

    @property
    def resolution(self) -> int:
        """The resolution of most start times in microseconds: 1, 1,000, or SECOND if coarser."""
        if 2 * self.fraction_counts[1000] > self.entry_count:
            return 1
        return 1000 if 2 * self.fraction_counts[SECOND] > self.entry_count else SECOND


def find_duplicates(
    candidate_parts: Iterable[pl.DataFrame], files: Sequence[IndexedFile]
) -> dict[int, RowMask]:
    """Return the mask of duplicate rows for each index into `files` that has any."""
    masks: dict[int, RowMask] = {}
    for file_index, row_numbers in _iter_duplicate_rows(candidate_parts, files):
        if file_index not in masks:
            masks[file_index] = np.zeros(files[file_index].max_row + 1, bool)
        masks[file_index][row_numbers] = True
    return masks


def _iter_duplicate_rows(
    candidate_parts: Iterable[pl.DataFrame], files: Sequence[IndexedFile]
) -> Iterator[tuple[int, NDArray[np.integer]]]:
    # The order of the arguments must not decide which record is kept.
    order = sorted(
        range(len(files)), key=lambda index: (not files[index].has_labels, files[index].name)
    )
    properties = {"priority": np.argsort(order)} | {
        name: [getattr(file, name) for file in files]
        for name in ("has_labels", "has_flow_ids", "has_distinct_flows", "resolution")
    }
    overlaps: dict[tuple[int, int], _Overlap] = defaultdict(_Overlap)
    for candidates in candidate_parts:
        records = _rank_records(candidates.hstack(pl.DataFrame(properties)[candidates["file"]]))
        duplicates = []
        for build_condition in (_build_same_id_condition, _build_same_time_condition):
            is_duplicate = records.select(build_condition()).to_series()
            duplicates.append(records.filter(is_duplicate).select(_KEY))
            records = records.filter(~is_duplicate)
        if records["file"].n_unique() > 1:
            matches = _match_across_files(records)
            duplicates.append(matches.filter("is_certain").select(_KEY))
            for pair, pair_matches in matches.group_by("first_file", "second_file"):
                overlaps[pair].add_matches(pair_matches)
        for (file_index,), rows in pl.concat(duplicates).group_by("file"):
            yield file_index, rows["row"].to_numpy()
    for (first_index, second_index), overlap in overlaps.items():
        if overlap.is_same_traffic(files[first_index], files[second_index]):
            yield from overlap.duplicate_rows


def _rank_records(records: pl.DataFrame) -> pl.DataFrame:
    """Sort `records` so that the one to keep comes first: labeled, longest, and most complete."""
    duration = pl.col("duration")
    # Whole seconds, because exporters round one flow's duration differently.
    order = (~pl.col("has_labels"), -duration.round(), -pl.col("packets"), "priority", -duration)
    return (
        records.sort(*order, "row")
        .with_row_index("rank")
        .with_columns(instant=pl.col("key") ^ pl.col("start").hash())
    )


def _build_same_id_condition() -> pl.Expr:
    """Match the records that repeat an exporter's id of a flow, in any file."""
    return (pl.col("id") != 0) & ~(pl.col("instant") + pl.col("id")).is_first_distinct()


def _build_same_time_condition() -> pl.Expr:
    """Match the records that have one start time, and cannot be consecutive flows."""
    group = pl.col("instant") + pl.col("file")
    # If they were consecutive, all but the last would have ended within one tick of the clock.
    other_seconds = (pl.sum("duration") - pl.max("duration")).over(group)
    is_concurrent = pl.col("has_flow_ids") & (other_seconds * SECOND >= pl.col("resolution"))
    is_precise = (pl.col("resolution") == 1) & ~pl.col("has_distinct_flows")
    # Distinct flows do not last equally long to the microsecond, unless they are very short.
    has_same_duration = (
        pl.col("has_flow_ids")
        & (pl.col("duration") >= MIN_DISTINCTIVE_SECONDS)
        & ~(pl.col("instant") ^ pl.col("duration").hash()).is_first_distinct()
    )
    return ((is_precise | is_concurrent) & ~group.is_first_distinct()) | has_same_duration


def _match_across_files(records: pl.DataFrame) -> pl.DataFrame:
    """Return the `file` and `row` of each possible duplicate, with the match that shows it."""
    start, count = pl.col("start"), pl.col("count")
    is_new_burst = (pl.col("key") != pl.col("key").shift()) | (start.diff() > MAX_CLOCK_OFFSET)
    by_file = pl.col("burst").cast(pl.UInt64) * 2**32 + pl.col("file")
    # A burst, such as a SYN and its retries, is matched in order if every file has all of it.
    # In any other burst, only equal start times match.
    spacing = (start.max() - start.min()) / count.max()
    first_start_range = pl.max("first_start") - pl.min("first_start")
    is_aligned = (count.min() == count.max()) & (
        (count.max() == 1) | (2 * first_start_range < spacing)
    )
    slot = pl.when(is_aligned.over("burst")).then(pl.col("burst").hash()).otherwise("instant")
    grouped = (
        records.sort("key", "start", "rank")
        .with_columns(burst=is_new_burst.fill_null(True).cum_sum())
        .with_columns(count=pl.len().over(by_file), first_start=start.min().over(by_file))
        .with_columns(slot=slot)
        .with_columns(
            group=pl.col("slot") + pl.int_range(pl.len(), dtype=pl.UInt64).over("slot", "file")
        )
        .select("group", *_MATCH_COLUMNS)
        .sort("priority")
    )
    # Each record is matched with its group's record in the first file, so a pair of files gets
    # all of its evidence, whichever record is kept.
    is_first = pl.col("group").is_first_distinct()
    pairs = grouped.filter(~is_first).join(grouped.filter(is_first), "group", suffix="_first")
    offset = start - pl.col("start_first")
    resolution = pl.max_horizontal("resolution", "resolution_first")
    is_concurrent = (
        pl.min_horizontal("duration", "duration_first") * SECOND > offset.abs() + resolution
    )
    is_similar = is_concurrent | (pl.col("packets") == pl.col("packets_first"))
    is_same_id = (pl.col("id") != 0) & (pl.col("id") == pl.col("id_first"))
    is_certain = is_same_id | ((offset == 0) & (resolution == 1))
    rank = pl.col("rank")
    is_kept = (rank < pl.col("rank_first")) & (rank == rank.min().over("group"))
    return (
        pairs.with_columns(offset=offset, is_certain=is_certain)
        .filter(pl.col("is_certain") | (is_similar & (offset.abs() <= MAX_CLOCK_OFFSET)))
        .select(
            "start",
            "offset",
            "is_certain",
            *(pl.when(is_kept).then(f"{name}_first").otherwise(name).alias(name) for name in _KEY),
            first_file="file_first",
            second_file="file",
            first_row="row_first",
            second_row="row",
        )
    )


@dataclass
class _Overlap:
    """The matches between two files, which are duplicates only if there are enough of them."""

    match_count: int = 0
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)
    offset_counts: Counter[int] = field(default_factory=Counter)  # by multiple of OFFSET_BIN
    duplicate_rows: list[tuple[int, NDArray[np.integer]]] = field(default_factory=list)  # by file

    def add_matches(self, matches: pl.DataFrame) -> None:
        self.match_count += len(matches)
        for name in ("start", "first_row", "second_row"):
            values = np.append(matches[name].to_numpy(), self.bounds.get(name, matches[name][0]))
            self.bounds[name] = int(values.min()), int(values.max())
        self.offset_counts.update(dict((matches["offset"] // OFFSET_BIN).value_counts().rows()))
        for (file_index,), rows in matches.filter(~pl.col("is_certain")).group_by("file"):
            self.duplicate_rows.append((file_index, rows["row"].shrink_dtype().to_numpy()))

    def is_same_traffic(self, first: IndexedFile, second: IndexedFile) -> bool:
        """Return whether one file mostly repeats the other, or they overlap, or share a link."""
        if self.match_count >= MIN_AGREEMENT * min(first.entry_count, second.entry_count):
            return True
        span, *row_spans = (high - low + 1 for low, high in self.bounds.values())
        is_run = span > MIN_RUN_SPAN and self.match_count >= MIN_AGREEMENT * min(row_spans)
        counts = self.offset_counts
        usual_offset_count = max(counts[index] + counts[index + 1] for index in counts)
        has_one_offset = (
            span > MIN_SENSOR_SPAN
            and max(first.resolution, second.resolution) < SECOND
            and usual_offset_count >= MIN_AGREEMENT * self.match_count
        )
        return self.match_count >= MIN_MATCH_COUNT and (is_run or has_one_offset)
