"""Findings from the hits of indicators, and their effect on the findings of other analyzers."""

from collections.abc import Iterable

import polars as pl

from idskit.alerts.behaviors import INDICATOR_MATCH
from idskit.analysis.findings import match_findings, normalize_findings
from idskit.analysis.indicators.descriptions import CONTACT, INBOUND, LOOKUP
from idskit.analysis.indicators.files import IndicatorFile, IndicatorSet
from idskit.analysis.indicators.hits import HIT_KEY, find_hits
from idskit.analysis.indicators.matching import IndicatorIndex
from idskit.analysis.selection import INDICATOR_ANALYZER, AnalyzerCoverage
from idskit.analysis.store import TABLE_NAMES, EvidenceStore
from idskit.contracts.analyzer import SELECTOR_COLUMNS, Analyzer
from idskit.contracts.behavior import HIGH_SCORE, LEAD_SCORE
from idskit.contracts.evidence import Evidence
from idskit.utils.frames import copy_string_buffers

# A host's hits of one indicator come from the first of these tables that has any.
TABLES = ("flows", "http", "tls", "dns")
SCORES = {CONTACT: HIGH_SCORE, INBOUND: 7, LOOKUP: 6.5}
FAILURE_SCORES = {CONTACT: 6.5, INBOUND: LEAD_SCORE, LOOKUP: 6.5}  # if no connection succeeded
SHARED_HOST_SCORE = LEAD_SCORE
MISMATCH_SCORE = 4


class IndicatorAnalyzer(Analyzer):
    """Call `match_dns_answers` before the store is partitioned, and `add_findings` after.

    It runs in the client process, so that the indicators are not sent with every task.
    """

    behavior = INDICATOR_MATCH
    _index: IndicatorIndex
    _files: list[IndicatorFile]
    _answer_matches: pl.DataFrame

    def __init__(self, indicators: IndicatorSet) -> None:
        super().__init__()
        self._index, self._files = IndicatorIndex(indicators), indicators.files

    @property
    def files(self) -> list[IndicatorFile]:
        """The files that the indicators come from."""
        return self._files

    def match_dns_answers(self, answers: Iterable[pl.DataFrame]) -> None:
        """Keep the `answers`, with `src`, `name` and `address`, that match an indicator."""
        frames = []
        for chunk in answers:
            matches = self._index.match_addresses(chunk["address"].unique())
            matched = chunk.join(matches, left_on="address", right_on="value").drop("address")
            frames.append(copy_string_buffers(matched.unique()))
        self._answer_matches = pl.concat(frames).unique()

    def assess_coverage(self, store: EvidenceStore) -> AnalyzerCoverage:
        """Return whether the evidence has what the indicators need."""
        if self._index.domain_count and not store.has_names:
            reason = (
                "the evidence has no DNS, HTTP or TLS names, so the domains and URLs "
                f"({self._index.domain_count:,}) were not compared"
            )
            return AnalyzerCoverage(INDICATOR_ANALYZER, self.behavior.kind, "limited", reason)
        return AnalyzerCoverage(INDICATOR_ANALYZER, self.behavior.kind, "ran", "")

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return the hits in one partition, each with its `table`."""
        hits = pl.concat(
            find_hits(table, rows, self._index, self._answer_matches).with_columns(
                table=pl.lit(table)
            )
            for table in TABLES
            if len(rows := getattr(evidence, table)) or table == "flows"
        )
        return copy_string_buffers(hits)

    def add_findings(self, findings: pl.DataFrame, store: EvidenceStore) -> pl.DataFrame:
        """Return `findings` with `is_on_indicator`, followed by those of the indicators."""
        partitions = zip(*map(store.read_partitions, TABLE_NAMES), strict=True)
        hits = pl.concat(
            self.detect_findings(Evidence(**dict(zip(TABLE_NAMES, tables, strict=True))))
            for tables in partitions
        )
        hits = hits.group_by(*HIT_KEY, "table").agg(pl.col("is_failed").all())
        marked = findings.with_columns(is_on_indicator=_match_hits(findings, hits))
        own_findings = self._build_findings(_remove_repeated_hits(hits), store)
        return pl.concat([marked, own_findings], how="diagonal_relaxed")

    def _build_findings(self, hits: pl.DataFrame, store: EvidenceStore) -> pl.DataFrame:
        relation = pl.col("relation")
        score = (
            pl.when(pl.col("mismatch").is_not_null())
            .then(MISMATCH_SCORE)
            .when("is_shared")
            .then(SHARED_HOST_SCORE)
            .when("is_failed")
            .then(relation.replace_strict(FAILURE_SCORES, return_dtype=pl.Float64))
            .otherwise(relation.replace_strict(SCORES, return_dtype=pl.Float64))
        )
        findings = hits.select(
            *(name for name in SELECTOR_COLUMNS if name != "is_failed"),
            "since",
            "until",
            indicator="text",
            indicator_file="files",
            relation=relation,
            mismatch="mismatch",
            is_shared_host=pl.when("is_shared").then(True),
            matched_table="table",
            score=score,
            activity=pl.concat_str(
                "relation", "mismatch", "text", separator=" ", ignore_nulls=True
            ),
        )
        internal_networks = store.summary.internal_networks.build_network_set()
        return normalize_findings(INDICATOR_ANALYZER, self, findings).with_columns(
            hits["table"],
            hits["name"],
            is_src_internal=internal_networks.match_addresses(hits["src"]),
            is_dst_internal=internal_networks.match_addresses(hits["dst"]),
            is_mostly_failed=hits["is_failed"],
        )


def _remove_repeated_hits(hits: pl.DataFrame) -> pl.DataFrame:
    """Drop the records of a connection that has a hit, and a resolver's copies of a lookup."""
    resolvers = hits.filter(relation=LOOKUP).select("text", "relation", src="dst")
    hits = hits.join(resolvers, resolvers.columns, "anti")
    rank = pl.col("table").cast(pl.Enum(TABLES)).to_physical()
    return hits.filter(rank == rank.min().over("src", "text", pl.col("mismatch").is_null()))


def _match_hits(findings: pl.DataFrame, hits: pl.DataFrame) -> pl.Series:
    """Return whether each finding names a host or domain in a hit.

    A sweep that probed one listed address among thousands did not target that address.
    """
    selectors = findings.with_row_index("finding").with_columns(
        pl.lit(None, findings.schema["since"]).alias(name) for name in ("since", "until")
    )
    names_host = {
        CONTACT: pl.col("dst").is_not_null() | pl.col("domain").is_not_null(),
        INBOUND: pl.col("src").is_not_null(),
        LOOKUP: pl.lit(True),
    }
    indices: list[int] = []
    exact_hits = hits.filter(pl.col("mismatch").is_null())
    for (table, relation), group in exact_hits.group_by("table", "relation"):
        candidates = selectors.filter(names_host[relation], table=table)
        # A hit's null selector stands for any value, as a column that the rows lack does.
        group = group.select(name for name in SELECTOR_COLUMNS if name != "is_failed")
        for _, rows in group.group_by(pl.all().is_null().name.prefix("#")):
            matches = match_findings(
                rows.select(cells for cells in rows if cells.count()), candidates, "finding"
            )
            indices += matches["finding"].unique().to_list()
    return pl.int_range(len(findings), eager=True).is_in(indices)
