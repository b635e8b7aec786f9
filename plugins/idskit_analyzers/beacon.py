"""Beacons: a program that keeps calling its controller."""

from dataclasses import replace

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import (
    CHANNEL_KEY,
    Analyzer,
    Evidence,
    behaviors,
    filter_frequent,
    services,
)
from idskit_analyzers.expressions import compute_similar_fraction, is_tcp, is_udp, start_seconds
from idskit_analyzers.timing import measure_timing

MAX_COUNT_SCORE = 3.5
MIN_EXACT_FRACTION = 0.8
MIN_UPDATE_PERIOD_SECONDS = 280  # update checks and telemetry use exact timers from 5 minutes up
MAX_ROUND_DEVIATION = 0.02  # from whole minutes
MIN_JITTER, MIN_JITTER_REGULARITY = 0.025, 0.75
MIN_SCANNED_PORT_COUNT = 100  # a scan that repeats is periodic on every port
MAX_CALL_BYTES = 100_000  # a larger request is a chunk of an upload
MEASUREMENTS = ("period", "jitter", "call_count", "regularity", "coverage", "size_similarity")

_is_application = is_tcp | (is_udp & ~pl.col("dport").is_in(services.INFRASTRUCTURE_PORTS))


class _TimingAnalyzer(Analyzer):
    behavior = behaviors.BEACON
    required_fields = ("start", "dport")
    min_span_seconds = 600
    activity_key = CHANNEL_KEY
    weighs_destination = True
    threshold_measurements = {"min_exact_call_count": "call_count"}

    min_call_count: PositiveInt = 10
    min_exact_call_count: PositiveInt = 6  # if the intervals are within 5% of the period
    min_regularity: PositiveFloat = 0.6

    def score_events(self, events: pl.DataFrame, min_flow_count: int | None = None) -> pl.DataFrame:
        """Return `key`, `score` and `MEASUREMENTS` of the keys that beacon.

        `events` have `key`, `start` and `size`. A key with `min_flow_count` events beacons even
        if it is irregular, as an implant does while it is in use or backs off.
        """
        calls = pl.col("call_count")
        timing = measure_timing(
            events.select("key", seconds=start_seconds),
            min(self.min_call_count, self.min_exact_call_count),
        ).join(events.group_by("key").len("flow_count"), "key")
        is_exact = pl.col("exact_fraction") >= MIN_EXACT_FRACTION
        is_regular = (calls >= self.min_call_count) & (pl.col("regularity") >= self.min_regularity)
        is_persistent = pl.lit(False)
        if min_flow_count:
            is_persistent = (pl.col("flow_count") >= min_flow_count) & (
                calls >= 3 * self.min_call_count
            )
        timing = timing.filter(is_exact | is_regular | is_persistent)
        sizes = (
            events.join(timing, "key", "semi")
            .group_by("key")
            .agg(pl.median("size"), size_similarity=compute_similar_fraction(pl.col("size")))
        )
        has_jitter = pl.col("jitter") >= MIN_JITTER
        minutes = pl.col("period") / 60
        is_round = (minutes / minutes.round() - 1).abs() <= MAX_ROUND_DEVIATION
        score = (
            (1.5 * pl.col("flow_count").log10()).clip(0, MAX_COUNT_SCORE)
            + 2 * pl.col("regularity")
            + pl.col("size_similarity").fill_null(0.5)
            + 1.0
            * (
                is_regular & has_jitter & (pl.col("regularity") >= MIN_JITTER_REGULARITY)
            )  # timers are exact; implants add jitter
            - 1.0 * (~has_jitter & is_round & (pl.col("period") >= MIN_UPDATE_PERIOD_SECONDS))
            - 5.0 * (pl.col("size").fill_null(0) > MAX_CALL_BYTES)
            - 2 * (1 - pl.col("coverage"))
            - 1
        )
        return timing.join(sizes, "key").select("key", *MEASUREMENTS, score=score)


class BeaconAnalyzer(_TimingAnalyzer):
    """Detect repeated connections to one address, or to one domain on any address or proxy."""

    min_irregular_flow_count: PositiveInt = 100

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel that beacons, or that serves such a domain."""
        min_count = min(self.min_call_count, self.min_exact_call_count)
        channels = evidence.channels.filter(_is_application, pl.col("flow_count") >= min_count)
        probes = filter_frequent(
            channels.filter("is_failed"), pl.struct("src", "dst"), MIN_SCANNED_PORT_COUNT
        )
        channels = channels.join(probes, "channel", "anti")
        flows = evidence.select_flows(
            channels, "channel", "start", "src_payload_bytes", "is_proxied"
        ).filter(~pl.col("is_proxied"))
        events = flows.select("start", key="channel", size="src_payload_bytes")
        by_address = (
            self.score_events(events, self.min_irregular_flow_count)
            .join(channels.select(*CHANNEL_KEY, key="channel"), "key")
            .with_columns(activity=pl.concat_str(CHANNEL_KEY, separator=" "))
        )
        return pl.concat([by_address, self._detect_by_domain(evidence.flows)], how="diagonal").drop(
            "key"
        )

    def _detect_by_domain(self, flows: pl.DataFrame) -> pl.DataFrame:
        key = pl.struct("src", "domain", "protocol", "dport").hash()
        named = (
            flows.lazy()
            .filter(pl.col("domain").is_not_null(), _is_application)
            .select(
                *CHANNEL_KEY,
                "channel",
                "domain",
                "start",
                "is_proxied",
                key=key,
                size="src_payload_bytes",
            )
            .collect()
        )
        channels = named.unique(["key", "channel"])
        channels = channels.filter(pl.col("is_proxied") | pl.col("key").is_duplicated())
        scored = self.score_events(
            named.join(channels, "key", "semi"), self.min_irregular_flow_count
        )
        findings = scored.join(channels.select("key", *CHANNEL_KEY, "domain"), "key")
        return findings.with_columns(activity=pl.format("{} {}", "src", "domain"))


class RotatingBeaconAnalyzer(_TimingAnalyzer):
    """Detect one timer that calls several obscure servers in turn: fallbacks, decoys or peers."""

    behavior = replace(
        behaviors.BEACON,
        interpretation="One timer rotates over the servers, as malware does with a list of "
        "command servers.",
    )

    min_server_count: PositiveInt = 3
    max_server_count: PositiveInt = 200  # more is a crawler or a sweep

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each server of a rotation, on one port or on any."""
        is_outbound = pl.col("is_src_internal") & ~pl.col("is_dst_internal") & is_tcp
        callers = evidence.channels.filter(is_outbound, pl.col("flow_count") > 1)
        flows = (
            evidence.flows.lazy()
            .filter(pl.col("src").is_in(callers["src"].unique().implode()))
            .filter(is_outbound, ~pl.col("is_popular"), pl.col("has_syn").ne_missing(False))
            .select(*CHANNEL_KEY, "channel", "start", "name", "domain", size="src_payload_bytes")
            .collect()
        )
        by_port = flows.with_columns(key=pl.struct("src", "dport").hash())
        # Peers and compromised servers are called by address, on whichever port they have.
        unnamed = flows.filter(pl.col("name").is_null())
        has_other_ports = unnamed.filter(~pl.col("dport").is_in(services.WEB_PORTS))["src"].unique()
        by_host = unnamed.filter(pl.col("src").is_in(has_other_ports.implode())).with_columns(
            key=pl.col("src").hash()
        )
        return pl.concat(self._detect_rotations(events) for events in (by_port, by_host))

    def _detect_rotations(self, events: pl.DataFrame) -> pl.DataFrame:
        counts = (
            events.with_row_index()
            .group_by("channel")
            .agg(pl.first("index"), pl.min("domain"), flow_count=pl.len())
        )
        channels = events.select("key", *CHANNEL_KEY)[counts["index"]].hstack(
            counts.select("domain", "flow_count")
        )
        rotations = (
            channels.group_by("key")
            .agg(
                server_count=pl.coalesce("domain", "dst").hash().n_unique(),
                top_fraction=pl.max("flow_count") / pl.sum("flow_count"),
                # Browsing meets most servers once or twice; a rotation returns to its list.
                revisit_fraction=(pl.col("flow_count") > 1).mean(),
            )
            .filter(
                pl.col("server_count").is_between(self.min_server_count, self.max_server_count),
                pl.col("revisit_fraction") >= 0.5,
                pl.col("top_fraction") <= 0.5,  # or else it is that one channel's beacon
            )
        )
        scored = self.score_events(events.join(rotations, "key", "semi")).join(rotations, "key")
        return (
            scored.filter(pl.col("call_count") >= self.min_call_count)
            .join(channels, "key")
            .select(
                *CHANNEL_KEY,
                *MEASUREMENTS,
                "server_count",
                "score",
                activity=pl.format("{} rotation {}", "src", pl.min("dport").over("key")),
            )
        )


class SessionBeaconAnalyzer(_TimingAnalyzer):
    """Detect regular requests inside long connections, from HTTP records or a capture's packets."""

    alternative_tables = ("http", "transmissions")

    min_duration: PositiveFloat = 120  # seconds
    min_regularity: PositiveFloat = 0.8
    min_call_count: PositiveInt = 20
    min_exact_call_count: PositiveInt = 20

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each web channel with long connections and regular requests."""
        channels = evidence.channels.filter(is_tcp, pl.col("max_duration") >= self.min_duration)
        # On other ports, a heartbeat belongs to the long connection that it keeps open.
        is_web = pl.col("dport").is_in([*services.WEB_PORTS, *services.ALTERNATE_WEB_PORTS])
        columns = (*CHANNEL_KEY, "start")
        requests = evidence.http.select(*columns, size=pl.col("request_bytes").cast(pl.Float64))
        packets = evidence.transmissions.filter(is_web).select(columns)
        events = pl.concat([requests, packets], how="diagonal").join(
            channels.select(*CHANNEL_KEY, key="channel"), CHANNEL_KEY
        )
        scored = self.score_events(events).join(channels, left_on="key", right_on="channel")
        return scored.filter(pl.col("call_count") >= 3 * pl.col("flow_count")).select(
            *CHANNEL_KEY,
            *MEASUREMENTS,
            score=pl.col("score") - 1,  # every push channel has a keep-alive
        )
