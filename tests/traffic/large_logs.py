"""Large conn.log files for benchmarks, generated in chunks with bounded memory."""

from pathlib import Path

import numpy as np
import polars as pl

from .scenario import Context
from .values import PUBLIC_OCTETS
from .zeek import SCHEMAS, format_header

_CHUNK_ROW_COUNT = 250_000
_CLIENT_COUNT = 4000
_TIMER_COUNT = 200
_TIMER_STRIDE = 35  # every 35th office row is a timer
_CLIENT, _SERVER, _RESOLVER = 0x0A140139, 0x0A14020A, 0x0A140035  # the defaults of Context


def _map_public_addresses(indexes):
    octets = np.array(PUBLIC_OCTETS)[indexes % len(PUBLIC_OCTETS)]
    return (octets << 24) | (indexes * 2654435761 & 0xFFFFFF)


def _generate_office(rng, indexes):
    count = len(indexes)
    is_timer = indexes % _TIMER_STRIDE == 0
    timer = indexes // _TIMER_STRIDE % _TIMER_COUNT
    application = np.where(is_timer, 0, rng.choice(4, count, p=[0.55, 0.3, 0.08, 0.07]))
    is_dns = application == 1
    site = np.where(is_timer, timer % 20 + 100, rng.zipf(1.2, count) % 200_000)
    return {
        "src": 0x0A1E0001 + np.where(is_timer, timer, rng.integers(_CLIENT_COUNT, size=count)),
        "dst": np.select(
            [is_dns, application == 3],
            [_RESOLVER, _SERVER + site % 20],
            _map_public_addresses(site),
        ),
        "id.resp_p": np.array([443, 53, 80, 445])[application],
        "service": pl.Series(["ssl", "dns", "http", "smb"]).gather(application),
        "is_udp": is_dns,
        "is_failed": ~is_timer & ~is_dns & (rng.random(count) < 0.02),
        "sent": np.select(
            [is_timer, is_dns], [900, rng.integers(30, 60, count)], rng.lognormal(7.3, 1.1, count)
        ).astype(int),
        "received": np.select(
            [is_timer, is_dns], [4300, rng.integers(60, 250, count)], rng.lognormal(9.5, 1.8, count)
        ).astype(int),
        "seconds": rng.lognormal(np.where(is_dns, -4, 0), 1.4),
    }


def _generate_probes(src, dst, port):
    columns = {"src": src, "dst": dst, "id.resp_p": port, "service": None}
    return columns | {"is_udp": False, "is_failed": True, "sent": 0, "received": 0, "seconds": 0.0}


# Shape: the period in seconds, and a function of (rng, row indexes) that returns columns.
_SHAPES = {
    "office": (86_400, _generate_office),
    "spoofed_flood": (
        600,
        lambda rng, indexes: _generate_probes(_map_public_addresses(indexes), _SERVER, 80),
    ),
    "single_source_flood": (600, lambda rng, indexes: _generate_probes(_CLIENT, _SERVER, 80)),
    "port_scan": (
        3600,
        lambda rng, indexes: _generate_probes(_CLIENT, _SERVER, indexes * 7919 % 65535 + 1),
    ),
    "host_sweep": (
        3600,
        lambda rng, indexes: _generate_probes(_CLIENT, _map_public_addresses(indexes), 23),
    ),
}
LARGE_LOG_SHAPES = tuple(_SHAPES)


def _format_address(name):
    return pl.concat_str(
        [pl.col(name).cast(pl.Int64) // 256**power % 256 for power in (3, 2, 1, 0)], separator="."
    )


def _derive_conn_fields(frame):
    is_udp, is_failed, sent, received = map(pl.col, ("is_udp", "is_failed", "sent", "received"))

    def select_value(failed, udp, tcp):
        return pl.when(is_failed).then(pl.lit(failed)).when(is_udp).then(udp).otherwise(tcp)

    def format_is_local(name):
        return pl.when(pl.col(name) // 2**24 == 10).then(pl.lit("T")).otherwise(pl.lit("F"))

    sent_count, received_count = 5 + sent // 1400 + received // 2800, 4 + received // 1400
    fields = {
        "uid": pl.format("C{}", pl.col("serial")),
        "id.orig_h": _format_address("src"),
        "id.resp_h": _format_address("dst"),
        "proto": select_value("tcp", pl.lit("udp"), pl.lit("tcp")),
        "service": pl.when(~is_failed).then(pl.col("service").cast(pl.String)),
        "duration": pl.when(~is_failed).then("seconds"),
        "orig_bytes": pl.when(~is_failed).then(sent),
        "resp_bytes": pl.when(~is_failed).then(received),
        "conn_state": select_value("S0", pl.lit("SF"), pl.lit("SF")),
        "local_orig": format_is_local("src"),
        "local_resp": format_is_local("dst"),
        "missed_bytes": pl.lit(0),
        "history": select_value("S", pl.lit("Dd"), pl.lit("ShADadFf")),
        "orig_pkts": select_value(1, 1, sent_count),
        "orig_ip_bytes": select_value(44, sent + 28, sent + 52 * sent_count),
        "resp_pkts": select_value(0, 1, received_count),
        "resp_ip_bytes": select_value(0, received + 28, received + 52 * received_count),
        "tunnel_parents": pl.lit(None, pl.String),
    }
    return frame.with_columns(**fields).select(list(SCHEMAS["conn"]))


def write_large_conn_log(path, shape, row_count, seed=0):
    """Write `row_count` rows of a shape in LARGE_LOG_SHAPES as Zeek TSV, and return `path`."""
    period, generate_columns = _SHAPES[shape]
    path, rng = Path(path), np.random.default_rng(seed)
    with path.open("wb") as file:
        file.write(format_header("conn").encode())
        for offset in range(0, row_count, _CHUNK_ROW_COUNT):
            indexes = np.arange(offset, min(offset + _CHUNK_ROW_COUNT, row_count))
            columns = {
                "ts": Context.start + (indexes + rng.random(len(indexes))) * (period / row_count),
                "serial": 10**16 + indexes * 2654435761,
                "id.orig_p": rng.integers(1024, 65536, len(indexes)),
            }
            frame = _derive_conn_fields(pl.DataFrame(columns | generate_columns(rng, indexes)))
            frame.write_csv(
                file, include_header=False, separator="\t", null_value="-", float_precision=6
            )
    return path
