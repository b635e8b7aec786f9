"""Indicators in named fields: the columns of a CSV file, or the keys of JSON records."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import polars as pl

from idskit.analysis.indicators.lists import COMMENT_LINE, VALUE_NAME
from idskit.analysis.indicators.values import OTHER_TYPE
from idskit.flows import limits
from idskit.flows.readers.inference.words import split_words

NOT_FOR_DETECTION = "marked as not for detection (to_ids)"
REVOKED = "revoked or deleted"
SEPARATORS = "\t,;|"

_PATTERNS_BY_ROLE = {
    "value": VALUE_NAME,
    "port": r"((dst|dest|destination|remote|c2) ?)?port",
    "type": r"((indicator|ioc|observable|attribute) ?)?type",
    "to_ids": "to ids",
    "revoked": "revoked|deleted",
}
# Beside a column of indicators, another one may have a longer name, such as "Domain (defanged)".
_VALUE_WORD = re.compile(r"\b(ip(v[46])?s?|address(es)?|domains?|host ?names?|fqdn|urls?|cidr)\b")
_CONTEXT_WORD = re.compile(
    r"\b(type|status|id|count|country|age|date|score|asn|owner|detail|report|ref|reference|link|"
    r"source|feed|info|meta|victim|target|sensor|internal|local|mac|e?mail)s?\b"
)
_INDICATOR_CELL = re.compile(r'\s*"?\S*(\w\.\w|\[\.\]|::|://)[^\s"]*"?\s*')
_OTHER_TYPE_NAME = (
    r"(?i)hash|md5|sha-?\d|file|e-?mail|^link$|comment|^text$|mutex|cve|vulnerab|reg(istry|key)|"
    r"yara|agent|^target"
)
_EMPTY_CELL = r"^:?-*:?$"  # which includes the rule under the header of a Markdown table
_FALSE_VALUES, _TRUE_VALUES = ("0", "false", "no"), ("1", "true", "yes")


@dataclass(frozen=True)
class CsvHeader:
    """The header of a CSV file that names an indicator column."""

    line_number: int
    separator: str
    roles: list[str | None]  # of each column


@lru_cache(maxsize=1024)
def get_field_role(name: str) -> str | None:
    """Return the key of `_PATTERNS_BY_ROLE` that a column or key `name` has, or None."""
    variants = (split_words(name), split_words(name.lower()))
    matches = (
        role
        for role, pattern in _PATTERNS_BY_ROLE.items()
        if any(re.fullmatch(pattern, variant) for variant in variants)
    )
    return next(matches, None)


def find_csv_header(lines: pl.DataFrame) -> CsvHeader | None:
    """Return the header among the first `lines`. Feeds often write theirs as a comment."""
    first_lines = lines.head(limits.TITLE_LINES).rows()
    for index, (line_number, line) in enumerate(first_lines):
        separator = max(SEPARATORS, key=line.count)
        names = line.removeprefix("#fields\t").lstrip("# ").split(separator)
        is_comment = bool(re.match(COMMENT_LINE, line))
        if not is_comment and any(map(_INDICATOR_CELL.fullmatch, names)):
            return None
        roles = [get_field_role(name) for name in names]
        if "value" not in roles or sum(bool(name.strip(' "')) for name in names) < 2:
            continue
        rows = [row for _, row in first_lines[index + 1 :] if not re.match(COMMENT_LINE, row)]
        has_rows = any(row.count(separator) >= len(names) - 1 for row in rows)
        if not is_comment or (has_rows and set(roles) != {"value"}):
            for column, words in enumerate(map(split_words, names)):
                if _VALUE_WORD.search(words) and not _CONTEXT_WORD.search(words):
                    roles[column] = "value"
            return CsvHeader(line_number, separator, roles)
    return None


def read_csv_entries(text: str, header: CsvHeader) -> pl.DataFrame:
    """Return the `position`, `text` and `cause` of each entry. Raise `csv.Error` with its line."""
    indices = [index for index, role in enumerate(header.roles) if role]
    padding, get_cells = [""] * len(header.roles), itemgetter(0, *indices)
    reader = csv.reader(
        islice(io.StringIO(text), header.line_number, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if header.separator == "\t" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line_numbers, cells = [0], list[str]()
    try:
        for row in reader:
            cells += get_cells(row + padding if len(row) < len(padding) else row)
            line_numbers.append(reader.line_num)
    except csv.Error as error:
        raise csv.Error(f"line {header.line_number + line_numbers[-1] + 1}: {error}") from error
    flat = pl.Series(cells, dtype=pl.String).str.strip_chars(' \t\xa0"')
    first, *columns = (flat.gather_every(len(indices) + 1, n) for n in range(len(indices) + 1))
    positions = pl.Series("position", line_numbers[:-1], pl.UInt32) + header.line_number + 1
    entries = build_entries(positions, [header.roles[index] for index in indices], columns)
    comments = positions.filter(first.str.contains("^(#|```)"))
    return entries.filter(~pl.col("position").is_in(comments.implode()))


def build_entries(
    positions: pl.Series, roles: Sequence[str | None], columns: Sequence[pl.Series]
) -> pl.DataFrame:
    """Return an entry for each non-empty value in `columns`, whose `roles` qualify each other."""
    named = dict(zip(roles, columns, strict=True))
    port = named.get("port", pl.lit(None, pl.String))
    entries = pl.concat(
        pl.DataFrame({"position": positions, "text": cells}).with_columns(
            cause=build_cause(named), port=port
        )
        for role, cells in zip(roles, columns, strict=True)
        if role == "value"
    )
    return entries.filter(~pl.col("text").str.contains(_EMPTY_CELL))


def build_cause(columns_by_role: Mapping[str | None, pl.Series]) -> pl.Expr:
    """Return the cause for which a record's values are not used, or null."""
    conditions = {
        "revoked": (lambda cells: cells.str.to_lowercase().is_in(_TRUE_VALUES), REVOKED),
        "type": (lambda cells: cells.str.contains(_OTHER_TYPE_NAME), OTHER_TYPE),
        "to_ids": (lambda cells: cells.str.to_lowercase().is_in(_FALSE_VALUES), NOT_FOR_DETECTION),
    }
    causes = [
        pl.when(match_cells(columns_by_role[role])).then(pl.lit(cause))  # type: ignore[no-untyped-call]
        for role, (match_cells, cause) in conditions.items()
        if role in columns_by_role
    ]
    return pl.coalesce(*causes, pl.lit(None, pl.String))
