"""Conversion of a reader's records to batches, with row numbers and skipped records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from idskit.contracts.loader import (
    ROW,
    SKIP_CAUSE,
    Batch,
)

NON_FLOW_RECORDS = "records that are not flows"


def build_batches(
    records: Iterator[pl.DataFrame],
    flows_are: pl.Expr | None,
    skip_rules: dict[str, pl.Expr],
    tallies: dict[str, int],
    labels: Sequence[str],
) -> Iterator[Batch]:
    """Yield `records` as batches with row numbers, non-flows removed and `skip_rules` applied.

    Skipped records keep their `labels`, so that training can tell when it loses a class.
    """
    row_count = 0
    for frame in records:
        if flows_are is not None:
            is_type_null = pl.all_horizontal(pl.col(flows_are.meta.root_names()).is_null())
            flows = frame.filter(flows_are | is_type_null)
            tallies[NON_FLOW_RECORDS] = tallies.get(NON_FLOW_RECORDS, 0) + len(frame) - len(flows)
            frame = flows
        for cause, rule in skip_rules.items():
            if (is_skipped := frame.select(rule).to_series()).any():
                skip_cause = pl.when(is_skipped).then(pl.lit(cause)).otherwise(SKIP_CAUSE)
                frame = frame.with_columns(skip_cause.alias(SKIP_CAUSE))
        row_numbers = pl.int_range(row_count + 1, row_count + len(frame) + 1, eager=True).alias(ROW)
        row_count += len(frame)
        frame = frame.hstack([row_numbers])
        causes = frame.drop_in_place(SKIP_CAUSE)
        batch = Batch(frame).skipping(causes)
        if len(batch.skipped) and (present_labels := [name for name in labels if name in frame]):
            skipped_labels = frame[present_labels].filter(causes.is_not_null())
            batch = replace(batch, skipped=batch.skipped.hstack(skipped_labels))
        yield batch
