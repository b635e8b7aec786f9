"""Assignment of IP fragments to flows, using the ports in each datagram's first fragment."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from idskit_loaders.pcap.arrays import ColumnArrays, concat_rows, take_rows
from idskit_loaders.pcap.container import SECOND
from idskit_loaders.pcap.packet_table import PACKET_DTYPES, create_empty_packets

FRAGMENT_TIMEOUT = 60 * SECOND
DATAGRAM_KEY_COLUMNS = ["version", "src_high", "src_low", "dst_high", "dst_low", "datagram_id"]
INHERITED_COLUMNS = ["protocol", "sport", "dport"]


def fill_fragment_ports(batches: Iterator[ColumnArrays]) -> Iterator[ColumnArrays]:
    """Yield `batches` with the protocol and ports of first fragments copied to later fragments.

    The first fragment may be in the same batch, the previous one or the next one.
    """
    current_batch = next(batches)
    first_fragments = [_select_first_fragments(current_batch)]
    for next_batch in chain(batches, [create_empty_packets()]):
        first_fragments = [*first_fragments[-2:], _select_first_fragments(next_batch)]
        _copy_first_fragment_ports(current_batch, first_fragments)
        yield current_batch
        current_batch = next_batch


def _select_first_fragments(packets: ColumnArrays) -> ColumnArrays:
    return take_rows({name: packets[name] for name in PACKET_DTYPES}, packets["datagram_id"] > 0)


def _copy_first_fragment_ports(packets: ColumnArrays, first_fragments: list[ColumnArrays]) -> None:
    rows = np.flatnonzero(packets["datagram_id"] < 0)
    if not len(rows):
        return
    later_fragments = pl.DataFrame(
        {name: packets[name][rows] for name in ("timestamp", *DATAGRAM_KEY_COLUMNS)}
    )
    matches = (
        later_fragments.with_columns(-pl.col("datagram_id"), row=rows)
        .sort("timestamp")
        .join_asof(  # nearest in time, because a high-rate sender soon reuses an ID
            pl.DataFrame(concat_rows(first_fragments)).sort("timestamp", "frame_number"),
            on="timestamp",
            by=DATAGRAM_KEY_COLUMNS,
            strategy="nearest",
            tolerance=FRAGMENT_TIMEOUT,
            check_sortedness=False,
        )
        .drop_nulls("protocol")
    )
    for name in INHERITED_COLUMNS:
        packets[name][matches["row"].to_numpy()] = matches[name].to_numpy()
