"""Analyzers: from the tables of the evidence to findings, with no model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, get_args

import polars as pl

from idskit.contracts.behavior import Behavior, PlotKind
from idskit.contracts.evidence import Evidence
from idskit.contracts.settings import Settings

# Columns of a finding that select the rows behind it. A null value matches every row.
SELECTOR_COLUMNS = ("src", "sport", "dst", "dport", "protocol", "domain", "is_failed")

FindingTable = Literal["flows", "dns", "http"]
PartitionKey = Literal["src", "dst"]


class Analyzer(Settings, ABC):
    """A query that finds one behavior. Its fields are its settings, which `--set` overrides."""

    behavior: ClassVar[Behavior]
    table: ClassVar[FindingTable] = "flows"  # holds the rows behind a finding
    partition_key: ClassVar[PartitionKey] = "src"
    # Columns of `table` without which it cannot run. Under the key `dst` it gets no others.
    required_fields: ClassVar[tuple[str, ...]] = ()
    alternative_tables: ClassVar[tuple[str, ...]] = ()  # it also needs rows in one of these
    min_span_seconds: ClassVar[float] = 0  # shorter evidence is reported as insufficient
    activity_key: ClassVar[tuple[str, ...]] = ("src",)  # findings equal in these are one incident
    # Benign software shows the behavior too, so ranking adds what is known of the destination.
    weighs_destination: ClassVar[bool] = False
    # The measurement that a setting bounds, by setting. `min_X` and `max_X` bound `X` by default.
    threshold_measurements: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def validate_declaration(cls) -> None:
        """Raise ValueError unless `behavior`, `table` and `partition_key` are valid."""
        if not isinstance(behavior := getattr(cls, "behavior", None), Behavior):
            raise ValueError(f"behavior must be a Behavior, got {behavior!r}.")
        for name, value, choices in (
            ("table", cls.table, FindingTable),
            ("partition_key", cls.partition_key, PartitionKey),
            ("behavior.plot", behavior.plot, PlotKind),
        ):
            if value not in get_args(choices):
                raise ValueError(
                    f"{name} has {value!r}, but must use: {', '.join(get_args(choices))}."
                )

    @abstractmethod
    def detect_findings(self, evidence: Evidence) -> pl.DataFrame | pl.LazyFrame:
        """Return one row for each finding in a partition of the evidence.

        A row has `score`, and at least `src` or `dst` of `SELECTOR_COLUMNS`. It may have `since`
        and `until`, which bound its rows' start times; `activity`, a string that replaces
        `activity_key`; and `is_reversed`, true if its rows' `dst` is the attacker. Every other
        column is a measurement.
        """
