"""Evaluation of the subset of Wireshark's display filters that incidents use, on whole blocks.

As in Wireshark, a test is true for a frame if it is true for any of the frame's IP packets: the
outer one, those in its tunnels, and the one that an ICMP error embeds.
"""

import operator
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce
from ipaddress import ip_address

import numpy as np

from idskit.sdk import SettingError
from idskit_loaders.pcap import decode
from idskit_loaders.pcap.arrays import Array, ColumnArrays, read_at_offsets

TOKEN_PATTERN = re.compile(r"[(){},]|[^\s(){},]+")
OPERATORS = {
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}
IP_VERSIONS = {"ip": 4, "ipv6": 6}
TRANSPORT_PROTOCOLS = {
    "tcp": decode.TCP, "udp": decode.UDP, "sctp": decode.SCTP, "icmp": decode.ICMP,
    "icmpv6": decode.ICMP6,
}  # fmt: skip
SIDES_BY_ADDRESS_FIELD = {"src": ("src",), "dst": ("dst",), "addr": ("src", "dst")}
PORT_COLUMNS = {"srcport": "sport", "dstport": "dport"}
# The offset, dtype and bit mask of the fields that the decoder has no column for.
HEADER_FIELDS = {
    "ip.proto": (9, "u1", 0xFF),
    "ip.flags.mf": (6, ">u2", 0x2000),
    "ip.frag_offset": (6, ">u2", 0x1FFF),
    "ipv6.nxt": (6, "u1", 0xFF),
}
NANOSECONDS_PER_SECOND = 10**9


@dataclass(frozen=True)
class PacketLayers:
    """The IP packets in a block of frames."""

    buffer: bytes
    timestamps: Array  # nanoseconds since 1970, by frame
    frame_indices: Array  # by packet
    packets: ColumnArrays  # as from `decode.decode_headers`

    def match_frames(self, is_match: Array) -> Array:
        """Return a mask of the frames with a packet for which `is_match` is true."""
        has_match = np.zeros(len(self.timestamps), bool)
        has_match[self.frame_indices[is_match]] = True
        return has_match


type FramePredicate = Callable[[PacketLayers], Array]
type ValueTest = Callable[[Array], Array]


def compile_filter(text: str) -> FramePredicate:
    """Return a function that gives a mask of the frames that the display filter `text` selects."""
    tokens = deque(TOKEN_PATTERN.findall(text))
    try:
        predicate = _parse_operands(tokens, "or")
        if tokens:
            raise ValueError(tokens[0])
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise SettingError(f"Cannot evaluate the display filter {text}: {error}.") from error
    return predicate


def _parse_operands(tokens: deque[str], keyword: str) -> FramePredicate:
    """Parse operands that `keyword` joins, which is "or" or "and"."""
    parse_operand = partial(_parse_operands, keyword="and") if keyword == "or" else _parse_factor
    operands = [parse_operand(tokens)]
    while tokens and tokens[0] == keyword:
        tokens.popleft()
        operands.append(parse_operand(tokens))
    combine = operator.or_ if keyword == "or" else operator.and_
    return lambda layers: reduce(combine, (operand(layers) for operand in operands))


def _parse_factor(tokens: deque[str]) -> FramePredicate:
    token = tokens.popleft()
    if token == "not":
        operand = _parse_factor(tokens)
        return lambda layers: ~operand(layers)
    if token == "(":
        predicate = _parse_operands(tokens, "or")
        tokens.popleft()
        return predicate
    if token in TRANSPORT_PROTOCOLS:
        return lambda layers: layers.match_frames(_has_transport_header(layers.packets, token))
    relation, values = tokens.popleft(), [tokens.popleft()]
    if relation == "in":
        relation, values = "==", [value for value in iter(tokens.popleft, "}") if value != ","]
    protocol, _, field = token.partition(".")
    if relation not in OPERATORS or (field in PORT_COLUMNS and protocol not in TRANSPORT_PROTOCOLS):
        raise ValueError(f"{token} {relation}")
    if token == "frame.time_epoch":
        compare, bound = OPERATORS[relation], int(Decimal(values[0]) * NANOSECONDS_PER_SECOND)
        return lambda layers: compare(layers.timestamps, bound)
    if field in SIDES_BY_ADDRESS_FIELD:
        addresses = [divmod(int(ip_address(value)), 1 << 64) for value in values]
        sides = SIDES_BY_ADDRESS_FIELD[field]
        return partial(_match_addresses, IP_VERSIONS[protocol], sides, addresses)
    test = _build_value_test(relation, values)
    if token == "ipv6.fraghdr.nxt":
        return partial(_match_ipv6_fragments, test)
    if field in PORT_COLUMNS:
        return partial(_match_ports, protocol, PORT_COLUMNS[field], test)
    return partial(_match_header_field, IP_VERSIONS[protocol], HEADER_FIELDS[token], test)


def _build_value_test(relation: str, values: list[str]) -> ValueTest:
    """Return a test of 16-bit values against `values`, which are numbers or ranges as in 1..9."""
    numbers, is_match = np.arange(1 << 16), np.zeros(1 << 16, bool)
    for value in values:
        first, is_range, last = value.partition("..")
        if is_range:
            is_match[int(first) : int(last) + 1] = True
        else:
            is_match |= OPERATORS[relation](numbers, int(value))
    return is_match.take


def _has_transport_header(packets: ColumnArrays, protocol: str) -> Array:
    has_header: Array = (
        (packets["protocol"] == TRANSPORT_PROTOCOLS[protocol])
        & (packets["datagram_id"] >= 0)
        & (packets["offset"] + packets["header_bytes"] + decode.PORT_BYTES <= packets["end"])
    )
    return has_header


def _match_addresses(
    version: int, sides: tuple[str, ...], addresses: list[tuple[int, int]], layers: PacketLayers
) -> Array:
    packets = layers.packets
    is_match = np.zeros(len(layers.frame_indices), bool)
    for side in sides:
        for high, low in addresses:
            is_match |= (packets[f"{side}_low"] == low) & (packets[f"{side}_high"] == high)
    return layers.match_frames(is_match & (packets["version"] == version))


def _match_ports(protocol: str, column: str, test: ValueTest, layers: PacketLayers) -> Array:
    packets = layers.packets
    return layers.match_frames(test(packets[column]) & _has_transport_header(packets, protocol))


def _match_ipv6_fragments(test: ValueTest, layers: PacketLayers) -> Array:
    packets = layers.packets
    is_fragment = (packets["version"] == 6) & (packets["datagram_id"] != 0)
    return layers.match_frames(is_fragment & test(packets["protocol"]))


def _match_header_field(
    version: int, field: tuple[int, str, int], test: ValueTest, layers: PacketLayers
) -> Array:
    offset, dtype, mask = field
    values = read_at_offsets(layers.buffer, layers.packets["offset"] + offset, dtype) & mask
    lowest_bit = mask & -mask
    return layers.match_frames(test(values // lowest_bit) & (layers.packets["version"] == version))
