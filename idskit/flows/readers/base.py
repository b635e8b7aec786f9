"""The format specification that the table readers take, and the protocol that they implement."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import polars as pl

from idskit.contracts.columns import Column, fold
from idskit.contracts.loader import PartitionState
from idskit.flows.parsing.converter import CellConverter


@dataclass(frozen=True, eq=False)  # hashed by identity, since it is a cache key
class FormatSpec:
    """The immutable specification of a table format. `TableLoader` describes the fields."""

    columns: tuple[Column, ...] = ()
    signature: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    orders: tuple[tuple[str, ...], ...] = ()
    optional_keys: tuple[str, ...] = ()
    prose: re.Pattern[bytes] | None = None
    header_prefixes: tuple[str, ...] = ()
    mend: Callable[[bytes], bytes] = lambda text: text
    # The types are not the exporter's, so text in a numeric column is null, not a malformed record.
    has_inferred_types: bool = False

    def strip_header_prefix(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return a header's fields without the first, if that is one of `header_prefixes`."""
        return names[1:] if names and names[0] in self.header_prefixes else names

    def get_column_indices(self, names: Sequence[str]) -> dict[str, int]:
        """Return the index in a file's `names` of each declared column that is present."""
        return dict(_get_cached_column_indices(self, tuple(names)))

    def _compute_column_indices(self, names: Sequence[str]) -> dict[str, int]:
        exact_indices: dict[str, int] = {}
        folded_indices: dict[str, int] = {}
        for index, name in enumerate(names):
            exact_indices.setdefault(name.strip(), index)
            folded_indices.setdefault(fold(name), index)
        indices = {}
        for name, variants in self._folded_names.items():
            matches = [folded_indices[variant] for variant in variants if variant in folded_indices]
            if matches:
                indices[name] = exact_indices.get(name, matches[0])
        return indices

    def has_signature(self, names: Sequence[str]) -> bool:
        """Return whether `names` match enough of `signature` to identify this format."""
        matches = self._folded_signature.intersection(map(fold, names))
        return len(matches) >= self._min_signature_matches

    def can_be_header(self, folded_line: str) -> bool:
        """Return whether `folded_line` may be a header: a fast prefilter for `has_signature`."""
        return (
            sum(map(folded_line.__contains__, self._folded_signature))
            >= self._min_signature_matches
        )

    @cached_property
    def _min_signature_matches(self) -> int:
        return 2 if len(self._folded_signature) > 1 else 1

    @cached_property
    def _folded_signature(self) -> set[str]:
        return set(map(fold, self.signature))

    @cached_property
    def _folded_names(self) -> dict[str, list[str]]:
        return {
            column.name: [fold(name) for name in (column.name, *column.aliases)]
            for column in self.columns
        }


_get_cached_column_indices = lru_cache(maxsize=32)(FormatSpec._compute_column_indices)


class TableReader(Protocol):
    """A reader of named columns from delimited text, ARFF, JSON, Parquet or a DataFrame."""

    column_names: Sequence[str]
    dialect: str

    @property
    def has_ambiguous_decimal_separator(self) -> bool:
        """Whether the decimal separator must be detected from the data."""

    @property
    def partition_state(self) -> PartitionState | None:
        """The value of `Table.passage`: None if the file cannot be partitioned."""

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        """Return the first records with unconverted cells, without consuming the source."""

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        """Yield all records in order, from about `block_bytes` of input per frame.

        Each frame has LINE, SKIP_CAUSE and the converted `columns`.
        """
