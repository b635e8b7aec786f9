"""Recognizing the flows of an analysis' incidents, in another pass over the same files."""

import polars as pl

from idskit.analysis.findings import match_findings
from idskit.analysis.result import Analysis
from idskit.analysis.summary import select_row_columns

FLAGGED_KEY_FIELDS = ("src", "sport", "dst", "dport")


class FlaggedChannels:
    """The client, server and server port of every row that is in an incident of any severity."""

    def __init__(self, analysis: Analysis) -> None:
        hashes = [pl.Series(dtype=pl.UInt64)]
        for (table,), findings in analysis.findings.group_by("table"):
            for rows in analysis.store.read_partitions(table):
                flagged = rows[match_findings(rows, findings, "incident")["index"].unique()]
                keys = select_row_columns(flagged).select(_hash_channel("src", "dst", "dport"))
                hashes.append(keys.to_series().unique())
        self._hashes = pl.concat(hashes).implode()

    def match_flows(self, flows: pl.DataFrame) -> pl.Series:
        """Return whether each of `flows`, with `FLAGGED_KEY_FIELDS`, is on a flagged channel.

        A record matches in either direction, since it may be a reply.
        """
        forward, reverse = (
            _hash_channel("src", "dst", "dport"),
            _hash_channel("dst", "src", "sport"),
        )
        return flows.select(forward.is_in(self._hashes) | reverse.is_in(self._hashes)).to_series()


def _hash_channel(client: str, server: str, port: str) -> pl.Expr:
    return pl.struct(
        client=pl.col(client).cast(pl.String),
        server=pl.col(server).cast(pl.String),
        port=pl.col(port).cast(pl.Int32, strict=False),
    ).hash()
