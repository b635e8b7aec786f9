"""Parsing of exporter and spreadsheet timestamps to UTC."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from idskit.contracts.errors import InputError, SettingError
from idskit.flows.parsing.meridiems import translate_meridiems

UTC_DTYPE = pl.Datetime("us", "UTC")
MAX_TIMESTAMP_LENGTH = 64  # characters
MAX_FORMAT_COUNT = 20  # formats tried per block

_DATE_FORMATS = {
    r"\d{4}([-/.])\d\d?[-/.]\d\d?": r"%Y\1%m\1%d",
    r"\d\d?([-/.])\d\d?[-/.]\d{4}": r"{0}\1{1}\1%Y",
    r"\d\d?([-/.])\d\d?[-/.]\d\d": r"{0}\1{1}\1%y",
    r"\d\d?([- ])[a-z]{3,9}[- ]\d{4}": r"%d\1%B\1%Y",
    r"\d\d?([- ])[a-z]{3,9}[- ]\d\d": r"%d\1%B\1%y",
    r"[a-z]{3,9} \d\d?(,?) \d{4}": r"%B %d\1 %Y",
}
_TIMESTAMP = re.compile(
    r"(?P<date>.+?)(?P<gap>T|,? +)\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<meridiem> ?[ap]m)?(?P<zone> ?(Z|UTC|[-+]\d\d(:?\d\d)?))?",
    re.IGNORECASE,
)
_NUMERIC_DATE = r"^([0-9]{1,2})([-/.])([0-9]{1,2})[-/.]\d\d"  # `\d` is any script's digit
_EPOCH_SERIAL_DATE = 25_569  # 1970-01-01 as a spreadsheet's day number
SERIAL_DATE_RANGE = (36_526, 73_051)  # 2000-01-01 to 2100-01-01
_VALID_TIME_RANGE = (-2_208_988_800 * 10**6, 10**17)  # in µs since 1970: the years 1900 to 5138
# By the length of the fraction, including its point. Polars parses fixed widths far faster.
_FRACTION_FORMATS = {0: "", 4: ".%3f", 7: ".%6f"}
_DATE_ORDERS = {"dmy": ("%d", "%m"), "mdy": ("%m", "%d")}


class AmbiguousDateError(InputError):
    """A date may have its day or its month first."""


def validate_timezone(name: str) -> None:
    """Raise `SettingError` unless `name` is an IANA time zone."""
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise SettingError(
            f"Unknown time zone {name!r}. Use a name such as UTC or Europe/Prague."
        ) from error


def convert_epoch_times(epoch_times: pl.Series) -> pl.Series:
    """Return Unix times as UTC datetimes.

    Each value's unit is the first of s, ms, µs and ns that puts it before about the year 5000.
    """
    if epoch_times.is_between(0, 1e11, "left").all():  # seconds, as most exporters write them
        return (epoch_times * 1e6).round().cast(pl.Int64).cast(UTC_DTYPE)
    value = pl.lit(epoch_times)
    microseconds = (
        pl.when(value < 1e11)
        .then(value * 1e6)
        .when(value < 1e14)
        .then(value * 1e3)
        .when(value < 1e17)
        .then(value)
        .when(value < 1e20)
        .then(value / 1e3)
    )
    valid_microseconds = pl.when(value >= 0).then(microseconds.round().cast(pl.Int64, strict=False))
    return pl.select(valid_microseconds.cast(UTC_DTYPE)).to_series()


def convert_serial_dates(days: pl.Series) -> pl.Series:
    """Return spreadsheet serial dates from 2000 to 2100 as naive datetimes in ms; others null."""
    serial_date = pl.lit(days)
    epoch_days = pl.when(serial_date.is_between(*SERIAL_DATE_RANGE)).then(
        serial_date - _EPOCH_SERIAL_DATE
    )
    return pl.select(
        (epoch_days * 86_400_000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
    ).to_series()


def detect_date_order(cells: pl.Series) -> str | None:
    """Return "dmy" or "mdy" if a date such as 25/12/2024 or 1.2.2024 implies it, else None."""
    first, separator, second = (cells.str.extract(_NUMERIC_DATE, group) for group in (1, 2, 3))
    if (first.cast(pl.Int8) > 12).any() or (separator == ".").any():
        return "dmy"
    return "mdy" if (second.cast(pl.Int8) > 12).any() else None


def _infer_strptime_format(example: str) -> str | None:
    """Return the strptime format of `example`, with {0} and {1} for day and month, or None."""
    if parts := _TIMESTAMP.fullmatch(example[:MAX_TIMESTAMP_LENGTH]):
        for date_pattern, template in _DATE_FORMATS.items():
            if date := re.fullmatch(date_pattern, parts["date"], re.IGNORECASE):
                meridiem, zone = parts["meridiem"] or "", parts["zone"] or ""
                return (
                    f"{date.expand(template)}{parts['gap']}{'%I' if meridiem else '%H'}:%M"
                    + (":%S" if parts["seconds"] else "")
                    + _FRACTION_FORMATS.get(len(parts["fraction"] or ""), "%.f")
                    + (meridiem and meridiem[:-2] + "%p")
                    + re.sub(r"Z|[-+].*", "%#z", zone, flags=re.IGNORECASE)
                )
    return None


def _mask_invalid_years(times: pl.Series) -> pl.Series:
    """Return `times` with null outside `_VALID_TIME_RANGE`, since %Y accepts any number."""
    is_invalid = ~times.to_physical().is_between(*_VALID_TIME_RANGE)
    return times.scatter(is_invalid.arg_true(), None) if is_invalid.any() else times


@dataclass
class TimestampParser:
    """Parses the timestamps of one file."""

    file_name: str
    timezone: str | None
    get_date_order: Callable[[], str | None]  # called only if a format has no fixed order
    notes: list[str] = field(default_factory=list)
    _notes_lock: Lock = field(default_factory=Lock)

    def parse_timestamps(self, cells: pl.Series) -> pl.Series:
        """Return `cells` as UTC datetimes, with null for an invalid timestamp."""
        times = self._parse_with_inferred_formats(cells)
        if times.null_count() == cells.null_count():
            return times
        translated_cells = translate_meridiems(cells.set(times.is_not_null(), None))
        return times.fill_null(self._parse_with_inferred_formats(translated_cells))

    def _parse_with_inferred_formats(self, cells: pl.Series) -> pl.Series:
        times = pl.repeat(None, len(cells), dtype=UTC_DTYPE, eager=True)
        pending_indices = cells.is_not_null().arg_true()
        for _ in range(MAX_FORMAT_COUNT):
            if pending_indices.is_empty():
                break
            pending_cells = (
                cells if len(pending_indices) == len(cells) else cells.gather(pending_indices)
            )
            parsed = pl.repeat(None, len(pending_cells), dtype=UTC_DTYPE, eager=True)
            if pattern := _infer_strptime_format(pending_cells[0]):
                parsed = self._parse_with_format(pending_cells, pattern)
                if parsed.count() == len(cells):
                    return parsed
                times = times.scatter(pending_indices, parsed)
            needs_retry = parsed.is_null()
            if parsed[0] is None:  # drop all cells of this digit pattern, not one per iteration
                digit_patterns = pending_cells.str.replace_all(r"\d", "0")
                needs_retry &= (digit_patterns != digit_patterns[0]) & pending_cells.str.contains(
                    r"\d:\d\d"
                )
            pending_indices = pending_indices.filter(needs_retry)
        return times

    def add_note(self, text: str) -> None:
        """Append `text` to `notes`, unless it is already there."""
        with self._notes_lock:  # blocks are read on several threads
            if text not in self.notes:
                self.notes.append(text)

    def localize_timestamps(self, naive: pl.Series) -> pl.Series:
        """Return `naive` datetimes in UTC, interpreting them in `timezone`, and add a note."""
        hint = "" if self.timezone else " If they are local, pass --timezone."
        zone = self.timezone or "UTC"
        self.add_note(f"Timestamps have no time zone, and are read as {zone}.{hint}")
        local = naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return local.dt.convert_time_zone("UTC").cast(UTC_DTYPE)

    def _parse_with_format(self, cells: pl.Series, pattern: str) -> pl.Series:
        orders = (
            [order] if "{0}" in pattern and (order := self.get_date_order()) else list(_DATE_ORDERS)
        )
        candidates = [
            _mask_invalid_years(
                cells.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
            )
            for time_format in dict.fromkeys(
                pattern.format(*_DATE_ORDERS[order]) for order in orders
            )
        ]
        times = candidates[0]
        if len(candidates) > 1:
            if (is_ambiguous := candidates[0] != candidates[1]).any():
                raise AmbiguousDateError(
                    f"{self.file_name}: the date {cells.filter(is_ambiguous)[0]} is ambiguous: "
                    "day first or month first. Pass --date-order dmy or --date-order mdy."
                )
            times = times.fill_null(candidates[1])
        return (
            times.cast(UTC_DTYPE)
            if pattern.upper().endswith(("%#Z", "UTC"))
            else self.localize_timestamps(times)
        )
