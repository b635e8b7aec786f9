"""Builds of an exporter that write the same column names, but compute some columns differently."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(frozen=True)
class Build:
    """The build that wrote a file, or a model's training files. Bundles store the field names."""

    # Values of `Profile.variant`, the preferred one first. Several if the rows could be of any.
    names: tuple[str, ...]
    # How each column that differs between builds is computed. A column is omitted if unknown.
    definitions: dict[str, str] = field(default_factory=dict)
    is_certain: bool = True  # if not, different definitions give a note instead of an error
    caveat: str = ""  # a note for the report when a model of this build scores a capture

    @property
    def title(self) -> str:
        """The names, for a message."""
        return " or ".join(self.names)

    def select_columns(self, names: Collection[str]) -> Self:
        """Return a copy that has only the definitions of the columns in `names`."""
        definitions = {name: text for name, text in self.definitions.items() if name in names}
        return replace(self, definitions=definitions)


@dataclass(frozen=True)
class TrainingSummary:
    """What a bundle that has no `Build` records of its training files."""

    dialects: Sequence[str]  # `Table.dialect` of each file that had rows
    attack_types: Collection[str]
    notes: Sequence[str]  # of the training run; they name the columns that it ignored
    quantiles: Mapping[str, Sequence[float]]  # of each numeric feature; all are observed values
    benign_rows: Mapping[str, Sequence[float]]  # a few rows, by numeric feature


def group_differing_columns(
    first: Mapping[str, str], second: Mapping[str, str]
) -> dict[tuple[str, str], list[str]]:
    """Return the columns whose texts differ between the mappings, by the pair of those texts."""
    columns_by_texts = defaultdict(list)
    for name, text in first.items():
        if second.get(name, text) != text:
            columns_by_texts[text, second[name]].append(name)
    return columns_by_texts
