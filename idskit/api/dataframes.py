"""Conversion of results to pandas DataFrames. pandas is imported on first use."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from idskit.utils.public_fields import list_public_fields

if TYPE_CHECKING:
    from pandas import DataFrame


def convert_dataclasses(records: Iterable[Any], record_type: type) -> "DataFrame":
    """Return one row per record and one column per field of `record_type`, even with no rows."""
    from pandas import DataFrame

    return DataFrame(list(map(vars, records)), columns=list_public_fields(record_type))


def convert_named_rows(rows: Mapping[str, Mapping[str, Any]], index_name: str) -> "DataFrame":
    """Return `rows` as a DataFrame indexed by their keys, with the index named `index_name`."""
    from pandas import DataFrame

    return DataFrame.from_dict(dict(rows), orient="index").rename_axis(index_name)


def convert_polars_frame(frame: pl.DataFrame, index: Any = None) -> "DataFrame":
    """Return `frame` in pandas, like `to_pandas` but without pyarrow and with nullable Int32."""
    import pandas as pd

    def convert_series(series: pl.Series) -> Any:
        if series.dtype == pl.String:
            return pd.array(series.to_numpy(), dtype="str")
        if series.dtype == pl.Int32:
            null_mask = series.is_null().to_numpy(writable=True)
            return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(writable=True), null_mask)
        if series.dtype == pl.Datetime:
            return pd.DatetimeIndex(series.to_numpy(writable=True), tz="UTC").array
        return series.to_numpy(writable=True)

    return pd.DataFrame(
        {series.name: convert_series(series) for series in frame}, index=index, copy=False
    )
