"""Translation of localized AM and PM markers, which Java programs write in the user's locale.

`meridiems.tsv` has the two markers of every locale of Java 17, with its CLDR and its legacy data,
and the German ones of earlier CLDR versions.
"""

from functools import cache
from pathlib import Path

import polars as pl

_SUFFIX_PATTERN = r"^(.*\d:\d\d)\s*([^\d\s:.].*)$"
_PREFIX_PATTERN = r"^(\S+)\s+([^\d\s].*?)\s*(\d\d?:[\d:.]+)$"  # as Chinese and Korean write it


@cache
def _read_marker_pairs() -> list[list[str]]:
    text = Path(__file__).with_suffix(".tsv").read_text("utf-8")
    return [line.lower().replace("\xa0", " ").split("\t") for line in text.splitlines()]


def translate_meridiems(cells: pl.Series) -> pl.Series:
    """Return `cells` with each known marker as a final AM or PM, and null for the other cells."""
    parts = cells.str.replace(_PREFIX_PATTERN, "$1 $3 $2").str.extract_groups(_SUFFIX_PATTERN)
    times, markers = parts.struct.unnest().get_columns()
    markers = markers.str.to_lowercase().str.replace_all(r"\s", " ")
    present_markers = set(markers.drop_nulls().unique())
    translations: dict[str, str] = {}
    # "ip." is PM in Finnish and AM in Sami, so a pair with both markers present takes precedence.
    for morning, afternoon in sorted(
        _read_marker_pairs(), key=lambda pair: not present_markers.issuperset(pair)
    ):
        translations = {morning: " AM", afternoon: " PM"} | translations
    return times + markers.replace_strict(translations, default=None, return_dtype=pl.String)
