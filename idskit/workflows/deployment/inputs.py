"""The inputs of an exported graph: their names, their encoding of nulls, and their description."""

from typing import Any

import polars as pl

from idskit.contracts.errors import ModelError, format_name_list
from idskit.detector.manifest import COLUMN_TYPES_BY_KIND, Schema
from idskit.flows.enrichment import host_features
from idskit.workflows.deployment.builder import INTERNAL_NAME_PREFIX

OUTPUT_NAMES = SCORE_OUTPUT, VERDICT_OUTPUT, PROBABILITIES_OUTPUT = (
    "score",
    "verdict",
    "probabilities",
)
# NaN means null, as in pandas. A cell that contains NaN is imputed differently, and is this value.
NAN_SENTINEL = -1e308
COMMON_RECORD_NOTE = (
    "The inputs are fields of the common flow record, not an exporter's columns: they describe "
    "both directions of a flow, and the source is the initiator. Unidirectional records must be "
    "paired first. idskit convert FILE --model REF --out FILE computes the inputs."
)


def check_row_independence(schema: Schema, ref: str) -> None:
    """Raise ModelError if a feature of `schema` is computed from several flows."""
    if names := [name for name in schema.kinds if name in host_features.FEATURE_EXPRESSIONS]:
        raise ModelError(
            f"{ref} cannot be exported as an ONNX graph: its per-host window features "
            f"({format_name_list(names, 3)}) are computed from other flows, and a graph scores "
            "each row alone. Export a bundle, or retrain with --set features.context=false."
        )


def get_input_names(schema: Schema) -> dict[str, str]:
    """Return each column's input name. It is the column's name, unless that name is reserved."""
    input_names: dict[str, str] = {}
    for column in schema.kinds:
        name = column
        while (
            name in ("", *OUTPUT_NAMES, *input_names.values())
            or name.startswith(INTERNAL_NAME_PREFIX)
            or (name != column and name in schema.kinds)
        ):
            name = f"input_{name}"
        input_names[column] = name
    return input_names


def is_text_kind(kind: str) -> bool:
    """Return whether the input for a column of `kind` has strings, and not numbers."""
    return COLUMN_TYPES_BY_KIND[kind].value_type == "text"


def build_input_expressions(schema: Schema) -> list[pl.Expr]:
    """Return the expressions that select the inputs from a loader's frame. Nulls stay null."""
    expressions = []
    for column, name in get_input_names(schema).items():
        values = pl.col(column)
        if not is_text_kind(schema.kinds[column]):
            values = values.cast(pl.Float64).fill_nan(NAN_SENTINEL)
        expressions.append(values.alias(name))
    return expressions


def list_input_notes(schema: Schema) -> list[str]:
    """Return what a caller must know about the inputs, besides their names and types."""
    notes = [COMMON_RECORD_NOTE] if schema.view == "common" else []
    if schema.meanings or schema.build:
        notes.append(
            "Exporter versions compute some of these columns differently, and the graph cannot "
            "check that. idskit convert FILE --model REF --out FILE checks a file and converts "
            "its units."
        )
    return notes


def describe_inputs(schema: Schema) -> list[dict[str, Any]]:
    """Return the description of each input, for the graph's metadata."""
    definitions = schema.build.definitions if schema.build else {}
    return [
        {
            "name": name,
            "column": column,
            "kind": schema.kinds[column],
            "type": "string" if is_text_kind(schema.kinds[column]) else "float64",
            "null": "" if is_text_kind(schema.kinds[column]) else "NaN",
            "meaning": schema.meanings.get(column),
            "definition": definitions.get(column),
        }
        for column, name in get_input_names(schema).items()
    ]
