"""Detection of a flow's originator, which may not be the sender of its first captured packet."""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays, take_rows
from idskit_loaders.pcap.decode import ACK, RST, SYN, TCP, UDP

# The ports for which Zeek has an analyzer.
SERVER_PORTS = {
    TCP: (
        21, 22, 25, 53, 80, 81, 88, 135, 139, 143, 389, 443, 445, 502, 563, 585, 587, 614, 631, 636,
        989, 990, 992, 993, 995, 1080, 1434, 1883, 2811, 3128, 3268, 3306, 3389, 5222, 5223, 5269,
        5432, 6379, 6666, 6667, 6668, 6669, 8000, 8080, 8888, 20000,
    ),
    UDP: (
        53, 67, 88, 123, 137, 161, 162, 389, 443, 514, 1812, 2123, 2152, 3389, 3544, 4789, 5060,
        5072, 5353, 5355, 6081, 20000,
    ),
}  # fmt: skip
_IS_SERVER_PORT = np.zeros((2, 1 << 16), bool)  # indexed by [is_tcp, port]
_IS_SERVER_PORT[0, SERVER_PORTS[UDP]] = _IS_SERVER_PORT[1, SERVER_PORTS[TCP]] = True
IPV4_BROADCAST_ADDRESS = 0xFFFFFFFF
MIN_UNPRIVILEGED_PORT, MIN_EPHEMERAL_PORT = 1024, 32768
_IS_TCP_SERVICE_PORT = _IS_SERVER_PORT[1] | (np.arange(1 << 16) < MIN_UNPRIVILEGED_PORT)


def is_reply(first_packets: ColumnArrays) -> Array:
    """Return a mask of the flows whose first captured packet came from the responder."""
    sport, dport, flags = (first_packets[name] for name in ("sport", "dport", "flags"))
    is_tcp, is_udp = first_packets["protocol"] == TCP, first_packets["protocol"] == UDP
    is_from_server, is_to_server = (
        _IS_SERVER_PORT[is_tcp.view(np.uint8), port] for port in (sport, dport)
    )
    is_reply_by_port = is_from_server & (~is_to_server | (is_tcp & (sport < dport)))
    is_reply_by_port &= (is_tcp | is_udp) & ~(
        (first_packets["version"] == 4) & (first_packets["dst_low"] == IPV4_BROADCAST_ADDRESS)
    )
    resets = np.flatnonzero(flags & RST)
    is_reply_by_port[resets] |= _is_refusal(sport[resets], dport[resets], flags[resets])
    return np.where(flags & SYN, flags & ACK > 0, is_reply_by_port)


def _is_refusal(sport: Array, dport: Array, flags: Array) -> Array:
    """Return a mask of the resets that answer a probe, and are not a client's late reset."""
    is_from_client = (sport >= MIN_EPHEMERAL_PORT) & (dport < MIN_EPHEMERAL_PORT)
    # A closed port acknowledges a SYN. A reset without ACK is known only by its port.
    is_refusal: Array = ~_IS_TCP_SERVICE_PORT[dport] & (
        _IS_TCP_SERVICE_PORT[sport] | ((flags & ACK > 0) & ~is_from_client)
    )
    return is_refusal


def is_syn_ack_probe(flows: ColumnArrays) -> Array:
    """Return a mask of the ended `flows` whose first packet, a SYN-ACK, answered nothing.

    In `flows`, the sender of that packet is `dst`. A server's SYN-ACK looks the same if the SYN
    was spoofed or not captured, so only a sender with a client's port counts as the originator.
    """
    is_probe: Array = flows["starts_with_syn_ack"].copy()
    rows = take_rows(flows, is_probe)
    sender_port, receiver_port = rows["dport"], rows["sport"]
    is_rejected = (rows["src_packets"] > 0) & (rows["tcp_flags"] & RST > 0)
    is_from_client = (sender_port >= MIN_EPHEMERAL_PORT) & (
        (receiver_port < MIN_EPHEMERAL_PORT) | is_rejected
    )
    is_probe[is_probe] = (
        (rows["src_payload_bytes"] == 0)
        & ~_IS_TCP_SERVICE_PORT[sender_port]
        & (_IS_TCP_SERVICE_PORT[receiver_port] | is_from_client)
        # A server whose clients are out of the sensor's view sends its payload after the SYN-ACK.
        & (rows["dst_payload_bytes"] == 0)
    )
    return is_probe
