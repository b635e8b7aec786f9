"""The streaming reader of Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from idskit.contracts.columns import Column
from idskit.contracts.errors import InputError
from idskit.contracts.loader import LINE, SKIP_CAUSE, Source
from idskit.flows import limits
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.readers.base import FormatSpec
from idskit.utils.prefetch import overlapped

MAGIC = b"PAR1"
PREVIEW_ROW_COUNT = 2000


def estimate_batch_row_count(columns: Sequence[Column], block_bytes: int) -> int:
    """Return the approximate number of rows in `block_bytes` of text, at 4 bytes per field."""
    return max(1, block_bytes // (4 * len(columns)))


class ParquetReader:
    """The `TableReader` of Parquet files. Struct fields become columns named `parent.field`."""

    dialect = "Parquet"
    has_ambiguous_decimal_separator = False
    partition_state = None

    def __init__(self, source: Source, spec: FormatSpec) -> None:
        self._file_name, self._spec = source.name, spec
        with self._wrap_read_errors():
            scan = pl.scan_parquet(source.seekable_copy())
            for _ in range(limits.JSON_KEY_DEPTH - 1):
                if not (struct_names := scan.select(pl.selectors.struct()).collect_schema()):
                    break
                scan = scan.unnest(list(struct_names), separator=".")
            self._scan = scan.with_columns(pl.selectors.list(pl.selectors.string()).list.join(","))
            schema = self._scan.collect_schema()
        self.column_names: Sequence[str] = [
            name if not dtype.is_nested() else "" for name, dtype in schema.items()
        ]

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        with self._wrap_read_errors():
            return self._select_columns(columns).head(PREVIEW_ROW_COUNT).collect()

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        with self._wrap_read_errors():
            frames = self._select_columns(columns).collect_batches(
                chunk_size=estimate_batch_row_count(columns, block_bytes)
            )
            yield from overlapped(lambda frame: converter.convert_columns(frame, columns), frames)

    def _select_columns(self, columns: Sequence[Column]) -> pl.LazyFrame:
        column_indices = self._spec.get_column_indices(self.column_names)
        selected = self._scan.select(
            pl.nth(column_indices[column.name]).alias(column.name) for column in columns
        )
        return selected.with_columns(
            pl.lit(None, pl.Int64).alias(LINE), pl.lit(None, pl.String).alias(SKIP_CAUSE)
        )

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"{self._file_name} is a corrupt Parquet file, or has a column of an "
                f"unsupported type ({reason}). Copy or export it again."
            ) from error
