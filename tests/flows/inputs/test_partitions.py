"""Reading a file in partitions has the same result as reading it sequentially."""

import gzip
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from idskit.contracts.errors import InputError
from idskit.contracts.loader import MIXED, ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.partitions import (
    PartitionMerger,
    compute_file_fingerprint,
    get_partition_stats,
    open_partition,
    partition_file,
)
from idskit.flows.records.labels import LabelNormalizer
from tests.support import (
    format_delimited,
    make_netflow_rows,
    read_decompressed_bytes,
    read_flows,
    write_input_file,
)

ROWS = make_netflow_rows(70)
CSV = format_delimited(ROWS)
RECORDS = pl.read_csv(CSV.encode()).to_dicts()
VARIANTS = {
    "csv": CSV,
    "titles": "Flows\n\n" * 20 + CSV,
    "concatenated": CSV + "\ufeff" + CSV.replace("DoS", "dos"),
    "concatenated with reordered columns": CSV
    + format_delimited([row[::-1] for row in ROWS])
    + CSV,
    "multiline fields": format_delimited(
        [[*ROWS[0], "note"], *([*row, '"a\nb\n"'] for row in ROWS[1:])]
    ),
    "json": "\n".join(map(json.dumps, RECORDS)),
}
OPTIONS = ReadOptions()


def read_partition(partition):
    with open_partition(pickle.loads(pickle.dumps(partition))) as file:
        column_names = [
            column.name for column in file.get_columns("native") if column.role != "label"
        ]
        frames = [
            batch.frame for batch in file.read_batches("native", column_names, LabelNormalizer())
        ]
        return frames, pickle.loads(pickle.dumps(get_partition_stats(file, partition)))


def read_in_partitions(path, partition_bytes):
    """Return the records, the `InputFile`, and the number of partitions that were read."""
    all_frames = []
    for file in InputCollection([path], OPTIONS):
        merger = PartitionMerger(file, LabelNormalizer())
        for read_count, partition in enumerate(partition_file(file, OPTIONS, partition_bytes), 1):  # noqa: B007
            frames, stats = read_partition(partition)
            if is_reread := not stats.has_valid_boundary:
                frames, stats = read_partition(partition.extend_to_eof())
            locations = pl.col("#row") + merger.row_count, pl.col("^#line$") + merger.line_count
            class_names = pl.col("^#(class|kind)$").replace(
                {name: merger.normalize_class_name(name) for name in stats.read_stats.labels}
            )
            all_frames += [frame.with_columns(*locations, class_names) for frame in frames]
            merger.add_partition(stats)
            if is_reread:
                break
        merger.finalize_file(
            None if partition.is_entire_file else compute_file_fingerprint(partition)
        )
    return pl.concat(all_frames), file, read_count


def assert_matches_sequential_read(path, partition_bytes):
    expected, expected_stats = read_flows(path)
    frame, file, read_count = read_in_partitions(path, partition_bytes)
    assert frame.equals(expected)
    assert replace(file.read_stats, notes=set(file.read_stats.notes)) == replace(
        expected_stats, notes=set(expected_stats.notes)
    )
    return file, read_count


@pytest.mark.parametrize("variant", VARIANTS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(
    edits=st.lists(
        st.tuples(
            st.floats(0.2, 1), st.sampled_from([*'\n\r",{#\0 x', "\ufeff", "\n\ufeff", "\n\n"])
        ),
        max_size=8,
    ),
    partition_count=st.integers(1, 9),
)
def test_partitioned_read_of_corrupt_input_matches_sequential_read(
    tmp_path, variant, edits, partition_count
):
    text = VARIANTS[variant]
    for fraction, replacement in edits:
        offset = int(fraction * len(text))
        text = text[:offset] + replacement + text[offset + 1 :]
    assert_matches_sequential_read(write_input_file(tmp_path, text), len(text) // partition_count)


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_changed_parser_state_causes_reread(tmp_path, variant):
    _, read_count = assert_matches_sequential_read(
        write_input_file(tmp_path, VARIANTS[variant]), len(VARIANTS[variant]) // 6 - 7
    )
    assert (read_count >= 6) == (
        variant not in ("concatenated with reordered columns", "multiline fields")
    )


def test_partition_ending_before_header_has_invalid_boundary(tmp_path):
    assert (
        assert_matches_sequential_read(write_input_file(tmp_path, VARIANTS["titles"]), 20)[1] == 1
    )


@pytest.mark.parametrize(
    "name",
    [
        "exports/argus/slips-test3-mixed.binetflow",
        "exports/cicflowmeter/python-seconds.csv",
        "exports/zeek/zat.conn.log",
        "one-capture/test7/eve.json",
        "one-capture/test7/test7.nfpcapd.csv",
        "one-capture/test7/test7.nfpcapd.json",
        "one-capture/test7/test7.pcap",
    ],
)
def test_partitioned_read_of_real_file_matches_sequential_read(real_data_directory, name):
    _, read_count = assert_matches_sequential_read(
        real_data_directory / name, (real_data_directory / name).stat().st_size // 4
    )
    assert (read_count == 1) == name.endswith(("pcap", "nfpcapd.json"))


def test_mixed_exporter_versions_are_detected_across_partitions(real_data_directory, tmp_path):
    original = read_decompressed_bytes(real_data_directory / "cicids2017/wednesday_2k.csv.gz")
    rows = pl.read_csv(original, infer_schema=False).tail(6)
    modified_rows = rows.with_columns(pl.selectors.contains("ACK Flag").str.replace(".+", "7"))
    text = original + modified_rows.write_csv(include_header=False).encode()
    file, read_count = assert_matches_sequential_read(
        write_input_file(tmp_path, text), len(text) - len(text) // 700
    )
    assert (read_count, MIXED in file.table.meanings.values()) == (2, True)


@pytest.mark.parametrize(
    "content", [gzip.compress(CSV.encode()), CSV.encode("utf-16"), CSV.replace("\n", "\r")]
)
def test_unsplittable_file_has_one_partition(tmp_path, content):
    assert assert_matches_sequential_read(write_input_file(tmp_path, content), 100)[1] == 1


def test_changed_file_is_an_error_on_worker(tmp_path):
    for file in InputCollection([write_input_file(tmp_path, CSV)], OPTIONS):
        partition = partition_file(file, OPTIONS, 500)[1]
    write_input_file(tmp_path, CSV.replace("1000", "1001"))
    with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="a different file"):
        pool.submit(read_partition, partition).result()
