"""Floods of flows, of replies, of packets and of idle connections. One victim is one activity."""

from dataclasses import replace

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import (
    CHANNEL_KEY,
    Analyzer,
    Evidence,
    behaviors,
    filter_frequent,
    score_count,
    services,
)
from idskit_analyzers.expressions import is_tcp, is_udp, start_seconds

WINDOW_SECONDS = 10
MAX_PAUSE_WINDOW_COUNT = 6
BASE_BONUS = 1.0  # a flood at its threshold is less ambiguous than a scan at its own
MIN_SURGE_RATIO = 10  # of a window's flows to the service's mean
MAX_REPLY_FRACTION = 0.01
MIN_BUSY_SECONDS = 2
MAX_IDLE_REPLY_BYTES = 1000  # an error page at most

_window = pl.col("start").dt.epoch("s") // WINDOW_SECONDS


def _summarize_episodes(windows: pl.DataFrame, key: list[str], **totals: pl.Expr) -> pl.DataFrame:
    """Return `key`, `totals`, `since` and `until` for each run of nearby windows of a key."""
    has_pause = pl.col("window").diff().over(key) > MAX_PAUSE_WINDOW_COUNT
    # One more window on each side takes in the flood's rise and fall.
    bounds = {"since": pl.min("window") - 1, "until": pl.max("window") + 2}
    return (
        windows.sort("window")
        .group_by(*key, episode=has_pause.fill_null(False).cum_sum().over(key))
        .agg(
            **totals,
            **{
                name: (window * WINDOW_SECONDS * 1_000_000).cast(pl.Datetime("us", "UTC"))
                for name, window in bounds.items()
            },
        )
        .drop("episode")
    )


def _detect_many_sources(
    flows: pl.DataFrame, victim: str, source: str, min_count: int
) -> pl.DataFrame:
    """Return each victim's episodes in which a window has at least `min_count` sources."""
    windows = (
        flows.group_by(victim, window=_window)
        .agg(source_count=pl.col(source).hash().n_unique())
        .filter(pl.col("source_count") >= min_count)
    )
    return _summarize_episodes(
        windows, [victim], peak_source_count=pl.max("source_count")
    ).with_columns(
        activity=victim, score=BASE_BONUS + score_count(pl.col("peak_source_count"), min_count)
    )


class FloodAnalyzer(Analyzer):
    """Detect a burst of flows at one host, from spoofed sources, reflectors or a few clients."""

    behavior = behaviors.FLOOD
    partition_key = "dst"
    required_fields = ("start", "protocol", "dport", "is_failed")
    threshold_measurements = {
        "min_source_count": "peak_source_count",
        "min_failed_flow_count": "peak_failed_flow_count",
        "min_flow_count": "peak_flow_count",
    }

    # Each is a count in one window of 10 seconds.
    min_source_count: PositiveInt = 300  # whose flows fail, on any ports
    min_failed_flow_count: PositiveInt = 50  # to one service, and twice that in all
    min_flow_count: PositiveInt = 500  # that succeed, to one service that is otherwise quiet

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each flooded service, or host."""
        flows = evidence.flows.with_columns(window=_window)
        min_count = min(self.min_source_count, self.min_failed_flow_count, self.min_flow_count)
        busy = filter_frequent(flows, pl.struct("dst", "window"), min_count)
        unanswered = busy.filter(pl.col("is_failed").fill_null(True))
        spoofed = _detect_many_sources(unanswered, "dst", "src", self.min_source_count)
        return pl.concat([spoofed, self._detect_service_floods(busy, evidence)], how="diagonal")

    def _detect_service_floods(self, flows: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
        service = ("dst", "protocol", "dport")
        count, failed = pl.col("flow_count"), pl.col("failed_count")
        windows = (
            filter_frequent(
                flows.filter(is_tcp | is_udp),
                pl.struct(*service, "window"),
                min(self.min_failed_flow_count, self.min_flow_count),
            )
            .group_by(*service, "window")
            .agg(
                flow_count=pl.len(),
                failed_count=pl.sum("is_failed"),
                source_count=pl.col("src").hash().n_unique(),
            )
        )
        service_hash = pl.struct(service).hash().alias("service")
        windows = windows.with_columns(service_hash)
        totals = (
            evidence.flows.select(service_hash)
            .filter(pl.col("service").is_in(windows["service"].implode()))
            .group_by("service")
            .len("total_count")
        )
        mean_count = (
            pl.col("total_count") * WINDOW_SECONDS / max(evidence.span_seconds, WINDOW_SECONDS)
        )
        # A resolver that is down gets every client's retries.
        is_resolver = pl.col("dport").is_in(services.INFRASTRUCTURE_PORTS)
        min_failed_count = (
            pl.when(is_resolver).then(2 * self.min_flow_count).otherwise(self.min_failed_flow_count)
        )
        is_refused = (failed >= min_failed_count) & (failed >= 0.8 * count)
        is_surge = (count >= MIN_SURGE_RATIO * mean_count) | (
            count >= self.min_flow_count * pl.col("source_count")
        )
        is_overloaded = (count >= self.min_flow_count) & is_surge & ~is_resolver
        episodes = _summarize_episodes(
            windows.join(totals, "service").filter(is_refused | is_overloaded),
            list(service),
            flow_count=count.sum(),
            peak_flow_count=count.max(),
            peak_failed_flow_count=failed.max(),
            peak_flows_per_second=count.max() / WINDOW_SECONDS,
        )
        min_count = 2 * self.min_failed_flow_count
        return episodes.filter(count >= min_count).with_columns(
            activity="dst", score=score_count(count, min_count)
        )


class ReflectionAnalyzer(Analyzer):
    """Detect replies from many servers to a host that sent them nothing.

    Flow exporters show the victim as the initiator of these flows.
    """

    behavior = replace(
        behaviors.FLOOD,
        interpretation="The evidence has no requests for these replies, as in a reflection attack.",
        benign_explanations=(
            "Answers to a scan or to queries that left by a path that the sensor does not see",
        ),
        next_steps=(
            "Check whether the target's link or service was degraded during this period.",
            "Ask the upstream provider to filter the replies' source port.",
            "Treat the sources as abused third parties: the attacker's address does not appear.",
        ),
    )
    required_fields = ("start", "src_packets")
    threshold_measurements = {"min_source_count": "peak_source_count"}

    min_source_count: PositiveInt = 100  # in one window of 10 seconds

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each victim."""
        # TCP with payload had a handshake: the sensor only missed the other direction.
        is_unsolicited = (pl.col("src_packets") == 0) & (~is_tcp | pl.col("is_failed"))
        replies = evidence.flows.lazy().filter(is_unsolicited).select("src", "dst", "start")
        victims = _detect_many_sources(replies.collect(), "src", "dst", self.min_source_count)
        return victims.with_columns(is_reversed=True)


class PacketFloodAnalyzer(Analyzer):
    """Detect single flows that carry unanswered packets at a high rate."""

    behavior = replace(behaviors.FLOOD, plot="packets")
    required_fields = ("duration", "src_packets", "dst_packets")
    threshold_measurements = {"min_packets_per_second": "peak_packets_per_second"}

    min_packet_count: PositiveInt = 2000
    min_packets_per_second: PositiveFloat = 500  # a video call sends about 300

    def detect_findings(self, evidence: Evidence) -> pl.LazyFrame:
        """Return a finding for each channel with such flows."""
        packets = pl.col("src_packets").cast(pl.Float64)
        rate = packets / pl.col("duration").clip(lower_bound=1)
        is_stream = is_udp & pl.col("dport").is_in([*services.STREAM_PORTS, *services.VPN_PORTS])
        is_tunnel = pl.col("protocol").is_in([4, 41, 47, 50, 51])  # IP in IP, GRE and IPsec
        is_unanswered = (
            pl.when(is_tcp)
            .then("is_failed")
            .otherwise(
                pl.col("is_failed").is_not_null()
                & (pl.col("dst_packets") <= MAX_REPLY_FRACTION * packets)
            )
        )
        is_ping = pl.col("icmp").is_not_null()  # a victim may answer these
        return (
            evidence.flows.lazy()
            .filter(packets >= self.min_packet_count)
            .filter(
                rate >= self.min_packets_per_second, is_unanswered | is_ping, ~is_stream, ~is_tunnel
            )
            .group_by(CHANNEL_KEY)
            .agg(packet_count=packets.sum(), peak_packets_per_second=rate.max())
            .with_columns(
                activity="dst", score=score_count(pl.col("packet_count"), self.min_packet_count)
            )
        )


class ConnectionFloodAnalyzer(Analyzer):
    """Detect a client that exhausts a server's connections, by holding many open at once."""

    behavior = replace(behaviors.FLOOD, plot="sessions")
    required_fields = ("start", "duration", "dst_payload_bytes")
    threshold_measurements = {"min_connection_count": "peak_connection_count"}

    min_connection_count: PositiveInt = 100  # open at once; browsers open 6, and pools a few dozen
    min_duration: PositiveFloat = 10  # seconds for which an idle connection is held

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel with that many idle or simultaneous connections."""
        channels = evidence.channels.filter(
            is_tcp, pl.col("flow_count") >= self.min_connection_count
        )
        flows = (
            evidence.select_flows(channels)
            .lazy()
            .filter(pl.col("dst_packets").fill_null(1) > 0, pl.col("has_syn").ne_missing(False))
            .select(
                "channel",
                "dport",
                "duration",
                "is_failed",
                "is_proxied",
                "dst_payload_bytes",
                seconds=start_seconds,
            )
            .collect()
        )
        duration, received = pl.col("duration"), pl.col("dst_payload_bytes")
        is_web = pl.col("dport").is_in(
            [*services.WEB_PORTS, *services.ALTERNATE_WEB_PORTS]
        ) & ~pl.col("is_proxied")
        is_idle = (duration >= self.min_duration) & (received <= MAX_IDLE_REPLY_BYTES)
        # A web server that has not answered still waits, though the flow's last packet is past.
        is_waiting = is_web & ~pl.col("is_failed") & (received == 0)
        held = flows.filter(is_idle | is_waiting).with_columns(duration.clip(self.min_duration))
        # A reverse proxy keeps many busy connections too, but opens them at a steady rate.
        busy = flows.filter(is_web, duration >= MIN_BUSY_SECONDS)
        surge_ratio = (
            MIN_SURGE_RATIO * WINDOW_SECONDS / evidence.span_seconds
            if evidence.span_seconds > MIN_SURGE_RATIO * WINDOW_SECONDS
            else 0
        )
        window_count = pl.len().over("channel", pl.col("seconds") // WINDOW_SECONDS)
        busy = busy.filter(
            window_count >= surge_ratio * pl.len().over("channel"),
            window_count >= self.min_connection_count / 2,
        )
        peaks = (
            pl.concat([_count_open_connections(held), _count_open_connections(busy)])
            .group_by("channel")
            .agg(peak_connection_count=pl.max("open_count"))
            .filter(pl.col("peak_connection_count") >= self.min_connection_count)
        )
        return channels.join(peaks, "channel").select(
            *CHANNEL_KEY,
            "peak_connection_count",
            activity="dst",
            score=BASE_BONUS
            + score_count(pl.col("peak_connection_count"), self.min_connection_count),
        )


def _count_open_connections(flows: pl.DataFrame) -> pl.DataFrame:
    """Return each `channel` with its `open_count` after every connection opens or closes."""
    opens = flows.select("channel", "seconds", change=1)
    closes = flows.select("channel", seconds=pl.col("seconds") + pl.col("duration"), change=-1)
    changes = pl.concat([opens, closes]).drop_nulls().sort("channel", "seconds", "change")
    return changes.select("channel", open_count=pl.col("change").cum_sum())
