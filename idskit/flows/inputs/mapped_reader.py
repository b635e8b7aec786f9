"""The part of reading that treats each record alone: validation, labels and field expressions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace

import polars as pl

from idskit.contracts.errors import InputError
from idskit.contracts.loader import LINE, ROW, SKIP_CAUSE, Batch, Loader, Table
from idskit.flows.duplicates.index import compute_entries
from idskit.flows.duplicates.tracker import DuplicateFilter
from idskit.flows.parsing.converter import INVALID_NUMBER_SUFFIX
from idskit.flows.parsing.downcast import upcast_integers
from idskit.flows.records.addresses import skip_partial_addresses
from idskit.flows.records.labels import LabelNormalizer

MAX_MALFORMED_LABEL_COUNT = 50  # the most frequent labels among a batch's malformed rows
CLASS_COLUMN = "#class"  # a record's true class, in files with labels
ATTACK_TYPE_COLUMN = "#kind"  # equals the class, unless the loader groups attack types
_ENTRY_PREFIX = "#entry "


@dataclass(frozen=True)
class ReadRequest:
    """The columns to read from a table, and where to report what is found."""

    native_columns: Sequence[str]
    expressions: Mapping[str, pl.Expr]  # further columns, by name
    label_normalizer: LabelNormalizer
    duplicate_filter: DuplicateFilter
    skipped_class_counts: Counter[tuple[str, ...]]  # as in `InputFile`


@dataclass(frozen=True)
class MappedReader:
    """Reads `table` once. `loader` classifies its labels, and `source_loader` opened it."""

    table: Table
    loader: Loader
    source_loader: Loader

    def read_batches(self, request: ReadRequest) -> Iterator[Batch]:
        """Yield batches with ROW, LINE, the requested columns, and the classes of any labels."""
        labels, duplicate_filter = self.table.labels, request.duplicate_filter
        entry_fields = duplicate_filter.build_expressions(self.table, self.source_loader)
        expressions = [
            *(expression.alias(name) for name, expression in request.expressions.items()),
            *(expression.alias(_ENTRY_PREFIX + name) for name, expression in entry_fields.items()),
        ]
        input_names = sorted(get_root_names(expressions) - {ROW})
        for batch in self._read_valid_batches({*request.native_columns, *input_names, *labels}):
            batch = duplicate_filter.skip_duplicates(batch)
            if labels and labels[0] in batch.skipped:
                self._count_malformed_classes(batch.skipped, request)
                batch = replace(batch, skipped=batch.skipped.drop(labels, strict=False))
            cells = batch.frame.to_dict()
            columns = [cells[name] for name in (ROW, LINE) if name in cells]
            if labels:
                class_names, attack_types = request.label_normalizer.normalize_labels(
                    pl.DataFrame([cells[name] for name in labels]), self.loader
                )
                columns += [class_names.alias(CLASS_COLUMN), attack_types.alias(ATTACK_TYPE_COLUMN)]
            columns += (cells[name] for name in request.native_columns)
            if expressions:
                # One lazy query computes shared subexpressions, such as the protocol, once.
                inputs = upcast_integers(cells[name] for name in (ROW, *input_names))
                computed = inputs.lazy().select(ROW, *expressions).collect(engine="in-memory")
                columns += (computed[name] for name in request.expressions)
                if duplicate_filter.add_entries and len(computed):
                    fields = {name: computed[_ENTRY_PREFIX + name] for name in entry_fields}
                    duplicate_filter.add_entries(compute_entries(cells[ROW], fields))
            yield replace(batch, frame=pl.DataFrame(columns))

    def _read_valid_batches(self, column_names: set[str]) -> Iterator[Batch]:
        """Yield the table's batches, with the records skipped that have an incomplete address."""
        table = self.table
        address_inputs = get_root_names(
            table.common[name].value for name in ("src", "dst") if name in table.common
        )
        address_columns = [
            column.name
            for column in table.columns
            if column.name in address_inputs & column_names and column.role == "identity"
        ]
        for batch in table.read(column_names):
            # Addresses from packets are complete.
            needs_check = address_columns and len(batch.frame) and not table.read_packets
            yield skip_partial_addresses(batch, address_columns) if needs_check else batch

    def _count_malformed_classes(self, skipped: pl.DataFrame, request: ReadRequest) -> None:
        malformed = skipped.filter(pl.col(SKIP_CAUSE).str.ends_with(INVALID_NUMBER_SUFFIX))
        labels = [name for name in self.table.labels if name in skipped]
        counts = malformed.group_by(*labels, SKIP_CAUSE).len("#count")
        if len(counts := counts.top_k(MAX_MALFORMED_LABEL_COUNT, by="#count")):
            # A malformed row's label may be any text, and must not become one of the run's classes.
            with suppress(InputError):
                normalizer = deepcopy(request.label_normalizer)
                classes, _ = normalizer.normalize_labels(counts[labels], self.loader)
                for name, cause, count in zip(classes, *counts[SKIP_CAUSE, "#count"], strict=True):
                    request.skipped_class_counts[name, cause] += count


def get_root_names(expressions: Iterable[pl.Expr]) -> set[str]:
    """Return the names of the columns that `expressions` read."""
    return {name for expression in expressions for name in expression.meta.root_names()}
