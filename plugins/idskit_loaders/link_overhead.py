"""IP byte counts for exporters that count frames, without the link type, or payloads."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import Conversion, Glimpse, Table, common, conversions

ETHERNET_HEADER_BYTES = 14
SMALL_SAMPLE_ROW_COUNT = 20
MIN_IP_BYTES_BY_PROTOCOL = {common.PROTOCOLS["tcp"]: 40, common.PROTOCOLS["udp"]: 28}
ASSUMPTION_BY_HEADER_BYTES = {
    ETHERNET_HEADER_BYTES: (
        "Byte counts include link-layer headers. Ethernet is assumed, and 14 bytes per packet are "
        "subtracted; any captured VLAN tags and padding are still counted."
    ),
    0: "Some packets are too small for an Ethernet header, so counts are assumed to be IP bytes.",
}


def estimate_header_bytes(protocol: pl.Expr, address: pl.Expr) -> pl.Expr:
    """Return the usual bytes of one packet's IP and transport headers. TCP has timestamps."""
    ipv4_bytes = pl.when(protocol == common.PROTOCOLS["tcp"]).then(52.0).otherwise(28.0)
    return ipv4_bytes + 20 * address.str.contains(":", literal=True)


def infer_link_header_bytes(table: Table, glimpse: Glimpse, src_bytes: pl.Expr) -> int | None:
    """Return the link header bytes per packet that `src_bytes` includes, inferred from `glimpse`.

    The result is ETHERNET_HEADER_BYTES by default, 0 if packets are too small for an Ethernet
    header, and None if they are too small even for the IP and transport headers.
    """
    if not table.common.keys() >= {"protocol", "src_packets"}:
        return ETHERNET_HEADER_BYTES
    protocol = table.common["protocol"].value
    min_ip_bytes = protocol.replace_strict(MIN_IP_BYTES_BY_PROTOCOL, default=None)
    excess_per_packet = src_bytes / table.common["src_packets"].value - min_ip_bytes
    excess_bytes = (
        glimpse.rows(excess_per_packet.meta.root_names())
        .select(excess_per_packet.filter(src_bytes > 0))
        .to_series()
        .drop_nans()
        .drop_nulls()
    )

    def has_enough_matches(matches: pl.Series) -> bool:
        # Ignore a single match as a malformed row, unless the sample is small.
        return matches.sum() > min(1, len(excess_bytes) // SMALL_SAMPLE_ROW_COUNT)

    if has_enough_matches(excess_bytes < 0):
        return None
    if has_enough_matches(excess_bytes.is_between(0, ETHERNET_HEADER_BYTES, "left")):
        return 0
    return ETHERNET_HEADER_BYTES


def add_ip_byte_fields(table: Table, glimpse: Glimpse, frame_bytes: Mapping[str, pl.Expr]) -> Table:
    """Return `table` with common IP byte fields derived from `frame_bytes`, where possible.

    `frame_bytes` maps "src" and "dst" to the frame bytes that the endpoint sent.
    """
    endpoints = conversions(frame_bytes, [column.name for column in table.columns])
    if "src" not in endpoints:
        return table
    header_bytes = infer_link_header_bytes(table, glimpse, frame_bytes["src"])
    if header_bytes is None:
        return table
    ip_bytes = {
        f"{endpoint}_ip_bytes": Conversion(
            frame_bytes[endpoint] - header_bytes * table.common[f"{endpoint}_packets"].value,
            ASSUMPTION_BY_HEADER_BYTES[header_bytes],
        )
        for endpoint in endpoints
        if f"{endpoint}_packets" in table.common
    }
    return replace(table, common={**table.common, **ip_bytes})
