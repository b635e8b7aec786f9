"""Detection of the decimal and thousands separators of a table, from its first records."""

from collections.abc import Callable, Sequence

import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.errors import InputError
from idskit.contracts.loader import (
    LINE,
)
from idskit.flows.parsing.numbers import NumberFormat, has_ambiguous_separator
from idskit.flows.readers.base import TableReader


def detect_number_formats(
    reader: TableReader,
    columns: Sequence[Column],
    get_preview: Callable[[], pl.DataFrame],
    file_name: str,
) -> dict[str, NumberFormat]:
    """Return each column's number format: the file's, or if that is undetermined, its own."""
    preview_columns = [
        get_preview()[column.name]
        for column in columns
        if reader.has_ambiguous_decimal_separator and column.value_type != "text"
    ]
    if not (text_columns := [cells for cells in preview_columns if cells.dtype == pl.String]):
        return {}
    file_format = NumberFormat.from_sample(
        pl.concat(text_columns), expect_point="semicolons" not in reader.dialect
    )
    number_formats = {
        column.name: file_format
        if file_format.is_determined
        else NumberFormat.from_sample(column, False)
        for column in text_columns
    }
    for cells in (cells for cells in text_columns if not number_formats[cells.name].is_determined):
        for index in has_ambiguous_separator(cells).arg_true().head(1):
            location = (
                f"line {line}" if (line := get_preview()[LINE][index]) else f"row {index + 1}"
            )
            raise InputError(
                f"{file_name}, {location}: {cells[index]} in {cells.name} is ambiguous: it has a "
                "decimal or a thousands separator. Save the file without thousands separators."
            )
    return number_formats
