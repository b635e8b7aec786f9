"""An analyzer for successful remote logins, which a host sweep's failed probes do not cover."""

import polars as pl
from pydantic import PositiveInt

from idskit.sdk.analyzers import CHANNEL_KEY, PROTOCOLS, Analyzer, Behavior, Evidence, score_count


class LateralMovementAnalyzer(Analyzer):
    """Detect an internal host that opens remote administration sessions to many others."""

    behavior = Behavior(
        "lateral movement",
        ("T1021",),
        "{source} opened sessions to {target} on {service}",
        technique_names={"T1021": "Remote Services"},
        interpretation="Intruders spread through a network in this way.",
        benign_explanations=("An administrator's jump host, or configuration management",),
        next_steps=("In the targets' authentication logs, identify the account that logged in.",),
        plot="targets",
    )
    required_fields = ("start", "protocol", "dport", "is_failed")

    # SSH, RDP, VNC and WinRM. SMB is omitted, because every client uses several file servers.
    ports: tuple[PositiveInt, ...] = (22, 3389, 5900, 5985, 5986)
    min_host_count: PositiveInt = 5
    window_seconds: PositiveInt = 3600

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel of such a source. They are one incident."""
        sessions = evidence.flows.filter(
            "is_src_internal",
            "is_dst_internal",
            pl.col("dport").is_in(self.ports),
            pl.col("start").is_not_null(),
            protocol=PROTOCOLS["tcp"],
            is_failed=False,
        ).select(*CHANNEL_KEY, "start", "is_failed")
        host_count = pl.col("host_count")
        sources = (
            # One row a minute bounds the size of a window, whatever the number of sessions.
            sessions.select("src", "dst", pl.col("start").dt.truncate("1m"))
            .unique()
            .sort("start")
            .rolling("start", period=f"{self.window_seconds}s", group_by="src")
            .agg(host_count=pl.col("dst").n_unique())
            .group_by("src")
            .agg(host_count.max())
            .filter(host_count >= self.min_host_count)
            .with_columns(score=score_count(host_count, self.min_host_count))
        )
        return sessions.drop("start").unique().join(sources, "src")
