"""Geometry of the HTML report's plots and timeline, as SVG path data."""

from dataclasses import dataclass

import numpy as np

from idskit.report.incidents.axes import Tick
from idskit.report.incidents.plots import Plot

PLOT_WIDTH, PLOT_HEIGHT, RIGHT_MARGIN, LABEL_CHARACTER_WIDTH = 600, 180, 34, 6.4  # pixels
LANE_CELL_COUNT = 200


@dataclass(frozen=True)
class SvgPlot:
    """A plot in pixels. The origin is the top left corner of the area between its axes."""

    plot: Plot
    left_margin: int
    width: int
    height: int
    paths: dict[str, str]  # by CSS class
    stroke_width: float
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    reference_y: float | None


def project_plot(plot: Plot) -> SvgPlot:
    """Return the geometry of `plot`. All of its marks are one or two paths, to keep pages small."""
    time_axis, value_axis = plot.build_time_axis(), plot.value_axis
    label_length = max(map(len, value_axis.labels.values()), default=0)
    left_margin = round(14 + LABEL_CHARACTER_WIDTH * label_length)
    width = PLOT_WIDTH - left_margin - RIGHT_MARGIN
    starts, ends = (
        (width * time_axis.project_values(times)).round(1) for times in (plot.starts, plot.ends)
    )
    heights = (PLOT_HEIGHT * (1 - value_axis.project_values(plot.values))).round(1)
    paths: dict[str, str] = {plot.mark: _format_path(plot.mark, starts, ends, heights)}
    if (is_failed := plot.is_failed) is not None:
        paths = {
            style: _format_path(plot.mark, starts[mask], ends[mask], heights[mask])
            for style, mask in (("dot failed", is_failed), ("dot", ~is_failed))
        }
    reference_y = None
    if plot.reference:
        position = value_axis.project_values(np.array([plot.reference[0]]))[0]
        reference_y = round(PLOT_HEIGHT * (1 - float(position)), 1)
    return SvgPlot(
        plot,
        left_margin,
        width,
        PLOT_HEIGHT,
        paths,
        round(min(7, max(1, 0.6 * PLOT_HEIGHT / len(starts))), 1),
        [(round(width * position, 1), label) for position, label in time_axis.list_ticks()],
        [
            (round(PLOT_HEIGHT * (1 - position), 1), label)
            for position, label in value_axis.list_ticks()
        ],
        reference_y,
    )


def _format_path(mark: str, starts: np.ndarray, ends: np.ndarray, heights: np.ndarray) -> str:
    marks = list(zip(starts.tolist(), ends.tolist(), heights.tolist(), strict=True))
    if mark == "line":
        return "M" + "L".join(f"{x:g} {y:g}" for x, _, y in marks)
    if mark == "bar":
        return "".join(
            f"M{start:g} {PLOT_HEIGHT}V{min(y, PLOT_HEIGHT - 1):g}H{end - 0.6:g}V{PLOT_HEIGHT}"
            for start, end, y in marks
            if y < PLOT_HEIGHT
        )
    # A segment without length is drawn as its round cap.
    segments = (f"M{start:.0f} {y:.0f}h{end - start:.0f}" for start, end, y in marks)
    return "".join(dict.fromkeys(segments))


def format_lane_path(is_active: np.ndarray) -> str:
    """Return one rectangle of height 1 for each run of true cells."""
    edges = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2)
    return "".join(f"M{start} 0H{end}V1H{start}" for start, end in edges.tolist())


def format_level_path(levels: np.ndarray) -> str:
    """Return the area under `levels`, which are from 0 to 1, with a width of 1 for each."""
    steps = (f"V{1 - max(level, 0.04 * bool(level)):.2f}h1" for level in levels.tolist())
    return f"M0 1{''.join(steps)}V1"
