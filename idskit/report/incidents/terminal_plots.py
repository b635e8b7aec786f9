"""The incident plots and the timeline as text, in ASCII if the output encoding requires it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from idskit.alerts.incidents.incident import Incident
from idskit.report.incidents import timeline
from idskit.report.incidents.axes import Axis, format_time
from idskit.report.incidents.plots import Plot
from idskit.report.incidents.text import format_kind
from idskit.workflows.scoring.results import ScoreReport

SEVERITY_STYLES = {"high": "red", "medium": "yellow", "low": "dim"}
UNICODE_BAR_CHARACTERS, ASCII_BAR_CHARACTERS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"
PLOT_ROW_COUNT, MIN_CELL_COUNT, MAX_CELL_COUNT = 5, 10, 84
BRAILLE_OFFSET = 0x2800
BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # by row and column in a character


@dataclass(frozen=True)
class TerminalTimeline:
    """A lane for each of `incidents`, above the rate of all flows."""

    report: ScoreReport
    incidents: Sequence[Incident]
    axis: Axis

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bars = ASCII_BAR_CHARACTERS if options.ascii_only else UNICODE_BAR_CHARACTERS
        idle, active = ".#" if options.ascii_only else "·■"
        labels = [
            f"{f'#{rank}':<3} {incident.severity:<6} {format_kind(incident)[:20]}"
            for rank, incident in enumerate(self.incidents, 1)
        ]
        indent = 2 + max(map(len, [*labels, "all flows"]))
        cell_count = _count_cells(options, indent)
        for label, incident in zip(labels, self.incidents, strict=True):
            style = SEVERITY_STYLES[incident.severity]
            cells = timeline.compute_active_cells(incident, self.axis, cell_count)
            lane = Text("".join(active if is_active else idle for is_active in cells))
            lane.highlight_regex(f"{active}+", style)
            lane.highlight_regex(f"[{idle}]+", "dim")
            yield Text.assemble((label.ljust(indent), style), lane, no_wrap=True)
        if len(self.report.timeline) > 1:
            levels = timeline.compute_flow_levels(self.report, self.axis, cell_count)
            rates = "".join(bars[level] for level in np.ceil(8 * levels).astype(int))
            yield Text("all flows".ljust(indent) + rates, "dim", no_wrap=True)
        yield _render_time_labels(self.axis, indent, cell_count)


@dataclass(frozen=True)
class TerminalPlot:
    """A plot drawn with Braille patterns, which have 4 by 2 dots."""

    plot: Plot
    style: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        plot, time_axis = self.plot, self.plot.build_time_axis()
        ticks = plot.value_axis.list_ticks()
        if plot.reference:
            value, label = plot.reference
            position = plot.value_axis.project_values(np.array([value]))[0]
            ticks.append((position, label.removeprefix("period ")))
        labels = {_get_dot_row(position) // 4: label for position, label in ticks}
        indent = 2 + max(map(len, labels.values()), default=0)
        cell_count = _count_cells(options, indent)
        dots = _draw_dots(plot, time_axis, 2 * cell_count)
        codes = np.einsum("rycx,yx->rc", dots.reshape(PLOT_ROW_COUNT, 4, -1, 2), BRAILLE_BITS)
        yield Text(f"{plot.title}. {plot.note}", "dim")
        for row, line in enumerate(codes.tolist()):
            cells = (
                ("*" if options.ascii_only else chr(BRAILLE_OFFSET + code)) if code else " "
                for code in line
            )
            label = f"{labels.get(row, '')} |".rjust(indent)
            yield Text.assemble((label, "dim"), ("".join(cells), self.style), no_wrap=True)
        yield _render_time_labels(time_axis, indent, cell_count)


def _count_cells(options: ConsoleOptions, indent: int) -> int:
    return max(MIN_CELL_COUNT, min(MAX_CELL_COUNT, options.max_width - indent))


def _get_dot_row(position: float) -> int:
    return round((1 - position) * (4 * PLOT_ROW_COUNT - 1))


def _draw_dots(plot: Plot, time_axis: Axis, column_count: int) -> np.ndarray:
    dots = np.zeros((4 * PLOT_ROW_COUNT, column_count), int)
    starts, ends = (
        (time_axis.project_values(times) * (column_count - 1)).round().astype(int)
        for times in (plot.starts, plot.ends)
    )
    positions = plot.value_axis.project_values(plot.values)
    for start, end, position in zip(starts, ends, positions.tolist(), strict=True):
        row = _get_dot_row(position)
        if plot.mark != "bar":
            dots[row, start : end + 1] = 1
        elif position:
            dots[row:, start : max(end, start + 1)] = 1
    return dots


def _render_time_labels(axis: Axis, indent: int, cell_count: int) -> Text:
    span = axis.high - axis.low
    resolution = min(60, span / 10)
    first = format_time(axis.low, resolution, has_date=True)
    last = format_time(axis.high, resolution, has_date=axis.low // 86_400 != axis.high // 86_400)
    return Text(
        f"{'':{indent}}{first} {last.rjust(cell_count - len(first) - 1)}", "dim", no_wrap=True
    )
