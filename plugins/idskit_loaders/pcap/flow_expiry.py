"""Flow boundaries and idle timeouts, following Zeek's rules."""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays, take_rows
from idskit_loaders.pcap.container import SECOND
from idskit_loaders.pcap.decode import ACK, FIN, NO_INITIAL_SEQUENCE, RST, SYN, TCP, UDP

# The columns that `find_flow_boundaries` reads.
REQUIRED_COLUMN_NAMES = (
    "protocol",
    "sport",
    "dport",
    "timestamp",
    "flags",
    "initial_sequence",
    "close_bits",
)

TCP_IDLE_TIMEOUT = 300 * SECOND
DEFAULT_IDLE_TIMEOUT = 60 * SECOND
DNS_IDLE_TIMEOUT = 10 * SECOND
DNS_PORTS = (53, 137, 5353, 5355)
CLOSED_IDLE_TIMEOUT = 5 * SECOND
BOTH_ENDPOINTS_CLOSED = 0b11  # `close_bits` has one bit per endpoint that sent FIN; RST sets both

_IS_DNS_PORT = np.isin(np.arange(1 << 16), DNS_PORTS)


def compute_close_bits(flags: Array, is_backward: Array) -> Array:
    """Return each packet's close bits: its sender's bit for a FIN, and both bits for an RST."""
    close_bits: Array = (flags & FIN) << is_backward | (flags & RST > 0) * np.uint8(
        BOTH_ENDPOINTS_CLOSED
    )
    return close_bits


def get_protocol_timeouts(rows: ColumnArrays) -> Array:
    """Return the idle timeout, in microseconds, of an unclosed flow with each row's key."""
    is_dns = (rows["protocol"] == UDP) & (
        _IS_DNS_PORT.take(rows["sport"]) | _IS_DNS_PORT.take(rows["dport"])
    )
    return np.select(
        [rows["protocol"] == TCP, is_dns],
        [TCP_IDLE_TIMEOUT, DNS_IDLE_TIMEOUT],
        DEFAULT_IDLE_TIMEOUT,
    )


def get_idle_timeouts(flows: ColumnArrays) -> Array:
    """Return each flow's idle timeout in microseconds, given its protocol and close state."""
    return np.where(
        flows["close_bits"] == BOTH_ENDPOINTS_CLOSED,
        CLOSED_IDLE_TIMEOUT,
        get_protocol_timeouts(flows),
    )


def find_flow_boundaries(packets: ColumnArrays, is_new_key: Array) -> tuple[Array, ColumnArrays]:
    """Return the index of each flow's first row, and each flow's state after its last row.

    `packets` must be grouped by flow key, in file order within each group. `is_new_key` marks the
    first row of each group.
    """
    # Use the absolute gap, because time can jump backward in concatenated captures.
    gaps = np.abs(np.diff(packets["timestamp"], prepend=0))
    idle_rows = np.flatnonzero((gaps > DNS_IDLE_TIMEOUT) & ~is_new_key)
    is_flow_start = is_new_key.copy()
    is_flow_start[idle_rows] = gaps[idle_rows] > get_protocol_timeouts(
        take_rows(packets, idle_rows)
    )

    # A SYN starts a new flow, unless its sequence number belongs to the current handshake.
    flags = packets["flags"]
    event_rows = np.flatnonzero(is_flow_start | (flags & (SYN | FIN | RST) > 0))
    initial_sequence = packets["initial_sequence"][event_rows]
    is_same_handshake = (initial_sequence == np.roll(initial_sequence, 1)) & (
        initial_sequence != NO_INITIAL_SEQUENCE
    )
    is_flow_start[event_rows] |= (flags[event_rows] & (SYN | ACK) == SYN) & ~is_same_handshake

    # A burst is a run of packets with no gap above CLOSED_IDLE_TIMEOUT. A burst in which both
    # endpoints close ends its flow.
    burst_starts = np.flatnonzero(is_flow_start | (gaps > CLOSED_IDLE_TIMEOUT))
    burst_close_bits = np.bitwise_or.reduceat(packets["close_bits"], burst_starts)
    is_flow_start[burst_starts[1:]] |= burst_close_bits[:-1] == BOTH_ENDPOINTS_CLOSED

    starts = np.flatnonzero(is_flow_start)
    last_rows = np.flatnonzero(np.roll(is_flow_start, -1))
    last_event_rows = event_rows[np.searchsorted(event_rows, last_rows, "right") - 1]
    return starts, {
        "timestamp": packets["timestamp"][last_rows],
        "initial_sequence": np.where(
            last_event_rows >= starts,
            packets["initial_sequence"][last_event_rows],
            NO_INITIAL_SEQUENCE,
        ),
        "close_bits": burst_close_bits[np.roll(is_flow_start[burst_starts], -1)],
    }
