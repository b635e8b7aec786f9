"""ARFF: comma-separated records below a header that declares one attribute per line."""

import re
from functools import lru_cache

from idskit.contracts.loader import Source
from idskit.flows.readers.base import FormatSpec
from idskit.flows.readers.delimited.dialect import Dialect
from idskit.flows.readers.delimited.reader import DelimitedReader

ARFF_HEADER_DESCRIPTION = "an ARFF header"
_ARFF_ATTRIBUTE = re.compile(rb"^@attribute\s+(?:'([^']+)'|(\S+))", re.IGNORECASE | re.MULTILINE)
_ARFF_DATA = re.compile(rb"^[ \t]*@data\b", re.IGNORECASE | re.MULTILINE)


@lru_cache(maxsize=2)  # called once per loader with the same head
def parse_attribute_names(head: bytes) -> tuple[str, ...]:
    """Return the column names that `head` declares. There are none if it is not ARFF."""
    matches = _ARFF_ATTRIBUTE.findall(head) if b"@" in head else ()
    return tuple((quoted or bare).decode(errors="replace") for quoted, bare in matches)


def _find_first_record_line(head: bytes) -> int:
    """Return the number of the line after `@data`, or after the last attribute if there is none."""
    last_directive = _ARFF_DATA.search(head) or list(_ARFF_ATTRIBUTE.finditer(head))[-1]
    return head.count(b"\n", 0, last_directive.end()) + 2


class ArffReader(DelimitedReader):
    """The `TableReader` of ARFF. `names` is the non-empty `parse_attribute_names(head)`."""

    def __init__(
        self, source: Source, spec: FormatSpec, head: bytes, names: tuple[str, ...]
    ) -> None:
        dialect = Dialect(
            ",",
            names,
            first_record_line=_find_first_record_line(head),
            header_description=ARFF_HEADER_DESCRIPTION,
            comment_prefixes=(b"%", b"@"),
        )
        super().__init__(source, spec, dialect)
