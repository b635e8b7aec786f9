"""Records of the clock seconds in which a TCP client sent payload."""

from collections import Counter

import numpy as np
import polars as pl

from idskit_loaders.pcap import direction
from idskit_loaders.pcap.application.packets import (
    build_connection_frame,
    hash_with_keys,
    take_connections,
)
from idskit_loaders.pcap.arrays import ColumnArrays, take_rows
from idskit_loaders.pcap.container import SECOND
from idskit_loaders.pcap.decode import TCP

KEEPALIVE_BYTES = 1
_IS_SERVER_PORT = np.isin(np.arange(1 << 16), direction.SERVER_PORTS[TCP])


def select_client_segments(_buffer: bytes, segments: ColumnArrays) -> ColumnArrays:
    """Return the `segments` from a client with more payload than a keepalive.

    If exactly one port is a server port, the other is the client's. Otherwise the higher one is.
    """
    sport, dport = segments["sport"], segments["dport"]
    is_from_server, is_to_server = _IS_SERVER_PORT.take(sport), _IS_SERVER_PORT.take(dport)
    is_from_client = np.where(is_from_server == is_to_server, sport >= dport, is_to_server)
    has_data = segments["payload_bytes"] > KEEPALIVE_BYTES
    return take_connections(segments, is_from_client & has_data)


def build_records(segments: ColumnArrays, _counters: Counter[str]) -> pl.DataFrame:
    """Return a record for the first of `segments` in each connection and clock second."""
    hashes = pl.Series(hash_with_keys(segments, segments["timestamp"] // SECOND))
    rows = hashes.arg_unique().to_numpy()
    return build_connection_frame(take_rows(segments, rows), np.zeros(len(rows), bool))
