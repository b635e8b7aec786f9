"""Conformance checks for analyzers."""

import json
import pickle
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import polars as pl

from idskit.analysis.declaration import check_declaration, list_template_fields
from idskit.analysis.findings import (
    FINDING_SCHEMA,
    check_template,
    collect_raw_findings,
    describe_unmatched_finding,
    match_findings,
    normalize_findings,
)
from idskit.analysis.runner import list_destination_columns
from idskit.analysis.selection import DERIVED_FIELDS
from idskit.analysis.store import TABLE_NAMES
from idskit.contracts.analyzer import SELECTOR_COLUMNS, Analyzer
from idskit.contracts.evidence import CHANNEL_KEY, Evidence
from idskit.contracts.plugin_entry import ContractViolationError, assert_contract
from idskit.sdk.checks.runner import CheckSuite, add_exception_note
from idskit.sdk.checks.synthetic_evidence import SEED, build_synthetic_evidence

PREREQUISITE_COUNT = 2  # `declaration` and `runs`
PARTITION_COUNT = 3
NON_NULL_COLUMNS = ("file", "row", "src", "dst", "is_popular", *DERIVED_FIELDS)


def build_analyzer_checks(analyzer: Analyzer) -> CheckSuite:
    """Return the checks for `analyzer`, by name."""
    get_evidence = build_synthetic_evidence
    get_findings = cache(lambda: _detect_findings(analyzer, get_evidence()))

    def check_same_findings(
        partitions: Iterable[Evidence], message: str, other: Analyzer = analyzer
    ) -> None:
        actual = [_detect_findings(other, partition) for partition in partitions]
        assert_contract(
            _sort_findings(analyzer, actual).equals(_sort_findings(analyzer, [get_findings()])),
            message,
        )

    def check_row_order() -> None:
        for reorder_rows in (pl.DataFrame.reverse, _shuffle_rows):
            check_same_findings(
                [_map_tables(get_evidence(), reorder_rows)],
                "The findings depend on the order of rows. Sort before using first, head or diff.",
            )

    return {
        "declaration": lambda: check_declaration(type(analyzer)),
        "runs": get_findings,
        "findings": lambda: _check_findings(analyzer, get_findings(), get_evidence()),
        "template": lambda: _check_template(analyzer, get_findings()),
        "empty": lambda: _check_empty_evidence(analyzer),
        "fields": lambda: _check_required_fields(analyzer),
        "repeat": lambda: check_same_findings(
            [get_evidence()], "Two calls of detect_findings with the same evidence differ."
        ),
        "order": check_row_order,
        "partitions": lambda: check_same_findings(
            _split_evidence(get_evidence(), analyzer.partition_key),
            f"The findings depend on which values of {analyzer.partition_key} share a partition. "
            f"Include {analyzer.partition_key} in every grouping, or change partition_key.",
        ),
        "pickle": lambda: check_same_findings(
            [get_evidence()],
            "The findings differ after pickling, which a cluster requires.",
            pickle.loads(pickle.dumps(analyzer)),
        ),
        "inputs": lambda: _check_inputs_unchanged(analyzer),
    }


def _map_tables(evidence: Evidence, function: Callable[[pl.DataFrame], pl.DataFrame]) -> Evidence:
    tables = {table: function(getattr(evidence, table)) for table in TABLE_NAMES}
    return Evidence(**tables, span_seconds=evidence.span_seconds)


def _shuffle_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(fraction=1, shuffle=True, seed=SEED)


def _split_evidence(evidence: Evidence, key: str) -> list[Evidence]:
    def select_partition(index: int) -> Evidence:
        is_member = pl.col(key).hash(SEED) % PARTITION_COUNT == index
        return _map_tables(evidence, lambda rows: rows.filter(is_member))

    return [select_partition(index) for index in range(PARTITION_COUNT)]


def _copy_input(analyzer: Analyzer, evidence: Evidence) -> Evidence:
    """Return a copy of the tables and columns that `analyzer` receives under its key."""
    if analyzer.partition_key == "src":
        return _map_tables(evidence, pl.DataFrame.clone)
    rows = getattr(evidence, analyzer.table).select(list_destination_columns(analyzer))
    return replace(_map_tables(evidence, pl.DataFrame.clear), **{analyzer.table: rows})


def _detect_findings(analyzer: Analyzer, evidence: Evidence) -> pl.DataFrame:
    return collect_raw_findings(analyzer, _copy_input(analyzer, evidence))


def _sort_findings(analyzer: Analyzer, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return `frames` in a total order, and rounded as `score` rounds them."""
    normalized = pl.concat(normalize_findings("", analyzer, frame) for frame in frames)
    return normalized.sort(FINDING_SCHEMA.names())


def _check_findings(analyzer: Analyzer, findings: pl.DataFrame, evidence: Evidence) -> None:
    if findings.is_empty():
        return
    scores = findings["score"]
    assert_contract(
        scores.dtype.is_numeric() and scores.cast(pl.Float64).is_finite().fill_null(False).all(),
        "score must be a finite number in every finding.",
    )
    normalized = normalize_findings("", analyzer, findings).with_row_index("finding")
    assert_contract(
        normalized.select(pl.coalesce("src", "dst")).to_series().is_not_null().all(),
        "Every finding needs a value for src or dst.",
    )
    assert_contract(
        (normalized["activity"] != "").all(),
        f"A finding has no value for activity_key {analyzer.activity_key}, so unrelated findings "
        "would be one incident. Set activity_key to columns that the findings have.",
    )
    matches = match_findings(getattr(evidence, analyzer.table), normalized, "finding")
    if len(unmatched := normalized.join(matches, "finding", "anti", maintain_order="left")):
        raise ContractViolationError(describe_unmatched_finding(unmatched))


def _check_template(analyzer: Analyzer, findings: pl.DataFrame) -> None:
    template = analyzer.behavior.template
    encoded = normalize_findings("", analyzer, findings)["measurements"].unique().sort().to_list()
    if findings.is_empty():  # there are no values to format, so check only the names
        template = "".join(f"{{{name}}}" for name in list_template_fields(template))
        names = sorted(set(findings.columns) - {*SELECTOR_COLUMNS, "score"})
        encoded = [json.dumps(dict.fromkeys(names, 1))]
    check_template(template, encoded)


def _check_empty_evidence(analyzer: Analyzer) -> None:
    evidence = replace(_map_tables(build_synthetic_evidence(), pl.DataFrame.clear), span_seconds=0)
    with add_exception_note("Every table was empty."):
        findings = _detect_findings(analyzer, evidence)
    assert_contract(findings.is_empty(), "Empty evidence must give no finding.")


def _check_required_fields(analyzer: Analyzer) -> None:
    """Run `analyzer` on the least evidence for which `score` does not skip it."""
    evidence, tables = build_synthetic_evidence(), {}
    for table in (*analyzer.alternative_tables[:1], analyzer.table):
        kept = (*NON_NULL_COLUMNS, *(analyzer.required_fields if table == analyzer.table else ()))
        rows = getattr(evidence, table)
        rows = rows.with_columns(
            pl.lit(None, column.dtype).alias(column.name)
            for column in rows
            if column.name not in kept
        )
        tables[table] = (
            rows.with_columns(channel=pl.struct(CHANNEL_KEY).hash()) if "channel" in rows else rows
        )
    evidence = replace(_map_tables(evidence, pl.DataFrame.clear), **tables)
    note = "Every optional column was null. Handle nulls, or add the column to required_fields."
    try:
        with add_exception_note(note):
            findings = _detect_findings(analyzer, evidence)
            _check_findings(analyzer, findings, evidence)
            if len(findings):
                _check_template(analyzer, findings)
    except ContractViolationError as error:
        raise ContractViolationError(f"{error} {note}") from None


def _check_inputs_unchanged(analyzer: Analyzer) -> None:
    actual, expected = (_copy_input(analyzer, build_synthetic_evidence()) for _ in range(2))
    collect_raw_findings(analyzer, actual)
    message = "detect_findings modified evidence.{}, which other analyzers share."
    for table in TABLE_NAMES:
        assert_contract(
            getattr(actual, table).equals(getattr(expected, table)), message.format(table)
        )
    if "channels" in vars(actual):  # it is computed on first use, in no particular order
        assert_contract(
            actual.channels.sort(pl.first()).equals(expected.channels.sort(pl.first())),
            message.format("channels"),
        )
