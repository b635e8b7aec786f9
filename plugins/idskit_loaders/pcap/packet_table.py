"""The table of packets that can be metered, and the counts of the other frames by cause."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    read_at_offsets,
    take_rows,
)
from idskit_loaders.pcap.container import SECOND, FrameBatch
from idskit_loaders.pcap.decode import PORT_BYTES, TCP, UDP, decode_outer_headers, is_decodable
from idskit_loaders.pcap.header_types import (
    ENCRYPTED_WLAN,
    IPV4,
    IPV6,
    TUNNEL_FRAGMENT,
    UNSUPPORTED_LINK,
)

PACKET_DTYPES = {
    "frame_number": np.int64,
    "timestamp": np.int64,
    "version": np.uint8,
    "src_high": np.uint64,  # upper and lower 64 address bits; IPv4 uses only the lower
    "src_low": np.uint64,
    "dst_high": np.uint64,
    "dst_low": np.uint64,
    "protocol": np.uint8,
    "sport": np.uint16,  # for ICMP, pseudo ports that match a request with its reply
    "dport": np.uint16,
    "ip_bytes": np.int64,
    "payload_bytes": np.int64,
    "flags": np.uint8,
    "initial_sequence": np.int64,  # the client's, derived from a SYN or a SYN-ACK
    "datagram_id": np.int64,  # 0 if unfragmented; positive in a first fragment, else negated
}
# For TCP and UDP: the payload's offset in the frames' buffer, its captured length, and the TCP
# sequence number.
PAYLOAD_COLUMNS = ("payload_offset", "captured_bytes", "sequence")

# These names are released as the keys of `tallies`.
METERED_COUNTER = "packets in flows"
NON_IP_COUNTER = "packets that are not IP"
TRUNCATED_COUNTER = "packets too short to decode"
INVALID_HEADER_COUNTER = "packets with an invalid IP header"
INVALID_TIMESTAMP_COUNTER = "packets with an impossible time"
UNSUPPORTED_LINK_COUNTER = "packets of an unsupported link type"
ENCRYPTED_WLAN_COUNTER = "packets with 802.11 encryption"
TUNNEL_FRAGMENT_COUNTER = "packets that continue a tunneled packet"

MAX_TIMESTAMP = (1 << 33) * SECOND  # in the year 2242


def create_empty_packets() -> ColumnArrays:
    """Return a packet table with the columns of PACKET_DTYPES and no rows."""
    return {name: np.empty(0, dtype) for name, dtype in PACKET_DTYPES.items()}


def decode_packets(
    frames: FrameBatch,
    counters: Counter[str],
    *,
    locate_payloads: bool = False,
    open_tunnels: Callable[[bytes, ColumnArrays], None] | None = None,
    read_fields: Callable[[bytes, ColumnArrays], ColumnArrays] | None = None,
) -> ColumnArrays:
    """Return the valid IP packets in `frames`, and count each frame once in `counters`.

    `locate_payloads` adds PAYLOAD_COLUMNS to the result. Tunnels stay closed unless
    `open_tunnels` is given, which is `tunnels.Decapsulator.open_tunnels`. `read_fields` returns
    further columns from the buffer and the result of `decode_headers`.
    """
    headers = decode_outer_headers(frames)
    if open_tunnels:
        open_tunnels(frames.buffer, headers)
    offsets, ends = headers["offset"], headers["end"]

    is_metered = is_decodable(headers, slice(None)) & has_valid_timestamp(frames)
    counters[METERED_COUNTER] += int(np.count_nonzero(is_metered))
    if len(rows := np.flatnonzero(~is_metered)):
        count_skipped_frames(take_rows(headers, rows), counters)
    headers |= {"frame_number": frames.frame_number, "timestamp": frames.timestamp}
    packets = {
        name: headers[name].astype(dtype, copy=False) for name, dtype in PACKET_DTYPES.items()
    }
    if read_fields:
        packets |= read_fields(frames.buffer, headers)
    if locate_payloads:
        # The payload ends where the IP packet ends.
        payload_offsets = np.minimum(offsets + packets["ip_bytes"] - packets["payload_bytes"], ends)
        has_payload = np.isin(packets["protocol"], (TCP, UDP)) & (packets["datagram_id"] >= 0)
        sequence_offsets = np.minimum(offsets + headers["header_bytes"], ends) + PORT_BYTES
        packets |= {
            "payload_offset": payload_offsets,
            "captured_bytes": np.minimum(ends - payload_offsets, packets["payload_bytes"])
            * has_payload,
            "sequence": read_at_offsets(frames.buffer, sequence_offsets, ">u4").astype(np.uint32),
        }
    return take_rows(packets, is_metered) if len(rows) else packets


def has_valid_timestamp(frames: FrameBatch) -> Array:
    """Return a mask of the `frames` whose time is from 1970 to MAX_TIMESTAMP."""
    return (frames.timestamp >= 0) & (frames.timestamp <= MAX_TIMESTAMP)


def count_skipped_frames(headers: ColumnArrays, counters: Counter[str]) -> None:
    """Count each row of `headers` under the first cause that applies."""
    header_types, captured_bytes = headers["header_type"], headers["end"] - headers["offset"]
    is_uncounted = np.ones(len(header_types), bool)
    for counter_name, matches in (
        (UNSUPPORTED_LINK_COUNTER, header_types == UNSUPPORTED_LINK),
        (TUNNEL_FRAGMENT_COUNTER, header_types == TUNNEL_FRAGMENT),
        (TRUNCATED_COUNTER, captured_bytes <= 0),
        (ENCRYPTED_WLAN_COUNTER, header_types == ENCRYPTED_WLAN),
        (NON_IP_COUNTER, (header_types != IPV4) & (header_types != IPV6)),
        (TRUNCATED_COUNTER, captured_bytes < np.where(header_types == IPV6, 40, 20)),
        (INVALID_HEADER_COUNTER, ~headers["is_valid"]),
        (TRUNCATED_COUNTER, headers["is_truncated"]),
        (INVALID_TIMESTAMP_COUNTER, np.ones(len(header_types), bool)),
    ):
        counters[counter_name] += int(np.count_nonzero(matches & is_uncounted))
        is_uncounted &= ~matches
