"""A seeded synthetic Zeek log of a small office: benign traffic and four attacks.

External addresses come from the ranges reserved for documentation.
"""

from pathlib import Path

import numpy as np
import polars as pl

SECONDS_PER_DAY = 86_400
BASE_TIMESTAMP = 1_767_225_600  # 2026-01-01, UTC
DURATION_HOURS = 8


class _TrafficGenerator:
    """Accumulates one day's flows. Times are in seconds from `start_timestamp`."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.start_timestamp = BASE_TIMESTAMP + seed * SECONDS_PER_DAY + 8 * 3600
        self.frames: list[pl.DataFrame] = []

    def sample_lognormal(self, flow_count: int, median: float, sigma: float = 0.6) -> np.ndarray:
        return self.rng.lognormal(np.log(median), sigma, flow_count)

    def sample_hosts(
        self, flow_count: int, network: str, first_host: int, last_host: int
    ) -> list[str]:
        return [
            f"{network}.{host}" for host in self.rng.integers(first_host, last_host + 1, flow_count)
        ]

    def sample_uniform_times(self, flow_count: int) -> np.ndarray:
        return self.rng.uniform(0, DURATION_HOURS * 3600, flow_count)

    def sample_burst_times(self, flow_count: int, mean_interval: float) -> np.ndarray:
        start_time = self.rng.uniform(1, DURATION_HOURS - 2) * 3600
        return start_time + np.cumsum(self.rng.exponential(mean_interval, flow_count))

    def add_flows(self, label: str, times: np.ndarray, **fields: object) -> None:
        source_ports = self.rng.integers(32_768, 61_000, len(times))
        defaults = {"proto": "tcp", "conn_state": "SF", "history": "ShADadFf", "control_packets": 4}
        columns = (
            {"ts": self.start_timestamp + times, "sport": source_ports, "label": label}
            | defaults
            | fields
        )
        self.frames.append(pl.DataFrame(columns))

    def add_unanswered_flows(self, label: str, times: np.ndarray, **fields: object) -> None:
        defaults = {"service": "-", "conn_state": "S0", "history": "S", "control_packets": 1}
        self.add_flows(
            label, times, duration=0.0, bytes_sent=0.0, bytes_received=0.0, **(defaults | fields)
        )


def _add_benign_flows(generator: _TrafficGenerator) -> None:
    sample_lognormal, sample_hosts = generator.sample_lognormal, generator.sample_hosts
    for (
        flow_count,
        service,
        port,
        is_external,
        median_duration,
        median_bytes_sent,
        median_bytes_received,
    ) in (
        (5200, "ssl", 443, True, 4.0, 1800, 24_000),
        (900, "http", 80, True, 0.8, 450, 9000),
        (500, "smb", 445, False, 12.0, 6000, 40_000),
        (150, "ssh", 22, False, 90.0, 5200, 14_000),
    ):
        generator.add_flows(
            "Benign",
            generator.sample_uniform_times(flow_count),
            src=sample_hosts(flow_count, "10.0.0", 20, 60),
            dst=sample_hosts(flow_count, "198.51.100", 1, 200)
            if is_external
            else sample_hosts(flow_count, "10.0.0", 5, 9),
            dport=port,
            service=service,
            duration=sample_lognormal(flow_count, median_duration, 1.3),
            bytes_sent=sample_lognormal(flow_count, median_bytes_sent, 0.8),
            bytes_received=sample_lognormal(flow_count, median_bytes_received, 1.3),
        )
    generator.add_flows(
        "Benign",
        generator.sample_uniform_times(3000),
        src=sample_hosts(3000, "10.0.0", 20, 60),
        dst="10.0.0.2",
        dport=53,
        proto="udp",
        service="dns",
        history="Dd",
        control_packets=0,
        duration=sample_lognormal(3000, 0.02),
        bytes_sent=sample_lognormal(3000, 42, 0.2),
        bytes_received=sample_lognormal(3000, 110, 0.4),
    )
    sources, servers = sample_hosts(60, "10.0.0", 20, 60), sample_hosts(60, "198.51.100", 1, 200)
    generator.add_unanswered_flows(
        "Benign",
        generator.sample_uniform_times(60),
        src=sources,
        dst=servers,
        dport=443,
        control_packets=3,
    )


def _add_attack_flows(generator: _TrafficGenerator) -> None:
    sample_lognormal = generator.sample_lognormal
    ports = generator.rng.permutation(1024)[:700] + 1
    generator.add_unanswered_flows(
        "scan",
        generator.sample_burst_times(700, 0.05),
        src="203.0.113.7",
        dst="10.0.0.5",
        dport=ports,
    )
    generator.add_flows(
        "password guessing",
        generator.sample_burst_times(240, 3),
        src="203.0.113.45",
        dst="10.0.0.6",
        dport=22,
        service="ssh",
        duration=sample_lognormal(240, 2.5, 0.25),
        bytes_sent=sample_lognormal(240, 1300, 0.05),
        bytes_received=sample_lognormal(240, 1900, 0.05),
    )
    sources = generator.sample_hosts(1500, "192.0.2", 1, 254)
    generator.add_unanswered_flows(
        "flood", generator.sample_burst_times(1500, 0.01), src=sources, dst="10.0.0.8", dport=80
    )
    beacon_count = DURATION_HOURS * 12
    generator.add_flows(
        "beacon",
        np.arange(beacon_count) * 300 + generator.rng.normal(150, 1, beacon_count),
        src="10.0.0.37",
        dst="203.0.113.200",
        dport=443,
        service="ssl",
        duration=sample_lognormal(beacon_count, 0.4, 0.2),
        bytes_sent=sample_lognormal(beacon_count, 620, 0.04),
        bytes_received=sample_lognormal(beacon_count, 310, 0.04),
    )


def write_synthetic_log(path: Path, seed: int) -> None:
    """Write one day's labeled conn.log to `path`. `seed` is also the offset in days."""
    generator = _TrafficGenerator(seed)
    _add_benign_flows(generator)
    _add_attack_flows(generator)
    flows = pl.concat(generator.frames, how="diagonal_relaxed").sort("ts")

    is_answered = pl.col("conn_state") != "S0"
    bytes_sent, bytes_received = (
        pl.col("bytes_sent").cast(pl.Int64),
        pl.col("bytes_received").cast(pl.Int64),
    )
    packets_sent = pl.col("control_packets") + (bytes_sent + 1399) // 1400 + bytes_received // 2800
    packets_received = (pl.col("control_packets") + (bytes_received + 1399) // 1400) * is_answered
    header_bytes = pl.when(pl.col("proto") == "udp").then(28).otherwise(52)
    is_benign = pl.col("label") == "Benign"
    fields: dict[str, str | int | pl.Expr] = {
        "ts": "ts",
        "uid": pl.format("C{}x{}", pl.lit(seed), pl.int_range(pl.len())),
        "id.orig_h": "src",
        "id.orig_p": "sport",
        "id.resp_h": "dst",
        "id.resp_p": "dport",
        "proto": "proto",
        "service": "service",
        "duration": pl.when(is_answered).then("duration"),
        "orig_bytes": pl.when(is_answered).then(bytes_sent),
        "resp_bytes": pl.when(is_answered).then(bytes_received),
        "conn_state": "conn_state",
        "missed_bytes": 0,
        "history": "history",
        "orig_pkts": packets_sent,
        "orig_ip_bytes": bytes_sent + packets_sent * header_bytes,
        "resp_pkts": packets_received,
        "resp_ip_bytes": bytes_received + packets_received * header_bytes,
        "label": pl.when(is_benign).then("label").otherwise(pl.lit("Malicious")),
        "detailedlabel": pl.when(~is_benign).then("label"),
    }
    rows = flows.select(**fields).write_csv(
        separator="\t", include_header=False, null_value="-", float_precision=6
    )
    header = "\t".join(fields)
    path.write_text(f"#separator \\x09\n#path\tconn\n#fields\t{header}\n{rows}", encoding="utf-8")
