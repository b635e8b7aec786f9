"""The column types with which a loader declares its schema."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

ColumnRole = Literal["identity", "number", "category", "label"]
ValueType = Literal["number", "text", "time"]


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Return `name` casefolded, without spaces or punctuation, for comparing column names."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def parse_column_names(arguments: Iterable[str] | None) -> tuple[str, ...]:
    """Return the column names in `arguments`, each of which may be a comma-separated list."""
    names = (name.strip() for argument in arguments or () for name in argument.split(","))
    return tuple(filter(None, names))


@dataclass(frozen=True, init=False)
class Column:
    """A declared column: its canonical `name` and its `aliases`, all compared through `fold`."""

    role: ClassVar[ColumnRole]
    value_type: ClassVar[ValueType]  # read as Float64, String or Datetime("us", "UTC")

    name: str
    aliases: tuple[str, ...]

    def __init__(self, name: str, *aliases: str) -> None:
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "aliases", aliases)

    @property
    def is_feature(self) -> bool:
        """Whether models use this column by default."""
        return self.role in ("number", "category")

    def has_name(self, name: str) -> bool:
        """Return whether `name` matches this column's name or an alias after `fold`."""
        return fold(name) in map(fold, (self.name, *self.aliases))


class Number(Column):
    """A numeric feature."""

    role, value_type = "number", "number"


class Seconds(Number):
    """A duration in seconds. The pandas timedelta format is also accepted."""


class Port(Number):
    """A destination port. A service name is also accepted."""


class Category(Column):
    """A categorical feature with case-insensitive values."""

    role, value_type = "category", "text"


class CasedCategory(Category):
    """A categorical feature with case-sensitive values."""


class Code(Column):
    """A categorical feature that is parsed as a number, so 6 and 6.0 are the same value."""

    role, value_type = "category", "number"


class Identity(Column):
    """A text identifier, such as an IP address. It is a feature only on request."""

    role, value_type = "identity", "text"


class JsonText(Identity):
    """Text that may be a JSON array or object. Such a value is read as its JSON text."""


class RawCells(Identity):
    """A column whose cells are not converted: they are text, or have the type in the file."""


class Serial(Column):
    """A numeric identifier, such as a source port. It is a feature only on request."""

    role, value_type = "identity", "number"


class Time(Column):
    """A timestamp: a date and time, or a Unix time in s, ms, µs or ns."""

    role, value_type = "identity", "time"


class LocalTime(Time):
    """A timestamp that is exported as a date, which a spreadsheet may save as a serial date."""


class Label(Column):
    """The true label, or a column derived from it. It is never a feature."""

    role, value_type = "label", "text"
