"""Fallback loader for tables of unknown format.

In training, a first pass over all rows infers the column roles. In scoring, they come from the
model's schema.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from idskit.sdk import InputError
from idskit.sdk.loaders import (
    NUMERIC_NULL_WORDS,
    FormatSpec,
    Label,
    ReadOptions,
    Source,
    Table,
    TableLoader,
    fold,
)

FALLBACK_CLAIM_SCORE = 7  # below the score of any known format with its default columns
SCHEMA_MATCH_CLAIM_SCORE = 10_000

NUMBER_PATTERN = (
    r"(?i)^([-+]?[\d.,' \u00a0]+(e[-+]?\d+)?|0x[0-9a-f]+|[-+]?inf(inity)?|nan|"
    f"{'|'.join(map(re.escape, NUMERIC_NULL_WORDS))})$"
)


class _GenericTableSpec(FormatSpec):
    """A `FormatSpec` whose signature may be empty."""

    def has_signature(self, names: Sequence[str]) -> bool:
        """Return whether `names` is a header. With no signature, it must be non-numeric text."""
        if self.signature:
            return super().has_signature(names)
        nonempty_names = [name for name in names if name.strip()]
        return len(nonempty_names) > max(1, len(names) // 2) and not any(
            re.match(NUMBER_PATTERN, name) for name in nonempty_names
        )

    def can_be_header(self, folded_line: str) -> bool:
        """Return whether `folded_line` may be a header; always true with no signature."""
        return not self.signature or super().can_be_header(folded_line)


class GenericTableLoader(TableLoader):
    """Read any table that has a header, given a label column or a model's columns."""

    title = "a table"

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the detection score: highest if the table has every expected column."""
        spec = self._build_format_spec(options)
        if not (spec.signature and (reader := self.create_reader(source, spec))):
            return 0
        column_indices = spec.get_column_indices(reader.column_names)
        matches_schema = options.expected_columns and all(
            column.name in column_indices for column in options.expected_columns
        )
        # Outscore a known format that declares fewer than half of the table's columns.
        half_column_count = (
            0 if reader.dialect == "JSON" else sum(map(bool, reader.column_names)) // 2
        )
        if matches_schema:
            return SCHEMA_MATCH_CLAIM_SCORE
        return max(FALLBACK_CLAIM_SCORE, half_column_count)

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the table, with inferred column roles unless `options` has expected columns."""
        spec = self._build_format_spec(options)
        if not (reader := self.create_reader(source, spec)):
            if options.label:
                raise InputError(
                    f"{source.name} has no header with a column {options.label}. Check --label."
                )
            raise InputError(f"{source.name} has no header. Add a row of column names.")
        if options.expected_columns:
            return replace(self.open_table(source, options, spec), has_inferred_columns=True)

        names = dict.fromkeys(name.strip().lstrip("#^") for name in reader.column_names)
        non_label_names = [
            name for name in names if fold(name) not in ("", *map(fold, spec.labels))
        ]
        spec = replace(spec, signature=spec.signature or tuple(non_label_names))
        columns, reasons = self.infer_columns(source, options, spec, non_label_names)
        table = self.open_table(source, options, replace(spec, columns=(*columns, *spec.columns)))
        if reasons:
            exclusions = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
            table.notes.append(
                f"Excluded from the features as likely identifiers or labels: {exclusions}. "
                "To train on one, pass --with COLUMN."
            )
        return replace(table, has_inferred_columns=True)

    def _build_format_spec(self, options: ReadOptions) -> FormatSpec:
        labels = (options.label,) if options.label else ()
        return _GenericTableSpec(
            columns=(*options.expected_columns, *map(Label, labels)),
            signature=tuple(column.name for column in options.expected_columns) or labels,
            labels=labels,
            header_prefixes=self.header_prefixes,
            has_inferred_types=True,
        )
