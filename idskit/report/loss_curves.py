"""Loss curves as terminal sparklines."""

import math
from collections.abc import Mapping, Sequence

from rich.console import RenderableType

from idskit.report.terminal import render_table

BAR_CHARACTERS = "▁▂▃▄▅▆▇█"
MAX_CURVE_WIDTH = 36
MIN_PLOTTED_LOSS = 1e-9


def render_loss_curves(curves: Mapping[str, Sequence[float]]) -> RenderableType:
    """Return a table of sparklines that share one logarithmic scale, so they are comparable."""
    if not curves:
        return "No loss was recorded."
    log_losses = {
        name: [math.log(max(loss, MIN_PLOTTED_LOSS)) for loss in curve]
        for name, curve in curves.items()
    }
    min_log_loss, max_log_loss = (
        min(map(min, log_losses.values())),
        max(map(max, log_losses.values())),
    )
    rows = []
    for name, curve in curves.items():
        bar_count = min(MAX_CURVE_WIDTH, len(curve))
        points = (
            log_losses[name][index * (len(curve) - 1) // max(1, bar_count - 1)]
            for index in range(bar_count)
        )
        bars = "".join(
            BAR_CHARACTERS[
                round(
                    (point - min_log_loss)
                    / (max_log_loss - min_log_loss or 1)
                    * (len(BAR_CHARACTERS) - 1)
                )
            ]
            for point in points
        )
        rows.append((name, bars, *(f"{loss:.3g}" for loss in (curve[0], min(curve), curve[-1]))))
    step_count = max(map(len, curves.values()))
    return render_table(
        ("Loss", f"Iterations 1-{step_count}, log scale", "First", "Min", "Last"),
        rows,
        text_column_count=2,
    )
