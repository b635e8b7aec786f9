"""Loader for the common flow record, as `idskit convert --to common` writes it."""

import polars as pl

from idskit.sdk.loaders import (
    Identity,
    Label,
    ReadOptions,
    Serial,
    Source,
    TableLoader,
    common,
)

MIN_DECLARED_FRACTION = 0.75  # the field names are ordinary, so other tables have some of them


def _map_context_field(name: str) -> pl.Expr:
    if common.CONTEXT_DTYPES.get(name) == pl.Boolean:
        return pl.col(name).str.to_lowercase().is_in(["true", "1"])
    return pl.col(name)


class CommonRecordLoader(TableLoader):
    """Read a table whose columns are the fields of the common flow record."""

    title = "a table of common flow records"
    columns = (
        *common.COLUMNS,
        *(
            Identity(name) if name in common.CONTEXT_DTYPES else Serial(name)
            for name in common.CONTEXT_FIELDS
        ),
        Label("label"),
    )
    signature = (
        "src_packets",
        "dst_packets",
        *common.IP_BYTE_FIELDS,
        *common.PAYLOAD_BYTE_FIELDS,
        "estimated_src_packets",
        "estimated_dst_packets",
    )
    labels = ("label",)
    common = {
        **{column.name: column.name for column in common.COLUMNS},
        **{name: _map_context_field(name) for name in common.CONTEXT_FIELDS},
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if it has many others."""
        if not (reader := self.create_reader(source, self.format_spec)):
            return 0
        match_count = len(self.format_spec.get_column_indices(reader.column_names))
        column_count = sum(map(bool, reader.column_names))
        return match_count if match_count >= MIN_DECLARED_FRACTION * column_count else 0
