"""CICFlowMeter's bulks: runs of at least MIN_BULK_PACKETS packets with payload."""

import numpy as np

from idskit_loaders.pcap import sequences
from idskit_loaders.pcap.arrays import Array, ColumnArrays
from idskit_loaders.pcap.flow_keys import mark_group_starts
from idskit_loaders.pcap.profiles.cicflowmeter.builds import BURST_TIMEOUT, JavaBuild
from idskit_loaders.pcap.profiles.cicflowmeter.state import BACKWARD, NO_TIME

MIN_BULK_PACKETS = 4
RUN_COLUMNS = ("run_start", "run_end", "run_packets", "run_bytes")


def accumulate_bulks(flows: ColumnArrays, packets: ColumnArrays, build: JavaBuild) -> None:
    """Update the bulk totals and the latest run of each stream that has `packets`."""
    has_payload = packets["length"] > 0
    if build.is_corrected:
        order = np.argsort(packets["direction"], kind="stable")
        streams = packets["stream"].take(order)
        opposite_times = _find_opposite_times(flows, packets, has_payload).take(order)
    else:  # v4 puts the packets of both directions in the backward stream
        order = np.flatnonzero(has_payload)
        streams = 2 * packets["flow"].take(order) + BACKWARD
        opposite_times = np.full(len(order), NO_TIME)
    times, lengths = packets["timestamp"].take(order), packets["length"].take(order)
    latest = {name: flows[name].reshape(-1) for name in RUN_COLUMNS}

    # A packet without payload joins no run, but it can interrupt one. So each packet with payload
    # takes the latest opposite time since the previous one.
    rows = np.flatnonzero(lengths > 0)
    is_span_start = mark_group_starts([streams])
    is_span_start[1:] |= lengths[:-1] > 0
    span_starts = np.flatnonzero(is_span_start)
    span_times = np.maximum.reduceat(opposite_times, span_starts)
    span_has_payload = lengths.take(np.roll(span_starts, -1) - 1) > 0
    _add_runs(
        flows,
        latest,
        streams.take(rows),
        times.take(rows),
        lengths.take(rows).astype(np.int64),
        span_times[span_has_payload],
    )
    trailing_streams = streams.take(span_starts[~span_has_payload])
    is_interrupted = span_times[~span_has_payload] > latest["run_start"].take(trailing_streams)
    latest["run_start"][trailing_streams[is_interrupted]] = NO_TIME


def _find_opposite_times(flows: ColumnArrays, packets: ColumnArrays, has_payload: Array) -> Array:
    """Return for each packet the time of the other direction's previous packet with payload."""
    indices, directions = np.arange(len(has_payload)), packets["direction"]
    forward_rows, backward_rows = (
        np.maximum.accumulate((indices + 1) * (has_payload & (directions == direction))) - 1
        for direction in (0, 1)
    )
    opposite_rows = backward_rows + (forward_rows - backward_rows) * directions
    is_in_batch = (opposite_rows >= 0) & (packets["flow"].take(opposite_rows) == packets["flow"])
    return np.where(
        is_in_batch,
        packets["timestamp"].take(opposite_rows),
        flows["run_end"].take(packets["stream"] ^ 1),
    )


def _add_runs(
    flows: ColumnArrays,
    latest: ColumnArrays,
    streams: Array,
    times: Array,
    lengths: Array,
    opposite_times: Array,
) -> None:
    """Split packets with payload into runs, and add them to `flows`.

    A run ends at a gap above BURST_TIMEOUT, and where `opposite_times` exceeds its start time.
    """
    is_new_stream = mark_group_starts([streams])
    previous_times = sequences.shift_in_groups(streams, times, latest["run_end"].copy())
    is_after_gap = times - previous_times > BURST_TIMEOUT
    heads = np.flatnonzero(is_new_stream)
    previous_starts = latest["run_start"].take(streams.take(heads))
    is_continued = np.zeros(len(streams), bool)
    is_continued[heads] = (
        ~is_after_gap.take(heads)
        & (previous_starts != NO_TIME)
        & (opposite_times.take(heads) <= previous_starts)
    )
    start_times = times.copy()
    start_times[heads] = np.where(is_continued.take(heads), previous_starts, times.take(heads))
    starts = _find_run_starts(is_new_stream | is_after_gap, start_times, opposite_times)

    run_streams, last_rows = streams.take(starts), np.roll(starts, -1) - 1
    runs = {
        "run_start": start_times.take(starts),
        "run_end": times.take(last_rows),
        "run_packets": np.diff(starts, append=len(streams)),
        "run_bytes": np.add.reduceat(lengths, starts),
    }
    continued = np.flatnonzero(is_continued.take(starts))
    previous_runs = {name: latest[name].take(run_streams[continued]) for name in RUN_COLUMNS}
    for name in ("run_packets", "run_bytes"):
        runs[name][continued] += previous_runs[name]
    _add_bulk_totals(flows, run_streams[continued], previous_runs, sign=-1)
    _add_bulk_totals(flows, run_streams, runs, sign=1)
    last_runs = np.flatnonzero(np.diff(run_streams, append=-1))
    for name in RUN_COLUMNS:
        latest[name][run_streams.take(last_runs)] = runs[name].take(last_runs)


def _find_run_starts(is_segment_start: Array, start_times: Array, opposite_times: Array) -> Array:
    """Return the first row of each run: a segment start, or a row that interrupts the last run."""
    segment_starts = np.flatnonzero(is_segment_start)
    if not (opposite_times != NO_TIME).any():
        return segment_starts
    segment_ends = sequences.find_group_ends(is_segment_start)
    ends = sequences.find_next_match(
        opposite_times, segment_ends, np.maximum, lambda times: times > start_times
    )
    return np.sort(sequences.follow_chains(segment_starts, np.where(ends < segment_ends, ends, -1)))


def _add_bulk_totals(flows: ColumnArrays, streams: Array, runs: ColumnArrays, sign: int) -> None:
    """Add the `runs` that are bulks to the totals of their `streams`, or subtract them."""
    rows = np.flatnonzero(runs["run_packets"] >= MIN_BULK_PACKETS)
    for name, values in (
        ("bulk_count", np.ones(len(rows), np.int32)),
        ("bulk_packets", runs["run_packets"][rows]),
        ("bulk_bytes", runs["run_bytes"][rows]),
        ("bulk_duration", runs["run_end"][rows] - runs["run_start"][rows]),
    ):
        np.add.at(flows[name].reshape(-1), streams[rows], sign * values)
