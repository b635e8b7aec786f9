"""Per-host window features: the activity of a flow's hosts in the same minute and hour.

The windows are aligned to clock minutes and hours, so the order of a log's lines does not matter.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from idskit.contracts.columns import Serial
from idskit.contracts.loader import Batch
from idskit.utils.rebatch import rebatch_records

WINDOW_ROWS = 100_000  # features cover at least this many rows before and after each flow
REQUIRED_FIELDS = ("start", "src", "dst", "dport", "dst_packets")  # in the columns "#" + name
WINDOW_SECONDS = {"minute": 60, "hour": 3600}
HOST_AGGREGATIONS = {
    "src": {
        "flows": pl.len(),
        "peers": pl.n_unique("dst"),
        "ports": pl.n_unique("dport"),
        "unanswered": pl.mean("unanswered"),
    },
    "dst": {"flows": pl.len(), "peers": pl.n_unique("src")},
}
FEATURE_EXPRESSIONS = {
    f"{host}_{name}_per_{window}": aggregation.over(host, window)
    for host, aggregations in HOST_AGGREGATIONS.items()
    for name, aggregation in aggregations.items()
    for window in WINDOW_SECONDS
}
COLUMNS = tuple(map(Serial, FEATURE_EXPRESSIONS))  # used as features only on request


def add_host_features(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the records of `batches` with the columns of FEATURE_EXPRESSIONS added."""
    previous_keys: list[pl.DataFrame] = []
    current_batch = None
    for next_batch in chain(rebatch_records(batches, WINDOW_ROWS), [None]):
        if current_batch is not None:
            current_keys = _compute_group_keys(current_batch.frame)
            next_keys = [_compute_group_keys(next_batch.frame)] if next_batch else []
            all_keys = pl.concat([current_keys, *previous_keys, *next_keys])
            has_keys = pl.col("minute").is_not_null() & pl.col("has_addresses")
            features = all_keys.select(
                pl.when(has_keys).then(expression).cast(pl.Float64).alias(name)
                for name, expression in FEATURE_EXPRESSIONS.items()
            )
            yield Batch(
                current_batch.frame.hstack(features.head(len(current_keys))), current_batch.skipped
            )
            previous_keys = [current_keys]
        current_batch = next_batch


def _compute_group_keys(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(
        src=pl.col("#src").hash(),
        dst=pl.col("#dst").hash(),
        has_addresses=pl.col("#src").is_not_null() & pl.col("#dst").is_not_null(),
        dport="#dport",
        unanswered=pl.col("#dst_packets") == 0,
        **{
            window: pl.col("#start").dt.epoch("s") // seconds
            for window, seconds in WINDOW_SECONDS.items()
        },
    )
