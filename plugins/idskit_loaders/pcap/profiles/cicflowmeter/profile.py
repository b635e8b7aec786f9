"""The `MeterProfile` of a CICFlowMeter build: its table's columns, identities and notes."""

from collections import Counter
from collections.abc import Collection
from functools import cache

import numpy as np
import polars as pl

from idskit_loaders.cicflowmeter import get_build_meanings
from idskit_loaders.cicflowmeter.columns import COLUMNS
from idskit_loaders.pcap import flow_keys
from idskit_loaders.pcap.addresses import format_addresses
from idskit_loaders.pcap.application import RecordExtractor
from idskit_loaders.pcap.arrays import ColumnArrays, count_rows
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.decode import FIN, ICMP, RST, SYN
from idskit_loaders.pcap.profiles.base import (
    OMITTED_PROTOCOL_COUNTER,
    MeterProfile,
    build_pseudo_ports,
)
from idskit_loaders.pcap.profiles.cicflowmeter.builds import JAVA_BUILDS
from idskit_loaders.pcap.profiles.cicflowmeter.features import compute_features
from idskit_loaders.pcap.profiles.cicflowmeter.packets import PacketDecoder
from idskit_loaders.pcap.profiles.cicflowmeter.rules import CicRules
from idskit_loaders.pcap.profiles.cicflowmeter.state import BACKWARD, FORWARD
from idskit_loaders.pcap.profiles.native import (
    NativeProfile,
    build_common_column,
    build_common_columns,
)

ID_COLUMN = "Flow ID"
FIELD_BY_COLUMN = {"Source IP": "src", "Destination IP": "dst", "Timestamp": "start"}
KEY_FIELD_BY_COLUMN = {"Source Port": "sport", "Destination Port": "dport", "Protocol": "protocol"}
SIGN_BITS = 0x80808080  # of the four bytes of an address


class CicProfile(MeterProfile):
    """Meter IPv4 packets into the flows and columns of the build `build_name`."""

    rules: CicRules
    max_batch_rows = 1 << 15  # the temporary arrays of larger batches do not fit the CPU cache

    def __init__(self, build_name: str) -> None:
        self.build = JAVA_BUILDS[build_name]
        self.rules, self.decoder = CicRules(self.build), PacketDecoder(self.build)
        self.native_profile = NativeProfile()
        self.feature_names = compute_features(self.rules.create_empty_flows(), self.build).keys()
        names = {ID_COLUMN, *FIELD_BY_COLUMN, *KEY_FIELD_BY_COLUMN, *self.feature_names}
        self.columns = tuple(column for column in COLUMNS if column.name in names)
        self.meanings = get_build_meanings(build_name)

    def decode_frames(
        self, frames: FrameBatch, counters: Counter[str], extractor: RecordExtractor | None
    ) -> ColumnArrays:
        """Return the packets that the build reads, and count each of `frames` in `counters`."""
        if extractor:
            self.native_profile.decode_frames(frames, Counter(), extractor)
        return self.decoder.decode_packets(frames, counters)

    def build_columns(self, flows: ColumnArrays, names: Collection[str]) -> dict[str, pl.Series]:
        """Return the columns `names` of `flows`: native ones, and prefixed common fields."""
        keys = flow_keys.swap_endpoints(flows, flows["is_reversed"])
        records = _convert_to_common_flows(keys)
        numbers = {name: keys[field] for name, field in KEY_FIELD_BY_COLUMN.items()}
        if not self.feature_names.isdisjoint(names):
            numbers |= compute_features(flows, self.build)
        columns = {}
        for name in (column.name for column in self.columns if column.name in names):
            if name in numbers:
                columns[name] = pl.Series(np.ascontiguousarray(numbers[name], np.float64))
            elif name in FIELD_BY_COLUMN:
                columns[name] = build_common_column(records, FIELD_BY_COLUMN[name])
            else:
                columns[name] = self._format_flow_ids(flows)
        return columns | build_common_columns(records, names, self.common_prefix)

    def _format_flow_ids(self, flows: ColumnArrays) -> pl.Series:
        is_reversed = flows["is_id_reversed"]
        if self.build.is_legacy:  # the lesser address comes first, compared as signed bytes
            is_reversed = flows["src_low"] ^ SIGN_BITS > flows["dst_low"] ^ SIGN_BITS
        keys = flow_keys.swap_endpoints(flows, is_reversed)
        versions, numbers = np.full(count_rows(flows), 4), _get_number_strings()
        parts = [
            *(format_addresses(versions, versions, keys[name]) for name in ("src_low", "dst_low")),
            *(numbers.gather(keys[name]) for name in KEY_FIELD_BY_COLUMN.values()),
        ]
        return pl.select(pl.concat_str(map(pl.lit, parts), separator="-")).to_series()

    def count_excluded_packets(self) -> dict[str, int]:
        """Return the number of IP packets that the build skips, discards or drops."""
        return {
            OMITTED_PROTOCOL_COUNTER: self.decoder.skipped_count,
            "packets in one-packet flows, which the build drops": self.rules.dropped_flow_count,
            "packets with a repeated FIN, which the build discards": self.rules.discarded_fin_count,
        }

    def build_notes(self) -> list[str]:
        """Return notes on the traffic that the build's flows do not show."""
        notes = (
            (
                self.decoder.skipped_count,
                "Skipped {:,} packets that CICFlowMeter cannot read: IPv6, IP in MPLS or PPPoE"
                + (", and rare IP protocols." if self.build.is_corrected else "."),
            ),
            (
                self.rules.dropped_flow_count,
                "Dropped the flows of one packet ({:,}), such as unanswered probes, as this build "
                "of CICFlowMeter does. Without a model, idskit score analyzes every packet.",
            ),
            (
                self.decoder.snapped_count,
                "The snap length truncated {:,} packets. CICFlowMeter counts only captured bytes, "
                "so their lengths are too low.",
            ),
        )
        return [template.format(count) for count, template in notes if count]


def _convert_to_common_flows(flows: ColumnArrays) -> ColumnArrays:
    """Return `flows`, which have their source as `src`, with the columns of the default rules."""
    is_icmp, zeros = flows["ip_protocol"] == ICMP, np.zeros(count_rows(flows), np.uint8)
    records = {name: flows[name] for name in ("frame_number", "start", "src_low", "dst_low")} | {
        "version": zeros + 4,
        "src_high": zeros,
        "dst_high": zeros,
        "protocol": flows["ip_protocol"],
        **build_pseudo_ports(flows, is_icmp),
        "end": flows["start"] + np.abs(flows["end"] - flows["start"]),
        "tcp_flags": flows["tcp_flags"] & (FIN | SYN | RST),
    }
    for endpoint, direction in (("src", FORWARD), ("dst", BACKWARD)):
        records[f"{endpoint}_packets"] = flows["length_count"][:, direction]
        for name in ("ip_bytes", "payload_bytes"):
            records[f"{endpoint}_{name}"] = flows[name][:, direction]
    return records


@cache
def _get_number_strings() -> pl.Series:
    return pl.int_range(1 << 16, eager=True).cast(pl.String)
