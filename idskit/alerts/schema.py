"""The columns of scored flows and of alerts, and the conversion to alert rows."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from idskit.alerts.community_id import compute_community_ids
from idskit.contracts.loader import ROW
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.flows.records.labels import RESERVED_CLASS_NAME

SCORE = "#score"
VERDICT = "#verdict"  # an index into the verdict names; 0 is benign
STRING_DTYPE, INTEGER_DTYPE = pl.String(), pl.Int32()
FLOW_IDENTITY_DTYPES = {
    "id": STRING_DTYPE,
    "start": UTC_DTYPE,
    "src": STRING_DTYPE,
    "sport": INTEGER_DTYPE,
    "dst": STRING_DTYPE,
    "dport": INTEGER_DTYPE,
    "protocol": INTEGER_DTYPE,
}
ALERT_SCHEMA = pl.Schema(
    {"file": STRING_DTYPE, "row": pl.Int64(), "verdict": STRING_DTYPE, "score": pl.Float32()}
    | FLOW_IDENTITY_DTYPES
    | {"community_id": STRING_DTYPE}
)
ALLOWED_BY = "allowed_by"  # an extra column, written with both --all and --allow
INCIDENT_ID = "incident"  # the last column of every alert file


@dataclass(frozen=True)
class Alert:
    """One row of ALERT_SCHEMA."""

    file: str
    row: int
    verdict: str | None  # this and `score` are None in an analyzer's example
    score: float | None
    id: str | None
    start: datetime | None
    src: str | None
    sport: int | None
    dst: str | None
    dport: int | None
    protocol: int | None
    community_id: str | None


@dataclass(frozen=True)
class FeatureAttribution:
    """One feature's contribution to a flow's score."""

    feature: str
    value: str | float | None  # the value in the input file; None if null
    usual: str  # the typical benign values, formatted for display
    usual_range: tuple[float, float] | None  # covers 90% of benign training flows; numeric only
    share: float  # fraction of the total absolute contribution; negative if it lowered the score


def build_alert_rows(fields: pl.DataFrame, verdict_names: tuple[str, ...]) -> pl.DataFrame:
    """Return `fields`, the output of `AlertFieldExtractor.extract_fields`, in ALERT_SCHEMA."""
    derived_columns = {
        "verdict": pl.Series("verdict", verdict_names)[fields["verdict"].to_numpy()],
        "community_id": compute_community_ids(fields).alias("community_id"),
    }
    return pl.DataFrame(
        [
            derived_columns[name] if name in derived_columns else fields[name]
            for name in ALERT_SCHEMA
        ]
    )


def add_skipped_rows(rows: pl.DataFrame, skipped: pl.DataFrame, file: str) -> pl.DataFrame:
    """Return `rows` plus one row with the verdict "skipped" per skipped record, in row order."""
    if not len(skipped):
        return rows
    skipped = skipped.select(file=pl.lit(file), row=ROW, verdict=pl.lit(RESERVED_CLASS_NAME))
    return pl.concat([rows, skipped], how="diagonal").sort("row")
