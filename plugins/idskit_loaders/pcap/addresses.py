"""Vectorized formatting of IP addresses. IPv6 addresses follow RFC 5952."""

from functools import cache

import numpy as np
import polars as pl

from idskit.sdk.loaders import format_ipv6
from idskit_loaders.pcap.arrays import Array

OCTET_STRINGS = pl.Series([str(octet) for octet in range(256)])


def format_addresses(version: Array, high: Array, low: Array) -> pl.Series:
    """Return address strings from the IP `version` and the `high` and `low` 64 address bits."""
    is_ipv6 = version == 6
    # Addresses repeat, so each is formatted once.
    ipv4_addresses, codes = np.unique(low.astype(np.uint32) * ~is_ipv6, return_inverse=True)
    strings = _format_ipv4(ipv4_addresses)
    if len(ipv6_indices := np.flatnonzero(is_ipv6)):
        words = np.stack((high[ipv6_indices], low[ipv6_indices]), axis=1)
        ipv6_addresses, ipv6_codes = np.unique(words.view("V16")[:, 0], return_inverse=True)
        codes[ipv6_indices] = len(strings) + ipv6_codes
        strings.append(_format_ipv6(ipv6_addresses.view(np.uint64).reshape(-1, 2)))
    return strings.gather(codes)


def _format_ipv4(low: Array) -> pl.Series:
    octets = low.astype(">u4").view(np.uint8).reshape(-1, 4).T
    octet_strings = [pl.lit(OCTET_STRINGS.gather(np.ascontiguousarray(octet))) for octet in octets]
    return pl.select(pl.concat_str(octet_strings, separator=".")).to_series()


def _format_ipv6(words: Array) -> pl.Series:
    groups = words.astype(">u8").view(">u2").T.astype(np.int32, order="C")
    group_strings = pl.DataFrame([_get_group_strings().gather(group) for group in groups])
    group_struct = group_strings.to_struct("groups")
    return group_struct.to_frame().select(format_ipv6(pl.col("groups"))).to_series()


@cache
def _get_group_strings() -> pl.Series:
    return pl.Series([*map("{:x}".format, range(1 << 16))])
