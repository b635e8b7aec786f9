"""Selecting the rows of one address, however the evidence spells it."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

import polars as pl

from idskit.utils.ip_addresses import has_address_prefix, pack_address, pack_addresses


@dataclass(frozen=True)
class HostSelector:
    """Matches `address`, which is in canonical form."""

    address: str

    def match_addresses(self, texts: pl.Series) -> pl.Series:
        """Return whether each of `texts` is a spelling of the address."""
        spellings = [self.address]
        # Only IPv6 has several spellings, which include the IPv4-mapped ones.
        if len(candidates := texts.filter(texts.str.contains(":", literal=True)).unique()):
            is_equal = has_address_prefix(pack_addresses(candidates), pack_address(self.address))
            spellings += candidates.filter(is_equal).to_list()
        return texts.is_in(spellings).fill_null(False)

    def match_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Return whether each of `rows` has the address as `src` or `dst`. One may be absent."""
        matches = (self.match_addresses(rows[side]) for side in ("src", "dst") if side in rows)
        return reduce(or_, matches)

    def select_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the `rows` that have the address as `src` or `dst`, with `is_source`."""
        is_source, is_target = (self.match_addresses(rows[side]) for side in ("src", "dst"))
        return rows.with_columns(is_source=is_source).filter(is_source | is_target)
