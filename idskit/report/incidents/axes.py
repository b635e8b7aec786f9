"""Axes of the incident plots: projection of values to the range 0 to 1, and ticks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

MINUTE, HOUR, DAY = 60, 3600, 86_400
TIME_STEPS_SECONDS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR * count for count in (1, 2, 3, 6, 12)),
    *(DAY * count for count in (1, 2, 4, 7, *(14 << exponent for exponent in range(18)))),
)
DURATION_TICKS_SECONDS = (
    *(1, 3, 10, 30, MINUTE, 3 * MINUTE, 10 * MINUTE, 30 * MINUTE),
    *(HOUR, 3 * HOUR, 12 * HOUR, 2 * DAY, 7 * DAY, 30 * DAY),
)
MAX_TICK_COUNT = 5
UPPER_MARGIN_RATIO = 1.08
MIN_SECONDS, MAX_SECONDS = -62_135_596_800, 253_402_300_799  # Unix time of the years 1 and 9999
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Tick = tuple[float, str]  # position from 0 to 1, and label


@dataclass(frozen=True)
class Axis:
    """A range of values, with labels for some of them."""

    low: float
    high: float
    labels: dict[float, str]  # by value
    is_logarithmic: bool = False

    def project_values(self, values: np.ndarray) -> np.ndarray:
        """Return the position of each of `values`, clipped to the axis."""
        scale = np.log if self.is_logarithmic else np.asarray
        low, high = scale(self.low), scale(self.high)
        positions: np.ndarray = (scale(values.clip(self.low, self.high)) - low) / (high - low)
        return positions

    def list_ticks(self) -> list[Tick]:
        """Return the position and text of each label."""
        positions = self.project_values(np.array(list(self.labels), float))
        return list(zip(positions.tolist(), self.labels.values(), strict=True))


def build_time_axis(first: float, last: float) -> Axis:
    """Return an axis between two Unix times, with ticks at round times in UTC."""
    if last - first < 0.01:
        first, last = first - 0.005, last + 0.005
    step = next(
        (step for step in TIME_STEPS_SECONDS if (last - first) / step <= MAX_TICK_COUNT),
        last - first,
    )
    indices = range(math.ceil(first / step), math.floor(last / step) + 1)
    times = (index * step for index in indices)
    # A tick at midnight has the date, and the others have the time of day.
    labels = {time: format_time(time, step if time % DAY else DAY, False) for time in times}
    return Axis(first, last, labels)


def format_time(seconds: float, resolution: float, has_date: bool) -> str:
    """Return the Unix time `seconds` in UTC, as precisely as `resolution` seconds require."""
    time = _EPOCH + timedelta(seconds=min(max(seconds, MIN_SECONDS), MAX_SECONDS))
    if resolution >= DAY:
        return f"{time:%Y-%m-%d}"
    precision = "minutes" if resolution >= MINUTE else "seconds"
    if resolution < 1:
        time, precision = time + timedelta(microseconds=500), "milliseconds"
    return f"{time:%Y-%m-%d }" * has_date + time.time().isoformat(precision)


def build_linear_axis(max_value: float, format_value: Callable[[float], str]) -> Axis:
    """Return an axis from 0 to just above `max_value`, with ticks at round integers."""
    high = UPPER_MARGIN_RATIO * max(1.0, float(max_value))
    magnitude = 10 ** max(0, math.floor(math.log10(high / MAX_TICK_COUNT)))
    steps = (magnitude * factor for factor in (1, 2, 5, 10))
    step = next(step for step in steps if high <= MAX_TICK_COUNT * step)
    return Axis(0, high, {tick: format_value(tick) for tick in range(0, int(high) + 1, step)})


def build_logarithmic_axis(
    low: float, high: float, ticks: tuple[float, ...], format_value: Callable[[float], str]
) -> Axis:
    """Return an axis from `low` to `high`, labeled at up to MAX_TICK_COUNT of `ticks`."""
    inside = [tick for tick in ticks if low <= tick <= high]
    stride = max(1, math.ceil(len(inside) / MAX_TICK_COUNT))
    return Axis(low, high, {tick: format_value(tick) for tick in inside[::stride]}, True)
