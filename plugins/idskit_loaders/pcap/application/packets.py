"""Operations on packet tables that every application protocol needs."""

import numpy as np
import polars as pl

from idskit.sdk.loaders import ROW
from idskit_loaders.pcap import addresses, flow_keys
from idskit_loaders.pcap.arrays import Array, ColumnArrays, count_rows, take_rows
from idskit_loaders.pcap.container import SECOND

CONNECTION_COLUMNS = ("frame_number", "timestamp", *flow_keys.KEY_COLUMNS)
RETRANSMISSION_TIMEOUT = 120 * SECOND  # the maximum backoff of common TCP stacks


def take_connections(packets: ColumnArrays, selector: Array, *extra_names: str) -> ColumnArrays:
    """Return CONNECTION_COLUMNS and `extra_names` of the `packets` that `selector` selects."""
    names = (*CONNECTION_COLUMNS, *extra_names)
    return take_rows({name: packets[name] for name in names}, selector)


def copy_payloads(buffer: bytes, offsets: Array, lengths: Array) -> Array:
    """Return an object array with the `lengths` bytes of `buffer` at each of `offsets`."""
    bounds = zip(offsets.tolist(), (offsets + lengths).tolist(), strict=True)
    return np.fromiter([buffer[start:end] for start, end in bounds], object, len(offsets))


def hash_with_keys(packets: ColumnArrays, values: Array) -> Array:
    """Return a 64-bit hash of each packet's directed flow key and its element of `values`."""
    hashes: Array = flow_keys.hash_keys(packets) * flow_keys.HASH_MULTIPLIER
    hashes ^= hashes >> 32 ^ values.astype(np.uint64)
    return hashes


def drop_retransmissions(segments: ColumnArrays) -> ColumnArrays:
    """Return `segments` without those that repeat a recent one's flow key and `sequence`."""
    hashes = hash_with_keys(segments, segments["sequence"])
    order = np.argsort(hashes, kind="stable")
    is_original = np.ones(count_rows(segments), bool)
    is_original[order[1:]] = (np.diff(hashes[order]) != 0) | (
        np.abs(np.diff(segments["timestamp"][order])) > RETRANSMISSION_TIMEOUT
    )
    return take_rows(segments, is_original)


def build_connection_frame(packets: ColumnArrays, is_from_server: Array) -> pl.DataFrame:
    """Return the connection columns of one record per packet, with the client as `src`."""
    rows = flow_keys.swap_endpoints(packets, is_from_server)
    return pl.DataFrame(
        {
            ROW: rows["frame_number"],
            "start": pl.Series(rows["timestamp"]).cast(pl.Datetime("us", "UTC")),
            **{name: rows[name] for name in ("sport", "dport", "protocol")},
            **{
                name: addresses.format_addresses(
                    rows["version"], rows[f"{name}_high"], rows[f"{name}_low"]
                )
                for name in ("src", "dst")
            },
        }
    )
