"""One row of the table: a measurement of idskit, one of an alternative, and the goal."""

from dataclasses import dataclass

from benchmarks.harness import Measurement

REPEAT_COUNT = 3
HEADER = ("Work", "Seconds", "Peak MB", "Against", "Its seconds", "Ratio", "Goal", "Met")


@dataclass(frozen=True)
class Comparison:
    """Has either `min_speedup` or `max_time_ratio` as its goal."""

    work: str
    run: Measurement
    alternative: str
    alternative_run: Measurement
    min_speedup: float = 0
    max_time_ratio: float = 0

    def format_row(self) -> tuple[str, ...]:
        """Return the cells under HEADER."""
        ratio = self.run.seconds / self.alternative_run.seconds
        unit, goal, is_met = "as long", self.max_time_ratio, ratio <= self.max_time_ratio
        if self.min_speedup:
            ratio = 1 / ratio
            unit, goal, is_met = "as fast", self.min_speedup, ratio >= self.min_speedup
        return (
            self.work,
            f"{self.run.seconds:.2f}",
            f"{self.run.peak_megabytes:,.0f}",
            self.alternative,
            f"{self.alternative_run.seconds:.2f}",
            f"{ratio:.2f} times {unit}",
            f"{goal:g}",
            "yes" if is_met else "**no**",
        )
