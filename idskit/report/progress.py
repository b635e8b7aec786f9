"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.report.terminal import create_console


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that updates the bar, or does nothing if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich import progress as rich_progress

    columns = (
        rich_progress.SpinnerColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(bar_width=24),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
        rich_progress.TextColumn("{task.fields[note]}", style="dim", markup=False),
    )
    with rich_progress.Progress(
        *columns, console=create_console(stderr=True), transient=True
    ) as display:

        def update_progress(
            stage: str, done: float = 0, total: float | None = None, note: str = ""
        ) -> None:
            if display.tasks and display.tasks[0].description != stage:
                display.remove_task(display.tasks[0].id)
            if not display.tasks:
                display.add_task(stage, total=total, note=note)
            display.update(display.tasks[0].id, completed=done, total=total, note=note)

        yield update_progress
