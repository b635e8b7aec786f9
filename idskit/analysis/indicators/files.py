"""Reading the files of `--iocs` into one table, and accounting for each of their entries."""

import csv
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from idskit.analysis.indicators.json_records import (
    JSON_START,
    QUALIFYING_ROLES,
    Entry,
    read_json_entries,
)
from idskit.analysis.indicators.lists import NEEDS_SPLITTING, parse_list, parse_phrases
from idskit.analysis.indicators.records import build_cause, find_csv_header, read_csv_entries
from idskit.analysis.indicators.scope import mark_broad_indicators
from idskit.analysis.indicators.values import NOT_UNDERSTOOD, parse_values, refang_text
from idskit.contracts.errors import InputError
from idskit.contracts.text import escape_surrogates
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.flows.sources.file import open_source

MAX_FILE_BYTES = 1 << 30
MAX_EXAMPLE_COUNT, MAX_EXAMPLE_LENGTH = 3, 60
SLICE_ROW_COUNT = 1 << 17
READ_BYTES = 1 << 24
FORMATS_HINT = "Pass addresses, networks, domains or URLs as a list, CSV, STIX 2.1 or MISP JSON."
INDICATOR_COLUMNS = ("text", "network", "prefix_length", "domain", "port", "path", "valid_until")


@dataclass(frozen=True)
class IndicatorFile:
    """What one file of `--iocs` held. The field names are keys of `--json`."""

    path: str
    sha256: str
    bytes: int
    format: str  # list, CSV, STIX, MISP or JSON
    indicators: int
    ignored: dict[str, int]  # other entries, by cause
    not_understood: list[str]  # the first such entries, each with its line in a text file

    def describe_ignored_entries(self) -> str:
        """Return the counts of `ignored`, with examples, or "" if there are none."""
        examples = f", such as {'; '.join(self.not_understood)}"
        return ". ".join(
            f"{count:,} {'is' if count == 1 else 'are'} {cause}"
            + examples * (cause == NOT_UNDERSTOOD)
            for cause, count in self.ignored.items()
        )


@dataclass(frozen=True)
class IndicatorSet:
    """The indicators of several files."""

    table: pl.DataFrame  # `INDICATOR_COLUMNS`, and `file`, an index into `files`
    files: list[IndicatorFile]


def read_indicator_files(paths: Sequence[str | Path]) -> IndicatorSet:
    """Return the indicators in `paths`. Raise `InputError` if a file has none."""
    tables, files = [], []
    for index, path in enumerate(sorted(set(map(str, paths)))):
        text, sha256, byte_count = _read_text(path)
        format_name, entries = _parse_entries(path, text)
        entries = mark_broad_indicators(entries)
        ignored = entries.drop_nulls("cause").sort("position")
        table = entries.filter(pl.col("cause").is_null()) if len(ignored) else entries
        examples = ignored.filter(cause=NOT_UNDERSTOOD).head(MAX_EXAMPLE_COUNT)
        file = IndicatorFile(
            escape_surrogates(path),
            sha256,
            byte_count,
            format_name,
            len(table),
            dict(sorted(ignored["cause"].value_counts().rows())),
            [
                ascii(value[:MAX_EXAMPLE_LENGTH]) + f" on line {position}" * bool(position)
                for position, value in examples.select("position", "text").rows()
            ],
        )
        if table.is_empty():
            counts = file.describe_ignored_entries()
            problem = f"Of its entries, {counts}." if counts else "It has no entries."
            raise InputError(f"{path} has no indicator. {problem} {FORMATS_HINT}")
        files.append(file)
        tables.append(table.select(*INDICATOR_COLUMNS, file=pl.lit(index, pl.UInt32)))
    return IndicatorSet(pl.concat(tables), files)


def _read_text(path: str) -> tuple[str, str, int]:
    """Return the decompressed text of `path`, with the SHA-256 and size of the file."""
    data = bytearray()
    with open_source(path) as source:
        if b"\0" in source.head or source.head.lstrip().startswith(b"<?xml"):
            kind = "binary data" if b"\0" in source.head else "XML"
            raise InputError(f"{path} is {kind}, which has no readable indicator. {FORMATS_HINT}")
        while chunk := source.read(READ_BYTES):
            data += chunk
            if len(data) > MAX_FILE_BYTES:
                raise InputError(f"{path} has over 1 GiB of text, which is the limit. Split it.")
        return data.decode("utf-8-sig", errors="replace"), *source.compute_fingerprint()


def _parse_entries(path: str, text: str) -> tuple[str, pl.DataFrame]:
    """Return the format of `text`, and its entries with `INDICATOR_COLUMNS` and `cause`."""
    no_expiry = pl.lit(None, UTC_DTYPE).alias("valid_until")
    if JSON_START.match(text):
        return _parse_json(path, text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series("text", [text]).str.split("\n").explode().str.strip_chars()
    numbered = lines.to_frame().with_row_index("position", 1).filter(pl.col("text") != "")
    if not (header := find_csv_header(numbered)):
        return "list", _parse_in_parallel(parse_list, numbered).with_columns(no_expiry)
    try:
        return "CSV", _parse_in_parallel(
            _parse_fields, read_csv_entries(text, header)
        ).with_columns(no_expiry)
    except csv.Error as error:
        raise InputError(f"{path}, {error}. Check the quotes in that row.") from error


def _parse_json(path: str, text: str) -> tuple[str, pl.DataFrame]:
    try:
        format_name, entries = read_json_entries(text)
        fields = pl.DataFrame(entries, dict.fromkeys(Entry._fields, pl.String), orient="row")
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: invalid JSON ({error.msg}). Export the file again."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}. {FORMATS_HINT}") from error
    valid_until = pl.col("valid_until").str.head(19)
    fields = fields.with_columns(
        cause=pl.coalesce("cause", build_cause({role: fields[role] for role in QUALIFYING_ROLES})),
        position=pl.lit(0, pl.UInt32),
        valid_until=valid_until.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_zone="UTC", strict=False),
    ).drop(QUALIFYING_ROLES)
    return format_name, _parse_in_parallel(_parse_fields, fields)


def _parse_in_parallel(
    parse_entries: Callable[[pl.DataFrame], pl.DataFrame], entries: pl.DataFrame
) -> pl.DataFrame:
    """Return `parse_entries(entries)`. Polars runs a string operation on only one core."""
    slices = list(entries.iter_slices(SLICE_ROW_COUNT)) or [entries]
    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        return pl.concat(executor.map(parse_entries, slices))


def _parse_fields(fields: pl.DataFrame) -> pl.DataFrame:
    """Parse entries with one value each, whose `cause` and `port` come from other fields."""
    fields = fields.rename({"cause": "field_cause", "port": "field_port"})
    parsed = parse_values(fields.with_columns(refang_text(fields["text"].str.strip_chars())))
    # A field may also hold several values, or a value and a remark.
    is_phrase = parsed["cause"].eq_missing(NOT_UNDERSTOOD) & parsed["text"].str.contains(
        NEEDS_SPLITTING
    )
    if is_phrase.any():
        phrases = parsed.filter(is_phrase).select(*fields.columns, is_defanged=False)
        parsed = pl.concat([parsed.filter(~is_phrase), parse_phrases(phrases)])
    field_port = (
        pl.col("field_port").str.strip_suffix(".0").cast(pl.UInt16, strict=False).cast(pl.Int32)
    )
    adds_port = (field_port > 0) & pl.col("port").is_null() & pl.col("path").is_null()
    return parsed.with_columns(
        text=pl.when(adds_port).then(pl.format("{} port {}", "text", field_port)).otherwise("text"),
        port=pl.when(adds_port).then(field_port).otherwise("port"),
        cause=pl.coalesce("field_cause", "cause"),
    )
