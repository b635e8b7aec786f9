"""The base class of the meter's output profiles."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import polars as pl

from idskit.sdk.loaders import Column
from idskit_loaders.pcap.application import RecordExtractor
from idskit_loaders.pcap.arrays import Array, ColumnArrays
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.meter import FlowRules

OMITTED_PROTOCOL_COUNTER = "packets of IPv6 or another protocol that the profile omits"


class MeterProfile(ABC):
    """What the meter reads from packets, and which columns it writes. One instance per capture."""

    rules: FlowRules
    columns: tuple[Column, ...]
    meanings: Mapping[str, str] = {}
    # Prepended to the names of the common record's fields, to keep them apart from `columns`.
    common_prefix = "common "
    max_batch_rows = sys.maxsize

    @abstractmethod
    def decode_frames(
        self, frames: FrameBatch, counters: Counter[str], extractor: RecordExtractor | None
    ) -> ColumnArrays:
        """Return the packets to meter, and count each of `frames` once in `counters`.

        `extractor` gets the same packets in every profile.
        """

    def process_batches(self, batches: Iterator[ColumnArrays]) -> Iterator[ColumnArrays]:
        """Yield `batches` of packets, after any step that needs their neighbors."""
        return batches

    @abstractmethod
    def build_columns(self, flows: ColumnArrays, names: Collection[str]) -> dict[str, pl.Series]:
        """Return the columns `names` of `flows`: native ones, and prefixed common fields."""

    def count_excluded_packets(self) -> dict[str, int]:
        """Return the packets that were counted as metered but are in no flow, by `tallies` key."""
        return {}

    @abstractmethod
    def build_notes(self) -> list[str]:
        """Return notes for the user, once all flows have been emitted."""


def build_pseudo_ports(flows: ColumnArrays, is_icmp: Array) -> ColumnArrays:
    """Return `sport` and `dport`, which for ICMP encode the type and code as `decode` does."""
    return {
        "sport": np.where(is_icmp, flows["icmp"] >> 8, flows["sport"]),
        "dport": np.where(is_icmp, flows["icmp"] & 0xFF | 256, flows["dport"]),
    }
