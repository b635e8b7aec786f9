"""The time range of `--since` and `--until`."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Self
from zoneinfo import ZoneInfo

import polars as pl

from idskit.contracts.errors import SettingError
from idskit.contracts.loader import Batch
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS, BatchTransform, InputFile
from idskit.flows.parsing.timestamps import validate_timezone

TimeBound = str | date | float  # ISO 8601, or seconds since 1970
OUTSIDE_TIME_RANGE_CAUSE = "outside the period of --since and --until"
_TIME_PATTERN = re.compile(
    r"""(\d{4})[-/.](\d\d?)[-/.](\d\d?)
    (?:(?:T|,?\ )(\d\d?)(:[\d:.,]+)(?:\ ?([AP])\.?M\.?)?)?
    \ ?(Z|UTC|GMT|(?:UTC|GMT)?\ ?(?(4)[+-]|\+)[\d:]+)?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class TimeRange:
    """A half-open interval [since, until) in UTC. A bound of None is unlimited."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def from_bounds(
        cls, since: TimeBound | None, until: TimeBound | None, zone: str | None = None
    ) -> Self:
        """Return the parsed range. A bound without an offset is in `zone`, by default UTC."""
        if zone:
            validate_timezone(zone)
        start, end = (
            None if bound is None else _parse_time_bound(bound, zone) for bound in (since, until)
        )
        if start and end and start >= end:
            raise SettingError(f"--since must be earlier than --until, got {since} and {until}.")
        return cls(start, end)

    def __bool__(self) -> bool:
        return bool(self.since or self.until)

    def check_timestamps(self, file: InputFile) -> None:
        """Raise SettingError if the range has a bound, and `file` has no start times."""
        if self and "start" not in file.table.common:
            raise SettingError(f"{file.name} has no timestamps. Omit --since and --until.")

    def restrict_file(self, file: InputFile) -> None:
        """Make `file.read_batches` skip the flows outside the range."""

        def skip_rows(batch: Batch) -> Batch:
            return batch.skipping(self.compute_skip_causes(batch.frame))

        self.check_timestamps(file)
        if self:
            file.transforms.append(BatchTransform(["start"], skip_rows))

    def compute_skip_causes(self, flows: pl.DataFrame) -> pl.Series:
        """Return OUTSIDE_TIME_RANGE_CAUSE for each flow outside the range, and otherwise null.

        A flow without a start time is never skipped, since it may be an attack.
        """
        start = pl.col(IDENTITY_COLUMNS["start"])
        is_before = start < self.since if self.since else False
        is_after = start >= self.until if self.until else False
        return flows.select(
            pl.when(is_before | is_after).then(pl.lit(OUTSIDE_TIME_RANGE_CAUSE))
        ).to_series()


def _convert_to_iso_format(text: str) -> str:
    """Return an uppercase time with the year first, such as 2026/1/2 9:30 PM GMT, in ISO 8601."""
    if not (parts := _TIME_PATTERN.fullmatch(text)):
        return re.sub(r" ?UTC$", "Z", text)
    year, month, day, hour, minutes, meridiem, zone = parts.groups("")
    if meridiem:
        hour = str(time.strptime(hour, "%I").tm_hour % 12 + 12 * (meridiem == "P"))
    offset = re.sub(r"^(?:UTC|GMT) ?", "", zone) or (zone and "Z")
    offset = re.sub(r"(?<=[+-])(?=\d(?!\d))", "0", offset)
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{minutes or ':00'}{offset}"


def _parse_time_bound(bound: TimeBound, zone: str | None) -> datetime:
    text = str(bound).upper().strip()
    try:
        if re.fullmatch(r"\d{9,10}(\.\d*)?", text):
            return datetime.fromtimestamp(float(text), UTC)
        parsed = datetime.fromisoformat(_convert_to_iso_format(text))
        tzinfo = parsed.tzinfo or (ZoneInfo(zone) if zone else UTC)
        return parsed.replace(tzinfo=tzinfo).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise SettingError(
            f"{bound} is not a valid time. Use the format 2026-01-02 or 2026-01-02T14:30, "
            "optionally with an offset such as +01:00."
        ) from error
