"""Denial of service. The target is the victim."""

from ..scenario import Activity
from ..values import (
    draw_domain,
    draw_log_uniform,
    draw_public_address,
    draw_run_times,
    draw_size,
    draw_start,
    draw_token,
)


def _draw_flood_times(rng, context):
    return draw_run_times(
        rng, context, draw_size(rng, 4000, 15_000), 1 / draw_log_uniform(rng, 100, 5000)
    )


def add_spoofed_syn(traffic, rng, context):
    port = rng.choice([80, 443, 25565])
    for index, time in enumerate(_draw_flood_times(rng, context)):
        # The server answers until its backlog is full.
        options = {"history": "Sh", "packets": (1, 3), "duration": 3.0} if index < 512 else {}
        connection = traffic.add_probe(
            time, draw_public_address(rng), context.server, port, **options
        )
        connection["conn_state"] = "S1" if options else "S0"
    return Activity("flood", "*", context.server, port)


def add_reflected(traffic, rng, context):
    """Zeek flips a flow whose source port is a known server port: the victim is the originator."""
    port, service, size = rng.choice(
        [(53, "dns", 1400), (123, "ntp", 440), (11211, None, 1400), (1900, None, 320)]
    )
    start, length = draw_start(rng, context, 300), rng.uniform(30, 300)
    victim_port = rng.choice([80, 443, rng.randint(1024, 65535)])
    for _ in range(draw_size(rng, 300, 4000)):
        time, reflector, count = (
            start + rng.uniform(0, 5),
            draw_public_address(rng),
            draw_size(rng, 50, 3000),
        )
        if service:
            traffic.add_connection(
                time,
                context.server,
                reflector,
                port,
                0,
                count * size,
                length,
                proto="udp",
                service=service,
                state="SHR",
                history="^d",
                packets=(0, count),
                src_port=victim_port,
            )
        else:
            traffic.add_connection(
                time,
                reflector,
                context.server,
                victim_port,
                count * size,
                0,
                length,
                proto="udp",
                packets=(count, 0),
                src_port=port,
            )
    return Activity("flood", "*", context.server, "*")


def add_udp_flow(traffic, rng, context):
    victim, port = (
        rng.choice([context.server, draw_public_address(rng)]),
        rng.choice([80, 443, 3074, 27015]),
    )
    length = rng.uniform(30, 300)
    count, size = int(length * draw_size(rng, 5000, 80_000)), rng.choice([1, 512, 1024, 1400])
    traffic.add_connection(
        draw_start(rng, context, length),
        context.client,
        victim,
        port,
        count * size,
        0,
        length,
        proto="udp",
        packets=(count, 0),
    )
    return Activity("flood", context.client, victim, port)


def add_http_flood(traffic, rng, context):
    actor, host, size = draw_public_address(rng), draw_domain(rng), draw_size(rng, 2000, 40_000)
    bypasses_cache, times = rng.random() < 0.5, _draw_flood_times(rng, context)
    for index, time in enumerate(times):
        is_overloaded = rng.random() < index / len(times) / 2
        uri = f"/?{draw_token(rng, 8)}" if bypasses_cache else "/"
        traffic.add_http(
            time,
            actor,
            context.server,
            host,
            uri,
            0,
            300 if is_overloaded else size,
            status=503 if is_overloaded else 200,
        )
    return Activity("flood", actor, context.server, 80)


def add_slow_exhaustion(traffic, rng, context):
    """Each socket sends one header line every 10 to 15 s, and reconnects when it is closed."""
    actor, gap, lifetime = draw_public_address(rng), rng.uniform(10, 15), rng.uniform(60, 300)
    round_count, socket_count = (
        rng.randint(1, max(1, min(5, int(context.duration / lifetime) - 1))),
        rng.randint(150, 1000),
    )
    start, line_count = draw_start(rng, context, (round_count + 1) * lifetime), int(lifetime / gap)
    for round_index in range(round_count):
        for index in range(socket_count):
            traffic.add_connection(
                start + round_index * lifetime + index * 0.02,
                actor,
                context.server,
                80,
                170 + 11 * line_count + rng.randrange(8),
                0,
                lifetime - rng.random(),
                state="RSTR",
                history="ShADar",
                packets=(line_count + 3, line_count + 3),
            )
    return Activity("flood", actor, context.server, 80)


SCENARIOS = {
    "flood_spoofed_syn": add_spoofed_syn,
    "flood_reflected": add_reflected,
    "flood_udp_flow": add_udp_flow,
    "flood_http": add_http_flood,
    "flood_slow": add_slow_exhaustion,
}
