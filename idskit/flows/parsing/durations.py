"""Parsing of durations with units, as Zed and Go write them: 486us, 1m2.5s or 1d3h."""

import polars as pl

NANOSECONDS_BY_UNIT = {
    "y": 365 * 86_400e9, "w": 7 * 86_400e9, "d": 86_400e9, "h": 3600e9, "m": 60e9, "s": 1e9,
    "ms": 1e6, "[uµμ]s": 1e3, "ns": 1.0,
}  # fmt: skip
_TERMS = "".join(rf"(?:(\d+(?:\.\d+)?){unit})?" for unit in NANOSECONDS_BY_UNIT)


def parse_unit_durations(cells: pl.Series) -> pl.Series:
    """Return the seconds in each of `cells`, or null if it is not a duration with units."""
    terms = cells.str.extract_groups(rf"^\s*{_TERMS}\s*$").struct.unnest()
    nanoseconds = pl.sum_horizontal(
        pl.col(name).cast(pl.Float64, strict=False) * scale
        for name, scale in zip(terms.columns, NANOSECONDS_BY_UNIT.values(), strict=True)
    )
    has_term = pl.any_horizontal(pl.all().is_not_null())
    totals = terms.select(pl.when(has_term).then(nanoseconds.round())).to_series()
    # Polars would multiply by the reciprocal, which is inexact.
    return pl.Series(cells.name, totals.to_numpy() / 1e9, nan_to_null=True)
