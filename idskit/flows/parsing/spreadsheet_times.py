"""Detection of what a spreadsheet did to a column of times."""

import polars as pl

from idskit.flows.parsing.numbers import NumberFormat
from idskit.flows.parsing.timestamps import SERIAL_DATE_RANGE

MAX_SERIAL_DATE_SPAN = 31  # days between a file's first rows
MIN_ROUNDING_SECONDS = 10
GENERAL_FORMAT_DIGITS = 6  # the significant digits of 1.76736E+09
MIN_ROUNDED_ROW_COUNT = 20
_SCIENTIFIC_NOTATION = r"(?i)^\s*\d(?:[.,](\d+))?e\+?\d+\s*$"
_UNIX_TIME_EXPONENT = 9  # in seconds, since 2001


def has_serial_dates(preview: pl.Series) -> bool:
    """Return whether the first cells of a time column are days since 1900, not Unix times.

    The same numbers are seconds of 1970-01-01, which a sensor with an unset clock writes. Its
    times have six decimals, or are further apart.
    """
    values = _parse_values(preview).to_numpy()
    if (
        not len(values)
        or values.min() < SERIAL_DATE_RANGE[0]
        or values.max() > SERIAL_DATE_RANGE[1]
    ):
        return False
    if (values.round() == values).all():
        return False
    has_microseconds = (values.round(6) == values).all() and (values.round(5) != values).any()
    return bool(values.max() - values.min() < (1 if has_microseconds else MAX_SERIAL_DATE_SPAN))


def get_rounding_seconds(preview: pl.Series) -> int | None:
    """Return the step to which the first cells of a time column were rounded, if it is coarse."""
    cells = preview.drop_nulls().cast(pl.String)
    if preview.dtype == pl.String and len(cells) and cells.str.contains(_SCIENTIFIC_NOTATION).all():
        decimal_count = max(cells.str.extract(_SCIENTIFIC_NOTATION).fill_null("").str.len_bytes())
        # A spreadsheet omits trailing zeros.
        decimal_count = max(decimal_count, GENERAL_FORMAT_DIGITS - 1)
        step = 10 ** (_UNIX_TIME_EXPONENT - decimal_count)
        return step if step >= MIN_ROUNDING_SECONDS else None
    if preview.dtype == pl.String and cells.str.contains(r"[.,]\d\d").any():
        return None  # an exporter's own notation
    # Saving the file again, or loading it with pandas, keeps the rounding but not the notation.
    values = _parse_values(preview)
    step = 10 ** (_UNIX_TIME_EXPONENT + 1 - GENERAL_FORMAT_DIGITS)
    seconds = values / 1000 ** ((values.log10() - _UNIX_TIME_EXPONENT) // 3)
    is_rounded = (values >= 10**_UNIX_TIME_EXPONENT) & (seconds % step == 0)
    return step if len(values) >= MIN_ROUNDED_ROW_COUNT and is_rounded.all() else None


def describe_invalid_times(cells: pl.Series) -> str:
    """Return a sentence to append to a note if a spreadsheet made `cells` invalid, or else ""."""
    if not cells.cast(pl.String).str.contains(r"^\s*\d\d:\d\d[.,]\d\s*$").all():
        return ""
    return " A spreadsheet kept only their minutes and seconds. Use the original file."


def _parse_values(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        cells = NumberFormat.from_sample(cells, expect_point=True).parse_numbers(cells)[0]
    return cells.cast(pl.Float64).drop_nulls()
