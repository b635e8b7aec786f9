"""Expressions that parse Boolean and JSON values, which the table readers return as text."""

import polars as pl

JSON_STRING_PATTERN = r'"(?:[^"\\]|\\.)*"'
_JSON_ESCAPES = {'\\"': '"', "\\\\": "\\", "\\/": "/"}


def parse_boolean(column_name: str) -> pl.Expr:
    """Return the text column `column_name` as Boolean, with null for an unrecognized value."""
    text = pl.col(column_name)
    # Listing the letter cases is several times faster than converting each value.
    is_true = text.is_in(["T", "t", "true", "True", "TRUE", "1"])
    return pl.when(is_true | text.is_in(["F", "f", "false", "False", "FALSE", "0"])).then(is_true)


def unquote_string(literal: pl.Expr) -> pl.Expr:
    """Return the content of each quoted `literal`. Escaped control characters stay escaped."""
    return literal.str.slice(1).str.head(-1).str.replace_many(_JSON_ESCAPES)
