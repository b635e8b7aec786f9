"""IP addresses as bytes and as text. An address column of a file may hold any text.

The canonical IPv6 text is that of RFC 5952, in which an IPv4-mapped address is ::ffff:192.0.2.1.
"""

import re
import socket
from functools import cache, lru_cache, partial
from ipaddress import IPv6Address

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.utils.factorize import factorize_hashes

IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"  # the first 12 bytes of ::ffff:a.b.c.d
INVALID_ADDRESS = b"\xff" * 16

_GROUP_FIELDS = [f"group_{index}" for index in range(8)]
_KEEP_GROUP = "keep"


@lru_cache(maxsize=4096)
def pack_address(text: str | None) -> bytes:
    """Return `text` as a 16-byte address (IPv4 is mapped), or INVALID_ADDRESS."""
    try:
        if text and ":" in text:
            return socket.inet_pton(socket.AF_INET6, text.partition("%")[0])
        return IPV4_MAPPED_PREFIX + socket.inet_pton(socket.AF_INET, text or "")
    except OSError, ValueError:
        return INVALID_ADDRESS


def pack_addresses(texts: pl.Series) -> NDArray[np.uint8]:
    """Return the `pack_address` bytes of each value, as an array of shape (len(texts), 16)."""
    first_indices, compute_codes = factorize_hashes(texts.hash())
    distinct_texts = texts[first_indices].cast(pl.String)
    is_ipv6 = distinct_texts.str.contains(":", literal=True).fill_null(False)
    packed = np.empty(len(distinct_texts), "V16")
    for family, prefix, mask in (
        (socket.AF_INET, IPV4_MAPPED_PREFIX, ~is_ipv6),
        (socket.AF_INET6, b"", is_ipv6),
    ):
        family_texts = distinct_texts.filter(mask).to_list()
        try:
            packed_bytes = prefix.join([b"", *map(partial(socket.inet_pton, family), family_texts)])
        except OSError, TypeError, ValueError:  # not all are plain addresses
            packed_bytes = b"".join(map(pack_address, family_texts))
        packed[mask.to_numpy()] = np.frombuffer(packed_bytes, "V16")
    return packed.take(compute_codes()).view(np.uint8).reshape(-1, 16)


def has_address_prefix(addresses: NDArray[np.uint8], prefix: bytes) -> NDArray[np.bool_]:
    """Return a mask of the packed `addresses` that start with `prefix`."""
    return np.asarray(addresses[:, : len(prefix)].view(f"S{len(prefix)}")[:, 0] == prefix)


@lru_cache(maxsize=4096)
def format_packed_address(address: bytes) -> str:
    """Return the text of a `pack_address` result. An IPv4-mapped address becomes plain IPv4."""
    if address.startswith(IPV4_MAPPED_PREFIX):
        return socket.inet_ntop(socket.AF_INET, address[len(IPV4_MAPPED_PREFIX) :])
    return str(IPv6Address(address))


def format_ipv6(groups: pl.Expr) -> pl.Expr:
    """Return the canonical text of IPv6 addresses, as a pure Polars expression.

    `groups` is a struct of eight String fields: lowercase hexadecimal, without leading zeros.
    """
    zero_mask, ipv4, text = _build_format_fields()
    named_groups = groups.struct.rename_fields(_GROUP_FIELDS)
    return named_groups.struct.with_fields(zero_mask, ipv4).struct.with_fields(text).struct["text"]


def short_address(text: pl.Expr) -> pl.Expr:
    """Return `text` with eight-group IPv6 addresses in canonical form, and others unchanged."""
    is_expanded = text.str.contains(r"^([0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}$")
    expanded = text.filter(is_expanded).unique(maintain_order=True)
    unpadded = expanded.str.to_lowercase().str.replace_all(r"\b0{1,3}([0-9a-f])", "$1")
    return text.replace(expanded, format_ipv6(unpadded.str.split_exact(":", 7)))


@cache
def _build_format_fields() -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Build the struct fields of `format_ipv6`. As fields, shared values are computed once."""
    groups = [pl.field(name) for name in _GROUP_FIELDS]
    zero_bits = [(group == "0").cast(pl.UInt32) * (0x80 >> i) for i, group in enumerate(groups)]
    is_mapped = pl.all_horizontal(*(group == "0" for group in groups[:5]), groups[5] == "ffff")
    high, low = (pl.when(is_mapped).then(group).str.to_integer(base=16) for group in groups[6:])

    zero_mask, ipv4 = pl.field("zero_mask"), pl.field("ipv4")
    tables = map(pl.Series, zip(*map(_get_group_replacements, range(256)), strict=True))
    parts = [
        pl.when(pl.lit(table.eq_missing(_KEEP_GROUP)).gather(zero_mask))
        .then(group)
        .otherwise(pl.lit(table).gather(zero_mask))
        for group, table in zip(groups, tables, strict=True)
    ]
    text = pl.coalesce(
        pl.format("::ffff:{}.{}.{}.{}", *(ipv4 // 256**power % 256 for power in (3, 2, 1, 0))),
        pl.concat_str(parts, separator=":", ignore_nulls=True),
    )
    return (
        pl.sum_horizontal(zero_bits).alias("zero_mask"),
        (high * 0x10000 + low).alias("ipv4"),
        text.alias("text"),
    )


def _get_group_replacements(zero_mask: int) -> list[str | None]:
    """Return what replaces each group, so that joining with colons yields "::". None omits it.

    `zero_mask` has a bit set for each zero group, with the first group as the highest bit.
    """
    replacements: list[str | None] = [_KEEP_GROUP] * 8
    if run := max(
        re.finditer("1{2,}", f"{zero_mask:08b}"), key=lambda match: match[0], default=None
    ):
        start, end = run.span()
        replacements[start:end] = [":" * ((start == 0) + (end == 8)), *[None] * (end - start - 1)]
    return replacements
