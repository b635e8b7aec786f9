"""Software on a workstation."""

import string
from functools import partial

from ..values import (
    HEX,
    draw_domain,
    draw_poisson_times,
    draw_public_address,
    draw_run_times,
    draw_size,
    draw_start,
    draw_timer_times,
    draw_token,
    list_subnet_hosts,
)

_TELEMETRY_NAMES = [
    "v10.events.data.microsoft.com",
    "update.googleapis.com",
    "incoming.telemetry.mozilla.org",
    "gateway.icloud.com",
]


def _add_visit(traffic, time, context, name, server, *arguments, **options):
    traffic.add_dns(time, context.client, context.resolver, name, [server])
    traffic.add_tls(time + 0.07, context.client, server, name, *arguments, **options)


def add_browsing(traffic, rng, context):
    sites = [
        (f"{rng.choice(['www', 'static', 'api'])}.{draw_domain(rng)}", draw_public_address(rng))
        for _ in range(150)
    ]
    weights = [1 / rank for rank in range(1, 151)]
    for time in draw_poisson_times(rng, context, int(context.duration / rng.uniform(60, 200))):
        for name, server in rng.choices(sites, weights, k=rng.randint(2, 15)):
            _add_visit(
                traffic,
                time + rng.expovariate(1),
                context,
                name,
                server,
                draw_size(rng, 300, 20_000),
                draw_size(rng, 500, 3e6),
                draw_size(rng, 1, 240),
            )


def add_telemetry(traffic, rng, context):
    for name in _TELEMETRY_NAMES:
        pool = [draw_public_address(rng) for _ in range(rng.randint(1, 4))]
        for time in draw_timer_times(
            rng, context, rng.choice([60, 300, 900, 1800]), rng.choice([0, 0.1])
        ):
            _add_visit(traffic, time, context, name, rng.choice(pool), rng.randint(900, 2500), 450)
    server = draw_public_address(rng)
    for time in draw_timer_times(rng, context, 300):
        traffic.add_http(time, context.client, server, "connectivity-check.ubuntu.com", status=204)


def add_push_channels(traffic, rng, context):
    for name, port in (
        ("mtalk.google.com", 5228),
        ("courier.push.apple.com", 5223),
        ("wss-primary.slack.com", 443),
    ):
        length = context.duration * rng.uniform(0.7, 0.99)
        count = int(length / rng.choice([30, 60, 240]))
        _add_visit(
            traffic,
            context.start + rng.random(),
            context,
            name,
            draw_public_address(rng),
            count * 30,
            count * 110,
            length,
            port=port,
            packets=(10 + 2 * count, 10 + count),
            state="S1",
            history="ShADad",
        )


def add_vpn(traffic, rng, context, port):
    server, length = draw_public_address(rng), context.duration * rng.uniform(0.5, 0.95)
    time, received = draw_start(rng, context, length), int(length * draw_size(rng, 3000, 80_000))
    sent = int(received * rng.uniform(0.1, 0.6))
    transfer, packets = (sent, received, length), (sent // 350, received // 900)
    if port == 443:
        _add_visit(
            traffic, time, context, f"vpn.{draw_domain(rng)}", server, *transfer, packets=packets
        )
        return
    if port == 4500:
        traffic.add_connection(
            time, context.client, server, 500, 604, 440, proto="udp", src_port=500
        )
    traffic.add_connection(
        time + 0.3,
        context.client,
        server,
        port,
        *transfer,
        proto="udp",
        packets=packets,
        src_port=port,
    )


def add_video_calls(traffic, rng, context):
    for name, port in (("zoom.us", 8801), ("teams.microsoft.com", 3480)):
        length, server = min(context.duration - 2, rng.uniform(900, 3600)), draw_public_address(rng)
        time = draw_start(rng, context, length)
        _add_visit(traffic, time, context, name, draw_public_address(rng), 90_000, 200_000, length)
        sent, received = (int(length * rng.uniform(40_000, 300_000)) for _ in range(2))
        traffic.add_connection(
            time + 1,
            context.client,
            server,
            port,
            sent,
            received,
            length,
            proto="udp",
            packets=(sent // 800, received // 800),
        )


def add_cloud_backup(traffic, rng, context):
    name = rng.choice(
        ["s3.eu-west-1.amazonaws.com", "content.dropboxapi.com", "storage.googleapis.com"]
    )
    pool = [draw_public_address(rng) for _ in range(4)]
    for time in draw_run_times(rng, context, rng.randint(5, 100), 20):
        _add_visit(traffic, time, context, name, rng.choice(pool), draw_size(rng, 5e6, 1e8), 900)


def add_cdn_lookups(traffic, rng, context):
    for time in draw_poisson_times(rng, context, rng.randint(150, 600)):
        name = rng.choice(
            [
                f"d{draw_token(rng, 13)}.cloudfront.net",
                f"rr{rng.randint(1, 5)}---sn-{draw_token(rng, 8)}.googlevideo.com",
                f"{draw_token(rng, 32, HEX)}.safeframe.googlesyndication.com",
            ]
        )
        _add_visit(
            traffic, time, context, name, draw_public_address(rng), 700, draw_size(rng, 2000, 4e6)
        )


def add_chrome_probes(traffic, rng, context):
    suffix = rng.choice(["", ".lan", f".corp.{draw_domain(rng)}"])
    for time in draw_poisson_times(rng, context, rng.randint(5, 40)):
        for index in range(3):
            label = draw_token(rng, rng.randint(7, 15), string.ascii_lowercase)
            traffic.add_dns(
                time + index / 1000,
                context.client,
                context.resolver,
                label + suffix,
                rcode="NXDOMAIN",
            )


def add_offline_client(traffic, rng, context):
    """The uplink is down: lookups fail, and connections to cached addresses time out."""
    for name in _TELEMETRY_NAMES:
        cached_servers = [draw_public_address(rng) for _ in range(rng.randint(1, 5))]
        for time in draw_timer_times(rng, context, rng.choice([60, 120, 300]), 0.1):
            traffic.add_dns(
                time, context.client, context.resolver, name, rcode=rng.choice(["SERVFAIL", None])
            )
            traffic.add_timeout(time + 2, context.client, rng.choice(cached_servers), 443)


def add_passive_ftp(traffic, rng, context):
    server = rng.choice([context.server, draw_public_address(rng)])
    times = draw_run_times(rng, context, rng.randint(40, 400), 1.5)
    count = len(times)
    traffic.add_connection(
        times[0],
        context.client,
        server,
        21,
        40 * count,
        140 * count,
        times[-1] - times[0] + 2,
        service="ftp",
        packets=(4 * count, 3 * count),
    )
    for time in times:
        traffic.add_connection(
            time + 0.5,
            context.client,
            server,
            rng.randint(49152, 65535),
            0,
            draw_size(rng, 500, 5e6),
            service="ftp-data",
            history="ShAdfFa",
        )


def add_traceroute(traffic, rng, context):
    for time in draw_poisson_times(rng, context, rng.randint(1, 4)):
        server = draw_public_address(rng)
        for hop in range(rng.randint(10, 30)):
            for index in range(3):
                traffic.add_connection(
                    time + hop * 0.2,
                    context.client,
                    server,
                    33434 + 3 * hop + index,
                    32,
                    proto="udp",
                )
            if rng.random() < 0.7:
                traffic.add_connection(
                    time + hop * 0.2 + 0.02,
                    draw_public_address(rng),
                    context.client,
                    0,
                    180,
                    proto="icmp",
                    src_port=11,
                    packets=(3, 0),
                )


def add_bittorrent(traffic, rng, context):
    for time in draw_run_times(rng, context, rng.randint(400, 2500), 2, jitter=1):
        endpoints = (
            time,
            context.client,
            draw_public_address(rng),
            rng.choice([6881, 51413, rng.randint(1025, 65535), rng.randint(1025, 65535)]),
        )
        is_online = rng.random() < 0.5
        if rng.random() < 0.7:  # DHT
            traffic.add_connection(*endpoints, 103, 310 * is_online, proto="udp", src_port=51413)
        elif is_online:
            traffic.add_connection(
                *endpoints,
                draw_size(rng, 200, 5e6),
                draw_size(rng, 200, 4e7),
                draw_size(rng, 10, 600),
            )
        else:
            traffic.add_timeout(*endpoints)


def add_multicast_discovery(traffic, rng, context):
    for host in [context.client, *rng.sample(list_subnet_hosts(context.client), 4)]:
        broadcast = host.rpartition(".")[0] + ".255"
        for time in draw_timer_times(rng, context, 120):
            traffic.add_connection(
                time, host, "239.255.255.250", 1900, 700, 0, 3, proto="udp", packets=(4, 0)
            )
            traffic.add_connection(
                time + 5,
                host,
                broadcast,
                137,
                150,
                0,
                1.5,
                proto="udp",
                packets=(3, 0),
                src_port=137,
            )
            traffic.add_dns(
                time + 9,
                host,
                "224.0.0.251",
                "_googlecast._tcp.local",
                (),
                "PTR",
                None,
                port=5353,
                src_port=5353,
            )


def add_one_direction(traffic, rng, context):
    """Browsing, at a sensor that sees only the packets of the originator."""
    counts = {log: len(records) for log, records in traffic.records.items()}
    add_browsing(traffic, rng, context)
    for record in traffic.records["conn"][counts["conn"] :]:
        record.update(resp_bytes=0, resp_pkts=0, resp_ip_bytes=0)
        if record["proto"] == "tcp":
            record.update(conn_state="SH", history="SADF")
        else:
            record.update(
                conn_state="S0", history="D", duration=None, orig_bytes=None, resp_bytes=None
            )
    for record in traffic.records["dns"][counts["dns"] :]:
        record.update(dict.fromkeys(["rtt", "rcode", "rcode_name", "answers", "TTLs"]), RA=False)
    for record in traffic.records["ssl"][counts["ssl"] :]:
        record.update(version=None, cipher=None, established=False)


SCENARIOS = {
    "browsing": add_browsing,
    "telemetry": add_telemetry,
    "push_channels": add_push_channels,
    "vpn_ipsec": partial(add_vpn, port=4500),
    "vpn_wireguard": partial(add_vpn, port=51820),
    "vpn_tls": partial(add_vpn, port=443),
    "video_calls": add_video_calls,
    "backup_cloud": add_cloud_backup,
    "cdn_lookups": add_cdn_lookups,
    "chrome_probes": add_chrome_probes,
    "offline_client": add_offline_client,
    "passive_ftp": add_passive_ftp,
    "traceroute": add_traceroute,
    "bittorrent": add_bittorrent,
    "multicast_discovery": add_multicast_discovery,
    "one_direction": add_one_direction,
}
