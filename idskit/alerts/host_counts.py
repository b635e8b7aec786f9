"""The hosts with the most alerts, counted in bounded memory."""

from dataclasses import dataclass

import polars as pl

from idskit.utils.frames import copy_string_buffers
from idskit.utils.frequent import filter_frequent

MAX_TRACKED_HOST_COUNT = 10_000  # sources, and separately destinations, with an alert count
TOP_HOST_COUNT = 10


@dataclass(frozen=True)
class HostAlertCount:
    """The number of alerts that have `address` as their source, or as their target."""

    address: str
    alerts: int


class HostCounter:
    """Alert counts by source and by destination."""

    def __init__(self) -> None:
        empty = pl.DataFrame(schema={"host": pl.String, "alerts": pl.Int64})
        self.counts = {"src": empty, "dst": empty}  # each sorted by count, descending

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        """Count rows that have `src` and `dst`."""
        for endpoint, totals in self.counts.items():
            counts = alerts.select(host=endpoint, alerts=pl.lit(1, pl.Int64)).drop_nulls()
            if len(totals) == MAX_TRACKED_HOST_COUNT:
                # A flood's sources have one alert each, which can displace only a later name.
                host = pl.col("host")
                is_candidate = host.is_in(totals["host"].implode()) | (host < totals["host"][-1])
                repeated = filter_frequent(counts.filter(~is_candidate), host, 2)
                counts = pl.concat([counts.filter(is_candidate), repeated])
            counts = pl.concat([totals, counts]).group_by("host").sum()
            top_counts = counts.top_k(
                MAX_TRACKED_HOST_COUNT, by=["alerts", "host"], reverse=[False, True]
            )
            self.counts[endpoint] = copy_string_buffers(
                top_counts.sort("alerts", "host", descending=[True, False])
            )

    def remove_alerts(self, alerts: pl.DataFrame) -> None:
        """Undo `add_alerts` for `alerts`."""
        for endpoint, totals in self.counts.items():
            removed = alerts.select(host=endpoint, alerts=pl.lit(-1, pl.Int64))
            counts = pl.concat([totals, removed]).group_by("host").sum()
            self.counts[endpoint] = counts.filter(pl.col("alerts") > 0).sort(
                "alerts", "host", descending=[True, False]
            )

    def list_top_hosts(self, endpoint: str) -> list[HostAlertCount]:
        """Return the hosts with the most alerts at `endpoint`, which is "src" or "dst"."""
        return [
            HostAlertCount(*row) for row in self.counts[endpoint].head(TOP_HOST_COUNT).iter_rows()
        ]
