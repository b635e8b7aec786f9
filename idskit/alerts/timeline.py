"""Flow and alert counts by start time, mergeable across batches."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

import numpy as np

SECONDS_PER_HOUR, SECONDS_PER_DAY = 3600, 86_400
# Each width divides the next, so the counts do not depend on the order of the batches.
BUCKET_WIDTHS_SECONDS = (
    1,
    5,
    10,
    30,
    60,
    300,
    600,
    1800,
    SECONDS_PER_HOUR,
    3 * SECONDS_PER_HOUR,
    6 * SECONDS_PER_HOUR,
    *(SECONDS_PER_DAY << exponent for exponent in range(20)),
)
MAX_BUCKET_COUNT = 64


@dataclass(frozen=True)
class TimelineBucket:
    """The counts of the flows that started in the `seconds` from `start`."""

    start: datetime
    seconds: int
    flows: int
    alerts: int


@dataclass
class TimelineAccumulator:
    """A histogram whose bucket width grows so that it has at most MAX_BUCKET_COUNT buckets."""

    bucket_seconds: int = 1
    # Both are keyed by bucket index: Unix time // bucket_seconds.
    flow_counts: Counter[int] = field(default_factory=Counter)
    alert_counts: Counter[int] = field(default_factory=Counter)

    def add_flows(self, start_times: np.ndarray) -> None:
        """Count flows by `start_times`, in Unix seconds."""
        if len(start_times):
            self._grow_bucket_width(int(start_times.min()), int(start_times.max()))
            self._increment_buckets(self.flow_counts, start_times)

    def add_alerts(self, start_times: np.ndarray) -> None:
        """Count alerts by `start_times`, in Unix seconds. Call `add_flows` for them first."""
        self._increment_buckets(self.alert_counts, self._select_covered_times(start_times))

    def remove_alerts(self, start_times: np.ndarray) -> None:
        """Undo `add_alerts` for `start_times`."""
        self._increment_buckets(removed := Counter[int](), self._select_covered_times(start_times))
        self.alert_counts.subtract(removed)

    def _select_covered_times(self, times: np.ndarray) -> np.ndarray:
        """Return the `times` in `list_buckets`. An application record can be far from any flow."""
        start = min(self.flow_counts, default=0) * self.bucket_seconds
        end = (max(self.flow_counts, default=-1) + 1) * self.bucket_seconds
        return times[(times >= start) & (times < end)]

    def _increment_buckets(self, counts: Counter[int], start_times: np.ndarray) -> None:
        if not len(start_times):
            return
        first_index = int((indices := start_times // self.bucket_seconds).min())
        counts.update(dict(enumerate(np.bincount(indices - first_index).tolist(), first_index)))

    def merge_counts(self, other: Self) -> None:
        """Add the counts of `other`, growing the bucket width if necessary."""
        if other.flow_counts:
            self._grow_bucket_width(
                min(other.flow_counts) * other.bucket_seconds,
                max(other.flow_counts) * other.bucket_seconds,
                other.bucket_seconds,
            )
            self._add_rebinned_counts(other)

    def list_buckets(self) -> list[TimelineBucket]:
        """Return every bucket from the first flow to the last, including empty ones."""
        return [
            TimelineBucket(
                datetime.fromtimestamp(index * self.bucket_seconds, UTC),
                self.bucket_seconds,
                self.flow_counts[index],
                self.alert_counts[index],
            )
            for index in range(
                min(self.flow_counts, default=0), max(self.flow_counts, default=-1) + 1
            )
        ]

    def _grow_bucket_width(self, min_time: int, max_time: int, min_width: int = 1) -> None:
        times = [min_time, max_time, *(index * self.bucket_seconds for index in self.flow_counts)]
        min_time, max_time, min_width = min(times), max(times), max(min_width, self.bucket_seconds)
        width = next(
            candidate
            for candidate in BUCKET_WIDTHS_SECONDS
            if candidate >= min_width
            and max_time // candidate - min_time // candidate < MAX_BUCKET_COUNT
        )
        if width > self.bucket_seconds:
            previous = TimelineAccumulator(self.bucket_seconds, self.flow_counts, self.alert_counts)
            self.bucket_seconds, self.flow_counts, self.alert_counts = width, Counter(), Counter()
            self._add_rebinned_counts(previous)

    def _add_rebinned_counts(self, other: TimelineAccumulator) -> None:
        for counts, other_counts in (
            (self.flow_counts, other.flow_counts),
            (self.alert_counts, other.alert_counts),
        ):
            for index, count in other_counts.items():
                counts[index * other.bucket_seconds // self.bucket_seconds] += count
