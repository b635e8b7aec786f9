"""Matching of flows against rules, by one hash join for each shape of rule."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from idskit.alerts.rules.syntax import ENDPOINT_FIELDS, RANGE_FIELDS, FlowPattern, Rule
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.utils.factorize import map_distinct_values
from idskit.utils.frames import create_null_series
from idskit.utils.ip_addresses import INVALID_ADDRESS, has_address_prefix, pack_addresses

MATCH_SCHEMA = pl.Schema({"index": pl.UInt32, "rule": pl.UInt32})
# Each 128-bit address is stored as its high and low 64 bits.
_ADDRESS_COLUMNS = {
    endpoint: (f"{endpoint} high", f"{endpoint} low") for endpoint in ("src", "dst")
}
_PATTERN_DTYPES: dict[str, Any] = (
    {"rule": pl.UInt32, "domain": pl.String, "is_failed": pl.Boolean}
    | dict.fromkeys(("since", "until"), UTC_DTYPE)
    | {name: pl.UInt64 for names in _ADDRESS_COLUMNS.values() for name in names}
    | {f"{name}{suffix}": pl.Int32 for name in RANGE_FIELDS for suffix in ("", " min", " max")}
)


class _Shape(NamedTuple):
    """What the patterns of one table have in common."""

    prefix_lengths: tuple[int, ...]  # by endpoint; 0 for any address
    columns: tuple[str, ...]


class RuleMatcher:
    """Matches rows that have `src`, `sport`, `dst`, `dport`, `protocol` and `start`.

    `name` and `is_failed` are optional. A null or missing value satisfies no condition.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = list(rules)
        rows_by_shape = defaultdict(list)
        self.domains: set[str] = set()
        for index, rule in enumerate(rules):
            period = {name: time for name, time in vars(rule.period).items() if time}
            for pattern in rule.patterns:
                row = {"rule": index} | _flatten_pattern(pattern) | period
                lengths = tuple(pattern.get(endpoint, (0, 0))[1] for endpoint in ENDPOINT_FIELDS)
                rows_by_shape[_Shape(lengths, tuple(row))].append(tuple(row.values()))
                self.domains.update(filter(None, [pattern.get("domain")]))
        self._tables = {
            shape: pl.DataFrame(
                rows, {name: _PATTERN_DTYPES[name] for name in shape.columns}, orient="row"
            )
            for shape, rows in rows_by_shape.items()
        }
        self._parent_domains = pl.DataFrame(
            [(domain, parent) for domain in self.domains for parent in self._iter_domains(domain)],
            {"name": pl.String, "domain": pl.String},
            orient="row",
        )

    def _iter_domains(self, name: str) -> Iterator[str]:
        labels = name.split(".")
        suffixes = (".".join(labels[index:]) for index in range(len(labels)))
        return (suffix for suffix in suffixes if suffix in self.domains)

    def match_domains(self, names: pl.Series) -> pl.Series:
        """Return the longest domain of any rule that each name is or is under, or null."""
        return map_distinct_values(
            names, lambda name: next(self._iter_domains(name or ""), None), pl.String
        )

    def match_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `index` into `rows` and `rule`, an index into `rules`. A pair may repeat."""
        if rows.is_empty() or not self._tables:
            return MATCH_SCHEMA.to_frame()
        get_addresses = cache(lambda endpoint: pack_addresses(rows[endpoint]))
        get_networks = cache(
            lambda endpoint, length: _mask_addresses(get_addresses(endpoint), endpoint, length)
        )
        values = rows.select(
            pl.col(RANGE_FIELDS).cast(pl.Int32, strict=False),
            *(name for name in ("start", "is_failed") if name in rows),
        ).with_row_index()
        if self.domains and "name" in rows:
            values = values.with_columns(name=self.match_domains(rows["name"]))
        missing_columns = ["domain"] * ("name" not in rows) + ["is_failed"] * (
            "is_failed" not in rows
        )
        queries = [MATCH_SCHEMA.to_frame().lazy()]
        for shape, table in self._tables.items():
            if any(name in table for name in missing_columns):
                continue
            candidates = values.with_columns(
                column
                for endpoint, length in zip(ENDPOINT_FIELDS, shape.prefix_lengths, strict=True)
                if length
                for column in get_networks(endpoint, length)
            ).lazy()
            if "domain" in table:
                candidates = candidates.join(self._parent_domains.lazy(), "name")
            queries.append(_join_patterns(candidates, table).select(MATCH_SCHEMA.names()))
        return pl.concat(queries).collect()

    def match_first_rules(self, rows: pl.DataFrame) -> pl.Series:
        """Return the text of the first rule that matches each row, or null if none does."""
        return self.scatter_first_rules(self.match_rows(rows), len(rows))

    def scatter_first_rules(self, matches: pl.DataFrame, row_count: int) -> pl.Series:
        """Return each row's first rule among `matches`, as its text or null."""
        texts = create_null_series(row_count)
        if matches.is_empty():
            return texts
        first = matches.group_by("index").agg(pl.min("rule")).sort("index")
        return texts.scatter(
            first["index"], pl.Series([rule.text for rule in self.rules])[first["rule"]]
        )


def _flatten_pattern(pattern: FlowPattern) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for field, value in sorted(pattern.items()):
        if field in ENDPOINT_FIELDS:
            row |= zip(_ADDRESS_COLUMNS[field], divmod(value[0], 1 << 64), strict=True)
        elif field not in RANGE_FIELDS:
            row[field] = value
        elif value[0] == value[1]:
            row[field] = value[0]
        else:
            row[f"{field} min"], row[f"{field} max"] = value
    return row


def _mask_addresses(addresses: np.ndarray, endpoint: str, prefix_length: int) -> list[pl.Series]:
    """Return the two halves of each address's network, or nulls for an invalid address."""
    halves = (addresses & np.packbits(np.arange(128) < prefix_length)).view(">u8").astype("u8")
    invalid_indices = np.flatnonzero(has_address_prefix(addresses, INVALID_ADDRESS))
    return [
        pl.Series(name, half).scatter(invalid_indices, None)
        for name, half in zip(_ADDRESS_COLUMNS[endpoint], halves.T, strict=True)
    ]


def _join_patterns(candidates: pl.LazyFrame, table: pl.DataFrame) -> pl.LazyFrame:
    """Join on the exact values of `table`, and then filter by its ranges and periods."""
    predicates = {
        "since": pl.col("start") >= pl.col("since"),
        "until": pl.col("start") < pl.col("until"),
        **{f"{name} min": pl.col(name) >= pl.col(f"{name} min") for name in RANGE_FIELDS},
        **{f"{name} max": pl.col(name) <= pl.col(f"{name} max") for name in RANGE_FIELDS},
    }
    keys = [name for name in table.columns if name != "rule" and name not in predicates]
    joined = candidates.join(table.lazy(), keys or None, "inner" if keys else "cross")
    return joined.filter(True, *(predicates[name] for name in table.columns if name in predicates))
