"""Field mappings and computed columns."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.loader import Batch, Conversion, Table

Way = str | pl.Expr | Conversion  # a column name, an exact expression, or one with an assumption


def can_compute(expression: pl.Expr, names: Collection[str]) -> bool:
    """Return whether every column that `expression` reads is in `names`."""
    return all(name in names for name in expression.meta.root_names())


def conversions(
    ways: Mapping[str, Way | list[Way]], names: Collection[str]
) -> dict[str, Conversion]:
    """Return, for each field in `ways`, its first mapping that reads only columns in `names`."""
    selected: dict[str, Conversion] = {}
    for field_name, candidates in ways.items():
        for mapping in candidates if isinstance(candidates, list) else [candidates]:
            if not isinstance(mapping, Conversion):
                mapping = Conversion(pl.col(mapping) if isinstance(mapping, str) else mapping)
            if can_compute(mapping.value, names):
                selected.setdefault(field_name, mapping)
    return selected


def computing(table: Table, expressions: Mapping[Column, pl.Expr]) -> Table:
    """Return `table` with columns added or replaced by `expressions`.

    An expression is ignored if `table` lacks one of its input columns.
    """
    stored_columns = {column.name: column for column in table.columns}
    expressions = {
        column: expression
        for column, expression in expressions.items()
        if can_compute(expression, stored_columns)
    }
    expressions_by_name = {column.name: expression for column, expression in expressions.items()}

    def read_batches(column_names: Collection[str]) -> Iterator[Batch]:
        requested = {
            name: expression
            for name, expression in expressions_by_name.items()
            if name in column_names
        }
        input_names = {
            name for expression in requested.values() for name in expression.meta.root_names()
        }
        for name in table.required_columns & requested.keys():
            table.required_columns.update(requested[name].meta.root_names())
        for batch in table.read(input_names.union(set(column_names) - requested.keys())):
            yield replace(batch, frame=batch.frame.with_columns(**requested))

    columns = stored_columns | {column.name: column for column in expressions}
    return replace(table, columns=tuple(columns.values()), read=read_batches)
