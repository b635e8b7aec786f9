"""Parsing of numbers with locale-specific decimal and thousands separators."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from idskit.flows.parsing.null_tokens import DASH, NUMBER_NULL_TOKENS

MIN_MAJORITY_RATIO = 20  # a few malformed cells must not make a file's number format ambiguous

# Pattern templates: {0} is one separator (point or comma), and {1} is the other.
_AMBIGUOUS = r"^[-+]?[1-9]\d{{0,2}}[{0}]\d{{3}}$"  # 1.234 or 1,234: decimal or thousands
_DECIMAL = r"^[-+]?(\d*|\d{{1,3}}([{1}]\d{{3}})+)[{0}]\d+(e[-+]?\d+)?$"
_MILLIONS = r"^[-+]?\d{{1,3}}([{0}]\d{{3}}){{2,}}$"

# nfdump abbreviates 2,100,000 as "2.1 M". Case matters: "m" could mean minutes or milli.
_EXPONENTS_BY_SUFFIX = {"%": -2, "k": 3, "K": 3, "M": 6, "G": 9, "T": 12}
_SCALED = rf"^(.*\d)\s?([{''.join(_EXPONENTS_BY_SUFFIX)}])$"


def _normalize_number_text(cells: pl.Series) -> pl.Series:
    cells = cells.str.normalize("NFKC").str.strip_chars(" \t\r'\ufeff").str.to_lowercase()
    cells = cells.str.replace("^\u2212", "-")
    has_digit_groups = cells.str.contains(r"^[-+]?\d{1,3}([ ']\d{3})+([.,]\d+)?$")
    return cells.str.replace_all(r"[ ']", "").zip_with(has_digit_groups, cells)


def _has_decimal_separator(cells: pl.Series, separator: str, other_separator: str) -> pl.Series:
    """Return a mask of the cells that are valid only with `separator` as the decimal separator."""
    is_decimal = cells.str.contains(_DECIMAL.format(separator, other_separator))
    is_ambiguous = cells.str.contains(_AMBIGUOUS.format(separator))
    return (is_decimal & ~is_ambiguous) | cells.str.contains(_MILLIONS.format(other_separator))


def _parse_hexadecimal(cells: pl.Series) -> pl.Series:
    digits = cells.str.extract(r"^0x([0-9a-f]{1,31})$")
    return digits.str.to_integer(base=16, dtype=pl.Int128).cast(pl.Float64)


def has_ambiguous_separator(cells: pl.Series) -> pl.Series:
    """Return a mask of the cells, such as 1.234, whose separator may be decimal or thousands."""
    return _normalize_number_text(cells).str.contains(_AMBIGUOUS.format(".,"))


@dataclass(frozen=True)
class NumberFormat:
    """A file's detected decimal separator, if any. It disambiguates 1.234 and 1,234."""

    has_decimal_point: bool = True
    has_decimal_comma: bool = False

    @classmethod
    def from_sample(cls, sample: pl.Series, expect_point: bool) -> Self:
        """Return the format that `sample` uses.

        With `expect_point`, a sample that has no commas is assumed to use a decimal point.
        """
        if expect_point and not sample.str.contains(",", literal=True).any():
            return cls()
        cells = _normalize_number_text(sample.drop_nulls().unique())
        point_count = _has_decimal_separator(cells, ".", ",").sum()
        comma_count = _has_decimal_separator(cells, ",", ".").sum()
        return cls(
            has_decimal_point=point_count > MIN_MAJORITY_RATIO * comma_count,
            has_decimal_comma=comma_count > MIN_MAJORITY_RATIO * point_count,
        )

    @property
    def is_determined(self) -> bool:
        """Whether a decimal separator was detected."""
        return self.has_decimal_point or self.has_decimal_comma

    def parse_numbers(self, cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """Return `cells` as Float64, and a mask of the invalid cells, or None if all are valid."""
        numbers = cells.cast(pl.Float64, strict=False)
        unparsed_count = numbers.null_count() - cells.null_count()
        if self.has_decimal_point and (
            not unparsed_count or unparsed_count == (cells == DASH).sum()
        ):
            return numbers, None
        needs_parsing = cells.is_not_null() & numbers.is_null()
        if not self.has_decimal_point:
            needs_parsing |= cells.str.contains(".", literal=True).fill_null(False)
        if not needs_parsing.any():
            return numbers, None
        indices = needs_parsing.arg_true()
        stripped = cells.gather(indices).str.strip_chars()
        # Fast path for padding and hexadecimal, which exporters commonly write.
        fast_values = _parse_hexadecimal(stripped).fill_null(
            stripped.cast(pl.Float64, strict=False)
        )
        if self.has_decimal_point and not fast_values.has_nulls():
            return numbers.scatter(indices, fast_values), None
        normalized = _normalize_number_text(stripped)
        values = self._parse_formatted_numbers(normalized)
        failed = values.is_null() & ~normalized.is_in(NUMBER_NULL_TOKENS)
        if failed.any() and stripped.str.contains(_SCALED).any():
            values = values.fill_null(self._parse_scaled_numbers(stripped))
            failed &= values.is_null()
        return numbers.scatter(indices, values), needs_parsing.scatter(indices, failed)

    def _parse_scaled_numbers(self, cells: pl.Series) -> pl.Series:
        mantissas = self._parse_formatted_numbers(
            _normalize_number_text(cells.str.extract(_SCALED))
        )
        exponents = cells.str.extract(_SCALED, 2).replace_strict(_EXPONENTS_BY_SUFFIX, default=None)
        # Parsing rounds once, whereas 4.1 * 1e6 is not 4,100,000.
        text = mantissas.cast(pl.String) + "e" + exponents.cast(pl.String)
        return text.cast(pl.Float64, strict=False)

    def _parse_formatted_numbers(self, cells: pl.Series) -> pl.Series:
        point_text = cells.str.replace_all(",", "", literal=True)
        comma_text = cells.str.replace_all(".", "", literal=True).str.replace(",", ".")
        is_ambiguous_point, is_ambiguous_comma = (
            cells.str.contains(_AMBIGUOUS.format(separator)) for separator in ".,"
        )
        decimal = (
            pl.when(
                _has_decimal_separator(cells, ".", ",")
                | (is_ambiguous_point & self.has_decimal_point)
            )
            .then(point_text)
            .when(
                _has_decimal_separator(cells, ",", ".")
                | ((is_ambiguous_point | is_ambiguous_comma) & self.has_decimal_comma)
            )
            .then(comma_text)
            .when(is_ambiguous_comma & self.has_decimal_point)
            .then(point_text)
            .otherwise(cells.replace({"true": "1", "false": "0"}))
        )
        number = pl.coalesce(decimal.cast(pl.Float64, strict=False), _parse_hexadecimal(cells))
        return pl.select(number).to_series()
