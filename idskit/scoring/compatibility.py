"""The compatibility check: a file's columns must match a model's in name and meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from idskit.contracts.builds import group_differing_columns
from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import MisfitError, SettingError, format_name_list
from idskit.contracts.loader import ReadOptions
from idskit.detector.manifest import Schema
from idskit.flows.enrichment import host_features
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.records import common
from idskit.scoring import builds

COMMON_FEATURES_HINT = "use a model trained with --features common"
OUTDATED_RECORD_NOTE = (
    "The model was trained before idskit corrected the direction of server-first flows, wrapped "
    "durations and rare protocol numbers. It may misjudge such flows until it is retrained."
)


def resolve_read_options(schema: Schema, options: ReadOptions) -> ReadOptions:
    """Return `options`, with defaults from how the model's training files were read."""
    if schema.view == "native" and schema.format not in get_catalog().get_loaders():
        raise SettingError(
            f"This model reads {schema.title}, but no loader for the format {schema.format} is "
            f"available. Install the plugin that provides it.{get_catalog().get_failure_hint()}"
        )
    options = replace(options, profile=builds.get_model_profile(schema))
    if schema.inferred:
        options = replace(options, expected_columns=schema.build_columns())
    if schema.view == "common" or options.label or options.benign:
        return options
    return replace(options, label=schema.label, is_label_optional=True, benign=schema.benign)


@contextmanager
def check_compatibility(file: InputFile, schema: Schema, model: str) -> Iterator[None]:
    """Raise `MisfitError` if `file` is incompatible with `schema`, on entry and again on exit.

    The second check is needed because later rows can reveal meanings that the first rows do not.
    """
    _require_compatible_file(file, schema, model)
    is_outdated = schema.view == "common" and schema.mapping_version < common.RECORD_VERSION
    if is_outdated and OUTDATED_RECORD_NOTE not in file.read_stats.notes:
        file.read_stats.notes.append(OUTDATED_RECORD_NOTE)
    yield
    _require_compatible_file(file, schema, model)
    notes = file.read_stats.notes
    notes += [note for note in builds.get_build_notes(file, schema) if note not in notes]


def _require_compatible_file(file: InputFile, schema: Schema, model: str) -> None:
    if reason := find_incompatibility(file, schema):
        raise MisfitError(f"{file.name} is incompatible with {model}: {reason}")
    unconfirmed = [name for name in schema.meanings if name not in file.table.meanings]
    note = (
        f"The first rows do not confirm that {format_name_list(unconfirmed, 3)} have the same "
        "meaning as in training; this is assumed."
    )
    if unconfirmed and note not in file.read_stats.notes:
        file.read_stats.notes.append(note)


def find_incompatibility(file: InputFile, schema: Schema) -> str | None:
    """Return the cause of the incompatibility and the next step, or None if compatible."""
    is_native = schema.view == "native"
    if is_native and file.format != schema.format:
        return builds.describe_unknown_build(file, schema) or (
            f"the model needs the columns of {schema.title}, but this is {file.loader.title}.\n"
            f"Train on files like this one, or {COMMON_FEATURES_HINT}."
        )
    common_versions = range(common.MIN_RECORD_VERSION, common.RECORD_VERSION + 1)
    if schema.mapping_version not in (
        [file.loader.mapping_version] if is_native else common_versions
    ):
        return (
            "the loader's column mapping has changed since the model was trained.\n"
            "Retrain the model."
        )

    available_names = {column.name for column in file.get_available_columns(schema.view)}
    if missing := [name for name in schema.kinds if name not in available_names]:
        if not is_native and not available_names:
            return (
                f"{file.loader.title} has no mapping to the common flow record.\n"
                "Use a model trained on files like this one."
            )
        if host_features.FEATURE_EXPRESSIONS.keys() >= set(missing):
            return (
                "the model needs per-host window features, but this file has no addresses or "
                "timestamps.\nUse a model trained with a different recipe."
            )
        if file.profile:
            return builds.describe_uncomputable_columns(file.profile, missing)
        cause = "this file lacks" if is_native else f"this file ({file.format}) cannot provide"
        return (
            f"the model needs {format_name_list(missing)}, which {cause}.\n"
            "Export the flows with these columns, or train with "
            f"--without {_format_option_value(missing)}."
        )
    if not is_native:
        return None
    return _describe_meaning_mismatches(file, schema) or builds.find_build_conflict(file, schema)


def _describe_meaning_mismatches(file: InputFile, schema: Schema) -> str | None:
    if not (columns_by_meanings := group_differing_columns(schema.meanings, file.table.meanings)):
        return None
    causes = "".join(
        f"\n- {format_name_list(names, 3)}: in this file {file_meaning}; "
        f"in training {training_meaning}."
        for (training_meaning, file_meaning), names in columns_by_meanings.items()
    )
    return (
        f"columns with the same name have different meanings.{causes}\n"
        f"No exact conversion exists. Train on this exporter's files, or {COMMON_FEATURES_HINT}."
    )


def _format_option_value(names: list[str]) -> str:
    """Return `names` as a shell argument for `--without`, or a placeholder if there are many."""
    joined = ",".join(names) if len(names) <= 6 else "COLUMN,..."
    return f'"{joined}"' if " " in joined else joined
