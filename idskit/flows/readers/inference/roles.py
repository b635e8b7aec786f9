"""Inference of each column's type, and of whether it is a feature, from its name and values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from idskit.contracts.columns import Category, Column, Identity, Number, Serial
from idskit.flows.parsing.timestamps import SERIAL_DATE_RANGE
from idskit.flows.readers.inference import words
from idskit.flows.readers.inference.summary import MAX_DISTINCT_COUNT, ColumnSummary

LABEL, TIME, ROW_ID, SOURCE_PORT = "a label", "a time", "a row id", "a source port"
ADDRESS, IDENTIFIER = "an address", "an identifier"

MIN_VALUE_COUNT = 50  # fewer values can be sorted or unique by chance
MIN_DISTINCT_TIME_COUNT = 5
MAJORITY_FRACTION = 0.9
MAX_DISORDER_FRACTION = 0.02  # a counter restarts in each of several concatenated files
MIN_COUNTER_STEP_FRACTION = 0.2  # the rows of one flow share its number
MAX_ROW_ID_RANGE_RATIO = 1.5  # the range of shuffled row ids, to their count
UNIX_TIME_RANGE = (9.4e8, 2.2e9)  # in seconds: late 1999 to 2039
MAX_UNIX_TIME_RATIO = 1.25  # of the latest time to the earliest: about 12 years
MAX_SERIAL_DATE_SPAN = 366  # days
EPHEMERAL_PORT_RANGE = (32_768, 65_535)
UNPRIVILEGED_PORT_RANGE = (1024, 65_535)

_REASONS_BY_NAME = {
    words.LABEL_NAME: LABEL,
    words.SOURCE_PORT_NAME: SOURCE_PORT,
    words.TIME_NAME: TIME,
    words.ADDRESS_NAME: ADDRESS,
    words.ROW_ID_NAME: ROW_ID,
}
_CLOCK_DURATION = r"^(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_REASONS_BY_VALUE = {
    r"(?i)^\[?(\d{1,3}(\.\d{1,3}){3}\b|[0-9a-f]*::|[0-9a-f]+([:-][0-9a-f]+){5,7}\]?$)": ADDRESS,
    (
        r"(?i)^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(\b|T)|(^|[ T])\d\d?:\d\d|^\d{8}T\d{6}|"
        rf"^(\d\d?[- ]{_MONTH}|{_MONTH} \d\d?,?)[- ]\d\d"
    ): TIME,
    r"(?i)\.(pcap(ng)?|cap|csv|binetflow)$": "a file name",
}


def infer_columns(
    names: Sequence[str], frames: Iterable[pl.DataFrame], has_label: bool
) -> tuple[tuple[Column, ...], dict[str, str]]:
    """Return a declaration for each of `names`, and why each non-feature is one, by name.

    `frames` are all the rows of a file. If `has_label`, training can compare a column with the
    label, so a name that is only sometimes a label's does not exclude its column here.
    """
    summaries: defaultdict[str, ColumnSummary] = defaultdict(ColumnSummary)
    for frame in frames:
        for name in names:
            summaries[name].add_cells(frame[name])
    columns: list[Column] = []
    reasons = {}
    for name in names:
        summary, name_words = summaries[name], words.split_words(name)
        is_numeric = summary.is_numeric or _is_clock_duration(name_words, summary)
        find_reason = _find_number_reason if is_numeric else _find_text_reason
        if reason := _find_name_reason(name_words, has_label) or find_reason(name_words, summary):
            reasons[name] = reason
            columns.append(Serial(name) if is_numeric else Identity(name))
        else:
            columns.append(Number(name) if is_numeric else Category(name))
    return tuple(columns), reasons


def _find_name_reason(name: str, has_label: bool) -> str | None:
    if not has_label and words.POSSIBLE_LABEL_NAME.search(name):
        return LABEL
    return next((reason for rule, reason in _REASONS_BY_NAME.items() if rule.search(name)), None)


def _is_clock_duration(name: str, summary: ColumnSummary) -> bool:
    texts = summary.texts.sample
    return bool(words.DURATION_WORD.search(name)) and _is_majority(
        texts.str.contains(_CLOCK_DURATION)
    )


def _find_text_reason(name: str, summary: ColumnSummary) -> str | None:
    texts = summary.texts
    for pattern, reason in _REASONS_BY_VALUE.items():
        if texts.sample.str.contains(pattern).sum() > len(texts.sample) / 2:
            return reason
    if len(texts.distinct) < MAX_DISTINCT_COUNT:
        has_benign, has_attack = (
            any(words.has_match(pattern, value) for value in texts.distinct)
            for pattern in (words.BENIGN_VALUE, words.ATTACK_VALUE)
        )
        has_both = has_benign and has_attack and not words.FEATURE_WORD.search(name)
        if has_both or ((has_benign or has_attack) and words.POSSIBLE_LABEL_NAME.search(name)):
            return LABEL
    values = summary.numbers if summary.has_wide_hexadecimal else texts
    is_unique = values.sample.n_unique() > MAJORITY_FRACTION * len(values.sample)
    return IDENTIFIER if values.count > MIN_VALUE_COUNT and is_unique else None


def _find_number_reason(name: str, summary: ColumnSummary) -> str | None:
    sample = summary.numbers.sample
    if _is_time(name, sample.filter(sample > 0)):  # 0 and -1 stand for a missing time
        return TIME
    if summary.numbers.count <= MIN_VALUE_COUNT:
        return None
    if _is_source_port(name, summary):
        return SOURCE_PORT
    if _follows_row_order(name, summary):
        return TIME if summary.has_fractions or words.TIME_WORD.search(name) else ROW_ID
    return ROW_ID if _is_shuffled_row_id(name, summary) else None


def _is_time(name: str, values: pl.Series) -> bool:
    """Return whether `values` are Unix times in s, ms, µs or ns, or spreadsheet serial dates."""
    has_time_name = bool(words.TIME_WORD.search(name))
    if values.n_unique() < (1 if has_time_name else MIN_DISTINCT_TIME_COUNT):
        return False
    low, high = (values.quantile(level, "nearest") or 0 for level in (0.01, 0.99))
    # A size or a rate can be as large as a time in seconds or days, but not in smaller units.
    is_measurement = bool(words.FEATURE_WORD.search(name)) and not has_time_name
    if SERIAL_DATE_RANGE[0] <= low and high <= min(
        SERIAL_DATE_RANGE[1], low + MAX_SERIAL_DATE_SPAN
    ):
        return has_time_name or (not is_measurement and (values != values.floor()).any())
    return high <= MAX_UNIX_TIME_RATIO * low and any(
        UNIX_TIME_RANGE[0] <= low / scale and high / scale <= UNIX_TIME_RANGE[1]
        for scale in (1, 1e3, 1e6, 1e9)[is_measurement:]
    )


def _is_source_port(name: str, summary: ColumnSummary) -> bool:
    """Return whether the values are spread over the ports that clients choose from."""
    has_port_name = bool(words.PORT_WORD.search(name))
    if words.DESTINATION_WORD.search(name) or (
        words.FEATURE_WORD.search(name) and not has_port_name
    ):
        return False
    sample = summary.numbers.sample
    low, high = UNPRIVILEGED_PORT_RANGE if has_port_name else EPHEMERAL_PORT_RANGE
    return (
        not summary.has_fractions
        and summary.maximum <= high
        and _is_majority(sample >= low)
        and sample.n_unique() > len(sample) / 2
        and (sample >= EPHEMERAL_PORT_RANGE[0]).sum() > len(sample) / 3
        and summary.maximum - summary.minimum > (high - low) / 4
    )


def _follows_row_order(name: str, summary: ColumnSummary) -> bool:
    """Return whether the column is monotonic, unless the file is merely sorted by a feature."""
    step_count = summary.numbers.count - 1
    if words.FEATURE_WORD.search(name):
        is_row_number = summary.increment_count == step_count and summary.minimum in (0, 1)
        return is_row_number and not words.PORT_WORD.search(name)
    minority_count, majority_count = sorted((summary.increase_count, summary.decrease_count))
    return majority_count >= MIN_COUNTER_STEP_FRACTION * step_count and (
        minority_count <= MAX_DISORDER_FRACTION * majority_count
    )


def _is_shuffled_row_id(name: str, summary: ColumnSummary) -> bool:
    numbers, value_range = summary.numbers, summary.maximum - summary.minimum + 1
    return (
        not (summary.has_fractions or words.FEATURE_WORD.search(name))
        and numbers.count <= value_range <= MAX_ROW_ID_RANGE_RATIO * numbers.count
        and numbers.sample.n_unique() == len(numbers.sample)
    )


def _is_majority(mask: pl.Series) -> bool:
    return mask.sum() > MAJORITY_FRACTION * len(mask)
