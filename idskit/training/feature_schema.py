"""Selecting the feature columns that all training files have, with the same meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from idskit.contracts.columns import CasedCategory, Column
from idskit.contracts.errors import (
    InputError,
    SettingError,
    create_unknown_name_error,
    format_name_list,
)
from idskit.contracts.loader import MIXED, ReadOptions
from idskit.detector.manifest import Schema
from idskit.flows.enrichment import host_features
from idskit.flows.inputs.input_file import (
    InputFile,
    RecordView,
)
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records import common
from idskit.training.builds import select_build_features
from idskit.training.recipe import SamplingSettings

# For each file that contributed rows, the kind of each candidate feature.
ColumnKindsByFile = dict[InputFile, dict[str, str]]


@dataclass(frozen=True)
class DatasetOptions:
    """The feature columns that the user requested, and what the recipes need from the data."""

    view: RecordView = "native"
    included_columns: tuple[str, ...] = ()
    excluded_columns: tuple[str, ...] = ()
    needs_host_features: bool = False
    needs_timestamps: bool = False
    needs_labels: bool = True
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    time_range: TimeRange = field(default_factory=TimeRange)
    profile: str | None = None  # the format in which captures are read
    build: str | None = None  # of `profile`, and of the files that do not show theirs


def _has_matching_name(column: Column, names: Sequence[str]) -> bool:
    return any(map(column.has_name, names))


def select_candidate_columns(file: InputFile, options: DatasetOptions) -> list[Column]:
    """Return the columns of `file` that are features under `options`."""
    for column in file.get_columns(options.view):
        if _has_matching_name(column, options.included_columns) and (
            column.role == "label" or column.value_type == "time"
        ):
            raise SettingError(f"{column.name} is a label or a timestamp, and cannot be a feature.")
    default_common_features = (*common.DEFAULT_FEATURES, *common.PAYLOAD_BYTE_FIELDS)
    host_columns = [
        column
        for column in host_features.COLUMNS
        if not _has_matching_name(column, options.excluded_columns)
    ]
    return host_columns * options.needs_host_features + [
        column
        for column in file.get_columns(options.view)
        if _has_matching_name(column, options.included_columns)
        or (
            column.is_feature
            and (options.view == "native" or column.name in default_common_features)
            and not _has_matching_name(column, options.excluded_columns)
        )
    ]


def _find_shared_kinds(
    kinds_by_file: ColumnKindsByFile, options: DatasetOptions
) -> tuple[dict[str, str], set[str]]:
    """Return the kinds of the features that every file has, and the names of the other features."""
    available = [column for file in kinds_by_file for column in file.get_columns(options.view)]
    available += host_features.COLUMNS * options.needs_host_features
    for name in (*options.included_columns, *options.excluded_columns):
        if not any(column.has_name(name) for column in available):
            raise create_unknown_name_error("column", name, {column.name for column in available})

    candidates = list(kinds_by_file.values())
    shared_kinds = {
        name: kind
        for name, kind in candidates[0].items()
        if all(kinds.get(name) == kind for kinds in candidates)
    }
    redundant: set[str] = set()
    if options.view == "common" and shared_kinds.keys() >= set(common.IP_BYTE_FIELDS):
        # Prefer IP byte counts, because fewer exporters report payload byte counts.
        redundant = set(common.PAYLOAD_BYTE_FIELDS) - set(options.included_columns)
    unshared = {name for kinds in candidates for name in kinds} - shared_kinds.keys() - redundant
    return {name: kind for name, kind in shared_kinds.items() if name not in redundant}, unshared


def build_shared_schema(
    kinds_by_file: ColumnKindsByFile, options: DatasetOptions, read_options: ReadOptions
) -> tuple[Schema, list[str]]:
    """Return the schema of the shared features, and notes on the columns that it omits."""
    kinds, unshared = _find_shared_kinds(kinds_by_file, options)
    is_native = options.view == "native"
    meanings: dict[str, set[str]] = {}
    for file in kinds_by_file if is_native else ():
        for name, meaning in file.table.meanings.items():
            meanings.setdefault(name, set()).add(meaning)
    notes = []
    ignored = dict.fromkeys(name for file in kinds_by_file for name in file.table.ignored_columns)
    if ignored:
        hint = " To use them all, pass --format table and --label." * is_native
        notes.append(
            f"Ignored columns that the format does not define: {format_name_list(ignored)}.{hint}"
        )
    if unshared:
        notes.append(
            f"Excluded columns that some files lack: {format_name_list(sorted(unshared))}."
        )
    conflicting = [name for name in kinds if _has_conflicting_meanings(meanings.get(name, set()))]
    if conflicting:
        notes.append(
            "Excluded columns whose meaning differs between the files: "
            f"{format_name_list(conflicting)}."
        )
    feature_names, build = [name for name in kinds if name not in conflicting], None
    if is_native:
        selection = select_build_features(
            list(kinds_by_file),
            feature_names,
            options.included_columns,
            is_for_profile=bool(read_options.profile),
            stated_build_name=options.build,
        )
        feature_names, build = selection.feature_names, selection.build
        notes += selection.notes
    if not (kinds := {name: kinds[name] for name in feature_names}):
        raise InputError("No feature column remains to train on. Check the files and --without.")

    first_file = next(iter(kinds_by_file))
    schema = Schema(
        view=options.view,
        format=first_file.format,
        title=first_file.loader.title,
        mapping_version=first_file.loader.mapping_version if is_native else common.RECORD_VERSION,
        kinds=kinds,
        meanings={name: min(meanings[name]) for name in kinds if name in meanings},
        inferred=first_file.table.has_inferred_columns,
        label=read_options.label,
        benign=read_options.benign,
        build=build,
    )
    return schema, notes


def _has_conflicting_meanings(meanings: set[str]) -> bool:
    return len(meanings) > 1 or MIXED in meanings


def get_column_kind(column: Column) -> str:
    """Return the key of `Schema.kinds` that describes `column`."""
    if column.value_type == "text":
        return "cased category" if isinstance(column, CasedCategory) else "category"
    return "code" if column.role == "category" else "number"
