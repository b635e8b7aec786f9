"""The default profile, which writes the common flow record."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from idskit.sdk.loaders import Column, common
from idskit_loaders.pcap import addresses, fragments, packet_table
from idskit_loaders.pcap.application import RecordExtractor
from idskit_loaders.pcap.arrays import ColumnArrays
from idskit_loaders.pcap.container import SECOND, FrameBatch
from idskit_loaders.pcap.profiles.base import MeterProfile
from idskit_loaders.pcap.profiles.native_rules import NativeRules
from idskit_loaders.pcap.tunnels import Decapsulator


class NativeProfile(MeterProfile):
    """Meter the innermost IP packets into flows like Zeek's."""

    columns: tuple[Column, ...] = common.COLUMNS
    common_prefix = ""

    def __init__(self) -> None:
        self.rules = NativeRules()
        self.decapsulator = Decapsulator()

    def decode_frames(
        self, frames: FrameBatch, counters: Counter[str], extractor: RecordExtractor | None
    ) -> ColumnArrays:
        """Return the packets to meter, and count each of `frames` once in `counters`."""
        packets = packet_table.decode_packets(
            frames,
            counters,
            locate_payloads=extractor is not None,
            open_tunnels=self.decapsulator.open_tunnels,
            read_fields=self.read_fields,
        )
        if extractor:
            extractor.add_packets(frames.buffer, packets)
        return {name: packets[name] for name in packets if name not in packet_table.PAYLOAD_COLUMNS}

    def read_fields(self, buffer: bytes, headers: ColumnArrays) -> ColumnArrays:
        """Return further packet columns for `headers`, a result of `decode.decode_headers`."""
        return {}

    def process_batches(self, batches: Iterator[ColumnArrays]) -> Iterator[ColumnArrays]:
        """Yield `batches` with the ports of each datagram in all of its fragments."""
        return fragments.fill_fragment_ports(batches)

    def build_columns(self, flows: ColumnArrays, names: Collection[str]) -> dict[str, pl.Series]:
        """Return the columns `names` of `flows`."""
        return build_common_columns(flows, names, self.common_prefix)

    def build_notes(self) -> list[str]:
        """Return notes on the tunnels that were opened."""
        return self.decapsulator.build_notes()


def build_common_columns(
    flows: ColumnArrays, names: Collection[str], prefix: str
) -> dict[str, pl.Series]:
    """Return the fields of the common record whose name, after `prefix`, is in `names`."""
    return {
        prefix + column.name: build_common_column(flows, column.name)
        for column in common.COLUMNS
        if prefix + column.name in names
    }


def build_common_column(flows: ColumnArrays, name: str) -> pl.Series:
    """Return the common record's column `name`, computed from the meter's `flows`."""
    match name:
        case "id":
            return pl.Series(flows["frame_number"]).cast(pl.String)
        case "start":
            return pl.Series(flows["start"]).cast(pl.Datetime("us", "UTC"))
        case "src" | "dst":
            return addresses.format_addresses(
                flows["version"], flows[f"{name}_high"], flows[f"{name}_low"]
            )
        case "sport" | "dport":
            values = flows[name] * np.isin(flows["protocol"], common.PROTOCOLS_WITH_PORTS)
        case "icmp":
            values = flows["sport"] * 256.0 + np.maximum(flows["dport"], 256) - 256
            is_icmp = np.isin(flows["protocol"], list(common.ICMP_PAIRS))
            return pl.Series(np.where(is_icmp, values, np.nan), nan_to_null=True)
        case "duration":
            values = (flows["end"] - flows["start"]) / SECOND
        case _:
            values = flows[name]
    return pl.Series(values, dtype=pl.Float64)
