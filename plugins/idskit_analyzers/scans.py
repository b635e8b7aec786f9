"""Port scans and host sweeps. Neither depends on the rate, so slow ones count too."""

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import (
    Analyzer,
    Evidence,
    behaviors,
    filter_frequent,
    score_count,
    services,
)
from idskit_analyzers.expressions import is_icmp, is_tcp, is_udp

MIN_PROBED_PORT_COUNT = 5  # a host with fewer is not part of a scan
MAX_SERVICE_PORT = 10_000  # nearly all ports that scanners try first are lower
CLIENT_PORTS = (53, 80, 123, 443)  # that an offline client fails on, for every server it tries
PAIR_KEY = ("src", "dst", "protocol")

_is_port_protocol = is_tcp | is_udp


def count_probed_ports(channels: pl.DataFrame) -> pl.DataFrame:
    """Return each pair of hosts' counts of ports: all, failed, and failed service ports."""
    # Late replies and resets go to clients' ports, which old systems take from 1024 up.
    max_port = pl.when("has_syn").then(MAX_SERVICE_PORT).otherwise(services.MIN_CLIENT_PORT)
    is_failed = pl.col("is_failed")
    pair = pl.struct(PAIR_KEY)
    probes = filter_frequent(channels.filter(is_failed), pair, MIN_PROBED_PORT_COUNT)
    candidates = probes.select(pair.hash().unique()).to_series()
    if candidates.is_empty():
        channels = channels.clear()
    return (
        channels.lazy()
        .filter(_is_port_protocol, pair.hash().is_in(candidates.implode()))
        .group_by(PAIR_KEY)
        .agg(
            port_count=pl.len(),
            failed_port_count=is_failed.sum(),
            service_port_count=(is_failed & (pl.col("dport") < max_port)).sum(),
            syn_port_count=(is_failed & pl.col("has_syn")).sum(),
        )
        .collect()
    )


class PortScanAnalyzer(Analyzer):
    """Detect a source that probes many ports of one host, or several ports of many."""

    behavior = behaviors.PORT_SCAN
    required_fields = ("dport", "is_failed")
    threshold_measurements = {"min_port_count": "failed_port_count"}

    min_port_count: PositiveInt = 20  # that failed; FTP and RPC clients reach about 10
    min_service_port_count: PositiveInt = 10  # of those
    min_high_port_count: PositiveInt = 200  # refused SYNs, where too few are to service ports

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each scanned host. All of one source's are one activity."""
        is_scan = (
            (pl.col("failed_port_count") >= self.min_port_count)
            & (pl.col("service_port_count") >= self.min_service_port_count)
        ) | (pl.col("syn_port_count") >= self.min_high_port_count)
        return (
            count_probed_ports(evidence.channels)
            .filter(
                is_scan.any().over("src"),
                is_scan | (pl.col("service_port_count") >= MIN_PROBED_PORT_COUNT),
            )
            .select(
                *PAIR_KEY,
                "port_count",
                "failed_port_count",
                score=score_count(pl.sum("failed_port_count").over("src"), self.min_port_count),
            )
        )


class HostSweepAnalyzer(Analyzer):
    """Detect a source that probes one port, or pings, on many hosts that mostly do not answer."""

    behavior = behaviors.HOST_SWEEP
    required_fields = ("dport", "is_failed")
    threshold_measurements = {"min_host_count": "failed_host_count"}

    min_host_count: PositiveInt = 20  # that failed
    min_failure_ratio: PositiveFloat = 0.6
    min_client_failure_ratio: PositiveFloat = 0.85  # for DNS, NTP and web servers on the Internet
    min_unrelated_host_count: PositiveInt = 100  # for those, and for a peer-to-peer host

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each swept port. All of one source's are one activity."""
        channels = evidence.channels.filter(_is_port_protocol | is_icmp)
        if evidence.flows["src_packets"].count():
            channels = channels.filter(pl.col("src_packets") > 0)  # or else they are backscatter
        channels = filter_frequent(channels, pl.col("src"), self.min_host_count)
        scanned = count_probed_ports(channels).filter(
            pl.col("service_port_count")
            >= PortScanAnalyzer.model_construct().min_service_port_count,
            pl.col("failed_port_count") >= PortScanAnalyzer.model_construct().min_port_count,
        )
        key = ("src", "protocol", "dport", "is_dst_internal")
        sweeps = (
            filter_frequent(channels, pl.struct(key), self.min_host_count)
            .join(scanned, PAIR_KEY, "anti")
            .group_by(key)
            .agg(host_count=pl.len(), failed_host_count=pl.sum("is_failed"))
            .filter(pl.col("failed_host_count") >= self.min_host_count)
            .with_columns(failure_ratio=pl.col("failed_host_count") / pl.col("host_count"))
        )
        is_external = ~pl.col("is_dst_internal")
        is_peer_port = is_icmp | (pl.col("dport") >= services.MIN_CLIENT_PORT)
        is_ordinary = is_external & (
            pl.col("dport").is_in(CLIENT_PORTS)
            | (is_peer_port & pl.col("src").is_in(evidence.peer_to_peer_hosts.implode()))
        )
        ratio, count = pl.col("failure_ratio"), pl.col("failed_host_count")
        is_sweep = (
            pl.when(is_ordinary)
            .then(
                (ratio >= self.min_client_failure_ratio) & (count >= self.min_unrelated_host_count)
            )
            .otherwise(ratio >= self.min_failure_ratio)
        )
        # A scanner's pings belong to its sweep, however many hosts answer them.
        is_discovery = is_icmp & ~is_ordinary & is_sweep.any().over("src")
        return sweeps.filter(is_sweep | is_discovery).select(
            *key[:3],
            "host_count",
            "failed_host_count",
            "failure_ratio",
            # Most flows to such a port are the source's ordinary traffic.
            is_failed=pl.when(is_external & pl.col("dport").is_in(CLIENT_PORTS)).then(True),
            score=score_count(count, self.min_host_count),
        )
