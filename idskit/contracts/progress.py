"""Progress reporting for long-running operations."""

from typing import Protocol


class ProgressCallback(Protocol):
    """Receives progress updates."""

    def __call__(
        self, stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        """Report `done` of `total` units of `stage`. Reporting a new `stage` ends the last one."""


def ignore_progress(
    stage: str, done: float = 0, total: float | None = None, note: str = ""
) -> None:
    """Discard a progress update. This is the default `ProgressCallback`."""
