"""The types of the headers that can precede IP, and builders for their vectorized parsers."""

from collections.abc import Callable

import numpy as np

from idskit_loaders.pcap.arrays import Array, read_at_offsets

# A header type is an EtherType, or one of the pseudo types below for headers that have none.
IPV4, IPV6, ARP, VLAN, MPLS, NSH = 0x0800, 0x86DD, 0x0806, 0x8100, 0x8847, 0x894F
ETHERNET, PPP = 0x6558, 0x880B  # as GRE and Geneve announce them
LLC = 1500  # an EtherType up to this is a length, and LLC follows
HEADER_TYPE_COUNT = 0x10100
(
    OTHER_PROTOCOL,
    UNSUPPORTED_LINK,
    BRIDGE_CONTROL,  # spanning tree, CDP and their like
    ENCRYPTED_WLAN,
    TUNNEL_FRAGMENT,  # a later fragment of a decapsulated packet
    LINUX_SLL,
    LINUX_SLL2,
    HDLC,
    LOOPBACK,
    RAW_IP,
    MPLS_PAYLOAD,
    PPP_OR_HDLC,
    PPP_WITH_DIRECTION,
    WLAN,
    RADIOTAP,
    PRISM,
    PPI,
    PKTAP,
    NFLOG,
    PFLOG,
    ENC,
    *_,
) = range(0x10000, HEADER_TYPE_COUNT)

# Takes a buffer and header offsets; returns the type and the offset of each next header.
HeaderParser = Callable[[bytes, Array], tuple[Array, Array]]


def build_lookup_table(values: dict[int, int], size: int, default: int = OTHER_PROTOCOL) -> Array:
    """Return an array of `size` elements with `values` at their keys, and `default` elsewhere."""
    table = np.full(size, default, np.int32)
    table[list(values)] = list(values.values())
    return table


HEADER_BY_IP_VERSION = build_lookup_table({4: IPV4, 6: IPV6}, 16)
# The "next protocol" field of both VXLAN-GPE and NSH.
HEADER_BY_NEXT_PROTOCOL = build_lookup_table({1: IPV4, 2: IPV6, 3: ETHERNET, 4: NSH, 5: MPLS}, 256)


def read_integers(buffer: bytes, offsets: Array, dtype: str = "u1") -> Array:
    """Return the values of `dtype` at `offsets` as int64, so that arithmetic cannot overflow."""
    return read_at_offsets(buffer, offsets, dtype).astype(np.int64)


def build_ether_type_parser(type_offset: int, header_bytes: int) -> HeaderParser:
    """Return a parser for a header of `header_bytes` with an EtherType at `type_offset`."""
    return lambda buffer, offsets: (
        read_at_offsets(buffer, offsets + type_offset, ">u2").astype(np.int32),
        offsets + header_bytes,
    )


def build_fixed_parser(next_type: int, header_bytes: int) -> HeaderParser:
    """Return a parser for a header of `header_bytes` that `next_type` always follows."""
    return lambda buffer, offsets: (np.full(len(offsets), next_type), offsets + header_bytes)
