"""What an analyzer plugin imports."""

import polars as pl

from idskit.alerts import behaviors, services
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.behavior import HIGH_SCORE, LEAD_SCORE, MAX_COUNT_SCORE, Behavior
from idskit.contracts.evidence import CHANNEL_KEY, Evidence
from idskit.flows.records.common import PROTOCOLS
from idskit.utils.frequent import filter_frequent

__all__ = [
    "CHANNEL_KEY",
    "HIGH_SCORE",
    "LEAD_SCORE",
    "PROTOCOLS",
    "Analyzer",
    "Behavior",
    "Evidence",
    "behaviors",
    "filter_frequent",
    "score_count",
    "services",
]


def score_count(count: pl.Expr, threshold: float, per_decade: float = 2) -> pl.Expr:
    """Return a score that is `LEAD_SCORE` at `threshold`, plus `per_decade` for each tenfold."""
    score = LEAD_SCORE + per_decade * (count.cast(pl.Float64) / threshold).log10()
    return score.clip(0, MAX_COUNT_SCORE)
