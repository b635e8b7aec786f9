"""Reading of application records, for the loader tests."""

from collections import defaultdict

import polars as pl

from idskit.contracts.loader import ROW, ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from idskit.sdk.loaders import RECORD_SCHEMAS


def read_records(path, **options):
    """Return the records of the file `path` by table, and its read statistics."""
    frames_by_table = defaultdict(list)

    def store_records(table, frame):
        assert frame.schema == RECORD_SCHEMAS[table]
        frames_by_table[table].append(frame)

    for file in InputCollection([path], ReadOptions(record_sink=store_records, **options)):
        for batch in file.read_batches("native", [], LabelNormalizer()):
            assert not (file.table.record_tables and len(batch.frame))
    records = {table: pl.concat(frames).sort(ROW) for table, frames in frames_by_table.items()}
    return records, file.read_stats
