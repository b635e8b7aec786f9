"""Detection of the separator and the header of delimited text."""

import csv
import io
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice

from idskit.contracts.columns import fold
from idskit.flows import limits
from idskit.flows.parsing.null_tokens import EMPTY_FIELDS
from idskit.flows.readers.base import FormatSpec

SEPARATOR_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
TOTALS_ROW_PATTERN = r'(?i)"?totals?(\W|$)'  # the start of a spreadsheet's totals row
# A blank line, only separators, a comment (but not a spreadsheet error), or a code fence.
_NON_RECORD_LINE = re.compile(rb'[\s,;|"\x1a]*$|\s*"?(#(?!N/A|[A-Z/0]+[!?])|```)')
_NUMBER = re.compile(
    r"[-+]?[.,]?\d[\d.,\s]*(e[-+]?\d+)?|0x[0-9a-f]+|nan|inf(inity)?", re.IGNORECASE
)
_MISREAD_BOM = "ï»¿"
_NON_ALPHANUMERIC_BYTES = bytes(byte for byte in range(128) if not chr(byte).isalnum())
SAMPLE_LINE_COUNT = 20
# A column order with fewer fields matches too many tables to override an unrecognized header.
MIN_DISTINCTIVE_FIELD_COUNT = 13


@dataclass(frozen=True)
class Dialect:
    """The separator, column names and header position of delimited text."""

    separator: str
    column_names: tuple[str, ...]  # one for each field of a record
    first_record_line: int = 1  # counted from 1; earlier lines are ignored
    header_description: str = "a header"
    comment_prefixes: tuple[bytes, ...] = ()  # in addition to "#"

    def is_comment_line(self, line: bytes) -> bool:
        """Return whether `line` starts with one of `comment_prefixes`."""
        return bool(self.comment_prefixes) and line.lstrip().startswith(self.comment_prefixes)

    def has_numeric_names(self) -> bool:
        """Return whether the header is really a record joined to the next file's header."""
        return sum(bool(_NUMBER.fullmatch(name)) for name in self.column_names) > 1


def is_non_record_line(line: bytes, dialect: Dialect, spec: FormatSpec) -> bool:
    """Return whether `line` is blank, a comment, or a match of `spec.prose`."""
    if dialect.is_comment_line(line):
        return True
    return bool(_NON_RECORD_LINE.match(line) or (spec.prose and spec.prose.match(line)))


def parse_header_line(line: bytes, spec: FormatSpec) -> Dialect | None:
    """Return the dialect that `line` declares, or None if it is not a header of `spec`."""
    if not spec.can_be_header(_fold_text(line)):
        return None
    # Names may contain spaces, so a space is the separator only if the line has no other.
    separators = [
        candidate
        for candidate in SEPARATOR_NAMES
        if candidate.encode() in line and candidate != " "
    ]
    for separator in separators or " ":
        names = split_fields(line, separator)
        is_aligned = separator == " " and b"  " in line.strip()
        if len(names) > 1 and not is_aligned and spec.has_signature(names):
            return Dialect(separator, spec.strip_header_prefix(names))
    return None


@lru_cache(maxsize=32)  # called by `claim`, and again by `open`
def detect_dialect(head: bytes, spec: FormatSpec) -> Dialect | None:
    """Return the dialect of the file that starts with `head`, or None if it mismatches `spec`."""
    head_lines = _parse_head_lines(spec.mend(head))
    if spec.can_be_header(head_lines.folded_text):
        for index, (line_number, line) in enumerate(head_lines.lines[: limits.TITLE_LINES + 1]):
            if dialect := parse_header_line(line, spec):
                rows = (row for _, row in head_lines.lines[index + 1 :])
                records = (row for row in rows if not is_non_record_line(row, dialect, spec))
                aligned = _align_header_to_rows(dialect, list(islice(records, SAMPLE_LINE_COUNT)))
                return replace(aligned, first_record_line=line_number + 1)
    return _detect_headerless_dialect(head_lines, spec) if spec.orders else None


def split_fields(line: bytes, separator: str) -> tuple[str, ...]:
    """Return the unquoted fields of `line`, or an empty tuple if it is invalid CSV."""
    text = line.decode(errors="replace").replace(_MISREAD_BOM, "").strip("\r\ufeff")
    if '"' not in text:
        return tuple(text.split(separator))
    try:
        return tuple(next(csv.reader([text], delimiter=separator), ()))
    except csv.Error:
        return ()


@lru_cache(maxsize=2 * limits.TITLE_LINES)
def _fold_text(text: bytes) -> str:
    if text.isascii():
        return text.translate(None, _NON_ALPHANUMERIC_BYTES).lower().decode()
    return fold(text.decode(errors="replace"))


class _HeadLines:
    """A file's first non-blank lines, with derived values that all formats share."""

    def __init__(self, text: bytes) -> None:
        numbered_lines = enumerate((line.removesuffix(b"\n") for line in io.BytesIO(text)), 1)
        non_blank_lines = ((number, line) for number, line in numbered_lines if line.strip())
        self.lines = list(islice(non_blank_lines, limits.TITLE_LINES + SAMPLE_LINE_COUNT))
        self._text = b"\n".join(line for _, line in self.lines)
        self.folded_text = _fold_text.__wrapped__(self._text)

    @cached_property
    def lines_by_field_count(self) -> dict[int, list[tuple[int, str]]]:
        """The (index in `lines`, separator) pairs that yield each field count."""
        matches = defaultdict(list)
        for separator in (
            candidate for candidate in SEPARATOR_NAMES if candidate.encode() in self._text
        ):
            for index, (_, line) in enumerate(self.lines):
                matches[_count_line_fields(line, separator)].append((index, separator))
        return matches


_parse_head_lines = lru_cache(maxsize=2)(_HeadLines)


def _count_line_fields(line: bytes, separator: str) -> int:
    return (
        len(split_fields(line, separator)) if b'"' in line else line.count(separator.encode()) + 1
    )


def _align_header_to_rows(dialect: Dialect, rows: list[bytes]) -> Dialect:
    """Return `dialect` adjusted for unnamed row numbers, or for trailing empty fields.

    Trailing empty fields may be in only the header, or in only the `rows`.
    """
    field_count = len(_strip_trailing_empty_fields(dialect.column_names))
    field_counts = Counter(_count_line_fields(row, dialect.separator) for row in rows)
    modal_count = field_counts.most_common(1)[0][0] if rows else len(dialect.column_names)
    if modal_count == len(dialect.column_names) and (modal_count == field_count or not rows):
        return dialect
    split_rows = [split_fields(row, dialect.separator) for row in rows]
    if modal_count == len(dialect.column_names) + 1 and _has_row_numbers(
        [row for row in split_rows if len(row) == modal_count]
    ):
        # R writes no column name for its row numbers.
        return replace(dialect, column_names=("", *dialect.column_names))
    if modal_count < field_count or any(
        len(_strip_trailing_empty_fields(row)) > field_count
        for row in split_rows
        if len(row) == modal_count
    ):
        return dialect
    return replace(
        dialect,
        column_names=(*dialect.column_names[:field_count], *[""] * (modal_count - field_count)),
    )


def _has_row_numbers(rows: list[tuple[str, ...]]) -> bool:
    numbers = [int(row[0]) for row in rows if re.fullmatch("[0-9]{1,12}", row[0]) and row[-1]]
    return len(rows) == len(numbers) > 1 and numbers == sorted(set(numbers))


def _strip_trailing_empty_fields(row: tuple[str, ...]) -> tuple[str, ...]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]


def _detect_headerless_dialect(head_lines: _HeadLines, spec: FormatSpec) -> Dialect | None:
    field_counts = {len(order) + extra for order in spec.orders for extra in (0, 1, 2)}
    for index, separator in sorted(
        match
        for field_count in field_counts
        for match in head_lines.lines_by_field_count.get(field_count, ())
    ):
        first_valid_line, line = head_lines.lines[index]
        if names := match_column_order(split_fields(line, separator), spec):
            # A line before the first valid record is either a title or a malformed record.
            preceding_rows = {
                line_number: _strip_trailing_empty_fields(split_fields(preceding_line, separator))
                for line_number, preceding_line in head_lines.lines[:index]
            }
            malformed_lines = [
                line_number
                for line_number, row in preceding_rows.items()
                if 2 * len(row) > len(names) and not is_range_index_header(row)
            ]
            if len(names) < MIN_DISTINCTIVE_FIELD_COUNT and any(
                _is_non_numeric_row(preceding_rows[line_number]) for line_number in malformed_lines
            ):
                return None
            return Dialect(
                separator,
                names,
                min(malformed_lines, default=first_valid_line),
                header_description="no header",
            )
    return None


def _is_non_numeric_row(row: tuple[str, ...]) -> bool:
    return not any(map(_NUMBER.fullmatch, row))


def is_range_index_header(row: tuple[str, ...]) -> bool:
    """Return whether `row` is 0, 1, 2 and so on: pandas' header for unnamed columns."""
    numbers = [cell for cell in row if cell]
    return numbers == [str(number) for number in range(len(numbers))]


def match_column_order(row: tuple[str, ...], spec: FormatSpec) -> tuple[str, ...] | None:
    """Return the field names of `row` if it matches one of `spec.orders`, or else None.

    The row may also have a leading index field and a trailing empty field.
    """
    for leading_count in (0, 1):
        for order in spec.orders:
            trailing_count = len(row) - leading_count - len(order)
            if trailing_count in (0, 1) and not any(row[leading_count + len(order) :]):
                cells = dict(
                    zip(order, (cell.strip() for cell in row[leading_count:]), strict=False)
                )
                if _is_plausible_record(cells, spec):
                    return ("",) * leading_count + order + ("",) * trailing_count
    return None


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not re.fullmatch(r"\d{1,3}(\.\d{1,3}){3}", cell)


def _is_plausible_record(cells: dict[str, str], spec: FormatSpec) -> bool:
    """Return whether most `cells` are non-empty, and exactly the numeric columns have numbers."""
    non_empty_columns = [
        column for column in spec.columns if cells.get(column.name, "") not in EMPTY_FIELDS
    ]
    times = (cells[column.name] for column in non_empty_columns if column.value_type == "time")
    if len(cells) < MIN_DISTINCTIVE_FIELD_COUNT and not all(
        re.search(r"\d:\d\d|^\d{9,10}\.\d", time) for time in times
    ):
        return False
    declared_count = sum(column.name in cells for column in spec.columns)
    return 2 * len(non_empty_columns) > declared_count and all(
        _is_number(cells[column.name]) == (column.value_type == "number")
        for column in non_empty_columns
        if column.is_feature or column.value_type == "number"
    )
