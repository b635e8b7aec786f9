"""One partition of the evidence, as an analyzer receives it."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

CHANNEL_KEY = ("src", "dst", "protocol", "dport")
MIN_PEER_COUNT, MIN_PEER_PORT_COUNT = 15, 10
MAX_FLOWS_PER_PEER = 10  # the median
MIN_P2P_PEER_COUNT = 100


@dataclass(frozen=True)
class Evidence:
    """Tables with rows in any order. `docs/writing-analyzers.md` lists their columns."""

    flows: pl.DataFrame
    dns: pl.DataFrame
    http: pl.DataFrame
    tls: pl.DataFrame
    ssh: pl.DataFrame
    transmissions: pl.DataFrame
    span_seconds: float = 0  # from the first to the last start time of all partitions

    @cached_property
    def channels(self) -> pl.DataFrame:
        """One row of totals for each `CHANNEL_KEY`. `channel` is its hash, as in `flows`."""
        return (
            self.flows.lazy()
            .group_by("channel")
            .agg(
                pl.first(*CHANNEL_KEY, "is_src_internal", "is_dst_internal"),
                flow_count=pl.len(),
                first_start=pl.min("start"),
                failed_count=pl.sum("is_failed"),
                has_syn=pl.max("has_syn"),
                src_packets=pl.sum("src_packets"),
                max_duration=pl.max("duration"),
                src_payload_bytes=pl.sum("src_payload_bytes"),
                dst_payload_bytes=pl.sum("dst_payload_bytes"),
            )
            .with_columns(is_failed=pl.col("failed_count") == pl.col("flow_count"))
            .collect(engine="in-memory")
        )

    @cached_property
    def peer_to_peer_hosts(self) -> pl.Series:
        """The sources that have exchanges with many external peers, on many high ports."""
        is_peer = ~pl.col("is_dst_internal") & ~pl.col("is_failed") & (pl.col("dport") >= 1024)
        return (
            self.channels.filter(is_peer)
            .group_by("src")
            .agg(pl.col("dst", "dport").n_unique(), pl.median("flow_count"))
            # An implant keeps returning to its short list of peers.
            .filter(
                (pl.col("flow_count") <= MAX_FLOWS_PER_PEER) | (pl.col("dst") >= MIN_P2P_PEER_COUNT)
            )
            .filter(pl.col("dst") >= MIN_PEER_COUNT, pl.col("dport") >= MIN_PEER_PORT_COUNT)["src"]
        )

    def select_flows(self, channels: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Return the flows of some rows of `channels`, with only `columns` if there are any."""
        flows = self.flows.select(columns) if columns else self.flows
        if channels.is_empty():
            return flows.clear()
        return flows.filter(self.flows["channel"].is_in(channels["channel"].implode()))
