"""A model's output rows, which wait until the incident of every alert is known."""

from collections.abc import Iterator

import polars as pl

from idskit.alerts.schema import INCIDENT_ID
from idskit.analysis.spool import SpillDirectory, Spool
from idskit.utils.factorize import map_distinct_values

MAX_BUFFERED_ROWS = 50_000
MAX_BUFFERED_ASSIGNMENTS = 500  # in each bucket
BUCKET_ROW_COUNT = 1 << 17  # of the input
ROW_KEY = pl.struct("file", "row").hash().alias("key")
_NO_ASSIGNMENTS = pl.DataFrame(schema={"key": pl.UInt64, INCIDENT_ID: pl.String})


class DeferredOutput:
    """Call `add_rows` in input order, `assign_incidents` for added rows, and then `read_rows`.

    Assignments are stored in buckets of neighboring rows, so that memory does not grow with them.
    """

    def __init__(self, directory: SpillDirectory) -> None:
        self._directory = directory
        self._spool: Spool | None = None
        self._file_offsets: dict[str, int] = {}  # the position of each file's row 0
        self._max_position = 0
        self._assignments: dict[int, Spool] = {}  # by bucket

    def add_rows(self, rows: pl.DataFrame) -> None:
        """Store rows of an alert file that lack only INCIDENT_ID."""
        self._spool = self._spool or Spool(self._directory, rows.clear(), MAX_BUFFERED_ROWS)
        self._spool.append_rows(rows)
        for name, max_row in rows.group_by("file", maintain_order=True).agg(pl.max("row")).rows():
            offset = self._file_offsets.setdefault(name, self._max_position)
            self._max_position = max(self._max_position, offset + max_row)

    def assign_incidents(self, alerts: pl.DataFrame, incident_ids: pl.Series) -> None:
        """Record the incident of each of `alerts`, which have `file` and `row`."""
        ids = incident_ids.cast(pl.String).alias(INCIDENT_ID)
        assignments = alerts.select(ROW_KEY, ids, bucket=self._compute_buckets(alerts))
        parts = assignments.partition_by("bucket", include_key=False, as_dict=True)
        for (bucket,), part in parts.items():
            spool = Spool(self._directory, _NO_ASSIGNMENTS, MAX_BUFFERED_ASSIGNMENTS)
            self._assignments.setdefault(bucket, spool).append_rows(part)

    def read_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in their order, with INCIDENT_ID."""
        for rows in self._spool.read_chunks(self._spool.empty.columns) if self._spool else ():
            buckets = self._assignments.keys() & set(self._compute_buckets(rows).unique())
            known = pl.concat(
                [_NO_ASSIGNMENTS, *(self._assignments[bucket].read_rows() for bucket in buckets)]
            )
            keys = rows.select(ROW_KEY)
            known = known.join(keys, "key", "semi").unique("key", keep="first")
            matches = keys.join(known, "key", "left", maintain_order="left")
            yield rows.hstack([matches[INCIDENT_ID]])

    def _compute_buckets(self, rows: pl.DataFrame) -> pl.Series:
        offsets = map_distinct_values(rows["file"], self._file_offsets.__getitem__, pl.Int64)
        return (offsets + rows["row"]) // BUCKET_ROW_COUNT
