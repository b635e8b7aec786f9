"""A vectorized parser for each header that can come between the start of a frame and IP."""

import numpy as np

from idskit_loaders.pcap import header_types as types
from idskit_loaders.pcap.arrays import Array, read_at_offsets
from idskit_loaders.pcap.container import PADDING
from idskit_loaders.pcap.header_types import (
    OTHER_PROTOCOL,
    HeaderParser,
    build_ether_type_parser,
    build_fixed_parser,
    build_lookup_table,
    read_integers,
)

PPPOE = 0x8864
VLAN_TYPES = (types.VLAN, 0x88A8, 0x9100, 0x9200)
NFLOG_PAYLOAD_ATTRIBUTE = 9
MAX_NFLOG_ATTRIBUTES = 32
SNAP_PREFIXES = (0xAAAA03000000, 0xAAAA030000F8)  # RFC 1042 and 802.1H
SPANNING_TREE_PREFIX, CISCO_SNAP_PREFIX = 0x424203, 0xAAAA0300000C

# Raw IP has three historical link types (12, 14, 101), and one per IP version (228, 229).
FIRST_HEADER_BY_LINK_TYPE = {
    0: types.LOOPBACK, 1: types.ETHERNET, 9: types.PPP_OR_HDLC, 50: types.PPP_OR_HDLC, 51: PPPOE,
    104: types.HDLC, 105: types.WLAN, 108: types.LOOPBACK, 109: types.ENC, 113: types.LINUX_SLL,
    117: types.PFLOG, 119: types.PRISM, 127: types.RADIOTAP, 163: types.PRISM, 192: types.PPI,
    204: types.PPP_WITH_DIRECTION, 219: types.MPLS, 239: types.NFLOG, 258: types.PKTAP,
    276: types.LINUX_SLL2, **dict.fromkeys((12, 14, 101, 228, 229), types.RAW_IP),
}  # fmt: skip
HEADER_BY_LINK_TYPE = build_lookup_table(FIRST_HEADER_BY_LINK_TYPE, 1 << 16, types.UNSUPPORTED_LINK)
_HEADER_BY_PPP_PROTOCOL = build_lookup_table(
    {0x21: types.IPV4, 0x57: types.IPV6, 0x281: types.MPLS}, 1 << 16
)
_HEADER_BY_ADDRESS_FAMILY = build_lookup_table(
    {2: types.IPV4} | dict.fromkeys((10, 23, 24, 28, 30), types.IPV6), 256
)


def _parse_raw_ip(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    return types.HEADER_BY_IP_VERSION[read_at_offsets(buffer, offsets, "u1") >> 4], offsets


def _parse_loopback(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    # The 32-bit address family can be in either byte order.
    family = read_at_offsets(buffer, offsets, "u1") | read_at_offsets(buffer, offsets + 3, "u1")
    return _HEADER_BY_ADDRESS_FAMILY[family], offsets + 4


def _parse_mpls_label(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    is_bottom_of_stack = read_at_offsets(buffer, offsets + 2, "u1") & 1
    return np.where(is_bottom_of_stack, types.MPLS_PAYLOAD, types.MPLS), offsets + 4


def _parse_mpls_payload(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    """Tell IP from an Ethernet pseudowire, with or without a control word.

    MPLS does not name its payload, and a MAC address can start as any of the others does.
    """
    first_byte = read_at_offsets(buffer, offsets, "u1")
    is_ethernet = _is_ether_type(buffer, offsets + 12)
    has_control_word = (first_byte >> 4 == 0) & (
        ~is_ethernet | _is_ether_type(buffer, offsets + 16)
    )
    # In IP, these bytes are part of the source address. No unicast MAC address starts with 0x45.
    is_ipv6 = (first_byte >> 4 == 6) & np.isin(read_integers(buffer, offsets + 6), (6, 17, 58))
    is_ethernet &= (first_byte != 0x45) & ~is_ipv6
    next_types = np.where(
        is_ethernet | has_control_word, types.ETHERNET, types.HEADER_BY_IP_VERSION[first_byte >> 4]
    )
    return next_types, offsets + 4 * has_control_word


def _is_ether_type(buffer: bytes, offsets: Array) -> Array:
    """Return a mask of the `offsets` that have a common EtherType, followed by its header."""
    ether_type, next_word, tagged_type = (
        read_at_offsets(buffer, offsets + shift, ">u2") for shift in (0, 2, 4)
    )
    is_match: Array = (
        ((ether_type == types.IPV4) & (next_word >> 12 == 4))
        | ((ether_type == types.IPV6) & (next_word >> 12 == 6))
        | ((ether_type == types.ARP) & (next_word == 1))
        | (
            np.isin(ether_type, VLAN_TYPES)
            & np.isin(tagged_type, (types.IPV4, types.IPV6, types.ARP, *VLAN_TYPES))
        )
    )
    return is_match


def _parse_ppp(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    offsets = offsets + 2 * (read_at_offsets(buffer, offsets, ">u2") == 0xFF03)  # address, control
    protocol = read_integers(buffer, offsets, ">u2")
    is_compressed = protocol >> 8 & 1  # only the last byte of a protocol number is odd
    return _HEADER_BY_PPP_PROTOCOL[protocol >> 8 * is_compressed], offsets + 2 - is_compressed


def _parse_ppp_or_hdlc(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    is_cisco = read_at_offsets(buffer, offsets, "u1") & 0x7F == 0x0F
    return np.where(is_cisco, types.HDLC, types.PPP), offsets


def _parse_llc(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    prefix, ether_type = np.divmod(read_at_offsets(buffer, offsets, ">u8"), 1 << 16)
    is_snap = (prefix == SNAP_PREFIXES[0]) | (prefix == SNAP_PREFIXES[1])
    is_control = (prefix >> 24 == SPANNING_TREE_PREFIX) | (prefix == CISCO_SNAP_PREFIX)
    next_types = np.select(
        [is_snap, is_control], [ether_type.astype(np.int32), types.BRIDGE_CONTROL], OTHER_PROTOCOL
    )
    return next_types, offsets + 8 * is_snap


def _parse_nsh(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    word = read_integers(buffer, offsets, ">u4")
    return types.HEADER_BY_NEXT_PROTOCOL[word & 0xFF], offsets + 4 * (word >> 16 & 0x3F)


def _parse_trill(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    option_bytes = 4 * (read_integers(buffer, offsets, ">u2") >> 6 & 0x1F)
    return np.full(len(offsets), types.ETHERNET), offsets + 6 + option_bytes


def _parse_wlan(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    """Parse an 802.11 header. Only data frames with a body have a next header."""
    kind, flags = np.divmod(read_integers(buffer, offsets, ">u2"), 256)
    has_data = kind & 0x4F == 0x08  # version 0, type data, and not a null function
    has_qos = kind >> 7
    qos_offsets = offsets + 24 + 6 * (flags & 3 == 3)  # a frame between stations has 4 addresses
    is_aggregate = has_qos & read_integers(buffer, qos_offsets) >> 7
    has_ht_control = has_qos & flags >> 7
    body_offsets = qos_offsets + 2 * has_qos + 4 * has_ht_control + 14 * is_aggregate
    # Drivers pad the header by 2 bytes, or leave the 8-byte IV in a frame that they decrypted.
    has_llc = np.zeros(len(offsets), bool)
    for gap_bytes in (0, 2, 8):
        prefix = read_at_offsets(buffer, body_offsets + gap_bytes, ">u8") >> 16
        is_match = ~has_llc & (prefix == SNAP_PREFIXES[0])
        body_offsets += gap_bytes * is_match
        has_llc |= is_match
    is_encrypted = has_data & ~has_llc & (flags & 0x40 > 0)
    next_types = np.select(
        [is_encrypted, has_data], [types.ENCRYPTED_WLAN, types.LLC], OTHER_PROTOCOL
    )
    return next_types, np.where(next_types == types.LLC, body_offsets, offsets)


def _parse_radiotap(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    return np.full(len(offsets), types.WLAN), offsets + read_integers(buffer, offsets + 2, "<u2")


def _parse_prism(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    """Parse a Prism or an AVS header. Both have their length at byte 4, in either byte order."""
    length = np.minimum(*(read_integers(buffer, offsets + 4, dtype) for dtype in ("<u4", ">u4")))
    return np.full(len(offsets), types.WLAN), offsets + length


def _build_link_type_parser(length_offset: int, type_offset: int) -> HeaderParser:
    """Return a parser for a little-endian header with its length and the next link type."""
    return lambda buffer, offsets: (
        HEADER_BY_LINK_TYPE[read_integers(buffer, offsets + type_offset, "<u2")],
        offsets + read_integers(buffer, offsets + length_offset, "<u2"),
    )


def _parse_pflog(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    return np.full(len(offsets), types.RAW_IP), offsets + (read_integers(buffer, offsets) + 3 & ~3)


def _parse_nflog(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    """Find the payload among the attributes, which are in the capturing host's byte order."""
    next_types, offsets = np.full(len(offsets), OTHER_PROTOCOL), offsets + 4
    is_big_endian = read_at_offsets(buffer, offsets + 2, "u1") == 0  # the first type is below 256
    rows = np.arange(len(offsets))
    for _ in range(MAX_NFLOG_ATTRIBUTES):
        length, attribute_type = (
            np.where(
                is_big_endian[rows],
                *(read_integers(buffer, offsets[rows] + shift, dtype) for dtype in (">u2", "<u2")),
            )
            for shift in (0, 2)
        )
        is_payload = attribute_type == NFLOG_PAYLOAD_ATTRIBUTE
        next_types[rows[is_payload]] = types.RAW_IP
        offsets[rows] += np.where(is_payload, 4, length + 3 & ~3)
        rows = rows[~is_payload & (length >= 4) & (offsets[rows] < len(buffer) - len(PADDING))]
        if not len(rows):
            break
    return next_types, offsets


HEADER_PARSERS: dict[int, HeaderParser] = {
    types.ETHERNET: build_ether_type_parser(12, 14),
    types.LINUX_SLL: build_ether_type_parser(14, 16),
    types.LINUX_SLL2: build_ether_type_parser(0, 20),
    types.HDLC: build_ether_type_parser(2, 4),
    types.LOOPBACK: _parse_loopback,
    types.RAW_IP: _parse_raw_ip,
    types.PPP: _parse_ppp,
    types.PPP_OR_HDLC: _parse_ppp_or_hdlc,
    types.PPP_WITH_DIRECTION: build_fixed_parser(types.PPP, 1),
    types.WLAN: _parse_wlan,
    types.RADIOTAP: _parse_radiotap,
    types.PRISM: _parse_prism,
    types.PPI: _build_link_type_parser(2, 4),
    types.PKTAP: _build_link_type_parser(0, 8),
    types.NFLOG: _parse_nflog,
    types.PFLOG: _parse_pflog,
    types.ENC: build_fixed_parser(types.RAW_IP, 12),
    types.LLC: _parse_llc,
    **dict.fromkeys(VLAN_TYPES, build_ether_type_parser(2, 4)),
    **dict.fromkeys((0x8926, 0x892F), build_ether_type_parser(4, 6)),  # VN-Tag, HSR
    **dict.fromkeys((0x893F, 0x8909), build_ether_type_parser(6, 8)),  # E-Tag, Cisco metadata
    0x88E7: build_fixed_parser(types.ETHERNET, 4),  # PBB
    0x22F3: _parse_trill,
    types.NSH: _parse_nsh,
    **dict.fromkeys((types.MPLS, 0x8848), _parse_mpls_label),
    types.MPLS_PAYLOAD: _parse_mpls_payload,
    PPPOE: build_fixed_parser(types.PPP, 6),
}
