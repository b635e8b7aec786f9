"""Servers, monitoring and administration."""

from ..values import (
    WORDS,
    draw_domain,
    draw_interval,
    draw_poisson_times,
    draw_public_address,
    draw_run_times,
    draw_size,
    draw_start,
    draw_timer_times,
    list_subnet_hosts,
)


def _draw_fleet(rng, context, low, high):
    return rng.sample(
        [host for host in list_subnet_hosts(context.server) if host != context.client],
        rng.randint(low, high),
    )


def add_health_checks(traffic, rng, context):
    is_http = rng.random() < 0.6
    for time in draw_timer_times(rng, context, rng.choice([5, 10, 30])):
        if is_http:
            traffic.add_http(
                time,
                context.client,
                context.server,
                context.server,
                "/healthz",
                0,
                2,
                port=8080,
                agent="kube-probe/1.33",
            )
        else:
            traffic.add_connection(
                time,
                context.client,
                context.server,
                443,
                0,
                0,
                0.001,
                history="ShAFf",
                packets=(4, 2),
            )


def add_metrics_polling(traffic, rng, context):
    interval, keeps_alive = rng.choice([15, 30, 60]), rng.random() < 0.5
    for index, host in enumerate(_draw_fleet(rng, context, 4, 25)):
        times, size = draw_timer_times(rng, context, interval), rng.randint(8000, 30_000)
        if index == 0:  # one exporter is down
            for time in times:
                traffic.add_probe(time, context.client, host, 9100, "REJ")
            continue
        offsets = [time - times[0] for time in times] if keeps_alive else [0]
        for time in times[:1] if keeps_alive else times:
            traffic.add_http(
                time,
                context.client,
                host,
                f"{host}:9100",
                "/metrics",
                0,
                size + rng.randrange(60),
                port=9100,
                agent="Prometheus/3.5.0",
                offsets=offsets,
            )


def add_internal_backup(traffic, rng, context):
    length, size = context.duration * rng.uniform(0.1, 0.5), draw_size(rng, 1e9, 2e10)
    port, service = rng.choice([(445, "smb"), (873, None), (2049, None)])
    traffic.add_connection(
        draw_start(rng, context, length),
        context.client,
        context.server,
        port,
        size,
        size // 900,
        length,
        service=service,
    )


def add_database_pool(traffic, rng, context):
    lifetime = min(1800, context.duration / 2)
    for _ in range(rng.randint(10, 100)):
        for time in draw_timer_times(rng, context, lifetime, 0.02):
            count = draw_size(rng, 10, 5000)
            traffic.add_connection(
                time,
                context.client,
                context.server,
                5432,
                count * 140,
                count * draw_size(rng, 80, 900),
                lifetime * 0.98,
                service="postgresql",
                packets=(2 * count, count + 5),
            )


def add_database_sessions(traffic, rng, context):
    pages = [
        (draw_size(rng, 250, 3000), draw_size(rng, 400, 60_000)) for _ in range(rng.randint(3, 12))
    ]
    for time in draw_poisson_times(rng, context, rng.randint(1000, 5000)):
        sent, received = rng.choice(pages)
        traffic.add_connection(
            time,
            context.client,
            context.server,
            3306,
            sent + rng.randrange(8),
            int(received * rng.uniform(0.9, 1.1)),
            rng.uniform(0.003, 0.1),
            service="mysql",
        )


def add_busy_web_server(traffic, rng, context):
    host, pages = (
        f"www.{draw_domain(rng)}",
        [(f"/{word}", draw_size(rng, 800, 400_000)) for word in WORDS],
    )
    for time in draw_run_times(
        rng, context, rng.randint(1000, 3000), rng.uniform(0.1, 2), jitter=1
    ):
        visitor = draw_public_address(rng)
        if rng.random() < 0.1:
            traffic.add_http(
                time,
                visitor,
                context.server,
                host,
                "/login",
                rng.randint(40, 70),
                0,
                method="POST",
                status=302,
            )
        for uri, size in rng.sample(pages, rng.randint(1, 6)):
            traffic.add_http(
                time + rng.random(),
                visitor,
                context.server,
                host,
                uri,
                0,
                size,
                duration=draw_size(rng, 1, 60),
            )


def add_ssh_monitoring(traffic, rng, context):
    """A check reads the banner and disconnects before authentication."""
    interval = rng.choice([60, 300])
    for host in [context.server, *_draw_fleet(rng, context, 0, 10)]:
        for time in draw_timer_times(rng, context, interval):
            connection = traffic.add_connection(
                time, context.client, host, 22, 26, 41, 0.02, service="ssh", history="ShAdDaFf"
            )
            traffic.add_record(
                "ssh",
                connection,
                version=2,
                auth_attempts=0,
                client="SSH-2.0-check_ssh_2.4",
                server="SSH-2.0-OpenSSH_9.2p1",
            )


def add_configuration_management(traffic, rng, context):
    hosts, task_count = _draw_fleet(rng, context, 10, 50), rng.choice([1, 10, 25])
    tasks = [
        (draw_size(rng, 1500, 150_000), draw_size(rng, 1000, 20_000)) for _ in range(task_count)
    ]
    for time in draw_timer_times(rng, context, 3600):
        for index, (sent, received) in enumerate(tasks):
            for host in hosts:
                traffic.add_ssh(
                    time + 4 * index + rng.uniform(0, 3),
                    context.client,
                    host,
                    sent,
                    received + rng.randrange(200),
                    rng.uniform(0.4, 3),
                )


def add_blocklist_lookups(traffic, rng, context):
    zones = ["zen.spamhaus.org", "bl.spamcop.net", f"dnsbl.{draw_domain(rng)}"]
    for time in draw_poisson_times(rng, context, rng.randint(200, 1500)):
        octets = ".".join(reversed(draw_public_address(rng).split(".")))
        for query in [
            *(f"{octets}.{zone}" for zone in zones),
            f"{draw_domain(rng)}.multi.surbl.org",
        ]:
            answers = ["127.0.0.2"] if rng.random() < 0.1 else []
            traffic.add_dns(
                time,
                context.server,
                context.resolver,
                query,
                answers,
                rcode="NOERROR" if answers else "NXDOMAIN",
            )


def add_syslog(traffic, rng, context):
    count = int(context.duration * draw_size(rng, 1, 200))
    options = {"proto": "udp", "service": "syslog"}
    traffic.add_connection(
        context.start,
        context.client,
        context.server,
        514,
        count * 180,
        0,
        context.duration,
        packets=(count, 0),
        **options,
    )
    for host in _draw_fleet(rng, context, 3, 20):
        for time in draw_timer_times(rng, context, draw_interval(rng, context, low=120)):
            traffic.add_connection(
                time, host, context.server, 514, rng.randint(90, 200), src_port=514, **options
            )


SCENARIOS = {
    "health_checks": add_health_checks,
    "metrics_polling": add_metrics_polling,
    "backup_internal": add_internal_backup,
    "database_pool": add_database_pool,
    "database_sessions": add_database_sessions,
    "busy_web_server": add_busy_web_server,
    "ssh_monitoring": add_ssh_monitoring,
    "configuration_management": add_configuration_management,
    "blocklist_lookups": add_blocklist_lookups,
    "syslog": add_syslog,
}
