"""Password guessing, from the internal client or from the Internet."""

from functools import partial

from ..scenario import Activity
from ..values import (
    draw_domain,
    draw_log_uniform,
    draw_public_address,
    draw_run_times,
    draw_size,
    list_subnet_hosts,
)

# Port, Zeek service, bytes sent, bytes received, packets and seconds of one failed login.
_FTP = [(21, "ftp", 34, 96, (8, 8), 3.0)]
_RDP = [(3389, "ssl", 1350, 1750, (10, 8), 0.3)]
_SMB = [(445, "ntlm,gssapi,smb", 780, 690, (8, 6), 0.03)]
_DATABASES = [
    (3306, "mysql", 130, 175, (6, 6), 0.02),
    (5432, "postgresql", 260, 230, (8, 6), 0.03),
    (1433, None, 410, 190, (6, 5), 0.03),
    (6379, None, 30, 60, (5, 4), 0.01),
    (1883, "mqtt", 48, 4, (5, 4), 0.01),
]


def _draw_attack(rng, context, counts=(60, 1500), gaps=(0.1, 5)):
    actor = rng.choice([context.client, draw_public_address(rng)])
    return actor, draw_run_times(
        rng, context, draw_size(rng, *counts), draw_log_uniform(rng, *gaps)
    )


def add_ssh_guessing(traffic, rng, context, ports=(22,), attempts=(1, 1), **rates):
    actor, times = _draw_attack(rng, context, **rates)
    port, attempt_count = rng.choice(ports), rng.randint(*attempts)
    success = rng.choice([False, None])  # Zeek often cannot infer the result
    for time in times:
        traffic.add_ssh(
            time,
            actor,
            context.server,
            16 * rng.randrange(2),
            0,
            attempt_count * rng.uniform(1.8, 2.8),
            port=port,
            attempts=attempt_count,
            success=success,
            client="SSH-2.0-libssh_0.10.5",
        )
    return Activity("password guessing", actor, context.server, port)


def _add_failed_login(traffic, rng, time, src, dst, profile):
    port, service, sent, received, packets, duration = profile
    reset = {"state": "RSTO", "history": "ShADdaR"} if port in (445, 3389) else {}
    duration *= rng.uniform(0.8, 1.3)
    traffic.add_connection(
        time,
        src,
        dst,
        port,
        sent + rng.randrange(10),
        received,
        duration,
        service=service,
        packets=packets,
        **reset,
    )


def add_service_guessing(traffic, rng, context, profiles):
    (actor, times), profile = _draw_attack(rng, context), rng.choice(profiles)
    for time in times:
        _add_failed_login(traffic, rng, time, actor, context.server, profile)
    return Activity("password guessing", actor, context.server, profile[0])


def add_spraying(traffic, rng, context):
    candidates = [host for host in list_subnet_hosts(context.server) if host != context.client]
    hosts = rng.sample(candidates, rng.randint(15, 60)) * rng.randint(3, 8)
    profile = rng.choice(_SMB + _RDP)
    for time, host in zip(
        draw_run_times(rng, context, len(hosts), draw_log_uniform(rng, 0.5, 20)), hosts, strict=True
    ):
        _add_failed_login(traffic, rng, time, context.client, host, profile)
    return Activity("password guessing", context.client, "*", profile[0])


def add_web_guessing(traffic, rng, context, is_form):
    actor, times = _draw_attack(rng, context)
    host, port, page_size = draw_domain(rng), rng.choice([80, 8080]), draw_size(rng, 400, 8000)
    if is_form:
        uri = rng.choice(["/wp-login.php", "/login", "/api/session", "/index.php"])
        options = {"method": "POST", "status": rng.choice([200, 200, 302, 403])}
    else:
        uri, options = rng.choice(["/", "/manager/html"]), {"status": 401, "username": "admin"}
    for time in times:
        traffic.add_http(
            time,
            actor,
            context.server,
            host,
            uri,
            is_form * rng.randint(40, 52),
            page_size,
            port=port,
            **options,
        )
    return Activity("password guessing", actor, context.server, port)


SCENARIOS = {
    "guessing_ssh": add_ssh_guessing,
    "guessing_ssh_attempts": partial(add_ssh_guessing, attempts=(3, 6), counts=(12, 100)),
    "guessing_ssh_slow": partial(add_ssh_guessing, counts=(40, 150), gaps=(45, 400)),
    "guessing_ssh_other_port": partial(add_ssh_guessing, ports=(2222, 22022, 8022, 50122)),
    "guessing_ftp": partial(add_service_guessing, profiles=_FTP),
    "guessing_rdp": partial(add_service_guessing, profiles=_RDP),
    "guessing_smb": partial(add_service_guessing, profiles=_SMB),
    "guessing_database": partial(add_service_guessing, profiles=_DATABASES),
    "guessing_spraying": add_spraying,
    "guessing_web_form": partial(add_web_guessing, is_form=True),
    "guessing_http_basic": partial(add_web_guessing, is_form=False),
}
