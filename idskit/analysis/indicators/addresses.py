"""IP addresses and networks as 128-bit integers, with IPv4 mapped into IPv6."""

import re
from ipaddress import ip_address, ip_network, summarize_address_range

import polars as pl

from idskit.utils.ip_addresses import INVALID_ADDRESS, IPV4_MAPPED_PREFIX, pack_address

ADDRESS_BITS, IPV4_BITS = 128, 32
IPV4_PATTERN = r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}"
# What `convert_to_networks` accepts: a range, a netmask, or wildcards in the last octets.
NETWORK_NOTATION = (
    rf"^({IPV4_PATTERN}[-/]{IPV4_PATTERN}|[0-9a-fA-F:]*:[0-9a-fA-F]*-[0-9a-fA-F:]+|"
    r"([0-9]{1,3}\.){1,3}[*xX](\.[*xX]){0,2})$"
)

_IPV4_OFFSET = int.from_bytes(IPV4_MAPPED_PREFIX + bytes(4))
_MASKS = pl.Series(
    [(1 << ADDRESS_BITS) - (1 << ADDRESS_BITS - length) for length in range(ADDRESS_BITS + 1)],
    dtype=pl.UInt128,
)


def parse_addresses(texts: pl.Series) -> pl.Series:
    """Return each address as UInt128, or null. An IPv4 octet is decimal, even if zero-padded."""
    addresses = pl.repeat(None, len(texts), dtype=pl.UInt128, eager=True)
    if len(indices := texts.str.contains(f"^{IPV4_PATTERN}$").arg_true()):
        octets = texts.gather(indices).str.split_exact(".", 3).struct.unnest()
        octets = octets.cast(pl.UInt8, strict=False).cast(pl.UInt64)
        first, second, third, fourth = octets
        values = ((first * 256 + second) * 256 + third) * 256 + fourth + _IPV4_OFFSET
        addresses = addresses.scatter(indices, values.cast(pl.UInt128))
    if len(indices := texts.str.contains(":", literal=True).arg_true()):
        packed = map(pack_address.__wrapped__, texts.gather(indices).to_list())
        integers = [None if value == INVALID_ADDRESS else int.from_bytes(value) for value in packed]
        addresses = addresses.scatter(indices, pl.Series(integers, dtype=pl.UInt128))
    return addresses


def mask_addresses(addresses: pl.Expr, prefix_lengths: pl.Expr) -> pl.Expr:
    """Return the first address of each address's network."""
    return addresses & pl.lit(_MASKS).gather(prefix_lengths)


def convert_to_networks(text: str) -> list[str]:
    """Return the CIDR networks of `text` in `NETWORK_NOTATION`, or `text` if it is invalid."""
    text = re.sub(r"\b0+(?=\d)", "", text)
    try:
        if "/" in text:
            return [str(ip_network(text, strict=False))]
        if "-" in text:
            return list(map(str, summarize_address_range(*map(ip_address, text.split("-", 1)))))
    except TypeError, ValueError:
        return [text]
    octets = [octet for octet in text.split(".") if octet.isdigit()]
    return [f"{'.'.join([*octets, '0', '0', '0'][:4])}/{8 * len(octets)}"]
