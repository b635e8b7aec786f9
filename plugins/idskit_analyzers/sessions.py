"""Uploads and long connections. Both are common, so the destination decides their rank."""

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import CHANNEL_KEY, Analyzer, Evidence, behaviors, services
from idskit_analyzers.expressions import is_tcp

MAX_DURATION_SCORE = 3.5
WEB_PENALTY = 0.5  # browsers and apps keep connections open
REFERENCE_DURATION_SECONDS = 600  # scores 3


class UploadAnalyzer(Analyzer):
    """Detect a client that sends a server far more than it receives."""

    behavior = behaviors.UPLOAD
    required_fields = ("src_payload_bytes", "dst_payload_bytes")
    activity_key = ("src", "dst")
    weighs_destination = True
    threshold_measurements = {"min_bytes": "uploaded_bytes"}

    min_bytes: PositiveInt = 500_000  # scores 2; ten times that scores 3.5, up to 5.5
    min_ratio: PositiveFloat = 10  # calls and speed tests stay under 6

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel whose one-sided flows add up to `min_bytes`."""
        sent, received = pl.col("src_payload_bytes"), pl.col("dst_payload_bytes")
        channels = evidence.channels.filter(sent >= self.min_bytes)
        # Without a reply, it is a flood, or a sensor that cannot tell an upload from a call.
        is_upload = (
            (sent >= self.min_ratio * received)
            & (pl.col("dst_packets") > 0)
            & (is_tcp | (pl.col("dport") == 443))
        )
        return (
            evidence.select_flows(channels)
            .group_by(CHANNEL_KEY)
            .agg(uploaded_bytes=sent.filter(is_upload).sum(), downloaded_bytes=received.sum())
            .filter(
                pl.col("uploaded_bytes")
                >= pl.max_horizontal(self.min_bytes, 2 * pl.col("downloaded_bytes"))
            )
            .with_columns(
                score=(2 + 1.5 * (pl.col("uploaded_bytes") / self.min_bytes).log10()).clip(0, 5.5)
            )
        )


class LongConnectionAnalyzer(Analyzer):
    """Detect TCP sessions that stay open at a low rate, as a shell or a remote access tool does."""

    behavior = behaviors.LONG_CONNECTION
    required_fields = ("duration", "is_failed")
    min_span_seconds = 600
    activity_key = CHANNEL_KEY
    weighs_destination = True

    min_duration: PositiveFloat = 120  # seconds
    max_bytes_per_second: PositiveFloat = 20_000  # a download or a stream is faster

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel with such a session. Duration alone is no lead."""
        channels = evidence.channels.filter(is_tcp, pl.col("max_duration") >= self.min_duration)
        duration = pl.col("duration").cast(pl.Float64)
        is_long = (duration >= self.min_duration) & ~pl.col("is_failed")
        is_slow = pl.col("bytes").fill_null(0) <= self.max_bytes_per_second * duration
        is_web = pl.col("dport").is_in(services.WEB_PORTS)
        score = 3 + (pl.col("duration") / REFERENCE_DURATION_SECONDS).log10()
        return (
            evidence.select_flows(channels)
            .filter(is_long, is_slow)
            .group_by(CHANNEL_KEY)
            .agg(duration=duration.max(), session_count=pl.len(), is_open=pl.max("is_open"))
            .with_columns(score=score.clip(0, MAX_DURATION_SCORE) - WEB_PENALTY * is_web)
        )
