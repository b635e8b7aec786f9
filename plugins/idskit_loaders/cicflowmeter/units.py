"""Detection and conversion of CICFlowMeter's time unit.

Packet rate times duration equals the packet count only if the duration is in seconds, so the ratio
of the two is the number of time units per second.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import Batch, Table
from idskit_loaders.cicflowmeter.columns import DURATION_COLUMN, INTERVAL_COLUMNS

MICROSECONDS_PER_SECOND = 1e6
UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": MICROSECONDS_PER_SECOND}
TIME_COLUMN_NAMES = [column.name for column in (DURATION_COLUMN, *INTERVAL_COLUMNS)]
MAX_IAT_COLUMN_NAME = "Flow IAT Max"

_duration = pl.col(DURATION_COLUMN.name)
_units_per_second = pl.col("Fwd Packets/s") * _duration / pl.col("Total Fwd Packets")
INDICATOR_COLUMN_NAMES = set(_units_per_second.meta.root_names())


def _has_time_unit(unit: str) -> pl.Expr:
    return (_units_per_second / UNITS_PER_SECOND[unit]).is_between(0.9, 1.1)


def add_microsecond_conversion(table: Table, first_rows: pl.DataFrame) -> Table:
    """Return `table` with a `read` that converts its time columns to microseconds.

    The unit is detected per row, because a file may be a concatenation. If most of `first_rows`
    match no known unit, nothing is converted, and `table.meanings` records that.
    """
    column_names = {column.name for column in table.columns}
    if not column_names >= INDICATOR_COLUMN_NAMES:
        return table
    measurable_rows = first_rows.filter(_units_per_second.is_finite() & (_units_per_second > 0))
    known_unit_rows = measurable_rows.filter(
        pl.any_horizontal(map(_has_time_unit, UNITS_PER_SECOND))
    )
    if 2 * len(known_unit_rows) < len(measurable_rows):
        table.meanings.update(dict.fromkeys(TIME_COLUMN_NAMES, "in no known unit, as if scaled"))
        table.common.pop("duration", None)
        return table
    table.meanings.update(dict.fromkeys(TIME_COLUMN_NAMES, "microseconds"))

    def read_converted_batches(requested_columns: Collection[str]) -> Iterator[Batch]:
        time_columns = [name for name in TIME_COLUMN_NAMES if name in requested_columns]
        if table.required_columns.intersection(time_columns):
            table.required_columns.update(INDICATOR_COLUMN_NAMES)
        indicator_names = {*INDICATOR_COLUMN_NAMES, *column_names & {MAX_IAT_COLUMN_NAME}}
        for batch in table.read(
            {*requested_columns, *indicator_names} if time_columns else requested_columns
        ):
            for unit in ("seconds", "milliseconds") if time_columns else ():
                if batch.frame.select(_has_time_unit(unit).any()).item():
                    frame = _convert_to_microseconds(batch.frame, time_columns, unit)
                    batch = replace(batch, frame=frame)
                    note = f"Durations in {unit} are converted to microseconds."
                    table.notes.extend({note} - set(table.notes))
            yield batch

    return replace(table, read=read_converted_batches)


def _convert_to_microseconds(
    frame: pl.DataFrame, time_columns: list[str], unit: str
) -> pl.DataFrame:
    factor = (
        pl.when(_has_time_unit(unit))
        .then(MICROSECONDS_PER_SECOND / UNITS_PER_SECOND[unit])
        .otherwise(1.0)
    )
    interval_factor = factor
    if MAX_IAT_COLUMN_NAME in frame:
        # Inter-arrival times that exceed the flow duration are already in microseconds.
        interval_factor = (
            pl.when(pl.col(MAX_IAT_COLUMN_NAME) > 2 * _duration).then(1.0).otherwise(factor)
        )
    return frame.with_columns(
        pl.col(name) * (factor if name == DURATION_COLUMN.name else interval_factor)
        for name in time_columns
    )
