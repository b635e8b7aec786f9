"""How regular the intervals between events are."""

import polars as pl

from idskit.sdk.analyzers import behaviors

EXACT_TOLERANCE = 0.05  # of the period
REPEAT_TOLERANCE = 0.1  # of an earlier interval
BOUNDED_RATIOS = (0.45, 2.0)  # to the period; 48% of a Poisson process's intervals are within
COVERAGE_BIN_COUNT = 12
BURST_QUANTILE = 0.9  # of the intervals: taken for the pause between bursts
BURST_GAP_FRACTION = 0.2  # of that pause; events that are closer belong to one burst

_is_continuation = pl.col("key") == pl.col("key").shift()
_interval = pl.when(_is_continuation).then(pl.col("seconds").diff())


def measure_timing(events: pl.DataFrame, min_call_count: int) -> pl.DataFrame:
    """Return timing measurements for each `key` of `events`, which also have `seconds`.

    Events close together are one call. Keys with fewer than `min_call_count` calls are left out.
    `regularity` is from 0 to 1, `period` in seconds, and `jitter` a fraction of the period.
    """
    events = events.select("key", "seconds").drop_nulls().sort("key", "seconds")
    calls = _merge_events(events, pl.lit(behaviors.MIN_INTERVAL_SECONDS))
    timing = _summarize_calls(calls, min_call_count)
    # A program that makes several requests in each period is regular only between its bursts.
    bursty = timing.filter(pl.col("pause") * BURST_GAP_FRACTION > pl.col("period"))
    if not bursty.is_empty():
        calls = calls.join(bursty.select("key", "pause"), "key", maintain_order="left")
        bursts = _merge_events(calls, pl.col("pause") * BURST_GAP_FRACTION)
        timing = pl.concat([timing, _summarize_calls(bursts, min_call_count)])
        timing = timing.sort("regularity", "call_count").unique("key", keep="last")
    return timing.drop("pause")


def _merge_events(events: pl.DataFrame, min_gap: pl.Expr) -> pl.DataFrame:
    first_events = events.filter((_interval > min_gap).fill_null(True))
    return first_events.select("key", "seconds", interval=_interval)


def _summarize_calls(calls: pl.DataFrame, min_call_count: int) -> pl.DataFrame:
    interval, period = pl.col("interval"), pl.col("period")
    totals = (
        calls.group_by("key")
        .agg(
            call_count=pl.len(),
            period=interval.median(),
            pause=interval.quantile(BURST_QUANTILE),
            first=pl.min("seconds"),
            last=pl.max("seconds"),
        )
        .filter(pl.col("call_count") >= min_call_count)
    )
    deviation = (interval / period - 1).abs()
    # These hold through a change of rate, and when two rates alternate.
    repeats = ((interval / interval.shift(lag) - 1).abs() <= REPEAT_TOLERANCE for lag in (1, 2))
    position = (pl.col("seconds") - pl.col("first")) / (pl.col("last") - pl.col("first"))
    bin_index = (position * COVERAGE_BIN_COUNT).cast(pl.Int32).clip(0, COVERAGE_BIN_COUNT - 1)
    fractions = (
        calls.lazy()
        .join(totals.lazy().select("key", "period", "first", "last"), "key", maintain_order="left")
        .select(
            "key",
            deviation=deviation,
            exact=deviation <= EXACT_TOLERANCE,
            periodic=behaviors.match_periodic_intervals(interval, period),
            bounded=(interval / period).is_between(*BOUNDED_RATIOS),
            repeating=pl.any_horizontal(repeats),
            bins=pl.lit(2, pl.Int32).pow(bin_index),
        )
        .group_by("key")
        .agg(
            pl.mean("exact", "periodic", "bounded", "repeating"),
            jitter=pl.median("deviation"),
            bin_count=pl.col("bins").bitwise_or(),
        )
        .collect()
    )
    # Chance alone gives `bounded` about a half, so it counts only near 1.
    regularity = pl.max_horizontal("periodic", "repeating", 2.5 * pl.col("bounded") - 1.6)
    return totals.join(fractions, "key").select(
        "key",
        "call_count",
        "period",
        "pause",
        "jitter",
        exact_fraction="exact",
        regularity=regularity,
        coverage=pl.col("bin_count").bitwise_count_ones()
        / pl.min_horizontal("call_count", COVERAGE_BIN_COUNT),
    )
