"""ROC and precision-recall curves: projection to plot coordinates, and terminal rendering."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from idskit.evaluation.ranking import ThresholdCurve

LOG_AXIS_DECADE_COUNT = 4  # the false alarm rate axis spans 0.01% to 100%
PLOT_WIDTH, PLOT_HEIGHT = 31, 11
CURVE_MARKERS = "123456789"
CURVE_COLORS = ("cyan", "magenta", "yellow", "green", "blue", "red")

Point = tuple[float, float]  # x and y, each from 0 to 1


@dataclass(frozen=True)
class PlotSpec:
    """The labels and projection of one plot, shared by the terminal and HTML renderers."""

    title: str
    x_label: str
    y_label: str
    x_ticks: tuple[str, ...]  # evenly spaced
    project_point: Callable[[float, float, float], Point]

    def project_curve(self, curve: ThresholdCurve) -> list[Point]:
        """Return the points of `curve` in plot coordinates."""
        return [self.project_point(*point) for point in curve]


def _project_roc_point(false_alarm_rate: float, detection_rate: float, precision: float) -> Point:
    log_rate = math.log10(max(false_alarm_rate, 10**-LOG_AXIS_DECADE_COUNT))
    return 1 + log_rate / LOG_AXIS_DECADE_COUNT, detection_rate


PLOT_SPECS = (
    PlotSpec(
        "ROC",
        "false alarm rate",
        "detection rate",
        ("0.01%", "0.1%", "1%", "10%", "100%"),
        _project_roc_point,
    ),
    PlotSpec(
        "Precision-recall",
        "detection rate",
        "precision",
        ("0%", "50%", "100%"),
        lambda _, recall, precision: (recall, precision),
    ),
)


def render_threshold_curves(curves: Mapping[int, ThresholdCurve]) -> RenderableType:
    """Return the ROC and precision-recall plots side by side.

    `curves` is keyed by zero-based rank. Each curve is drawn with its rank's digit, best on top.
    """
    grid = Table.grid(padding=(0, 2))
    grid.add_row(*(_render_plot(plot, curves) for plot in PLOT_SPECS))
    return grid


def _render_plot(plot: PlotSpec, curves: Mapping[int, ThresholdCurve]) -> Text:
    cells = [[(" ", "")] * PLOT_WIDTH for _ in range(PLOT_HEIGHT)]
    for rank, curve in sorted(curves.items(), reverse=True):
        x_values, y_values = np.transpose(plot.project_curve(curve))
        heights = np.interp(np.linspace(0, 1, PLOT_WIDTH), x_values, y_values, left=np.nan)
        for column in np.flatnonzero(~np.isnan(heights)):
            row = round((1 - heights[column]) * (PLOT_HEIGHT - 1))
            cells[row][column] = CURVE_MARKERS[rank], CURVE_COLORS[rank % len(CURVE_COLORS)]
    text = Text(f"{plot.title} (y: {plot.y_label})\n", no_wrap=True)
    for row, line in enumerate(cells):
        label = f"{1 - row / (PLOT_HEIGHT - 1):.0%}" if row % 5 == 0 else ""
        text += Text.assemble((f"{label:>4}|", "dim"), *line, "\n")
    axis = ""
    for index, tick in enumerate(plot.x_ticks):
        start = index * (PLOT_WIDTH - len(tick)) // (len(plot.x_ticks) - 1)
        axis = axis.ljust(start) + tick
    return text + Text(
        f"    +{'-' * PLOT_WIDTH}\n     {axis}\n     {plot.x_label:^{PLOT_WIDTH}}", "dim"
    )
