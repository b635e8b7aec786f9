"""Escaping text from input files, so that no output has a control or bidirectional character.

Polars is imported on first use, since error messages are escaped too.
"""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

# Ranges for a regular expression's character class.
_CONTROL_RANGES = r"\x00-\x1f\x7f-\x9f"
_BIDIRECTIONAL_RANGES = "\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"  # and the line separators
_SURROGATE_RANGES = "\ud800-\udfff"  # undecodable bytes, which Polars cannot store

_UNSAFE_PATTERN = f"[{_CONTROL_RANGES}{_BIDIRECTIONAL_RANGES}]"
_FORMULA_PATTERN = r"^(\s*([=+@]|-.))"
_UNPRINTABLE = re.compile(f"(?!\n)[{_CONTROL_RANGES}{_BIDIRECTIONAL_RANGES}{_SURROGATE_RANGES}]")
_ESCAPES = {
    character: ascii(character)[1:-1]
    for character in re.findall(_UNSAFE_PATTERN, "".join(map(chr, range(0x206A))))
}


def escape_control_characters(text: str) -> str:
    """Return `text` with each unprintable character but the line feed as a backslash escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_cells(rows: pl.DataFrame, trusted_columns: Collection[str] = ()) -> pl.DataFrame:
    """Return `rows` with control and bidirectional characters as backslash escapes."""
    return _rewrite_matching_columns(
        rows, trusted_columns, _UNSAFE_PATTERN, lambda cells: cells.str.replace_many(_ESCAPES)
    )


def escape_csv_cells(rows: pl.DataFrame, trusted_columns: Collection[str] = ()) -> pl.DataFrame:
    """Return `rows` as `escape_cells` does, but safe to open in a spreadsheet.

    Control characters become spaces, and a formula is prefixed with an apostrophe.
    """
    return _rewrite_matching_columns(
        rows,
        trusted_columns,
        f"{_UNSAFE_PATTERN}|{_FORMULA_PATTERN}",
        lambda cells: (
            cells.str.replace_all(f"[{_CONTROL_RANGES}]", " ")
            .str.replace_many(_ESCAPES)
            .str.replace(_FORMULA_PATTERN, "'$1")
        ),
    )


def _rewrite_matching_columns(
    rows: pl.DataFrame,
    trusted_columns: Collection[str],
    pattern: str,
    rewrite: Callable[[pl.Series], pl.Series],
) -> pl.DataFrame:
    import polars as pl

    return rows.with_columns(
        rewrite(cells)
        for cells in rows
        if cells.dtype == pl.String
        and cells.name not in trusted_columns
        and cells.unique().str.contains(pattern).any()
    )
