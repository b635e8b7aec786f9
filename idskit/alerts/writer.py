"""The alert file that `--out` writes."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from idskit.alerts.schema import INCIDENT_ID
from idskit.contracts.errors import SettingError
from idskit.utils.atomic_file import open_atomic_file
from idskit.utils.escaping import escape_cells, escape_csv_cells
from idskit.utils.rebatch import create_frame_rebatcher

PARQUET_ROW_GROUP_SIZE = 32_768
ALERT_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.6fZ"
_COMPUTED_COLUMNS = ("community_id", INCIDENT_ID)  # hold no text from the input
# By JSON string: the value, and the finite number that stands for it during serialization.
_NON_FINITE_PLACEHOLDERS = {
    "Infinity": (math.inf, 1.7976931348623157e308),
    "-Infinity": (-math.inf, -1.7976931348623157e308),
    "NaN": (math.nan, 1.7976931348623155e308),
}

AlertWriter = Callable[[pl.DataFrame], None]


@contextmanager
def open_alert_writer(path: Path) -> Iterator[AlertWriter]:
    """Yield a function that appends rows to `path`, in the format given by its extension.

    The file is written atomically. Raise `SettingError` if the extension is not supported.
    """
    if (open_writer := WRITERS_BY_EXTENSION.get(path.suffix.lower())) is None:
        raise SettingError(
            f"Cannot determine the output format of {path}. "
            f"Use one of the extensions {', '.join(WRITERS_BY_EXTENSION)}."
        )
    with open_atomic_file(path) as file, open_writer(file, path.parent) as write_rows:
        yield write_rows


@contextmanager
def _open_csv_writer(file: IO[bytes], output_directory: Path) -> Iterator[AlertWriter]:
    def write_rows(rows: pl.DataFrame) -> None:
        escape_csv_cells(rows, _COMPUTED_COLUMNS).write_csv(
            file, include_header=not file.tell(), datetime_format=ALERT_TIME_FORMAT
        )

    yield write_rows


@contextmanager
def _open_jsonl_writer(file: IO[bytes], output_directory: Path) -> Iterator[AlertWriter]:
    def write_rows(rows: pl.DataFrame) -> None:
        rows = escape_cells(rows, _COMPUTED_COLUMNS).with_columns(
            pl.selectors.datetime().dt.to_string(ALERT_TIME_FORMAT)
        )
        names = [
            cells.name
            for cells in rows
            if cells.dtype == pl.Float64 and not cells.is_finite().all()
        ]
        if not names:
            rows.write_ndjson(file)
            return
        # JSON has no such numbers, and Polars would write null, which a model reads differently.
        old, new = zip(*_NON_FINITE_PLACEHOLDERS.values(), strict=True)
        text = rows.with_columns(pl.col(names).replace(old, new)).write_ndjson()
        for word, (_, placeholder) in _NON_FINITE_PLACEHOLDERS.items():
            text = text.replace(f'":{pl.Series([placeholder]).cast(pl.String)[0]}', f'":"{word}"')
        file.write(text.encode())

    yield write_rows


@contextmanager
def _open_parquet_writer(file: IO[bytes], output_directory: Path) -> Iterator[AlertWriter]:
    # Polars cannot append to Parquet, so parts are spooled to disk and concatenated at the end.
    with tempfile.TemporaryDirectory(
        prefix=".", suffix=".partial", dir=output_directory
    ) as spool_directory:
        part_paths: list[Path] = []
        # Fixed-size row groups make the output independent of block size and partitioning.
        rebatcher = create_frame_rebatcher(PARQUET_ROW_GROUP_SIZE)

        def write_part(rows: pl.DataFrame) -> None:
            part_paths.append(Path(spool_directory, str(len(part_paths))))
            with _translate_polars_errors():
                rows.write_parquet(part_paths[-1], compression="lz4", statistics=False)

        def buffer_rows(rows: pl.DataFrame) -> None:
            for row_group in rebatcher.add_batch(escape_cells(rows, _COMPUTED_COLUMNS)):
                write_part(row_group)

        yield buffer_rows
        write_part(rebatcher.get_remainder())
        with _translate_polars_errors():
            pl.scan_parquet(part_paths, glob=False).sink_parquet(file)


@contextmanager
def _translate_polars_errors() -> Iterator[None]:
    """Raise OSError for the ComputeError by which Polars reports a full disk for Parquet."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error).rpartition(": ")[2]) from error


WRITERS_BY_EXTENSION = {
    ".csv": _open_csv_writer,
    ".jsonl": _open_jsonl_writer,
    ".parquet": _open_parquet_writer,
}
