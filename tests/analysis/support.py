"""Helpers for tests of `idskit score` without a model."""

import random

from tests.support import run_cli
from tests.traffic import ATTACKS, BENIGN, Context, Traffic

START = Context.start
CLIENT, SERVER, RESOLVER = Context.client, Context.server, Context.resolver
CONTROLLER = "203.0.113.200"
MIXED_SCENARIOS = (
    *("beacon_jitter", "beacon_rotating_servers", "beacon_keep_alive", "scan_fast", "sweep_ping"),
    *("guessing_ssh_attempts", "flood_reflected", "dns_tunnel_txt", "icmp_tunnel", "dga_random"),
    *("upload_one_flow", "telemetry", "multicast_discovery"),
)


def score_json(*arguments):
    """Return the JSON report of `idskit score`."""
    return run_cli("score", *arguments, "--json").parse_json()


def list_leads(report, source=None):
    """Return the incidents of medium or high severity, optionally only those from `source`."""
    return [
        incident
        for incident in report["incidents"]
        if incident["severity"] != "low" and source in (None, *incident["sources"])
    ]


def includes_hosts(incident, actor, target):
    """Return whether `incident` lists `actor` and `target`. `*` matches any host."""
    return actor in ("*", *incident["sources"]) and target in ("*", *incident["targets"])


def add_beacon(traffic, src=CLIENT, dst=CONTROLLER, times=range(0, 3600, 60)):
    """Add a connection to port 4444 at each of `times`, in seconds from `START`."""
    for time in times:
        traffic.add_connection(START + time, src, dst, 4444, 200, 80)
    return traffic


def add_port_scan(traffic, src=CLIENT, dst=SERVER, port_count=100, time=0):
    """Add refused probes of the ports from 1 to `port_count`, 100 a second."""
    for port in range(1, port_count + 1):
        traffic.add_probe(START + time + port / 100, src, dst, port, "REJ")
    return traffic


def generate_mixed_traffic():
    """Return `MIXED_SCENARIOS`, each on its own hosts. They give a lead of every kind."""
    traffic, rng = Traffic(1), random.Random(1)
    for index, name in enumerate(MIXED_SCENARIOS):
        context = Context(f"10.{index}.1.57", f"10.{index}.2.10", duration=1800)
        (ATTACKS | BENIGN)[name](traffic, rng, context)
    traffic.add_connection(START, CLIENT, CONTROLLER, 4444, 9000, 3000, 11_000)
    return traffic
