"""Findings in one schema, whichever analyzer gave them, and the rows that they select."""

import json
import math
from collections.abc import Iterable
from typing import Any

import polars as pl

from idskit.alerts.incidents.descriptions import validate_template
from idskit.analysis.flow_table import FLOW_SCHEMA
from idskit.contracts.analyzer import SELECTOR_COLUMNS, Analyzer
from idskit.contracts.behavior import MAX_COUNT_SCORE
from idskit.contracts.evidence import CHANNEL_KEY, Evidence
from idskit.contracts.plugin_entry import ContractViolationError, assert_contract

_SELECTOR_DTYPES = {name: FLOW_SCHEMA.get(name, pl.String()) for name in SELECTOR_COLUMNS}
_OPTIONAL_DTYPES = _SELECTOR_DTYPES | {
    "since": FLOW_SCHEMA["start"],
    "until": FLOW_SCHEMA["start"],
    "is_reversed": pl.Boolean(),
}
FINDING_SCHEMA = pl.Schema(
    _OPTIONAL_DTYPES
    | dict.fromkeys(("analyzer", "kind", "table", "activity", "measurements"), pl.String())
    | {"weighs_destination": pl.Boolean(), "score": pl.Float64(), "period": pl.Float64()}
)
_RESERVED_COLUMNS = {*_OPTIONAL_DTYPES, "score", "activity"}


def collect_raw_findings(analyzer: Analyzer, evidence: Evidence) -> pl.DataFrame:
    """Return the analyzer's own columns. Raise `ContractViolationError` if they are invalid."""
    findings: object = analyzer.detect_findings(evidence)
    if isinstance(findings, pl.LazyFrame):
        findings = findings.collect()
    if not isinstance(findings, pl.DataFrame):
        raise ContractViolationError(
            "detect_findings must return a Polars DataFrame or LazyFrame, "
            f"got {type(findings).__name__}."
        )
    _check_columns(analyzer, findings)
    return findings


def _check_columns(analyzer: Analyzer, findings: pl.DataFrame) -> None:
    actual = f"The findings have: {', '.join(findings.columns) or 'no column'}."
    assert_contract(
        "score" in findings and ("src" in findings or "dst" in findings),
        f"detect_findings must return the column score, and src or dst, also when empty. {actual}",
    )
    if findings.is_empty():
        return
    for name in () if "activity" in findings else analyzer.activity_key:
        assert_contract(
            name in findings or name in _OPTIONAL_DTYPES,
            f"activity_key has {name!r}, which is not a column. {actual}",
        )
    for name, dtype in (_OPTIONAL_DTYPES | {"score": pl.Float64(), "period": pl.Float64()}).items():
        if name in findings and findings.schema[name] != dtype:
            try:
                findings[name].cast(dtype)
            except pl.exceptions.PolarsError:
                raise ContractViolationError(
                    f"The column {name} must hold one {dtype.base_type()} value for each finding, "
                    f"got {findings.schema[name]}."
                ) from None


def check_template(template: str, encoded_measurements: Iterable[str]) -> None:
    """Raise `ContractViolationError` unless each finding's measurements can fill `template`."""
    for measurements in map(parse_measurements, encoded_measurements):
        try:
            validate_template(template, measurements)
        except KeyError as error:
            raise ContractViolationError(
                f"behavior.template uses {error}, which is null or is not a measurement. "
                f"The measurements are: {', '.join(measurements) or 'none'}. "
                "For src, dst, domain and dport, use {source}, {target}, {names} and {service}."
            ) from None
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise ContractViolationError(
                f"behavior.template cannot be filled from {measurements}: "
                f"{type(error).__name__}: {error}. period, duration and names that end in _bytes "
                "must be numbers, and take no format specification."
            ) from None


def normalize_findings(name: str, analyzer: Analyzer, findings: pl.DataFrame) -> pl.DataFrame:
    """Return an analyzer's findings with uniform columns, and their measurements as JSON."""
    if findings.is_empty():
        return FINDING_SCHEMA.to_frame()
    measurements = findings.select(pl.exclude(_RESERVED_COLUMNS)).with_columns(
        pl.selectors.duration().dt.total_seconds(fractional=True)
    )
    # Sums depend on the order of rows in their last digits, and results must not.
    rounded = measurements.with_columns(
        pl.selectors.float().cast(pl.Float64).round_sig_figs(4).round(6)
    )
    has_measurements = bool(measurements.width)
    optional = {
        column: pl.col(column).cast(dtype) if column in findings else pl.lit(None, dtype)
        for column, dtype in _OPTIONAL_DTYPES.items()
    }
    score = pl.col("score").cast(pl.Float64).fill_nan(None).fill_null(0)
    activity_columns = ["activity"] if "activity" in findings else analyzer.activity_key
    return (
        findings.with_columns(
            **optional,
            analyzer=pl.lit(name),
            kind=pl.lit(analyzer.behavior.kind),
            table=pl.lit(analyzer.table),
            weighs_destination=pl.lit(analyzer.weighs_destination),
            score=score.replace({-math.inf: 0.0, math.inf: MAX_COUNT_SCORE}).round(2),
            period=rounded["period"].cast(pl.Float64)
            if "period" in rounded
            else pl.lit(None, pl.Float64),
            measurements=rounded.to_struct().struct.json_encode()
            if has_measurements
            else pl.lit("{}"),
        )
        .with_columns(activity=pl.concat_str(activity_columns, separator=" ", ignore_nulls=True))
        .select(FINDING_SCHEMA.names())
    )


def parse_measurements(encoded: str) -> dict[str, Any]:
    """Return the measurements of one normalized finding, except those that are null."""
    return {name: value for name, value in json.loads(encoded).items() if value is not None}


def describe_unmatched_finding(unmatched: pl.DataFrame) -> str:
    """Return a sentence on the first of the normalized findings, which select no row."""
    values = unmatched.select(*SELECTOR_COLUMNS, "since", "until").row(0, named=True)
    selector = ", ".join(f"{key}={value}" for key, value in values.items() if value is not None)
    return (
        f"The finding {selector or 'without a host'} selects no row of {unmatched['table'][0]}. "
        "Set table to the table that it comes from, and rename a column that is no selector."
    )


def match_findings(rows: pl.DataFrame, findings: pl.DataFrame, id_column: str) -> pl.DataFrame:
    """Return `index` into `rows` and `id_column`, for each row that a finding selects.

    A selector column that `rows` lacks matches every row. A pair may repeat.
    """
    # Only the findings of indicators have `name`.
    columns = [name for name in (*SELECTOR_COLUMNS, "name") if name in rows and name in findings]
    matches = [pl.DataFrame(schema={"index": pl.UInt32, id_column: findings.schema[id_column]})]
    if rows.is_empty():
        return matches[0]
    mask = pl.sum_horizontal(
        pl.col(name).is_not_null() * 2**bit for bit, name in enumerate(columns)
    )
    indexed = rows.with_row_index()
    for _, group in findings.group_by(mask.alias("mask")):
        used = [name for name in columns if group[name][0] is not None]
        candidates = indexed.lazy()
        if "channel" in rows and set(used) >= set(CHANNEL_KEY):
            group = group.with_columns(channel=pl.struct(CHANNEL_KEY).hash())
            used = ["channel", *(name for name in used if name not in CHANNEL_KEY)]
        elif used:
            candidates = candidates.filter(pl.col(used[0]).is_in(group[used[0]].unique().implode()))
        else:
            continue
        selectors = group.lazy().select(*used, "since", "until", id_column).unique()
        joined = candidates.join(selectors, used)
        if group["since"].null_count() + group["until"].null_count() < 2 * len(group):
            is_outside = (pl.col("start") < pl.col("since")) | (pl.col("start") > pl.col("until"))
            joined = joined.filter(is_outside.ne_missing(True))
        matches.append(joined.select("index", id_column).collect())
    return pl.concat(matches)
