"""Mapping of a table's rows to application protocol records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.loader import LINE, ROW, ReadOptions
from idskit.flows.records.application import RECORD_COUNTER_NAMES, RECORD_SCHEMAS

REQUIRED_FIELDS = ("start", "src", "dst")
_NULL_DTYPES = {"number": pl.Float64(), "text": pl.String(), "time": pl.Datetime("us", "UTC")}


@dataclass(frozen=True, eq=False)
class RecordMapping:
    """How to compute the records of one table of `RECORD_SCHEMAS` from declared columns.

    A declared column that a file lacks is null, and so is a field that `fields` omits.
    """

    table: str
    fields: Mapping[str, str | pl.Expr]  # a column name or an expression, by field name
    selector: pl.Expr | None = None  # true for the rows that are such records; None means all

    def get_column_names(self) -> set[str]:
        """Return the names of the columns that `fields` and `selector` read."""
        expressions = [*map(_to_expression, self.fields.values()), self.selector]
        return {
            name
            for expression in expressions
            if expression is not None
            for name in expression.meta.root_names()
        }

    def compute_records(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return one record for each of `rows`, which must have ROW and all declared columns."""
        schema = RECORD_SCHEMAS[self.table]
        if unknown_fields := self.fields.keys() - schema.keys():
            raise ValueError(f"{self.table} records have no field {min(unknown_fields)}")
        values = dict.fromkeys(schema, pl.lit(None)) | {
            name: _to_expression(value) for name, value in {**self.fields, ROW: ROW}.items()
        }
        query = rows.lazy().select(
            values[name].cast(dtype, strict=False).alias(name) for name, dtype in schema.items()
        )
        return query.collect(engine="in-memory")


def _to_expression(value: str | pl.Expr) -> pl.Expr:
    return pl.col(value) if isinstance(value, str) else value


def add_absent_columns(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """Return `rows` with a null column for each of `columns` that it lacks."""
    return rows.with_columns(
        pl.lit(None, _NULL_DTYPES[column.value_type]).alias(column.name)
        for column in columns
        if column.name not in rows
    )


def find_skip_causes(records: pl.DataFrame) -> pl.Series:
    """Return a cause for each record that lacks one of REQUIRED_FIELDS, and otherwise null."""
    causes = (
        pl.when(pl.col(name).is_null()).then(pl.lit(f"no value for {name}"))
        for name in REQUIRED_FIELDS
    )
    return records.select(pl.coalesce(causes)).to_series()


def emit_records(
    table: str, records: pl.DataFrame, options: ReadOptions, tallies: dict[str, int]
) -> None:
    """Count `records` in `tallies`, and pass them to `options.record_sink` if that is set."""
    if len(records):
        counter_name = RECORD_COUNTER_NAMES[table]
        tallies[counter_name] = tallies.get(counter_name, 0) + len(records)
        if options.record_sink:
            options.record_sink(table, records)


def extract_records(
    frames: Iterable[pl.DataFrame],
    mappings: Sequence[RecordMapping],
    columns: Sequence[Column],
    options: ReadOptions,
    tallies: dict[str, int],
    notes: list[str],
) -> Iterator[pl.DataFrame]:
    """Yield `frames` unchanged, and emit the records among their rows.

    Row numbers and skip causes of such a log belong to its flows, so a malformed record is counted
    in `tallies` and the first is located in `notes`.
    """
    row_count = 0
    for frame in frames:
        rows = add_absent_columns(frame, columns).with_row_index(ROW, row_count + 1)
        row_count += len(frame)
        for mapping in mappings:
            selected_rows = rows if mapping.selector is None else rows.filter(mapping.selector)
            if not len(selected_rows):
                continue
            records = mapping.compute_records(selected_rows)
            causes = find_skip_causes(records)
            if causes.count():
                counter_name = f"malformed {RECORD_COUNTER_NAMES[mapping.table]}"
                if counter_name not in tallies:
                    index = causes.is_not_null().arg_true()[0]
                    line = selected_rows[LINE][index]
                    location = f"line {line}" if line else f"row {records[ROW][index]}"
                    notes.append(f"Skipped {counter_name}, first at {location}: {causes[index]}.")
                tallies[counter_name] = tallies.get(counter_name, 0) + causes.count()
                records = records.filter(causes.is_null())
            emit_records(mapping.table, records, options, tallies)
        yield frame
