"""The tunnels that the decoder opens: how each is recognized, and a parser for its header.

A parser returns OTHER_PROTOCOL for a header that is invalid or that carries no user traffic.
"""

from dataclasses import dataclass

import numpy as np

from idskit_loaders.pcap import header_types as types
from idskit_loaders.pcap.arrays import Array
from idskit_loaders.pcap.header_types import (
    OTHER_PROTOCOL,
    HeaderParser,
    build_fixed_parser,
    build_lookup_table,
    read_integers,
)

GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACKNOWLEDGMENT = 0x8000, 0x2000, 0x1000, 0x0080
ERSPAN_II, ERSPAN_III, WCCP = 0x88BE, 0x22EB, 0x883E  # GRE protocol types
MAX_GTP_EXTENSIONS = 8
MAX_TZSP_TAGS = 12  # each has up to 257 bytes, so that reads stay within the buffer's padding
TZSP_PADDING_TAG, TZSP_END_TAG = 0, 1

_HEADER_BY_TZSP_ENCAPSULATION = build_lookup_table(
    {1: types.ETHERNET, 18: types.WLAN, 119: types.PRISM, 127: types.PRISM}, 1 << 16
)


@dataclass(frozen=True)
class Tunnel:
    """An encapsulation, directly in IP or in UDP."""

    name: str
    parse_header: HeaderParser
    ip_protocols: tuple[int, ...] = ()
    udp_ports: tuple[int, ...] = ()
    extra_udp_ports: tuple[int, ...] = ()  # in use, but Wireshark needs "Decode As" for them


def _parse_gre(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    """Parse GRE version 0 or 1, and an ERSPAN or WCCP header that follows."""
    flags, protocol = np.divmod(read_integers(buffer, offsets, ">u4"), 1 << 16)
    option_flags = flags & (GRE_CHECKSUM | GRE_KEY | GRE_SEQUENCE | GRE_ACKNOWLEDGMENT)
    offsets = offsets + 4 + 4 * np.bitwise_count(option_flags)
    erspan_flags = read_integers(buffer, offsets + 10, ">u2")
    is_erspan_ii, is_erspan_iii, is_wccp = (
        protocol == protocol_type for protocol_type in (ERSPAN_II, ERSPAN_III, WCCP)
    )
    next_types = np.select(
        [
            flags ^ option_flags > 1,  # source routing, or an unknown version
            is_wccp | (is_erspan_iii & (erspan_flags >> 10 & 0x1F == 2)),
            is_erspan_ii | is_erspan_iii,
        ],
        [OTHER_PROTOCOL, types.RAW_IP, types.ETHERNET],
        protocol,
    )
    header_bytes = (
        8 * (is_erspan_ii & (flags & GRE_SEQUENCE > 0))  # type I has neither sequence nor header
        + is_erspan_iii * (12 + 8 * (erspan_flags & 1))
        + 4 * (is_wccp & (read_integers(buffer, offsets) >> 4 != 4))  # the header of version 2
    )
    return next_types, offsets + header_bytes


def _parse_vxlan(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    word = read_integers(buffer, offsets, ">u4")
    has_next_protocol, has_network_id = word >> 26 & 1 > 0, word >> 27 & 1 > 0
    next_types = np.select(
        [has_next_protocol, has_network_id],
        [types.HEADER_BY_NEXT_PROTOCOL[word & 0xFF], types.ETHERNET],
        OTHER_PROTOCOL,
    )
    return next_types, offsets + 8


def _parse_geneve(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    flags, protocol = np.divmod(read_integers(buffer, offsets, ">u4"), 1 << 16)
    is_valid = flags & 0xC0BF == 0  # version 0, not a control packet, and no reserved bits
    return np.where(is_valid, protocol, OTHER_PROTOCOL), offsets + 8 + 4 * (flags >> 8 & 0x3F)


def _parse_gtp(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    flags, message_type = np.divmod(read_integers(buffer, offsets, ">u2"), 256)
    is_user_data = (flags >> 4 == 3) & (message_type == 255)
    offsets = offsets + 8 + 4 * (flags & 7 > 0)
    has_extension = is_user_data & (flags & 4 > 0)
    for _ in range(MAX_GTP_EXTENSIONS):
        has_extension &= read_integers(buffer, offsets - 1) > 0  # the type of the next extension
        if not has_extension.any():
            break
        length = 4 * read_integers(buffer, offsets) * has_extension
        offsets = np.minimum(offsets + length, len(buffer) - 1)
    return np.where(is_user_data, types.RAW_IP, OTHER_PROTOCOL), offsets


def _parse_tzsp(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    prefix, encapsulation = np.divmod(read_integers(buffer, offsets, ">u4"), 1 << 16)
    offsets, has_tag = offsets + 4, np.ones(len(offsets), bool)
    for _ in range(MAX_TZSP_TAGS):
        tag, length = np.divmod(read_integers(buffer, offsets, ">u2"), 256)
        offsets += has_tag * np.where(np.isin(tag, (TZSP_PADDING_TAG, TZSP_END_TAG)), 1, 2 + length)
        has_tag &= tag != TZSP_END_TAG
        if not has_tag.any():
            break
    is_packet = (prefix & ~1 == 0x0100) & ~has_tag  # version 1; received or to be transmitted
    return np.where(
        is_packet, _HEADER_BY_TZSP_ENCAPSULATION[encapsulation], OTHER_PROTOCOL
    ), offsets


def _parse_l2tp(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    flags = read_integers(buffer, offsets, ">u2")
    has_length, has_sequence, has_offset = (flags >> bit & 1 for bit in (14, 11, 9))
    offsets = offsets + 6 + 2 * has_length + 4 * has_sequence
    offsets += has_offset * (2 + read_integers(buffer, offsets, ">u2"))
    return np.where(flags & 0x800F == 2, types.PPP, OTHER_PROTOCOL), offsets  # data of version 2


def _parse_capwap(buffer: bytes, offsets: Array) -> tuple[Array, Array]:
    word = read_integers(buffer, offsets, ">u4")
    is_frame = word & 0xFF000088 == 0  # not DTLS, a fragment or a keep-alive
    frame_types = np.where(word & 0x100, types.WLAN, types.ETHERNET)
    return np.where(is_frame, frame_types, OTHER_PROTOCOL), offsets + 4 * (word >> 19 & 0x1F)


TUNNELS = (
    # The extra ports are those of Linux, OpenShift, Azure's gateway load balancer and Cisco ACI.
    Tunnel("VXLAN", _parse_vxlan, (), (4789, 4790), (8472, 9789, 10800, 10801, 48879)),
    Tunnel("Geneve", _parse_geneve, udp_ports=(6081,)),
    Tunnel("GRE or ERSPAN", _parse_gre, (47,), (4754,)),
    Tunnel("IP in IP", build_fixed_parser(types.RAW_IP, 0), (4, 41)),
    Tunnel("EtherIP", build_fixed_parser(types.ETHERNET, 2), (97,)),
    Tunnel("MPLS in IP", build_fixed_parser(types.MPLS, 0), (137,), (6635,)),
    Tunnel("GTP-U", _parse_gtp, udp_ports=(2152,)),
    Tunnel("TZSP", _parse_tzsp, udp_ports=(37008,)),
    Tunnel("L2TP", _parse_l2tp, udp_ports=(1701,)),
    Tunnel("CAPWAP", _parse_capwap, udp_ports=(5247,)),
)
