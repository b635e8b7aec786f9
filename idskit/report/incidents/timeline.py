"""The shared time axis of a report, and when each incident was active on it."""

import numpy as np

from idskit.alerts.incidents.incident import Incident
from idskit.report.incidents.axes import Axis, build_time_axis
from idskit.workflows.scoring.results import ScoreReport

DURATION_PLOTS = ("sessions", "volume", "packets")  # of behaviors that last as long as their flows


def list_active_periods(incident: Incident) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends, in Unix time, of the periods in which `incident` was active."""
    if not (incident.profile and incident.first and incident.last):
        return np.empty(0), np.empty(0)
    profile = incident.profile
    width = profile.bucket_milliseconds / 1000
    starts, ends = (
        ((profile.buckets + offset) * width).clip(
            incident.first.timestamp(), incident.last.timestamp()
        )
        for offset in (0, 1)
    )
    if incident.behavior.plot not in DURATION_PLOTS:
        return starts, ends
    rows = profile.sample[(profile.sample["duration"] > 0) & ~np.isnan(profile.sample["seconds"])]
    return np.append(starts, rows["seconds"]), np.append(ends, rows["seconds"] + rows["duration"])


def build_report_axis(report: ScoreReport) -> Axis | None:
    """Return the axis that covers the evidence and its leads, or None without timestamps."""
    times = [
        time.timestamp()
        for incident in report.incidents
        for time in (incident.first, incident.last)
        if time
    ]
    if buckets := report.timeline:
        times += [buckets[0].start.timestamp(), buckets[-1].start.timestamp() + buckets[-1].seconds]
    for lead in report.leads:
        times += np.sort(list_active_periods(lead)[1])[-1:].tolist()
    return build_time_axis(min(times), max(times)) if times else None


def compute_active_cells(incident: Incident, axis: Axis, cell_count: int) -> np.ndarray:
    """Return whether `incident` was active in each of `cell_count` equal parts of `axis`."""
    starts, ends = (
        (axis.project_values(times) * cell_count).astype(int).clip(0, cell_count - 1)
        for times in list_active_periods(incident)
    )
    changes = np.bincount(starts, minlength=cell_count + 1)
    changes -= np.bincount(ends + 1, minlength=cell_count + 1)
    return changes.cumsum()[:cell_count] > 0


def compute_flow_levels(report: ScoreReport, axis: Axis, cell_count: int) -> np.ndarray:
    """Return the flow count in each of `cell_count` parts of `axis`, as a fraction of the peak."""
    levels = np.zeros(cell_count)
    for bucket in report.timeline:
        bounds = bucket.start.timestamp() + np.array([0, bucket.seconds])
        start, end = (axis.project_values(bounds) * cell_count).round().astype(int)
        cells = levels[min(start, cell_count - 1) : max(end, start + 1)]
        np.maximum(cells, bucket.flows, out=cells)
    return levels / max(1.0, float(levels.max()))
