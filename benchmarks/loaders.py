"""Compare the throughput of each table loader with plain Polars, in one process.

idskit runs `inspect`: it hashes the file, counts every line as read or skipped, and parses the
features, labels and timestamps. Polars only parses every column.
"""

import gzip
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import (
    DATA_DIRECTORY,
    PERFORMANCE_PAGE,
    WORK_DIRECTORY,
    format_markdown_table,
    update_docs_section,
)
from benchmarks.netflow_dataset import ensure_netflow_csv
from idskit.contracts.loader import ReadOptions
from idskit.workflows.inspect import inspect_inputs
from idskit.workflows.models.repository import ModelRepository

TARGET_FILE_BYTES = 150_000_000
REPEAT_COUNT = 3
PolarsReader = Callable[[Path], pl.DataFrame]

# Polars infers types from the first rows; ignore_errors tolerates later rows of other types.
read_csv = partial(pl.read_csv, infer_schema_length=1000, ignore_errors=True, encoding="utf8-lossy")
read_headerless_csv = partial(read_csv, has_header=False)
read_zeek_tsv = partial(
    read_headerless_csv, separator="\t", comment_prefix="#", null_values="-", quote_char=None
)
read_ndjson = partial(pl.read_ndjson, infer_schema_length=1000, ignore_errors=True)

# Each case is the real file to repeat, its header line count, and the baseline Polars reader.
LOADER_CASES: dict[str, tuple[str, int, PolarsReader]] = {
    "argus": ("exports/argus/slips-test2-malicious.binetflow.gz", 1, read_csv),
    "aws-vpc": ("exports/aws-vpc/headerless.log", 0, partial(read_headerless_csv, separator=" ")),
    "cicflowmeter": ("cicids2017-corrected/BENIGN_2500.csv.gz", 1, read_csv),
    "netflow": ("netflow-v2/nf-bot-iot-v2.csv.gz", 1, read_csv),
    "nfdump, CSV": ("one-capture/test7/test7.nfpcapd.csv", 1, read_csv),
    "nfdump, JSON": ("one-capture/test7/test7.nfpcapd.json", 1, pl.read_json),
    "nfstream": ("one-capture/test7/test7.nfstream660.csv", 1, read_csv),
    "nsl-kdd": ("nsl-kdd/KDDTrain+.txt.gz", 0, read_headerless_csv),
    "suricata": ("exports/suricata/slips-test6.eve.json.gz", 0, read_ndjson),
    "unsw-nb15": ("unsw-nb15/UNSW_NB15_testing-set.csv.gz", 1, read_csv),
    "zeek, TSV": ("zeek-labelled/strato-011-mixed.conn.log.labeled.gz", 8, read_zeek_tsv),
    "zeek, JSON": ("exports/zeek/strato-portscan.conn.json.gz", 0, read_ndjson),
}
FRACTION_PATTERN = re.compile(rb"\.(\d{6}|(?<=\d{10}\.)\d+)")  # a Unix time may omit zeros
COPY_OFFSET_MICROSECONDS = 997  # a prime, so that no two copies get the same fraction
FOOTER_PATTERN = re.compile(rb"(\nSummary\n.*|\n#close.*|\]\s*)$", re.DOTALL)


def shift_microseconds(records: bytes, copy_index: int) -> bytes:
    """Return `records` with another fraction of each time, so they are no duplicates."""
    offset = copy_index * COPY_OFFSET_MICROSECONDS
    return FRACTION_PATTERN.sub(
        lambda match: b".%06d" % ((int(match[1].ljust(6, b"0")) + offset) % 10**6), records
    )


def ensure_repeated_file(relative_path: str, header_line_count: int) -> Path:
    """Return a file that repeats the records of `relative_path` up to TARGET_FILE_BYTES."""
    path = WORK_DIRECTORY / f"shifted-{Path(relative_path).name.removesuffix('.gz')}"
    if not path.exists():
        content = (DATA_DIRECTORY / relative_path).read_bytes()
        content = gzip.decompress(content) if relative_path.endswith(".gz") else content
        *header, body = (
            FOOTER_PATTERN.sub(b"", content).rstrip(b"\n").split(b"\n", header_line_count)
        )
        is_array = header == [b"["]
        copies = (
            shift_microseconds(body, index) for index in range(TARGET_FILE_BYTES // len(body))
        )
        rows = (b",\n" if is_array else b"\n").join(copies)
        path.write_bytes(b"\n".join([*header, rows, b"]" * is_array]))
    return path


def build_container_cases() -> dict[str, tuple[Path, PolarsReader]]:
    """Return the path and Polars reader of the Parquet, gzip and generic table cases."""
    csv_path = ensure_netflow_csv(2_000_000, seed=0)
    parquet_path, gzip_path, renamed_path = (
        WORK_DIRECTORY / f"netflow.{suffix}" for suffix in ("parquet", "csv.gz", "table")
    )
    if not renamed_path.exists():
        pl.scan_csv(csv_path).sink_parquet(parquet_path)
        rows = pl.read_csv(csv_path, n_rows=800_000)
        gzip_path.write_bytes(gzip.compress(rows.write_csv().encode(), compresslevel=3))
        rows.rename(lambda name: name if name == "Attack" else f"my {name}").write_csv(renamed_path)
    return {
        "netflow, Parquet": (parquet_path, pl.read_parquet),
        "netflow, gzip": (gzip_path, read_csv),
        "table": (renamed_path, read_csv),
    }


def measure_min_seconds(function: Callable[[], object]) -> float:
    """Return the min wall time of REPEAT_COUNT calls of `function`, in seconds."""
    seconds = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def inspect_file(path: Path) -> None:
    """Run `inspect` on `path`, and exit if it skips over 1% of the rows."""
    options = ReadOptions(label="Attack" if path.suffix == ".table" else None)
    (file,) = inspect_inputs(
        [path], ModelRepository(WORK_DIRECTORY / "no-models"), options=options
    ).files
    if file.skipped > file.rows / 100:
        raise SystemExit(f"{path}: over 1% of the rows were skipped: {file.skipped_by_cause}")


def main() -> None:
    files = {
        name: (ensure_repeated_file(path, header_line_count), reader)
        for name, (path, header_line_count, reader) in LOADER_CASES.items()
    }
    table_rows = []
    for name, (path, reader) in (files | build_container_cases()).items():
        megabytes = path.stat().st_size / 1e6
        idskit_speed, polars_speed = (
            megabytes / measure_min_seconds(partial(function, path))
            for function in (inspect_file, reader)
        )
        table_rows.append(
            (
                name,
                f"{megabytes:.0f}",
                f"{idskit_speed:.0f}",
                f"{polars_speed:.0f}",
                f"{idskit_speed / polars_speed:.2f}",
            )
        )
    update_docs_section(
        PERFORMANCE_PAGE,
        "loaders",
        format_markdown_table(("Loader", "MB", "idskit MB/s", "Polars MB/s", "Ratio"), table_rows),
    )


if __name__ == "__main__":
    main()
