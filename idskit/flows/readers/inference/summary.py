"""A bounded summary of all values of a column, which decides whether the column is numeric."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from idskit.flows.parsing.converter import normalize_text
from idskit.flows.parsing.numbers import NumberFormat

SAMPLE_SIZE = 4096
MAX_DISTINCT_COUNT = 255  # one more than a model's vocabulary holds
MAX_CODE_COUNT = 16  # beside text, so few distinct numbers are codes or placeholders
MIN_MIXED_TEXT_FRACTION = 0.1
MIN_ROWS_PER_CODE = 4

# Over 24 significant bits: float32 would drop the low bits, which in a bit mask matter as much.
_WIDE_HEXADECIMAL = r"(?i)^0x0*[1-9a-f][0-9a-f]{6,}$"
_SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"


class ValueSample:
    """The count of a stream of values, its first distinct values, and a systematic sample."""

    def __init__(self, dtype: type[pl.DataType]) -> None:
        self.count = 0
        self.distinct = pl.Series(dtype=dtype)  # at most MAX_DISTINCT_COUNT
        self.sample = pl.Series(dtype=dtype)  # at most SAMPLE_SIZE, for any batch size
        self._stride = 1

    def add_values(self, values: pl.Series) -> None:
        """Add the next `values`, none of which is null."""
        if len(self.distinct) < MAX_DISTINCT_COUNT:
            distinct = pl.concat([self.distinct, values]).unique(maintain_order=True)
            self.distinct = _copy_values(distinct.head(MAX_DISTINCT_COUNT))
        offset_count, self.count = self.count, self.count + len(values)
        while self.count > SAMPLE_SIZE * self._stride:
            self.sample, self._stride = self.sample.gather_every(2), 2 * self._stride
        sampled = values.gather_every(self._stride, -offset_count % self._stride)
        self.sample = pl.concat([self.sample, _copy_values(sampled)], rechunk=True)


@dataclass
class ColumnSummary:
    """What the values of a column have in common. Null values are ignored."""

    numbers: ValueSample = field(default_factory=lambda: ValueSample(pl.Float64))  # finite ones
    texts: ValueSample = field(default_factory=lambda: ValueSample(pl.String))  # all the others
    has_null_words: bool = False  # such as "none", which is a value in a categorical column
    has_wide_hexadecimal: bool = False
    has_fractions: bool = False
    minimum: float = np.inf
    maximum: float = -np.inf
    # Counts of the differences between consecutive numbers that are positive, negative, and 1.
    increase_count: int = 0
    decrease_count: int = 0
    increment_count: int = 0
    _last_numbers: tuple[float, ...] = ()

    def add_cells(self, cells: pl.Series) -> None:
        """Add the next `cells`, which may have any type."""
        if isinstance(cells.dtype, pl.Duration):
            cells = cells.dt.total_microseconds() / 1e6
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells = self._add_text_cells(cells.cast(pl.String))
        numbers = cells.cast(pl.Float64).drop_nulls().to_numpy()
        if not len(numbers := numbers[np.isfinite(numbers)]):
            return
        self.numbers.add_values(pl.Series(numbers))
        self.has_fractions = self.has_fractions or bool((numbers != np.floor(numbers)).any())
        self.minimum = min(self.minimum, numbers.min())
        self.maximum = max(self.maximum, numbers.max())
        with np.errstate(over="ignore"):
            differences = np.diff(numbers, prepend=self._last_numbers)
        self.increase_count += int(np.count_nonzero(differences > 0))
        self.decrease_count += int(np.count_nonzero(differences < 0))
        self.increment_count += int(np.count_nonzero(differences == 1))
        self._last_numbers = (numbers[-1],)

    @property
    def is_numeric(self) -> bool:
        """Whether the column is a quantity, in which any text stands for a missing value."""
        numbers, texts = self.numbers, self.texts
        if self.has_wide_hexadecimal or (self.has_null_words and not numbers.count):
            return False
        if not texts.count:
            return True
        if len(numbers.distinct) == MAX_DISTINCT_COUNT:
            return len(texts.distinct) < MAX_DISTINCT_COUNT or numbers.count > texts.count
        are_named_and_numbered_codes = (  # such as ports, of which some are service names
            not self.has_fractions
            and len(texts.distinct) > 1
            and texts.count > MIN_MIXED_TEXT_FRACTION * (texts.count + numbers.count)
            and numbers.count >= MIN_ROWS_PER_CODE * len(numbers.distinct)
        )
        has_many_numbers = len(numbers.distinct) > max(MAX_CODE_COUNT, len(texts.distinct))
        return has_many_numbers and not are_named_and_numbered_codes

    def _add_text_cells(self, cells: pl.Series) -> pl.Series:
        """Add the cells that are not numbers to `texts`, and return the numbers."""
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
        indices = (numbers.is_null() & cells.is_not_null()).arg_true()
        remainder = normalize_text(cells.gather(indices))
        distinct = remainder.drop_nulls().unique()
        self.has_wide_hexadecimal |= bool(distinct.str.contains(_WIDE_HEXADECIMAL).any())
        # The decimal separator affects a number's value, but not whether it is a number.
        parsed, is_text = NumberFormat().parse_numbers(distinct)
        null_count = parsed.null_count()
        if is_text is not None:
            null_count -= int(is_text.sum())
            texts = distinct.filter(is_text & ~distinct.str.contains(_SPREADSHEET_ERROR))
            self.texts.add_values(remainder.filter(remainder.is_in(texts.implode())))
        self.has_null_words |= null_count > 0
        if parsed.count():
            return numbers.scatter(
                indices, remainder.replace_strict(distinct, parsed, default=None)
            )
        return numbers


def _copy_values(values: pl.Series) -> pl.Series:
    """Return a copy of `values`, since a string is a view that keeps its whole block in memory."""
    return pl.Series(values.to_list(), dtype=values.dtype) if values.dtype == pl.String else values
