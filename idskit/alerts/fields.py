"""Extraction of the alert columns from scored flows, uniformly across input formats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from idskit.alerts.schema import FLOW_IDENTITY_DTYPES, INTEGER_DTYPE, SCORE, VERDICT
from idskit.contracts.loader import ROW, Batch
from idskit.contracts.text import escape_surrogates
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.input_file import InputFile, RecordView
from idskit.flows.parsing.downcast import upcast_integers
from idskit.flows.records import common, direction
from idskit.flows.records.labels import LabelNormalizer

FILE_COLUMN = "#file"
FEATURES_COLUMN = "features"  # a struct of the model's input columns; absent if there are none
ALERT_FIELD_DTYPES = FLOW_IDENTITY_DTYPES | {"icmp": INTEGER_DTYPE, "duration": pl.Float64()}


class AlertFieldExtractor:
    """Reads a file and extracts its alert fields.

    The output columns are `file`, `row`, `verdict`, `score`, ALERT_FIELD_DTYPES, `bytes`,
    FEATURES_COLUMN, `is_reply` and `is_reversed`. `is_reply` marks a record that has only the
    responder's packets, and `is_reversed` one whose source is still the responder. Two extractors
    are equal if they are interchangeable.
    """

    def __init__(
        self, file: InputFile, view: RecordView, feature_names: Sequence[str] = ()
    ) -> None:
        available_fields = file.table.common
        self._byte_fields = (
            common.IP_BYTE_FIELDS
            if common.IP_BYTE_FIELDS[0] in available_fields
            else common.PAYLOAD_BYTE_FIELDS
        )
        self._direction_fields = direction.list_input_fields(available_fields)
        self._source_expressions = {
            name: file.get_field_expression(view, name)
            for name in (*ALERT_FIELD_DTYPES, *self._byte_fields, *self._direction_fields)
            if name in available_fields
        }
        self._is_unidirectional = file.table.one_way
        self._view, self._feature_names = view, list(feature_names)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, AlertFieldExtractor)
            and (self._is_unidirectional, self._source_expressions.keys())
            == (other._is_unidirectional, other._source_expressions.keys())
            and all(
                expression.meta.eq(other._source_expressions[name])
                for name, expression in self._source_expressions.items()
            )
        )

    def read_batches(self, file: InputFile, label_normalizer: LabelNormalizer) -> Iterator[Batch]:
        """Yield batches with the feature columns and the columns that `extract_fields` needs."""
        view, features = self._view, self._feature_names
        file_name = pl.Series(FILE_COLUMN, [escape_surrogates(file.name)])
        for batch in file.read_batches(
            view, features, label_normalizer, ["start"], [*self._source_expressions], downcast=True
        ):
            frame = batch.frame.hstack([file_name.new_from_index(0, len(batch.frame))])
            yield replace(batch, frame=frame)

    def extract_fields(self, scored: pl.DataFrame) -> pl.DataFrame:
        """Return the alert fields of `scored`, a batch frame with SCORE and VERDICT columns."""
        scored = upcast_integers(scored)
        query = scored.lazy().select(
            **self._field_expressions,
            **self._build_direction_expressions(scored.columns),
        )
        fields = query.collect(engine="in-memory")
        if not self._feature_names:
            return fields
        return fields.hstack([scored[self._feature_names].to_struct(FEATURES_COLUMN)])

    @cached_property
    def _field_expressions(self) -> dict[str, pl.Expr]:
        source_columns = {"file": FILE_COLUMN, "row": ROW, "verdict": VERDICT, "score": SCORE}
        return {name: pl.col(source) for name, source in source_columns.items()} | {
            name: self._source_expressions.get(name, pl.lit(None)).cast(dtype, strict=False)
            for name, dtype in ALERT_FIELD_DTYPES.items()
        }

    def _build_direction_expressions(self, column_names: Sequence[str]) -> dict[str, pl.Expr]:
        expressions = self._source_expressions
        byte_counts = [
            expressions[name].fill_nan(0).clip(0, 1e18)
            for name in self._byte_fields
            if name in expressions
        ]
        total_bytes = pl.sum_horizontal(byte_counts) if byte_counts else pl.lit(None, pl.Float64)
        is_reply = is_reversed = pl.lit(False)
        if direction.IS_REVERSED_COLUMN in column_names:  # the reader has oriented the flows
            is_unsolicited = pl.col("src_packets") == 0 if "src_packets" in column_names else False
            is_reply = (pl.col(direction.IS_REVERSED_COLUMN) & is_unsolicited).fill_null(False)
        elif self._direction_fields:
            is_reversed = direction.build_reversal(expressions, self._is_unidirectional)
            is_unsolicited = expressions.get("dst_packets", pl.lit(None)).eq_missing(0)
            is_reply = is_reversed & (is_unsolicited | self._is_unidirectional)
        if IS_REPLY_COLUMN in column_names:  # both records have the totals, so count bytes once
            total_bytes *= ~pl.col(IS_REPLY_COLUMN)
            is_reply |= pl.col(IS_REPLY_COLUMN)
        return {"bytes": total_bytes, "is_reply": is_reply, "is_reversed": is_reversed}


def swap_reversed_endpoints(flows: pl.DataFrame) -> pl.DataFrame:
    """Return `flows` with source and destination swapped where `is_reversed` is true.

    Without this, the unmerged replies of a busy server look like a scan of its clients.
    """
    is_reversed = flows["is_reversed"]
    return direction.swap_endpoints(flows, is_reversed) if is_reversed.any() else flows
