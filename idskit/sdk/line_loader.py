"""The base class for loaders of logs with one record per line in a custom syntax."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from idskit.contracts.columns import Column, fold
from idskit.contracts.loader import LINE, SKIP_CAUSE, Source
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.readers.base import FormatSpec, TableReader
from idskit.flows.readers.line_blocks import get_head_lines, read_line_blocks
from idskit.flows.readers.table_loader import TableLoader

RecordFields = Mapping[str, object]
PARSE_FAILURE_CAUSE = "a line that cannot be read"
# AttributeError is what a failed regex match causes, as in `re.match(...).group()`.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


class LineLoader(TableLoader):
    """Implement `parse`. Types, times, labels and read statistics work as in `TableLoader`."""

    @abstractmethod
    def parse(self, line: str) -> RecordFields | None:
        """Return the values in `line` by column name, or None if it is not a record.

        Return None for comments, for example. Raising one of `PARSE_ERRORS` skips the record.
        During format detection, this also receives the lines of other formats.
        """

    def create_reader(self, source: Source, spec: FormatSpec) -> TableReader | None:
        """Return a line reader if the parsed head matches `spec`, else try the table readers."""
        line_reader = _LineReader(source, self, spec)
        return (
            line_reader
            if spec.has_signature(line_reader.column_names)
            else super().create_reader(source, spec)
        )


class _LineReader:
    """A `TableReader` that gets its records from `LineLoader.parse`."""

    dialect = "lines"
    has_ambiguous_decimal_separator = False
    partition_state = None

    def __init__(self, source: Source, loader: LineLoader, spec: FormatSpec) -> None:
        self._source, self._loader, self._spec = source, loader, spec
        self._head_records = list(self._parse_lines(get_head_lines(source), 1))
        head_keys = list(
            dict.fromkeys(name for _, fields in self._head_records for name in fields or ())
        )
        absent_optional_keys = [
            name for name in spec.optional_keys if fold(name) not in map(fold, head_keys)
        ]
        self.column_names: Sequence[str] = (
            head_keys + absent_optional_keys if spec.has_signature(head_keys) else head_keys
        )

    def read_preview(self, columns: Sequence[Column]) -> pl.DataFrame:
        return self._build_frame(self._head_records, columns)

    def read_records(
        self, columns: Sequence[Column], converter: CellConverter, block_bytes: int
    ) -> Iterator[pl.DataFrame]:
        line_number = 1
        for block in read_line_blocks(self._source, block_bytes, is_file_start=True):
            yield converter.convert_columns(
                self._build_frame(list(self._parse_lines(block, line_number)), columns), columns
            )
            line_number += block.count(b"\n")

    def _parse_lines(
        self, text: bytes, first_line_number: int
    ) -> Iterator[tuple[int, RecordFields | None]]:
        """Yield each record's line number and fields. The fields of a malformed record are None."""
        lines = text.decode(errors="replace").split("\n")
        for line_number, line in enumerate(lines, first_line_number):
            try:
                if line.strip() and (fields := self._loader.parse(line.rstrip("\r"))) is not None:
                    yield line_number, fields
            except PARSE_ERRORS:
                yield line_number, None

    def _build_frame(
        self, records: Sequence[tuple[int, RecordFields | None]], columns: Sequence[Column]
    ) -> pl.DataFrame:
        key_by_column = {
            name: self.column_names[index]
            for name, index in self._spec.get_column_indices(self.column_names).items()
        }
        folded_optional_keys = set(map(fold, self._spec.optional_keys))
        # A truncated line often still parses, and must not be read as a flow with zero bytes.
        feature_keys = [
            key_by_column[column.name]
            for column in self._spec.columns
            if column.is_feature and column.name in key_by_column
        ]
        required_keys = [key for key in feature_keys if fold(key) not in folded_optional_keys]
        rows = []
        for line_number, fields in records:
            missing_key_causes = (
                f"no {key}" for key in required_keys if fields is not None and key not in fields
            )
            values = ((fields or {}).get(key_by_column[column.name]) for column in columns)
            cells = (None if value is None else str(value) for value in values)
            cause = PARSE_FAILURE_CAUSE if fields is None else next(missing_key_causes, None)
            rows.append((line_number, cause, *cells))
        schema = {
            LINE: pl.Int64,
            SKIP_CAUSE: pl.String,
            **{column.name: pl.String for column in columns},
        }
        return pl.DataFrame(rows, schema=schema, orient="row")
