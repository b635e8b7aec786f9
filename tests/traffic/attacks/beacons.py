"""Implants that call their controller on a timer."""

from functools import partial

from ..scenario import Activity
from ..values import (
    draw_domain,
    draw_interval,
    draw_poisson_times,
    draw_public_address,
    draw_size,
    draw_timer_times,
    draw_token,
)


def _draw_exact_times(rng, context):
    return draw_timer_times(rng, context, draw_interval(rng, context))


def _draw_jittered_times(rng, context):
    return draw_timer_times(rng, context, draw_interval(rng, context), rng.uniform(0.1, 0.5))


def _draw_times(rng, context):
    return rng.choice([_draw_exact_times, _draw_jittered_times])(rng, context)


def _draw_paused_times(rng, context):
    times = draw_timer_times(
        rng, context, draw_interval(rng, context, high=300), rng.uniform(0, 0.2)
    )
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(1, len(times) // 2)
        del times[index : index + int(len(times) * rng.uniform(0.15, 0.3))]
    return times


def _draw_two_rate_times(rng, context):
    slow = draw_interval(rng, context, low=15)
    times = [context.start]
    while times[-1] < context.end:
        for interval in (slow, slow / rng.choice([5, 5, 10])):
            for _ in range(rng.randint(8, 30)):
                times.append(times[-1] + interval * rng.uniform(0.95, 1.05))
    return [time for time in times if time < context.end]


def _draw_burst_times(rng, context):
    wake_times = draw_timer_times(
        rng, context, draw_interval(rng, context, low=30), rng.uniform(0, 0.2)
    )
    return [
        time + index * rng.uniform(0.2, 1.2)
        for time in wake_times
        for index in range(rng.randint(2, 6))
    ]


def _add_check_ins(traffic, rng, context, times, servers, name=None, port=None):
    """Add a check-in at each time, to the matching item of `servers`. Return the port."""
    port = port or rng.choice([80, 443, 443, 8080, 8443, 4444])
    uri, size = f"/{draw_token(rng, 6)}.php", draw_size(rng, 40, 900)
    padding = rng.choice([0, 16, 200])
    resolved_time, resolved_server = 0, None
    for time, server in zip(times, servers, strict=True):
        if name and (time - resolved_time > 60 or server != resolved_server):
            traffic.add_dns(time, context.client, context.resolver, name, [server])
            resolved_time, resolved_server = time, server
        has_task = rng.random() < 0.04
        sent, received = (
            size + rng.randint(0, padding),
            draw_size(rng, 500, 200_000) if has_task else 48,
        )
        endpoints = time + 0.07, context.client, server
        if port in (80, 8080):
            traffic.add_http(
                *endpoints, name or server, uri, sent, received, port=port, method="POST"
            )
        elif port in (443, 8443):
            traffic.add_tls(*endpoints, name, sent, received, port=port)
        else:
            traffic.add_connection(*endpoints, port, sent, received)
    return port


def add_beacon(traffic, rng, context, draw_times):
    times, server = draw_times(rng, context), draw_public_address(rng)
    port = _add_check_ins(
        traffic, rng, context, times, [server] * len(times), rng.choice([None, draw_domain(rng)])
    )
    return Activity("beacon", context.client, server, port)


def add_rotating_addresses(traffic, rng, context):
    times = _draw_times(rng, context)
    pool = [draw_public_address(rng) for _ in range(rng.randint(4, 40))]
    servers, name = rng.choices(pool, k=len(times)), f"cdn.{draw_domain(rng)}"
    port = _add_check_ins(traffic, rng, context, times, servers, name, rng.choice([80, 443]))
    return Activity("beacon", context.client, "*", port)


def add_rotating_servers(traffic, rng, context):
    times, run_length = _draw_times(rng, context), rng.choice([1, 1, 5, 10])
    pool = [draw_public_address(rng) for _ in range(rng.randint(3, 12))]
    servers = [pool[index // run_length % len(pool)] for index in range(len(times))]
    return Activity(
        "beacon", context.client, "*", _add_check_ins(traffic, rng, context, times, servers)
    )


def add_proxied(traffic, rng, context):
    port, name = rng.choice([3128, 8080]), draw_domain(rng)
    sites = [f"www.{draw_domain(rng)}" for _ in range(60)]
    requests = [(time, name, 1100, 4200) for time in _draw_times(rng, context)]
    for time in draw_poisson_times(rng, context, rng.randint(300, 1500)):
        requests.append(
            (time, rng.choice(sites), draw_size(rng, 900, 9000), draw_size(rng, 5000, 2e6))
        )
    for time, host, sent, received in requests:
        traffic.add_http(
            time,
            context.client,
            context.server,
            host,
            f"{host}:443",
            sent,
            received,
            port=port,
            method="CONNECT",
            service="http,ssl",
        )
    return Activity("beacon", context.client, context.server, port)


def add_keep_alive(traffic, rng, context):
    times = draw_timer_times(
        rng, context, draw_interval(rng, context, high=60), rng.uniform(0, 0.3)
    )
    server, offsets = draw_public_address(rng), [time - times[0] for time in times]
    traffic.add_http(
        times[0],
        context.client,
        server,
        draw_domain(rng),
        f"/{draw_token(rng, 8)}",
        0,
        rng.randint(0, 90),
        offsets=offsets,
    )
    return Activity("beacon", context.client, server, 80)


def add_dead_server(traffic, rng, context):
    server, port = draw_public_address(rng), rng.choice([80, 443, 8080, 4444, 1177])
    is_refused = rng.random() < 0.5
    for time in draw_timer_times(
        rng, context, draw_interval(rng, context, low=15), rng.uniform(0, 0.2)
    ):
        if not is_refused:
            traffic.add_timeout(time, context.client, server, port)
            continue
        first = traffic.add_probe(time, context.client, server, port, "REJ")
        for delay in (0.53, 1.06):  # Windows retries a refused SYN twice
            traffic.add_probe(
                time + delay, context.client, server, port, "REJ", src_port=first["id.orig_p"]
            )
    return Activity("beacon", context.client, server, port)


def add_peer_calls(traffic, rng, context):
    peers = [
        (draw_public_address(rng), rng.randint(1025, 65000), rng.random() < 0.6)
        for _ in range(rng.randint(6, 30))
    ]
    proto, size = rng.choice(["tcp", "udp"]), rng.randint(60, 300)
    for time in draw_timer_times(rng, context, draw_interval(rng, context, low=90), 0.05):
        for index, (peer, port, is_online) in enumerate(peers):
            endpoints = time + index * 0.4, context.client, peer, port
            if is_online or proto == "udp":
                traffic.add_connection(
                    *endpoints,
                    size + rng.randrange(32),
                    rng.randint(80, 500) * is_online,
                    proto=proto,
                )
            else:
                traffic.add_timeout(*endpoints)
    return Activity("beacon", context.client, "*", "*")


SCENARIOS = {
    "beacon_exact": partial(add_beacon, draw_times=_draw_exact_times),
    "beacon_jitter": partial(add_beacon, draw_times=_draw_jittered_times),
    "beacon_pauses": partial(add_beacon, draw_times=_draw_paused_times),
    "beacon_two_rates": partial(add_beacon, draw_times=_draw_two_rate_times),
    "beacon_bursts": partial(add_beacon, draw_times=_draw_burst_times),
    "beacon_rotating_addresses": add_rotating_addresses,
    "beacon_rotating_servers": add_rotating_servers,
    "beacon_proxy": add_proxied,
    "beacon_keep_alive": add_keep_alive,
    "beacon_dead_server": add_dead_server,
    "beacon_peers": add_peer_calls,
}
