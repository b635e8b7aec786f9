"""Tunnels, generated domains, uploads and reverse shells."""

import string
import textwrap
from functools import partial

from ..scenario import Activity
from ..values import (
    ALPHANUMERIC,
    HEX,
    WORDS,
    draw_domain,
    draw_log_uniform,
    draw_public_address,
    draw_run_times,
    draw_size,
    draw_start,
    draw_token,
)

_ALPHABETS = {
    "hex": HEX,
    "base32": string.ascii_lowercase + "234567",
    "base64": string.ascii_letters + string.digits + "-_",
}


def add_dns_tunnel(
    traffic, rng, context, encoding=None, qtype=None, counts=(200, 4000), is_forwarded=False
):
    alphabet = _ALPHABETS[encoding or rng.choice(list(_ALPHABETS))]
    qtype, domain = qtype or rng.choice(["A", "TXT", "NULL"]), draw_domain(rng)
    upstream, length, gap = (
        draw_public_address(rng),
        rng.randint(30, 200),
        draw_log_uniform(rng, 0.05, 10),
    )
    reuses_socket, connection = rng.random() < 0.4, None
    idle_fraction = rng.choice([0, 0, 0.5])  # a poll carries only a header
    for time in draw_run_times(rng, context, draw_size(rng, *counts), gap):
        payload = draw_token(rng, 18 if rng.random() < idle_fraction else length, alphabet)
        query, data = (
            ".".join([*textwrap.wrap(payload, 63, break_on_hyphens=False), domain]),
            draw_token(rng, draw_size(rng, 18, 220), alphabet),
        )
        answer = {
            "A": draw_public_address(rng),
            "TXT": f"TXT {len(data)} {data}",
            "NULL": "<unknown type=10>",
        }[qtype]
        exchange = query, [answer], qtype
        connection = traffic.add_dns(
            time,
            context.client,
            context.resolver,
            *exchange,
            connection=connection if reuses_socket else None,
        )
        if is_forwarded:
            traffic.add_dns(time + 0.0005, context.resolver, upstream, *exchange)
    return Activity("dns tunnel", context.client, "*", 53)


def add_icmp_tunnel(traffic, rng, context):
    server, length = draw_public_address(rng), context.duration * rng.uniform(0.05, 0.5)
    count = draw_size(rng, 300, 30_000)
    reply_count = int(count * rng.uniform(0.9, 1.5))
    traffic.add_connection(
        draw_start(rng, context, length),
        context.client,
        server,
        0,
        int(count * rng.uniform(90, 1000)),
        int(reply_count * rng.uniform(90, 1000)),
        length,
        proto="icmp",
        src_port=8,
        packets=(count, reply_count),
    )
    return Activity("icmp tunnel", context.client, server, "*")


def add_generated_domains(traffic, rng, context, uses_words):
    suffixes = rng.sample(["com", "net", "org", "biz", "info", "ru", "top"], rng.randint(1, 4))
    alphabet, word_count = (
        rng.choice([string.ascii_lowercase, ALPHANUMERIC, HEX]),
        rng.randint(2, 3),
    )
    length = rng.randint(8, 22)
    for time in draw_run_times(
        rng, context, draw_size(rng, 40, 1000), draw_log_uniform(rng, 0.1, 20)
    ):
        label = (
            "".join(rng.sample(WORDS, word_count))
            if uses_words
            else draw_token(rng, length + rng.randrange(4), alphabet)
        )
        answers = [draw_public_address(rng)] if rng.random() < 0.03 else []
        traffic.add_dns(
            time,
            context.client,
            context.resolver,
            f"{label}.{rng.choice(suffixes)}",
            answers,
            rcode="NOERROR" if answers else "NXDOMAIN",
        )
    return Activity("generated domains", context.client, "*", 53)


def add_upload(traffic, rng, context, counts):
    server, name = draw_public_address(rng), rng.choice([None, draw_domain(rng)])
    count, port = draw_size(rng, *counts), rng.choice([443, 443, 22, 8443])
    size = draw_size(rng, 5e7, 3e9) // count
    duration = min(size / draw_log_uniform(rng, 5e5, 1e7), context.duration / count / 2)
    for time in draw_run_times(rng, context, count, duration * 1.5 + 1):
        if port == 22:
            traffic.add_ssh(
                time,
                context.client,
                server,
                size,
                size // 2000,
                duration,
                packets=(20 + size // 1400, 20 + size // 2800),
            )
        else:
            traffic.add_tls(time, context.client, server, name, size, 300, duration, port=port)
    return Activity("upload", context.client, server, port)


def add_reverse_shell(traffic, rng, context):
    """The server sends short commands, and the client that connected sends their output."""
    server, port = draw_public_address(rng), rng.choice([4444, 443, 1337, 9001, 80])
    length, command_count = context.duration * rng.uniform(0.4, 0.95), draw_size(rng, 40, 600)
    sent, is_open = command_count * draw_size(rng, 200, 3000), rng.random() < 0.5
    traffic.add_connection(
        draw_start(rng, context, length),
        context.client,
        server,
        port,
        sent,
        command_count * rng.randint(10, 40),
        length,
        packets=(3 * command_count + sent // 1400, 3 * command_count + sent // 2800),
        state="S1" if is_open else "SF",
        history="ShADad" if is_open else "ShADadfF",
    )
    return Activity("long connection", context.client, server, port)


SCENARIOS = {
    "dns_tunnel_hex": partial(add_dns_tunnel, encoding="hex"),
    "dns_tunnel_base32": partial(add_dns_tunnel, encoding="base32"),
    "dns_tunnel_base64": partial(add_dns_tunnel, encoding="base64"),
    "dns_tunnel_a": partial(add_dns_tunnel, qtype="A"),
    "dns_tunnel_txt": partial(add_dns_tunnel, qtype="TXT"),
    "dns_tunnel_null": partial(add_dns_tunnel, qtype="NULL"),
    "dns_tunnel_short": partial(add_dns_tunnel, counts=(24, 60)),
    "dns_tunnel_forwarded": partial(add_dns_tunnel, is_forwarded=True),
    "icmp_tunnel": add_icmp_tunnel,
    "dga_random": partial(add_generated_domains, uses_words=False),
    "dga_dictionary": partial(add_generated_domains, uses_words=True),
    "upload_one_flow": partial(add_upload, counts=(1, 1)),
    "upload_chunks": partial(add_upload, counts=(30, 600)),
    "reverse_shell": add_reverse_shell,
}
