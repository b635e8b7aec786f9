"""Loader for Azure's NSG flow logs, versions 1 and 2, and its virtual network flow logs."""

import re
from collections.abc import Collection, Iterator

import polars as pl

from idskit.sdk import InputError
from idskit.sdk.loaders import (
    ROW,
    Batch,
    Category,
    Code,
    Conversion,
    Identity,
    Loader,
    Number,
    ReadOptions,
    Seconds,
    Serial,
    Source,
    Table,
    Time,
    Way,
    common,
    conversions,
    direction,
)
from idskit_loaders.azure.connections import merge_tuples
from idskit_loaders.azure.tuples import (
    COUNT_NAMES,
    DIALECTS_BY_FIELD_COUNT,
    SKIP_CAUSE,
    VERSION_1_FIELD_COUNT,
    read_tuples,
)
from idskit_loaders.link_overhead import ETHERNET_HEADER_BYTES, estimate_header_bytes

CLAIM_SCORE = 100
TUPLE_COUNTER_NAME = "flow tuples"
IDENTITY_COLUMNS = (
    Time("start"),
    Identity("src_ip"),
    Serial("src_port"),
    Identity("dest_ip"),
    Number("dest_port"),
    Code("protocol"),
    Category("direction"),  # I or O, relative to the network interface
    Category("decision"),  # A for allowed, or D for denied
    Identity("first_state"),  # B if the file has the connection's start
)
MEASUREMENT_COLUMNS = (Seconds("duration"), *map(Number, COUNT_NAMES))  # absent from version 1
DENIED_ASSUMPTION = "Azure has no counts for a denied flow, which is read as one empty packet."
DURATION_ASSUMPTION = (
    "The tuples of one connection are merged. Its duration is the time between them, which may "
    "include Azure's idle timeout."
)
FRAME_ASSUMPTION = (
    "Azure's byte counts include packet headers. Ethernet is assumed, and 14 bytes per packet are "
    "subtracted."
)

_FIRST_TUPLE = re.compile(rb'(?i)"flowTuples\\?"\s*:\s*\[\s*\\?"([^"\\]*)')
_TUPLES_KEY = re.compile(rb'(?i)"flowTuples\\?"\s*:\s*\[')
_protocol = pl.col("protocol")
_is_denied = pl.col("decision") == "D"
_denied_counts = {
    "src_packets": pl.lit(1.0),
    "dst_packets": pl.lit(0.0),
    "src_ip_bytes": estimate_header_bytes(_protocol, pl.col("src_ip")),
    "dst_ip_bytes": pl.lit(0.0),
}


def _map_counts(endpoint: str, suffix: str) -> dict[str, Way]:
    """Return the count fields of `endpoint`, from the columns that end with `suffix`."""
    packets = pl.col(f"packets_{suffix}")
    ip_bytes = (pl.col(f"bytes_{suffix}") - ETHERNET_HEADER_BYTES * packets).clip(lower_bound=0)
    return {
        name: Conversion(
            pl.when(_is_denied).then(_denied_counts[name]).otherwise(value), assumption
        )
        for name, value, assumption in (
            (f"{endpoint}_packets", packets, DENIED_ASSUMPTION),
            (f"{endpoint}_ip_bytes", ip_bytes, FRAME_ASSUMPTION),
        )
    }


# A late reply is denied too, so the ports decide the direction of a denied flow from a server.
_may_be_reply = _is_denied & (direction.rank_port(pl.col("src_port")) == 0)
COMMON_FIELD_MAPPINGS: dict[str, Way] = {
    "start": "start",
    "src": common.short_address(pl.col("src_ip")),
    "sport": common.port(pl.col("src_port"), _protocol),
    "dst": common.short_address(pl.col("dest_ip")),
    "dport": common.port(pl.col("dest_port"), _protocol),
    "protocol": _protocol,
    "duration": Conversion(pl.col("duration"), DURATION_ASSUMPTION),
    **_map_counts("src", "sent"),
    **_map_counts("dst", "received"),
    "has_syn": pl.when(~_may_be_reply).then(pl.col("first_state") == "B"),
    "is_initiator": pl.when(~_is_denied).then(True),
    "is_src_internal": pl.col("direction") == "O",
    "is_dst_internal": pl.col("direction") == "I",
}
VERSION_1_FIELD_MAPPINGS: dict[str, Way] = {
    f"estimated_{name}": Conversion(pl.when(_is_denied).then(count), DENIED_ASSUMPTION)
    for name, count in _denied_counts.items()
}


class AzureLoader(Loader):
    """Read the `flowTuples` of Azure flow logs, however the JSON around them is laid out."""

    title = "an Azure flow log"

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return CLAIM_SCORE if `source.head` has a `flowTuples` array, and otherwise 0."""
        has_key = b"lowTuples" in source.head or b"lowtuples" in source.head  # the fast test
        return CLAIM_SCORE if has_key and _TUPLES_KEY.search(source.head) else 0

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return a `Table` with one record for each connection."""
        if not self.claim(source, options):
            raise InputError(
                f"{source.name} is not {self.title}: it has no flowTuples key. Omit --format."
            )
        if options.label and not options.is_label_optional:
            raise InputError(f"{source.name} is {self.title}, which has no labels. Omit --label.")
        field_counts = {fields.count(b",") + 1 for fields in _FIRST_TUPLE.findall(source.head)}
        field_count = max(field_counts & DIALECTS_BY_FIELD_COUNT.keys(), default=0)
        is_version_1 = field_count == VERSION_1_FIELD_COUNT
        columns = IDENTITY_COLUMNS + (() if is_version_1 else MEASUREMENT_COLUMNS)
        mappings = COMMON_FIELD_MAPPINGS | (VERSION_1_FIELD_MAPPINGS if is_version_1 else {})
        tallies = {TUPLE_COUNTER_NAME: 0}

        def count_tuples() -> Iterator[pl.DataFrame]:
            for tuples in read_tuples(source):
                tallies[TUPLE_COUNTER_NAME] += len(tuples)
                yield tuples

        def read_batches(column_names: Collection[str]) -> Iterator[Batch]:
            row_count = 0
            for flows in merge_tuples(count_tuples()):
                row_numbers = pl.int_range(1, pl.len() + 1, dtype=pl.Int64) + row_count
                row_count += len(flows)
                frame = flows.select(row_numbers.alias(ROW), *column_names)
                yield Batch(frame).skipping(flows[SKIP_CAUSE])

        return Table(
            columns,
            read_batches,
            dialect=DIALECTS_BY_FIELD_COUNT.get(field_count, "JSON"),
            common=conversions(mappings, [column.name for column in columns]),
            tallies=tallies,
        )
