"""Random addresses, names, sizes and times. `rng` is a `random.Random`."""

import math
import string

# Unicast /8 blocks that contain no private or reserved range.
PUBLIC_OCTETS = (
    5,
    23,
    31,
    37,
    45,
    46,
    51,
    62,
    77,
    80,
    85,
    89,
    91,
    94,
    103,
    109,
    138,
    178,
    185,
    193,
    212,
)
ALPHANUMERIC = string.ascii_lowercase + string.digits
HEX = "0123456789abcdef"
_WORD_TEXT = """amber anchor autumn basket bridge bright castle circle cloud copper corner daily
    desert eagle early field forest garden golden harbor heavy island journey ladder letter little
    market meadow metal morning mountain north ocean orange paper pencil planet quiet river shadow
    silver simple spring stone street summer table thunder travel valley window winter yellow"""
WORDS = _WORD_TEXT.split()


def draw_public_address(rng):
    octets = rng.choice(PUBLIC_OCTETS), rng.randrange(256), rng.randrange(256), rng.randint(1, 254)
    return ".".join(map(str, octets))


def list_subnet_hosts(address):
    """Return the other hosts of the /24 that contains `address`."""
    prefix = address.rpartition(".")[0]
    return [host for octet in range(1, 255) if (host := f"{prefix}.{octet}") != address]


def draw_token(rng, length, alphabet=ALPHANUMERIC):
    return "".join(rng.choices(alphabet, k=length))


def draw_domain(rng):
    suffix = rng.choice(["com", "com", "net", "org", "io", "info", "co.uk", "de"])
    return f"{rng.choice(WORDS)}{rng.choice(['', '-'])}{rng.choice(WORDS)}.{suffix}"


def draw_log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_size(rng, low, high):
    return round(draw_log_uniform(rng, low, high))


def draw_interval(rng, context, low=5, high=900):
    """Return an interval in seconds that occurs at least 40 times in the period."""
    return draw_size(rng, low, max(low, min(high, context.duration / 40)))


def draw_start(rng, context, length):
    """Return a start time that leaves `length` seconds, or else the start of the period."""
    return context.start + rng.uniform(0, max(0, context.duration - length))


def draw_timer_times(rng, context, interval, jitter=0.0):
    """Return the times of a loop that sleeps `interval` * (1 +- `jitter`), for the whole period."""
    times, time = [], context.start + rng.uniform(0, min(interval, context.duration))
    while time < context.end:
        times.append(time)
        time += interval * (1 + rng.uniform(-jitter, jitter)) + rng.uniform(0, 0.05)
    return times


def draw_run_times(rng, context, count, gap, jitter=0.3):
    """Return `count` times about `gap` seconds apart; `gap` shrinks if the period is too short."""
    gap = min(gap, context.duration / count / (1 + jitter))
    time, times = draw_start(rng, context, count * gap * (1 + jitter)), []
    for _ in range(count):
        times.append(time)
        time += gap * (1 + rng.uniform(-jitter, jitter))
    return times


def draw_poisson_times(rng, context, count):
    return sorted(rng.uniform(context.start, context.end) for _ in range(count))
