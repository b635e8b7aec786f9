"""The corrected build's retransmissions: TCP segments that repeat an earlier one's fields."""

import numpy as np
import polars as pl

from idskit_loaders.pcap import flow_keys
from idskit_loaders.pcap.arrays import Array, ColumnArrays, take_rows
from idskit_loaders.pcap.decode import TCP
from idskit_loaders.pcap.history import HASH, History

MAX_SEGMENTS = 4_000_000  # the Java tool remembers all segments of every connection


class RetransmissionCounter:
    """Remembers a 64-bit hash of each recent segment."""

    def __init__(self) -> None:
        self.segments = History(MAX_SEGMENTS)

    def accumulate_packets(self, flows: ColumnArrays, packets: ColumnArrays) -> None:
        """Count the retransmissions among `packets`, which are as in `statistics`."""
        names = ("flow", "direction", "side", "sequence_numbers", "length", "window")
        is_tcp = (flows["protocol"] == TCP).take(packets["flow"])
        segments = take_rows({name: packets[name] for name in names}, is_tcp)
        connection_ids = flows["connection_id"].take(segments["flow"])
        hashes = _hash_segments(segments, connection_ids)

        is_new = pl.Series(hashes).is_first_distinct().to_numpy(writable=True)
        # A connection's id is its first frame number, so a new one needs no search.
        first_frame_number = packets["frame_number"].min(initial=np.iinfo(np.int64).max)
        searched = np.flatnonzero(is_new & (connection_ids < first_frame_number))
        searched = searched.take(np.argsort(hashes.take(searched)))
        is_new[searched] = ~self.segments.contains(hashes.take(searched))
        self.segments.add_rows({HASH: np.sort(hashes[is_new])})

        is_repeat = ~is_new
        streams = 2 * segments["flow"][is_repeat] + segments["direction"][is_repeat]
        np.add.at(flows["retransmissions"].reshape(-1), streams, np.int32(1))


def _hash_segments(segments: ColumnArrays, connection_ids: Array) -> Array:
    hashes: Array = (2 * connection_ids + segments["side"]).astype(np.uint64)
    sizes = segments["length"].astype(np.uint64) << 16 | segments["window"]
    for values in (segments["sequence_numbers"], sizes):
        hashes *= flow_keys.HASH_MULTIPLIER
        hashes ^= hashes >> 32
        hashes ^= values
    return hashes
