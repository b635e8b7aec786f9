"""An analyzer's measurements and thresholds as text. The unit follows from the name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from idskit.alerts.incidents.descriptions import format_byte_count, format_duration
from idskit.alerts.incidents.incident import Threshold
from idskit.report.defang import defang_names
from idskit.report.terminal import format_untrusted_text

DURATION_NAMES = ("period", "duration", "interval")
FRACTION_NAMES = ("jitter", "regularity", "coverage")
FRACTION_SUFFIXES = ("_fraction", "_ratio", "_similarity")
TITLES = {"coverage": "time coverage", "client_count": "internal client count"}
BOUND_WORDS = {"min_": "at least ", "max_": "at most "}
MAX_VALUE_LENGTH = 100  # characters


@dataclass(frozen=True)
class MeasurementRow:
    """A measurement, beside the thresholds that bound it."""

    title: str
    value: str
    thresholds: Sequence[tuple[str, str]] = ()  # each bound, and where it comes from
    is_met: bool = True  # false if the analyzer reported the finding by another of its rules


def list_measurement_rows(
    measurements: Mapping[str, object], thresholds: Sequence[Threshold]
) -> list[MeasurementRow]:
    """Return a row for each of `measurements`, first those with one of `thresholds`."""
    rows = []
    for name, value in measurements.items():
        if name == "activity_count":  # the incident's description states it
            continue
        bounds = [threshold for threshold in thresholds if threshold.measurement == name]
        bounds.sort(key=_get_prefix, reverse=True)
        rows.append(
            MeasurementRow(
                _format_title(name),
                _format_value(name, value),
                list(_describe_thresholds(name, bounds)),
                all(
                    any(_is_threshold_met(threshold, value) for threshold in alternatives)
                    for _, alternatives in groupby(bounds, _get_prefix)
                ),
            )
        )
    return sorted(rows, key=lambda row: not row.thresholds)


def format_other_settings(thresholds: Sequence[Threshold]) -> str:
    """Return the `thresholds` that bound no reported measurement, in the syntax of `--set`."""
    return ", ".join(
        f"{threshold.setting}={threshold.value}" + " (--set)" * (not threshold.is_default)
        for threshold in thresholds
        if not threshold.measurement
    )


def format_seconds(seconds: float) -> str:
    """Return `seconds` as `format_duration` does, but in ms below a second."""
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else format_duration(seconds)


def _describe_thresholds(measurement: str, bounds: list[Threshold]) -> Iterator[tuple[str, str]]:
    """Yield each bound and its source. Bounds in the same direction are alternatives."""
    previous_prefix = None
    for threshold in bounds:
        prefix, key = _get_prefix(threshold), threshold.setting.rpartition(".")[2]
        conjunction = {None: "", prefix: "or "}.get(previous_prefix, "and ")
        bound = BOUND_WORDS.get(prefix, "") + _format_value(measurement, threshold.value)
        yield conjunction + bound, key if threshold.is_default else f"--set {key}"
        previous_prefix = prefix


def _get_prefix(threshold: Threshold) -> str:
    return threshold.setting.rpartition(".")[2][:4]


def _is_threshold_met(threshold: Threshold, value: object) -> bool:
    prefix = _get_prefix(threshold)
    if not isinstance(value, int | float) or prefix not in BOUND_WORDS:
        return True
    return value >= threshold.value if prefix == "min_" else value <= threshold.value


def _format_title(name: str) -> str:
    title = TITLES.get(name, name).replace("_", " ").removesuffix(" seconds")
    if name.endswith("_count"):
        noun = title.removesuffix(" count")
        title = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return format_untrusted_text(title)


def _format_value(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return defang_names(format_untrusted_text(str(value), MAX_VALUE_LENGTH))
    if name in DURATION_NAMES or name.endswith("_seconds"):
        return format_seconds(value)
    if name.endswith("_bytes"):
        return format_byte_count(value)
    if (name in FRACTION_NAMES or name.endswith(FRACTION_SUFFIXES)) and value <= 1:
        return f"{round(100 * value, 1):g}%"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
