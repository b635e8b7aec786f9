"""How much an indicator covers: a URL's whole host or only its path, and never a bogon range."""

import polars as pl

from idskit.analysis.indicators.values import parse_values
from idskit.analysis.networks import MULTICAST_NETWORKS, PRIVATE_NETWORKS

TOO_BROAD = "too broad, such as a whole private range"
MIN_WILDCARD_LITERAL_LENGTH = 4

# Blocklists for firewalls include these ranges, and would match all of a site's traffic.
_RESERVED_NETWORKS = (
    *PRIVATE_NETWORKS,
    *MULTICAST_NETWORKS,
    "0.0.0.0/32",
    "127.0.0.1/32",
    "::/128",
)


def mark_broad_indicators(indicators: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `parse_values`, with a `cause` on what would match almost anything."""
    reserved = parse_values(pl.DataFrame({"text": _RESERVED_NETWORKS}))
    covering = pl.DataFrame(
        [
            (network >> 128 - length << 128 - length, length)
            for network, prefix_length in reserved.select("network", "prefix_length").rows()
            for length in range(prefix_length + 1)
        ],
        {"network": pl.UInt128, "max_length": pl.UInt8},
        orient="row",
    )
    limits = covering.group_by("network").max()
    is_broad = pl.lit(False)
    if indicators["network"].is_in(limits["network"].implode()).any():
        max_length = pl.col("network").replace_strict(*limits, default=None)
        is_broad = pl.col("prefix_length") <= max_length
    if (has_wildcard := indicators["domain"].str.contains("*", literal=True)).any():
        literal = extract_longest_literal(pl.when(has_wildcard).then("domain"))
        is_broad |= literal.str.len_bytes() < MIN_WILDCARD_LITERAL_LENGTH
    return indicators.with_columns(
        cause=pl.coalesce("cause", pl.when(is_broad).then(pl.lit(TOO_BROAD)))
    )


def extract_longest_literal(domain: pl.Expr) -> pl.Expr:
    """Return the longest text between the wildcards of `domain`, ignoring its top-level domain."""
    literals = domain.str.replace(r"\.[^.]*$", "").str.split("*")
    return literals.list.eval(pl.element().sort_by(pl.element().str.len_bytes())).list.last()
