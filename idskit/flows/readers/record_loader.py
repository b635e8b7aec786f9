"""The base class of declarative loaders for logs that hold application records and no flows."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import ClassVar

import polars as pl

from idskit.contracts.loader import Batch, ReadOptions, Source, Table
from idskit.flows.readers.record_mapping import (
    RecordMapping,
    add_absent_columns,
    emit_records,
    find_skip_causes,
)
from idskit.flows.readers.table_loader import TableLoader
from idskit.flows.records.application import RECORD_COUNTER_NAMES

OTHER_LOG_CAUSE = "a record of another log"


class RecordLoader(TableLoader):
    """Reads a log in which each row is one record of `record_mapping.table`."""

    record_mapping: ClassVar[RecordMapping]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "record_mapping"):
            cls.record_tables = (cls.record_mapping.table,)

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return a `Table` whose batches have only skipped rows. Records go to the sink."""
        mapping, table = self.record_mapping, super().open(source, replace(options, label=None))
        table.tallies[RECORD_COUNTER_NAMES[mapping.table]] = 0

        def read_batches(column_names: Collection[str]) -> Iterator[Batch]:
            for batch in table.read([column.name for column in table.columns]):
                rows = add_absent_columns(batch.frame, self.columns)
                causes = None
                if mapping.selector is not None:
                    causes = rows.select(
                        pl.when(mapping.selector).then(None).otherwise(pl.lit(OTHER_LOG_CAUSE))
                    ).to_series()
                records = mapping.compute_records(rows)
                missing_causes = find_skip_causes(records)
                causes = missing_causes if causes is None else causes.fill_null(missing_causes)
                emit_records(
                    mapping.table, records.filter(causes.is_null()), options, table.tallies
                )
                yield Batch(batch.frame.clear(), batch.skipping(causes).skipped)

        return replace(table, read=read_batches, record_tables=self.record_tables)
