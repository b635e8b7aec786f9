"""Expressions that several analyzers share."""

import polars as pl

from idskit.sdk.analyzers import PROTOCOLS

is_tcp = pl.col("protocol") == PROTOCOLS["tcp"]
is_udp = pl.col("protocol") == PROTOCOLS["udp"]
is_icmp = pl.col("protocol").is_in([PROTOCOLS["icmp"], PROTOCOLS["icmpv6"]])
start_seconds = pl.col("start").dt.epoch("us") / 1e6
span_seconds = (pl.max("start") - pl.min("start")).dt.total_microseconds() / 1e6


def compute_similar_fraction(values: pl.Expr, tolerance: float = 0.1) -> pl.Expr:
    """Return the fraction of a group's `values` within `tolerance` times their median of it."""
    return ((values - values.median()).abs() <= tolerance * values.median()).mean()
