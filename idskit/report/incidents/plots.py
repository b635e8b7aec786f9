"""The plot of an incident, in coordinates that the terminal and HTML renderers share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from idskit.alerts.incidents.descriptions import format_byte_count, format_duration
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.incidents.profile import TrafficProfile
from idskit.alerts.incidents.row_sample import RowSample
from idskit.contracts.behavior import PlotKind
from idskit.report.incidents import axes
from idskit.report.incidents.axes import Axis
from idskit.report.incidents.text import format_host, get_row_noun
from idskit.report.measurements import format_seconds
from idskit.utils.ip_addresses import pack_address

MIN_INTERVAL_COUNT = 3
MAX_PORT = 65_535
MIN_BUCKET_COUNT = 24  # a shorter histogram is padded, so that it shows a burst as one
MIN_LOGARITHMIC_RATIO = 8  # of the largest value to the median
MAX_ADDRESS_LABEL_LENGTH = 22  # characters
POWERS_OF_TEN = tuple(10.0**exponent for exponent in range(16))


@dataclass(frozen=True)
class Plot:
    """Values over time. Each mark has a start and an end in Unix time, and a value."""

    title: str
    mark: Literal["dot", "span", "bar", "line"]
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray
    value_axis: Axis
    is_failed: np.ndarray | None = None  # of each dot, if some failed and some did not
    reference: tuple[float, str] | None = None  # a value to draw a line at, and its label
    note: str = ""

    def build_time_axis(self) -> Axis:
        """Return the axis that covers all marks."""
        return axes.build_time_axis(float(self.starts.min()), float(self.ends.max()))


def build_plot(incident: Incident) -> Plot | None:
    """Return the plot of the incident's behavior, or its rate if that lacks data.

    The result is None if the incident has no timestamps.
    """
    if not (profile := incident.profile) or not len(profile.buckets):
        return None
    rows = profile.sample[~np.isnan(profile.sample["seconds"])]
    is_folded = incident.measurements.get("activity_count", 1) > 1
    build = PLOT_BUILDERS.get(incident.behavior.plot)
    plot = build(incident, profile, rows) if build and len(rows) and not is_folded else None
    return plot or _plot_rate(incident, profile)


def _plot_rate(incident: Incident, profile: TrafficProfile) -> Plot:
    width = profile.bucket_milliseconds / 1000
    padding = max(0, MIN_BUCKET_COUNT - int(np.ptp(profile.buckets))) // 2
    starts = width * np.array(
        [profile.buckets[0] - padding, *profile.buckets, profile.buckets[-1] + padding]
    )
    counts = np.pad(profile.row_counts, 1)
    title = f"{get_row_noun(incident).capitalize()}s per {format_seconds(width)}"
    axis = axes.build_linear_axis(counts.max(), _format_number)
    return Plot(title, "bar", starts, starts + width, counts, axis)


def _plot_intervals(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    """Plot the intervals by channel or by source, whichever the analyzer's period describes."""
    candidates = [
        (has_value, rows[name])
        for name in ("channel_interval", "source_interval")
        if (has_value := rows[name] > 0).sum() >= MIN_INTERVAL_COUNT
    ]
    if not candidates:
        return _plot_sessions(incident, profile, rows)
    period = incident.measurements.get("period") or float(np.nanmedian(candidates[0][1]))
    has_value, values = max(candidates, key=lambda item: (abs(item[1] / period - 1) < 0.25).sum())
    values = values[has_value]
    low, high = min(values.min() / 1.3, period / 3), max(values.max() * 1.3, period * 3)
    return _build_dot_plot(
        "Time since the previous call",
        profile,
        rows[has_value],
        values,
        axes.build_logarithmic_axis(low, high, axes.DURATION_TICKS_SECONDS, format_duration),
        (period, f"period {format_duration(period)}"),
    )


def _plot_ports(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not len(rows := rows[rows["dport"] > 0]):
        return None
    ports = rows["dport"]
    axis = _build_value_axis(ports, "{:.0f}".format)
    if axis.high > MAX_PORT:
        labels = {port: label for port, label in axis.labels.items() if port <= MAX_PORT}
        axis = replace(axis, high=MAX_PORT, labels=labels)
    return _build_dot_plot("Destination port of each flow", profile, rows, ports, axis)


def _plot_targets(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    targets = sorted(set(rows["dst"]) - {None}, key=lambda target: (pack_address(target), target))
    if len(targets) < 2:
        return None
    ranks = {target: rank for rank, target in enumerate(targets)}
    labels = {
        float(rank): format_host(targets[rank], MAX_ADDRESS_LABEL_LENGTH)
        for rank in np.linspace(0, len(targets) - 1, 4).round().astype(int)
    }
    rows = rows[[target in ranks for target in rows["dst"]]]
    values = np.array([ranks[target] for target in rows["dst"]], float)
    axis = Axis(-0.5, len(targets) - 0.5, labels)
    return _build_dot_plot("Target of each flow, in address order", profile, rows, values, axis)


def _plot_sizes(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not len(rows := rows[rows["bytes"] > 0]):
        return None
    axis = _build_value_axis(rows["bytes"], _format_size)
    return _build_dot_plot("Size of each flow", profile, rows, rows["bytes"], axis)


def _plot_names(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not len(rows := rows[rows["name_length"] > 0]):
        return None
    lengths = rows["name_length"]
    axis = axes.build_linear_axis(lengths.max(), _format_number)
    return _build_dot_plot("Characters in each queried name", profile, rows, lengths, axis)


def _plot_volume(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not (total := profile.byte_counts.sum()):
        return None
    if len(rows) == profile.row_counts.sum():
        starts, sizes = rows["seconds"], np.nan_to_num(rows["bytes"])
        durations = np.nan_to_num(rows["duration"]).clip(0.001)
        note = "Each flow's bytes are spread evenly over its duration."
    else:
        width = profile.bucket_milliseconds / 1000
        starts, sizes = profile.buckets * width, profile.byte_counts
        durations, note = np.full(len(starts), width), "Each flow's bytes count at its start."
    times = np.linspace(starts.min(), (starts + durations).max(), 200)
    totals = ((times[:, None] - starts) / durations).clip(0, 1) @ sizes
    axis = axes.build_linear_axis(total, _format_size)
    return Plot(
        "Cumulative bytes, in both directions", "line", times, times, totals, axis, note=note
    )


def _plot_sessions(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not (rows["duration"] > 0).any():
        return None
    rows = rows[rows["seconds"].argsort()]
    labels = {float(rank): f"flow {rank:,}" for rank in (1, len(rows))}
    return _build_span_plot(
        "Each flow, from its start to its end",
        profile,
        rows,
        np.arange(1.0, len(rows) + 1),
        Axis(0, len(rows) + 1, labels),
    )


def _plot_packets(incident: Incident, profile: TrafficProfile, rows: RowSample) -> Plot | None:
    if not len(rows := rows[(rows["src_packets"] > 0) & (rows["duration"] >= 0)]):
        return None
    rates = rows["src_packets"] / rows["duration"].clip(1)
    axis = axes.build_linear_axis(rates.max(), _format_number)
    return _build_span_plot("Mean packets per second of each flow", profile, rows, rates, axis)


def _build_dot_plot(
    title: str,
    profile: TrafficProfile,
    rows: RowSample,
    values: np.ndarray,
    axis: Axis,
    reference: tuple[float, str] | None = None,
) -> Plot:
    is_failed = rows["is_failed"] == 1
    failures = is_failed if is_failed.any() and not is_failed.all() else None
    times, note = rows["seconds"], _describe_sample(profile)
    return Plot(title, "dot", times, times, values, axis, failures, reference, note)


def _build_span_plot(
    title: str, profile: TrafficProfile, rows: RowSample, values: np.ndarray, axis: Axis
) -> Plot:
    ends = rows["seconds"] + np.nan_to_num(rows["duration"]).clip(0)
    return Plot(title, "span", rows["seconds"], ends, values, axis, note=_describe_sample(profile))


def _describe_sample(profile: TrafficProfile) -> str:
    sample_size, row_count = len(profile.sample), int(profile.row_counts.sum())
    return f"From a random sample: {sample_size:,} of {row_count:,}." * (sample_size < row_count)


def _build_value_axis(values: np.ndarray, format_value: Callable[[float], str]) -> Axis:
    """Return a linear axis for the positive `values`, unless outliers would flatten the rest."""
    if values.max() < MIN_LOGARITHMIC_RATIO * np.median(values):
        return axes.build_linear_axis(values.max(), format_value)
    low, high = values.min() / 1.5, values.max() * 1.5
    return axes.build_logarithmic_axis(low, high, POWERS_OF_TEN, format_value)


def _format_number(value: float) -> str:
    return f"{value:,.0f}"


def _format_size(value: float) -> str:
    return format_byte_count(value).replace(".0 ", " ")


PLOT_BUILDERS: dict[PlotKind, Callable[[Incident, TrafficProfile, RowSample], Plot | None]] = {
    "intervals": _plot_intervals,
    "ports": _plot_ports,
    "targets": _plot_targets,
    "sizes": _plot_sizes,
    "names": _plot_names,
    "volume": _plot_volume,
    "sessions": _plot_sessions,
    "packets": _plot_packets,
}
