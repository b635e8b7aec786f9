"""Lookup of the evidence's addresses and names among the indicators."""

import polars as pl

from idskit.analysis.indicators.addresses import mask_addresses, parse_addresses
from idskit.analysis.indicators.files import IndicatorSet
from idskit.analysis.indicators.scope import extract_longest_literal
from idskit.analysis.public_lists import match_shared_addresses, match_shared_hosts


class IndicatorIndex:
    """Indicators by type. Each lookup takes distinct values, and returns a row per match.

    A match has the `value`; the indicator's `text`, `port` and `valid_until`; the names of its
    `files`; `specificity`, which grows with its prefix or name; `is_shared`, if unrelated
    services use its host; and `path`, if it matches only requests for that path.
    """

    def __init__(self, indicators: IndicatorSet) -> None:
        self._file_names = [file.path for file in indicators.files]
        # A URL stands for its host, on any port.
        table = indicators.table.with_columns(port=pl.when(pl.col("path").is_null()).then("port"))
        self._networks = table.drop_nulls("network")
        self._prefix_lengths = self._networks.select(pl.col("prefix_length").unique())
        domains = table.drop_nulls("domain")
        has_wildcard = domains["domain"].str.contains("*", literal=True)
        self._domains = domains.filter(~has_wildcard)
        self._wildcards = domains.filter(has_wildcard).with_columns(
            literal=extract_longest_literal(pl.col("domain"))
        )
        self.domain_count = len(domains)

    def match_addresses(self, addresses: pl.Series) -> pl.DataFrame:
        """Return the networks that contain each of `addresses`."""
        addresses = addresses if len(self._networks) else addresses.clear()
        parsed = pl.DataFrame({"value": addresses, "network": parse_addresses(addresses)})
        candidates = parsed.drop_nulls().join(self._prefix_lengths, how="cross")
        candidates = candidates.with_columns(
            network=mask_addresses(pl.col("network"), pl.col("prefix_length"))
        )
        matches = candidates.join(self._networks, ["network", "prefix_length"])
        return self._merge_matches(
            matches.with_columns(
                specificity=pl.col("prefix_length").cast(pl.UInt32),
                is_shared=match_shared_addresses(matches["value"]) if len(matches) else False,
                path=pl.lit(None, pl.String),
            )
        )

    def match_names(self, names: pl.Series) -> pl.DataFrame:
        """Return the domains that are, or are parents of, each of `names`."""
        names = (names.drop_nulls() if self.domain_count else names.clear()).alias("value")
        matches = pl.concat(
            [self._match_suffixes(names), self._match_wildcards(names)], how="diagonal"
        )
        is_shared = may_be_shared = pl.Series(dtype=pl.Boolean)
        if len(matches):
            is_shared, may_be_shared = match_shared_hosts(matches["domain"])
        has_path = pl.col("path") != "/"
        matches = matches.with_columns(
            specificity=pl.col("domain").str.len_bytes(),
            path=pl.when((has_path & may_be_shared) | is_shared).then(
                pl.col("path").str.replace("#.*", "")
            ),
            is_shared=pl.col("path").is_null() & is_shared,
        )
        is_same_host = pl.col("value").str.strip_prefix("www.") == pl.col("domain")
        is_same_host |= pl.col("value") == pl.col("domain")
        is_specific = pl.col("path").is_null() | (is_same_host & has_path)
        return self._merge_matches(matches.filter(is_specific))

    def _merge_matches(self, matches: pl.DataFrame) -> pl.DataFrame:
        """Return one row for the indicators that match a value equally, such as a host's URLs."""
        names = pl.Series(self._file_names, dtype=pl.String)
        return matches.group_by("value", "port", "path", "specificity").agg(
            pl.col("text").sort_by(pl.col("text").str.len_bytes(), "text").first(),
            pl.col("is_shared").first(),
            files=pl.col("file")
            .replace_strict(dict(enumerate(names)))
            .unique()
            .sort()
            .str.join(", "),
            valid_until=pl.when(~pl.col("valid_until").has_nulls()).then(pl.max("valid_until")),
        )

    def _match_suffixes(self, names: pl.Series) -> pl.DataFrame:
        suffixes = [pl.DataFrame({"value": names, "domain": names})]
        while len(suffixes[-1]):
            parent = pl.col("domain").str.splitn(".", 2).struct[1]
            parents = suffixes[-1].with_columns(domain=parent)
            suffixes.append(parents.filter(pl.col("domain").str.contains(".", literal=True)))
        return pl.concat(suffixes).join(self._domains, "domain")

    def _match_wildcards(self, names: pl.Series) -> pl.DataFrame:
        literals = self._wildcards["literal"].unique().to_list()
        if not literals:
            return pl.DataFrame()
        found = names.str.extract_many(literals, overlapping=True).list.unique()
        candidates = pl.DataFrame({"value": names, "literal": found}).explode("literal")
        glob = pl.col("domain").str.replace_all(".", r"\.", literal=True)
        pattern = r"(^|\.)" + glob.str.replace_all(r"\*+", "[^.]*") + "$"
        matches = candidates.join(self._wildcards, "literal")
        return matches.filter(pl.col("value").str.contains(pattern))
