"""Conformance checks for loaders."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from idskit.contracts.catalog import BUILT_IN_PACKAGE, get_catalog
from idskit.contracts.columns import Column
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.hooks import Sample
from idskit.contracts.loader import ROW, SKIP_CAUSE, Loader, ReadOptions, Table
from idskit.contracts.plugin_entry import assert_contract
from idskit.flows.readers.table_loader import TableLoader
from idskit.flows.records import common
from idskit.flows.records.mapping import conversions
from idskit.flows.sources.file import open_source
from idskit.sdk.checks.runner import CheckSuite, add_exception_note
from idskit.sdk.checks.sample_reader import (
    SampleReadResult,
    create_temporary_file,
    read_file_head,
    read_sample,
    read_sample_batches,
    read_sample_with_diagnostics,
)

SMALL_BLOCK_SIZES = (97, 1000)  # bytes
UNRELATED_FILE_CONTENTS = (bytes(range(256)), b"\xff\xfd", b"a few words\n", b"{}\n", b"1,2\n3\n")
EXPECTED_DTYPES = {"number": pl.Float64(), "text": pl.String(), "time": pl.Datetime("us", "UTC")}


def build_loader_checks(loader: Loader, sample: Sample) -> CheckSuite:
    """Return the checks for `loader` on `sample`, by name."""
    options = ReadOptions(label=sample.label)
    get_result = cache(lambda: read_sample_with_diagnostics(loader, sample.path, options))

    def check_block_size_invariance() -> None:
        for block_bytes in SMALL_BLOCK_SIZES:
            result = read_sample(loader, sample.path, replace(options, block_bytes=block_bytes))
            assert_contract(
                result.has_same_records(get_result()),
                f"The records differ with block_bytes={block_bytes}.",
            )

    def check_determinism() -> None:
        assert_contract(
            read_sample(loader, sample.path, options).has_same_records(get_result()),
            "A second read returns different records. The loader must be stateless, "
            "because one instance reads many files.",
        )

    def check_source_unconsumed() -> None:
        with open_source(str(sample.path)) as source:
            loader.claim(source, options)
            is_unconsumed = source.read(len(source.head)) == source.head
        assert_contract(
            is_unconsumed,
            "claim consumed bytes of the source, which other loaders share. Use source.head.",
        )

    return {
        "runs": get_result,
        "claims": lambda: _check_format_detection(loader, sample),
        "rows": lambda: _check_row_counts(get_result(), sample),
        "columns": lambda: _check_declared_columns(loader, get_result()),
        "common": lambda: _check_common_mapping(loader, get_result()),
        "damage": lambda: _check_truncated_input(loader, sample.path, options),
        "batches": check_block_size_invariance,
        "repeat": check_determinism,
        "inputs": check_source_unconsumed,
    }


def _check_truncated_input(loader: Loader, path: Path, options: ReadOptions) -> None:
    content = read_file_head(path)
    options = replace(options, record_sink=lambda table, frame: None)
    for byte_count in (len(content) - 3, len(content) * 2 // 3, len(content) // 7):
        hint = (
            f"The input was the sample truncated to {byte_count} bytes. "
            "Skip the record, or raise InputError."
        )
        with (
            create_temporary_file(content[:byte_count]) as truncated_path,
            add_exception_note(hint),
            suppress(InputError),
        ):
            read_sample_batches(loader, truncated_path, options)


def _get_claim_score(loader: Loader, sample: Sample) -> int:
    with (
        open_source(str(sample.path)) as source,
        add_exception_note(f"The file starts with {source.head[:16]!r}."),
    ):
        return loader.claim(source, ReadOptions(label=sample.label))


def _iter_builtin_loaders() -> Iterator[tuple[str, Loader, Sample]]:
    for entry in get_catalog().list_entries("loader"):
        if entry.package == BUILT_IN_PACKAGE and entry.sample:
            yield entry.name, entry.load_class()(), entry.sample


def _check_format_detection(loader: Loader, sample: Sample) -> None:
    claim_score = _get_claim_score(loader, sample)
    assert_contract(claim_score > 0, f"claim returns 0 for the sample {sample.path.name}.")
    for name, builtin_loader, builtin_sample in _iter_builtin_loaders():
        if type(builtin_loader) is not type(loader):
            assert_contract(
                _get_claim_score(builtin_loader, sample) < claim_score,
                f"The {name} loader's claim score for the sample is at least as high.",
            )
            assert_contract(
                _get_claim_score(loader, builtin_sample)
                < _get_claim_score(builtin_loader, builtin_sample),
                f"The claim score for {name} files is at least as high as the {name} loader's.",
            )
    for content in UNRELATED_FILE_CONTENTS:
        with create_temporary_file(content) as path:
            unrelated_claim_score = _get_claim_score(loader, Sample(path, records=0))
        assert_contract(
            not unrelated_claim_score,
            f"The loader claims an unrelated file that starts with {content[:16]!r}.",
        )


def _check_row_counts(result: SampleReadResult, sample: Sample) -> None:
    returned, skipped = result.valid_rows, result.skipped[ROW]
    assert_contract(
        (len(returned), len(skipped)) == (sample.records - sample.skipped, sample.skipped),
        f"The loader returned {len(returned)} records and skipped {len(skipped)}, but the Sample "
        f"declares records={sample.records} and skipped={sample.skipped}.",
    )
    assert_contract(
        returned.is_sorted() and sorted([*returned, *skipped]) == [*range(1, sample.records + 1)],
        "ROW must number the records from 1 across all batches, including skipped records.",
    )
    assert_contract(
        not result.skipped[SKIP_CAUSE].has_nulls(), "A skipped record has a null cause."
    )


def _check_declared_columns(loader: Loader, result: SampleReadResult) -> None:
    for column in () if result.table.record_tables else result.table.columns:
        assert_contract(
            column.name in result.frame, f"read does not return the column {column.name}."
        )
        _check_column_values(result.frame[column.name], column)
    label_names = (loader if isinstance(loader, TableLoader) else result.table).labels
    label_column_names = {
        column.name
        for column in _get_declared_columns(loader, result.table)
        if column.role == "label"
    }
    undeclared_labels = [name for name in label_names if name not in label_column_names]
    assert_contract(
        not undeclared_labels,
        f"labels contains {format_name_list(undeclared_labels)}, which must be a Label column.",
    )


def _check_common_mapping(loader: Loader, result: SampleReadResult) -> None:
    fields = {column.name: column for column in common.COLUMNS}
    if isinstance(loader, TableLoader):
        computable_fields = conversions(
            loader.common, [column.name for column in _get_declared_columns(loader, result.table)]
        )
        uncomputable_fields = [name for name in loader.common if name not in computable_fields]
        assert_contract(
            not uncomputable_fields,
            f"common computes {format_name_list(uncomputable_fields)} from undeclared columns. "
            "Use each column's exact declared name.",
        )
    for name, conversion in result.table.common.items():
        assert_contract(
            name in fields or name in common.CONTEXT_FIELDS,
            f"{name} is not a field of the common record. Choose from: {', '.join(fields)}.",
        )
        values = result.frame.with_columns(conversion.value.alias(name))[name]
        if name in fields:
            _check_column_values(values, fields[name])
        else:
            _check_dtype(values, common.CONTEXT_DTYPES.get(name, pl.Float64()))


def _get_declared_columns(loader: Loader, table: Table) -> tuple[Column, ...]:
    return table.columns + (loader.columns if isinstance(loader, TableLoader) else ())


def _check_dtype(values: pl.Series, expected_dtype: pl.DataType) -> None:
    assert_contract(
        values.dtype == expected_dtype,
        f"{values.name} must be {expected_dtype}, not {values.dtype}.",
    )


def _check_column_values(values: pl.Series, column: Column) -> None:
    _check_dtype(values, EXPECTED_DTYPES[column.value_type])
    assert_contract(
        values.count() or not (column.is_feature or column.value_type == "time"),
        f"{column.name} is null in every record of the sample.",
    )
