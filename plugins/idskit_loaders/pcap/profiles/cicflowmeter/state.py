"""The state of a CICFlowMeter flow, from which all of its features follow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from idskit_loaders.pcap.arrays import ColumnArrays
from idskit_loaders.pcap.profiles.cicflowmeter.builds import JavaBuild

FORWARD, BACKWARD = 0, 1  # the second index of a per-direction column
NO_TIME = -(1 << 62)  # earlier than any timestamp by more than any timeout
FLAG_NAMES = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")  # in bit order


class Field(NamedTuple):
    """A column of the state. A `width` above 1 gives it a second dimension."""

    dtype: DTypeLike
    width: int = 1
    initial_value: float = 0


def _define_statistics(
    name: str, width: int = 1, dtype: DTypeLike = np.float64
) -> dict[str, Field]:
    return {
        f"{name}_count": Field(np.int32, width),
        f"{name}_sum": Field(np.float64, width),
        f"{name}_squares": Field(np.float64, width),  # the sum of squared deviations from the mean
        f"{name}_min": Field(dtype, width, np.inf),
        f"{name}_max": Field(dtype, width, -np.inf),
    }


# The key has the lesser endpoint as its source.
KEY_FIELDS = {
    "key_hash": Field(np.uint64),
    "src_low": Field(np.uint32),
    "dst_low": Field(np.uint32),
    "sport": Field(np.uint16),
    "dport": Field(np.uint16),
    "protocol": Field(np.uint8),
}
# Copied from the flow's first packet.
FIRST_PACKET_FIELDS = KEY_FIELDS | {
    "frame_number": Field(np.int64),
    "ip_protocol": Field(np.uint8),
    "icmp": Field(np.uint16),
}
# What the next flow of the key needs to know.
INHERITED_FIELDS = {
    "is_reversed": Field(bool),  # the flow's source is the key's destination
    "is_id_reversed": Field(bool),  # the same for the `Flow ID`
    "is_closed": Field(bool),
    "end": Field(np.int64, 1, NO_TIME),  # the time of the last packet in file order
}
CONNECTION_FIELDS = {"connection_start": Field(np.int64), "connection_id": Field(np.int64)}
_SHARED_FIELDS = {
    **FIRST_PACKET_FIELDS,
    **INHERITED_FIELDS,
    "is_complete": Field(bool),
    "start": Field(np.int64, 1, NO_TIME),
    "last_frame_number": Field(np.int64),
    "first_flags": Field(np.uint8),
    "first_length": Field(np.int32),
    "first_direction": Field(np.uint8),
    "last_time": Field(np.int64, 2, NO_TIME),
    "active_start": Field(np.int64),
    "header_sum": Field(np.int64, 2),
    "header_min": Field(np.uint8, 2, 255),
    "window": Field(np.uint16, 2),
    "data_packets": Field(np.int32, 2),
    "fin_count": Field(np.uint8),  # after the first packet, up to 2
    "fin_sides": Field(np.uint8),
    **_define_statistics("length", 2, np.float32),  # exact up to 16 MiB
    **_define_statistics("direction_gap", 2),
    **_define_statistics("gap"),
    **_define_statistics("active"),
    **_define_statistics("idle"),
    # For the common flow record.
    "ip_bytes": Field(np.int64, 2),
    "payload_bytes": Field(np.int64, 2),
    "tcp_flags": Field(np.uint8),
}
_ALL_PACKET_FIELDS = {
    "flag_counts": Field(np.int32, 2 * len(FLAG_NAMES)),  # forward, then backward
    "subflow_count": Field(np.int32),
    # The totals include the latest run, if it is long enough to be a bulk.
    "bulk_count": Field(np.int32, 2),
    "bulk_packets": Field(np.int64, 2),
    "bulk_bytes": Field(np.int64, 2),
    "bulk_duration": Field(np.int64, 2),
    "run_start": Field(np.int64, 2, NO_TIME),  # NO_TIME once the run has been interrupted
    "run_end": Field(np.int64, 2, NO_TIME),
    "run_packets": Field(np.int64, 2),
    "run_bytes": Field(np.int64, 2),
}
_CORRECTED_FIELDS = CONNECTION_FIELDS | {"retransmissions": Field(np.int32, 2)}


def create_flows(flow_count: int, build: JavaBuild) -> ColumnArrays:
    """Return the state of `flow_count` flows without packets, with the columns of `build`."""
    fields = (
        _SHARED_FIELDS
        | ({} if build.is_legacy else _ALL_PACKET_FIELDS)
        | (_CORRECTED_FIELDS if build.is_corrected else {})
    )
    return {
        name: np.full((flow_count, width) if width > 1 else flow_count, initial_value, dtype)
        for name, (dtype, width, initial_value) in fields.items()
    }
