"""A bounded-size, mergeable summary of the flows behind an incident."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from idskit.alerts.incidents.profile import TrafficProfile

MAX_LISTED_VALUE_COUNT = 32
SKETCH_SIZE = 1024  # hashes per sketch; estimates a distinct count to within about 3%
SKETCHED_COLUMNS = ("src", "dst", "dport")
LISTED_COLUMNS = ("file", "sport", "protocol")


@dataclass
class DistinctValueSketch:
    """A k-minimum-values sketch of a group's distinct hosts or ports."""

    distinct_count: int
    first_values: list[Any]  # at most MAX_LISTED_VALUE_COUNT + 1
    min_hashes: np.ndarray  # the SKETCH_SIZE smallest hashes, sorted
    is_exact: bool = True

    def merge_sketch(self, other: Self) -> None:
        """Merge `other` in place. The count is estimated if either exceeds SKETCH_SIZE."""
        if (
            self.distinct_count == other.distinct_count <= MAX_LISTED_VALUE_COUNT
            and self.first_values == other.first_values
        ):
            return
        all_hashes = np.sort(np.concatenate([self.min_hashes, other.min_hashes]))
        union = all_hashes[np.append(True, all_hashes[1:] != all_hashes[:-1])]
        self.is_exact = max(self.distinct_count, other.distinct_count) <= SKETCH_SIZE
        estimate = (
            len(union)
            if self.is_exact
            else (SKETCH_SIZE - 1) * 2.0**64 / float(union[SKETCH_SIZE - 1])
        )
        self.distinct_count = int(
            min(
                max(estimate, self.distinct_count, other.distinct_count),
                self.distinct_count + other.distinct_count,
            )
        )
        self.first_values, self.min_hashes = (
            _merge_listed_values(self.first_values, other.first_values),
            union[:SKETCH_SIZE],
        )


@dataclass
class TrafficSummary:
    """The totals, hosts, ports and period of a set of flows."""

    flow_count: int
    byte_count: float | None
    first_start_time: float | None  # this and the next two fields are in Unix seconds
    last_start_time: float | None
    end_time: float | None
    min_port: int | None
    max_port: int | None
    sketches: dict[str, DistinctValueSketch]
    listed_values: dict[str, list[Any]]  # incomplete if longer than MAX_LISTED_VALUE_COUNT
    profile: TrafficProfile | None = field(default=None, kw_only=True)

    FIELD_REDUCERS: ClassVar[Mapping[str, Callable[[Any, Any], Any]]] = {
        **dict.fromkeys(("flow_count", "byte_count"), add),
        **dict.fromkeys(("first_start_time", "min_port"), min),
        **dict.fromkeys(("last_start_time", "end_time", "max_port"), max),
    }

    def add_profile(self, profile: TrafficProfile) -> None:
        """Merge `profile` into this summary's, or take it if there is none."""
        if self.profile:
            self.profile.merge_profile(profile)
        else:
            self.profile = profile

    def merge_summary(self, other: Self) -> None:
        """Merge the statistics of `other` into this summary."""
        fields, other_fields = vars(self), vars(other)
        for name, reduce_values in self.FIELD_REDUCERS.items():
            if (value := other_fields[name]) is not None:
                fields[name] = value if fields[name] is None else reduce_values(fields[name], value)
        for name, sketch in self.sketches.items():
            sketch.merge_sketch(other.sketches[name])
        if other.profile:
            self.add_profile(other.profile)
        self.listed_values = {
            name: _merge_listed_values(values, other.listed_values[name])
            for name, values in self.listed_values.items()
        }


def _merge_listed_values(values: list[Any], other_values: list[Any]) -> list[Any]:
    if len(values) > MAX_LISTED_VALUE_COUNT or values == other_values:
        return values
    return list(dict.fromkeys(values + other_values))[: MAX_LISTED_VALUE_COUNT + 1]
