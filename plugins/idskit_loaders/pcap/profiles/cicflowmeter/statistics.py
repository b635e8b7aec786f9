"""Accumulation of a batch of packets into the state of their flows.

The packets are grouped by flow, in file order within each group. Besides PACKET_COLUMN_NAMES they
have `flow`, an index into the state, `direction`, and `is_first` for a flow's first packet.
"""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays, take_rows
from idskit_loaders.pcap.decode import FIN
from idskit_loaders.pcap.flow_keys import mark_group_starts
from idskit_loaders.pcap.profiles.cicflowmeter import bulks
from idskit_loaders.pcap.profiles.cicflowmeter.builds import (
    ACTIVITY_TIMEOUT,
    BURST_TIMEOUT,
    JavaBuild,
)
from idskit_loaders.pcap.profiles.cicflowmeter.state import BACKWARD, FLAG_NAMES, FORWARD, NO_TIME
from idskit_loaders.pcap.sequences import shift_in_groups

PACKET_COLUMN_NAMES = (
    "frame_number", "timestamp", "length", "header_bytes", "flags", "window",
    "ip_bytes", "payload_bytes",
)  # fmt: skip


def accumulate_packets(flows: ColumnArrays, packets: ColumnArrays, build: JavaBuild) -> None:
    """Update `flows` with `packets`."""
    # A stream is one direction of a flow, and indexes a flattened per-direction column.
    packets = packets | {"stream": 2 * packets["flow"] + packets["direction"]}
    _record_first_packets(flows, packets)
    _accumulate_sizes(flows, packets)
    _accumulate_gaps(flows, packets, build)
    _accumulate_direction_gaps(flows, packets)
    _record_backward_windows(flows, packets, build)
    _accumulate_flags(flows, packets, build)
    if not build.is_legacy:
        bulks.accumulate_bulks(flows, packets, build)


def _add_values(flows: ColumnArrays, name: str, indices: Array, values: Array) -> None:
    """Add each of `values` to the statistics `name` at its index in the flattened columns."""
    if not len(indices):
        return
    counts, sums, squares, minima, maxima = (
        flows[f"{name}_{statistic}"].reshape(-1)
        for statistic in ("count", "sum", "squares", "min", "max")
    )
    values = values.astype(np.float64)
    continued = np.flatnonzero(counts > 0)
    previous_counts = counts.take(continued)
    previous_means = sums.take(continued) / previous_counts
    np.add.at(counts, indices, np.int32(1))
    np.add.at(sums, indices, values)
    extrema = values.astype(minima.dtype, copy=False)
    np.minimum.at(minima, indices, extrema)
    np.maximum.at(maxima, indices, extrema)
    # Deviations from the new mean: a sum of plain squares would cancel for regular intervals.
    means = sums / np.maximum(counts, 1)
    squares[continued] += previous_counts * (previous_means - means.take(continued)) ** 2
    values -= means.take(indices)
    np.add.at(squares, indices, np.square(values, out=values))


def _record_first_packets(flows: ColumnArrays, packets: ColumnArrays) -> None:
    names = ("flow", "timestamp", "flags", "length", "direction", "window")
    first = take_rows({name: packets[name] for name in names}, packets["is_first"])
    for name in ("flags", "length", "direction"):
        flows[f"first_{name}"][first["flow"]] = first[name]
    flows["active_start"][first["flow"]] = first["timestamp"]
    flows["window"][first["flow"], FORWARD] = first["window"] * (first["direction"] == FORWARD)
    np.maximum.at(flows["last_frame_number"], packets["flow"], packets["frame_number"])


def _accumulate_sizes(flows: ColumnArrays, packets: ColumnArrays) -> None:
    streams = packets["stream"]
    _add_values(flows, "length", streams, packets["length"])
    np.minimum.at(flows["header_min"].reshape(-1), streams, packets["header_bytes"])
    for name, values in (
        ("header_sum", packets["header_bytes"]),
        ("data_packets", packets["length"] > 0),
        ("ip_bytes", packets["ip_bytes"]),
        ("payload_bytes", packets["payload_bytes"]),
    ):
        np.add.at(flows[name].reshape(-1), streams, values.astype(flows[name].dtype))


def _accumulate_gaps(flows: ColumnArrays, packets: ColumnArrays, build: JavaBuild) -> None:
    """Add the inter-arrival times over both directions, and the periods that they delimit."""
    previous_times = shift_in_groups(packets["flow"], packets["timestamp"], flows["end"])
    rows = np.flatnonzero(~packets["is_first"])
    flow_indices, gaps = packets["flow"].take(rows), (packets["timestamp"] - previous_times)[rows]
    _add_values(flows, "gap", flow_indices, gaps)
    is_idle = gaps > ACTIVITY_TIMEOUT
    if build.is_legacy:
        is_idle &= packets["flags"].take(rows) & FIN == 0
    else:
        np.add.at(flows["subflow_count"], flow_indices[gaps > BURST_TIMEOUT], np.int32(1))

    rows, flow_indices = rows[is_idle], flow_indices[is_idle]
    _add_values(flows, "idle", flow_indices, gaps[is_idle])
    active_starts = shift_in_groups(flow_indices, packets["timestamp"][rows], flows["active_start"])
    durations = previous_times[rows] - active_starts
    _add_values(flows, "active", flow_indices[durations > 0], durations[durations > 0])


def _accumulate_direction_gaps(flows: ColumnArrays, packets: ColumnArrays) -> None:
    order = np.argsort(packets["direction"], kind="stable")
    streams, times = packets["stream"].take(order), packets["timestamp"].take(order)
    previous_times = shift_in_groups(streams, times, flows["last_time"].reshape(-1))
    rows = np.flatnonzero(previous_times != NO_TIME)
    _add_values(flows, "direction_gap", streams.take(rows), (times - previous_times).take(rows))


def _record_backward_windows(flows: ColumnArrays, packets: ColumnArrays, build: JavaBuild) -> None:
    """Record the last backward window or, in the corrected build, the first one above 0."""
    windows, is_candidate = flows["window"][:, BACKWARD], packets["direction"] == BACKWARD
    if build.is_corrected:
        is_candidate &= (packets["window"] > 0) & (windows == 0).take(packets["flow"])
    rows = np.flatnonzero(is_candidate)[:: 1 if build.is_corrected else -1]
    rows = rows[mark_group_starts([packets["flow"].take(rows)])]
    windows[packets["flow"].take(rows)] = packets["window"].take(rows)


def _accumulate_flags(flows: ColumnArrays, packets: ColumnArrays, build: JavaBuild) -> None:
    flags = packets["flags"]
    starts = np.flatnonzero(mark_group_starts([packets["flow"]]))
    flows["tcp_flags"][packets["flow"].take(starts)] |= np.bitwise_or.reduceat(flags, starts)
    if build.is_legacy:
        return
    offsets = packets["stream"] * len(FLAG_NAMES)
    for bit in range(len(FLAG_NAMES)):
        indices = offsets.take(np.flatnonzero(flags & 1 << bit > 0)) + bit
        np.add.at(flows["flag_counts"].reshape(-1), indices, np.int32(1))
    fin_rows = np.flatnonzero(flags & FIN > 0)
    np.bitwise_or.at(flows["fin_sides"], packets["flow"][fin_rows], 1 << packets["side"][fin_rows])
    fin_counts = flows["flag_counts"][:, 0] + flows["flag_counts"][:, len(FLAG_NAMES)]
    flows["fin_count"][:] = np.minimum(fin_counts - (flows["first_flags"] & FIN), 2)
