"""Merging of the tuples of one connection: a begin (B), any continuations (C), and an end (E)."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import polars as pl

from idskit_loaders.azure.tuples import COUNT_NAMES, SKIP_CAUSE

MAX_OPEN_CONNECTION_COUNT = 200_000
MAX_TUPLE_GAP = timedelta(minutes=35)  # Azure's longest idle timeout, plus one reporting interval
KEY_NAMES = ("src_ip", "src_port", "dest_ip", "dest_port", "protocol", "direction", "decision")


def merge_tuples(tuple_frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield one row for each connection, once it has ended or the input has."""
    open_connections, tuple_count = None, 0
    for tuples in tuple_frames:
        parts = tuples.with_row_index("index", tuple_count).with_columns(
            start="time", first_state="state"
        )
        tuple_count += len(tuples)
        if open_connections is not None:
            parts = pl.concat([open_connections, parts], how="diagonal")
        connections = _merge_parts(parts)
        is_open = pl.col("has_later_tuples") & (pl.col("state") != "E")
        is_retained = is_open & (is_open.cum_sum(reverse=True) <= MAX_OPEN_CONNECTION_COUNT)
        open_connections = connections.filter(is_retained)
        yield _add_duration(connections.filter(~is_retained))
    if open_connections is not None:
        yield _add_duration(open_connections)


def _merge_parts(parts: pl.DataFrame) -> pl.DataFrame:
    """Return the connections of `parts`, each of which is a tuple or a connection so far."""
    continues_previous = (
        (pl.col("key") == pl.col("key").shift())
        & pl.col("has_later_tuples")
        & pl.col("has_later_tuples").shift()
        & (pl.col("first_state") != "B")
        & (pl.col("state").shift() != "E")
        & (pl.col("start") - pl.col("time").shift() <= MAX_TUPLE_GAP)
    ).fill_null(False)
    return (
        parts.lazy()
        .with_columns(key=pl.struct(KEY_NAMES).hash())
        .sort("key", "start", "index")
        .group_by(connection=(~continues_previous).cum_sum())
        .agg(
            pl.first("index", "start", "first_state", "has_later_tuples", SKIP_CAUSE, *KEY_NAMES),
            pl.last("time", "state"),
            *(pl.when(pl.count(name) > 0).then(pl.sum(name)).alias(name) for name in COUNT_NAMES),
        )
        .drop("connection")
        .sort("index")
        .collect()
    )


def _add_duration(connections: pl.DataFrame) -> pl.DataFrame:
    """Return `connections` with `duration`, and null counts where only the B tuple was read."""
    has_counts = pl.col("state") != "B"  # virtual network logs write zeros in a B tuple
    return connections.with_columns(
        *(pl.when(has_counts).then(name).alias(name) for name in COUNT_NAMES),
        duration=(pl.col("time") - pl.col("start")).dt.total_microseconds() / 1e6,
    )
