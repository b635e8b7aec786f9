"""Port scans and host sweeps."""

from functools import partial

from ..scenario import Activity
from ..values import (
    draw_log_uniform,
    draw_public_address,
    draw_run_times,
    draw_size,
    list_subnet_hosts,
)

_OPEN_PORTS = (22, 80, 443, 445, 3389)


def add_port_scan(traffic, rng, context, method="syn", counts=(100, 5000), gaps=(0.0005, 0.02)):
    count = draw_size(rng, *counts)
    ports = list(dict.fromkeys([*_OPEN_PORTS, *rng.sample(range(1, 10_000), count)]))
    rng.shuffle(ports)
    is_filtered, src_port = rng.random() < 0.4, rng.randint(33000, 64000)
    for time, port in zip(
        draw_run_times(rng, context, len(ports), draw_log_uniform(rng, *gaps)), ports, strict=True
    ):
        endpoints, is_open = (time, context.client, context.server, port), port in _OPEN_PORTS
        state = "RSTO" if is_open else "S0" if is_filtered else "REJ"
        if method == "udp":
            traffic.add_connection(*endpoints, proto="udp", src_port=src_port)
        elif method == "fin":  # only a closed port answers, with RST
            reply = {"history": "Fr", "packets": (1, 1)} if state == "REJ" else {}
            traffic.add_probe(*endpoints, "SH", src_port=src_port, **reply)
        elif method == "connect":
            traffic.add_probe(
                *endpoints, state, **({"history": "ShAR", "packets": (3, 1)} if is_open else {})
            )
        else:
            traffic.add_probe(*endpoints, state, src_port=src_port)
    return Activity("port scan", context.client, context.server, "*")


def add_internal_sweep(traffic, rng, context, ports, counts=(100, 253), gaps=(0.005, 0.5)):
    """Probe the server's subnet on one of `ports`; port 0 is ICMP echo."""
    hosts = [host for host in list_subnet_hosts(context.server) if host != context.client]
    hosts, port, live_fraction = (
        hosts[: rng.randint(*counts)],
        rng.choice(ports),
        rng.uniform(0.05, 0.4),
    )
    if rng.random() < 0.5:
        rng.shuffle(hosts)
    for time, host in zip(
        draw_run_times(rng, context, len(hosts), draw_log_uniform(rng, *gaps)), hosts, strict=True
    ):
        is_live = rng.random() < live_fraction
        if port == 0:
            traffic.add_ping(time, context.client, host, 1 if is_live else 2, 32, is_live)
        elif is_live and rng.random() < 0.6:
            traffic.add_connection(time, context.client, host, port, 168, 260)
        else:
            traffic.add_probe(time, context.client, host, port, "REJ" if is_live else "S0")
    return Activity("host sweep", context.client, "*", port or "*")


def add_telnet_sweep(traffic, rng, context):
    src_port = rng.randint(1024, 65535)
    for time in draw_run_times(
        rng, context, draw_size(rng, 300, 6000), draw_log_uniform(rng, 0.005, 0.5)
    ):
        [state] = rng.choices(["S0", "REJ", "RSTO"], [94, 5, 1])
        port = 2323 if rng.random() < 0.1 else 23
        traffic.add_probe(
            time, context.client, draw_public_address(rng), port, state, src_port=src_port
        )
    return Activity("host sweep", context.client, "*", 23)


SCENARIOS = {
    "scan_fast": add_port_scan,
    "scan_slow": partial(add_port_scan, counts=(40, 200), gaps=(15, 300)),
    "scan_udp": partial(add_port_scan, method="udp", counts=(100, 1000), gaps=(0.05, 1)),
    "scan_fin": partial(add_port_scan, method="fin"),
    "scan_connect": partial(add_port_scan, method="connect"),
    "sweep_smb": partial(add_internal_sweep, ports=[445]),
    "sweep_ping": partial(add_internal_sweep, ports=[0]),
    "sweep_telnet": add_telnet_sweep,
    "sweep_slow": partial(
        add_internal_sweep, ports=[22, 445, 3389, 5985], counts=(50, 150), gaps=(20, 300)
    ),
}
