"""A model's alerts with their groups, for the steps that follow grouping."""

from collections.abc import Iterator, Sequence

import polars as pl

from idskit.alerts.incidents.groups import AlertGroup
from idskit.alerts.schema import ALERT_SCHEMA
from idskit.analysis.spool import SpillDirectory, Spool

MAX_BUFFERED_ROWS = 50_000
COLUMNS = ("file", "row", "start", "src", "sport", "dst", "dport", "protocol")
GROUPED_SCHEMA = pl.Schema({name: ALERT_SCHEMA[name] for name in COLUMNS} | {"part": pl.Int64()})


class GroupedAlerts:
    """Pass `add_alerts` to an `IncidentAggregator`, and read the alerts once it is final."""

    def __init__(self, directory: SpillDirectory) -> None:
        self._spool = Spool(directory, GROUPED_SCHEMA.to_frame(), MAX_BUFFERED_ROWS)

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        """Store alerts that have the `part` of a group."""
        start = (pl.col("start_time") * 1e6).round().cast(pl.Int64).cast(ALERT_SCHEMA["start"])
        rows = alerts.with_columns(start=start).select(GROUPED_SCHEMA.names())
        self._spool.append_rows(rows)

    def read_alerts(self, groups: Sequence[AlertGroup]) -> Iterator[pl.DataFrame]:
        """Yield the alerts of `groups`, with `COLUMNS` and `group`, an index into `groups`."""
        parts = pl.DataFrame(
            [(part, index) for index, group in enumerate(groups) for part in group.parts],
            {"part": pl.Int64, "group": pl.UInt32},
            orient="row",
        )
        for chunk in self._spool.read_chunks(GROUPED_SCHEMA.names()):
            yield chunk.join(parts, "part").drop("part")
