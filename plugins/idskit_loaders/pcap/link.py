"""Link-layer decoding, from the start of a frame to the start of its IP header."""

from collections.abc import Iterable

import numpy as np

from idskit_loaders.pcap.arrays import Array
from idskit_loaders.pcap.container import FrameBatch
from idskit_loaders.pcap.header_types import HEADER_TYPE_COUNT, LLC, build_lookup_table
from idskit_loaders.pcap.link_headers import (
    FIRST_HEADER_BY_LINK_TYPE as FIRST_HEADER_BY_LINK_TYPE,
)
from idskit_loaders.pcap.link_headers import HEADER_BY_LINK_TYPE, HEADER_PARSERS

MAX_HEADER_DEPTH = 16

UNSUPPORTED_LINK_TYPE_NAMES = {
    6: "Token Ring", 10: "FDDI", 107: "Frame Relay", 187: "Bluetooth HCI", 189: "USB",
    195: "IEEE 802.15.4", 197: "ERF", 201: "Bluetooth HCI", 220: "USB", 227: "SocketCAN",
    249: "USBPcap", 251: "Bluetooth LE", 252: "Wireshark PDU", 253: "Netlink",
}  # fmt: skip
_PARSER_KEY_BY_HEADER_TYPE = build_lookup_table(
    {header_type: header_type for header_type in HEADER_PARSERS} | dict.fromkeys(range(LLC), LLC),
    HEADER_TYPE_COUNT,
    0,
)


def format_link_types(link_types: Iterable[int]) -> str:
    """Return `link_types` as text, such as "link type 10 (FDDI), 147"."""
    descriptions = [
        f"{link_type} ({UNSUPPORTED_LINK_TYPE_NAMES[link_type]})"
        if link_type in UNSUPPORTED_LINK_TYPE_NAMES
        else str(link_type)
        for link_type in sorted(link_types)
    ]
    return "link type " + ", ".join(descriptions)


def format_unsupported_message(source_name: str, link_types: Iterable[int]) -> str:
    """Return the error message for a capture whose `link_types` are all unsupported."""
    return (
        f"{source_name} has {format_link_types(link_types)}, which idskit cannot decode. "
        "Capture on an Ethernet, Linux cooked (tcpdump -i any), raw IP or loopback interface."
    )


def strip_headers(frames: FrameBatch) -> tuple[Array, Array]:
    """Return the type and the buffer offset of each frame's payload after its link headers.

    The offset is the end of the frame if the link headers are truncated.
    """
    ends = frames.offset + frames.captured_length
    return skip_headers(frames.buffer, HEADER_BY_LINK_TYPE[frames.link_type], frames.offset, ends)


def skip_headers(
    buffer: bytes, header_types: Array, offsets: Array, ends: Array
) -> tuple[Array, Array]:
    """Return the type and offset of the first header that is no link header, from `offsets` on.

    `header_types` has the type of the header at each of `offsets`, and is overwritten.
    """
    offsets = offsets.copy()
    for _ in range(MAX_HEADER_DEPTH):
        parser_keys = _PARSER_KEY_BY_HEADER_TYPE.take(header_types) * (offsets < ends)
        if not parser_keys.any():
            break
        while parser_key := int(parser_keys.max()):
            is_selected = parser_keys == parser_key
            rows = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
            header_types[rows], offsets[rows] = HEADER_PARSERS[parser_key](buffer, offsets[rows])
            parser_keys[rows] = 0
    return header_types, np.minimum(offsets, ends)
