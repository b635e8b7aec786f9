"""Community ID version 1 with seed 0: the flow hash used by Zeek, Suricata and Wireshark."""

from hashlib import sha1

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.flows.records.common import ICMP_PAIRS, PROTOCOLS_WITH_PORTS
from idskit.utils.frames import create_null_series
from idskit.utils.ip_addresses import (
    INVALID_ADDRESS,
    IPV4_MAPPED_PREFIX,
    has_address_prefix,
    pack_addresses,
)

ByteArray = NDArray[np.uint8]


def compute_community_ids(flows: pl.DataFrame) -> pl.Series:
    """Return each flow's Community ID, or null if a required field is null or invalid.

    `flows` needs the columns `src`, `sport`, `dst`, `dport`, `protocol` and `icmp`.
    """
    ids = create_null_series(len(flows))
    if not flows["src"].count():
        return ids
    protocol = _to_integer_array(flows["protocol"])
    ports, is_unidirectional = _compute_ports(flows, protocol)
    has_ports = np.isin(protocol, [*PROTOCOLS_WITH_PORTS, *ICMP_PAIRS])
    src, dst = pack_addresses(flows["src"]), pack_addresses(flows["dst"])
    is_ipv4 = has_address_prefix(src, IPV4_MAPPED_PREFIX)
    # Protocol 0 is an IPv6 extension header, which some exporters report instead of the transport.
    is_valid = (
        (protocol > 0) & (protocol < 255) & (is_ipv4 == has_address_prefix(dst, IPV4_MAPPED_PREFIX))
    )
    is_valid &= ~has_address_prefix(src, INVALID_ADDRESS)
    is_valid &= ~has_address_prefix(dst, INVALID_ADDRESS)
    is_valid &= ~has_ports | (ports >> 16 == 0).all(axis=1)

    # The hash input has four layouts: IPv4 or IPv6, with or without ports.
    layouts = np.where(is_valid, 2 * is_ipv4 + has_ports, -1)
    for layout in np.unique(layouts[is_valid]):
        rows = np.flatnonzero(layouts == layout)
        address_offset, port_bytes = len(IPV4_MAPPED_PREFIX) * (layout // 2), 2 * (layout % 2)
        packed_ports = ports[rows].astype(">u2").view(np.uint8).reshape(-1, 2, 2)[:, :, :port_bytes]
        src_bytes, dst_bytes = (
            np.hstack([addresses[rows, address_offset:], packed_ports[:, index]])
            for index, addresses in enumerate((src, dst))
        )
        digests = _hash_flow_tuples(
            *_sort_endpoints(src_bytes, dst_bytes, is_unidirectional[rows]),
            protocol[rows],
            16 - address_offset,
        )
        ids.scatter(rows, "1:" + digests.bin.encode("base64"))
    return ids


def _to_integer_array(column: pl.Series) -> np.ndarray:
    return (column.fill_null(-1) if column.has_nulls() else column).to_numpy()


def _compute_ports(flows: pl.DataFrame, protocol: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each flow's port pair, and a mask of the unidirectional ICMP flows.

    For ICMP, the pair is the message type and its counterpart's type. A type without a counterpart
    is unidirectional, and is paired with its code.
    """
    ports = np.column_stack([_to_integer_array(flows["sport"]), _to_integer_array(flows["dport"])])
    is_unidirectional = np.zeros(len(flows), bool)
    for protocol_number, pairs in ICMP_PAIRS.items():
        if len(rows := np.flatnonzero(protocol == protocol_number)):
            icmp_type, reply_type_or_code = np.divmod(_to_integer_array(flows["icmp"])[rows], 256)
            for request, reply in pairs:
                reply_type_or_code[icmp_type == request] = reply
                reply_type_or_code[icmp_type == reply] = request
            ports[rows, 0], ports[rows, 1] = icmp_type, reply_type_or_code
            is_unidirectional[rows] = ~np.isin(icmp_type, pairs)
    return ports, is_unidirectional


def _sort_endpoints(
    src: ByteArray, dst: ByteArray, keep_order: np.ndarray
) -> tuple[ByteArray, ByteArray]:
    bytes_dtype = f"S{src.shape[1]}"
    is_ordered = keep_order[:, None] | (src.view(bytes_dtype) <= dst.view(bytes_dtype))
    return np.where(is_ordered, src, dst), np.where(is_ordered, dst, src)


def _hash_flow_tuples(
    low: ByteArray, high: ByteArray, protocol: np.ndarray, address_size: int
) -> pl.Series:
    zero, protocol_byte = np.zeros((len(low), 1), np.uint8), protocol.astype(np.uint8)[:, None]
    addresses = low[:, :address_size], high[:, :address_size]
    ports = low[:, address_size:], high[:, address_size:]
    messages = np.hstack([zero, zero, *addresses, protocol_byte, zero, *ports])
    rows = messages.view(f"V{messages.shape[1]}")[:, 0].tolist()
    return pl.Series([sha1_hash.digest() for sha1_hash in map(sha1, rows)], dtype=pl.Binary)
