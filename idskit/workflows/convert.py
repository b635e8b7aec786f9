"""The convert workflow: a capture's flows in a profile, or any flows as the common record."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from idskit.alerts.row_output import RowOutput
from idskit.alerts.rules.usage import LabelRuleUsage
from idskit.contracts.errors import InputError, SettingError, format_name_list
from idskit.contracts.loader import Profile, ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.inputs.profiles import list_profiles, resolve_profile
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records import common
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.records.mapping import can_compute
from idskit.flows.sources.pipes import is_pipe, make_pipes_replayable
from idskit.utils.prefetch import overlapped
from idskit.workflows.output_files import check_output_path
from idskit.workflows.validation import ArgumentError

if TYPE_CHECKING:
    from idskit.analysis.labeling import FlowLabeler

COMMON_TARGET = "common"
LABEL_FIELD = "label"
_NUMBER_DTYPES = {"duration": pl.Float64()}  # the other numeric fields are counts and codes
_DTYPES_BY_VALUE_TYPE = {"text": pl.String(), "time": pl.Datetime("us", "UTC")}
COMMON_DTYPES: dict[str, pl.DataType] = {
    **{
        column.name: _DTYPES_BY_VALUE_TYPE.get(column.value_type)
        or _NUMBER_DTYPES.get(column.name, pl.Int64())
        for column in common.COLUMNS
    },
    **{name: common.CONTEXT_DTYPES.get(name, pl.Float64()) for name in common.CONTEXT_FIELDS},
    LABEL_FIELD: pl.String(),
}


@dataclass(frozen=True)
class ConvertRequest:
    """The inputs, the target format and the output file of one conversion."""

    paths: Sequence[Input]
    target: str | None  # COMMON_TARGET, or the format of a profile; None for a model's inputs
    output_path: Path
    build: str | None = None
    label_rules_path: Path | None = None
    options: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class ConversionReport:
    """The result of `convert_inputs`. The field names are keys of `--json`."""

    out: str
    to: str
    build: str | None
    rows: int  # written; two unidirectional records of one biflow are one row
    columns: list[str]
    files: list[FileReadStats]
    label_rules: LabelRuleUsage | None
    passed_over: dict[str, str]
    notes: list[str]


def convert_inputs(
    request: ConvertRequest, progress: ProgressCallback = ignore_progress
) -> ConversionReport:
    """Write the flows of `request.paths` to `request.output_path` atomically, batch by batch."""
    profile = _resolve_target(request)
    rules_paths = list(filter(None, [request.label_rules_path]))
    with make_pipes_replayable(request.paths, bool(rules_paths)) as paths, ExitStack() as stack:
        request = replace(request, paths=paths)
        inputs = InputCollection(paths, replace(request.options, profile=profile), progress)
        check_output_path(request.output_path, [*inputs.get_paths(), *rules_paths])
        output = RowOutput(request.output_path, stack)
        fields = [] if profile else _list_output_fields(request)
        return inputs.read_distinct_flows(
            partial(_write_flows, request, inputs, profile, fields, output, progress)
        )


def _write_flows(
    request: ConvertRequest,
    inputs: InputCollection,
    profile: Profile | None,
    fields: Sequence[str],
    output: RowOutput,
    progress: ProgressCallback,
) -> ConversionReport:
    """Write the flows of `inputs` to `output`, replacing those of an earlier pass."""
    output.discard_rows()
    label_normalizer = LabelNormalizer(request.options.benign)
    labeler = _create_labeler(request, label_normalizer, progress)
    files: list[FileReadStats] = []
    column_names: list[str] = []
    row_count = 0

    def write_frame(frame: pl.DataFrame) -> pl.DataFrame:
        output.write_rows(frame)
        return frame

    for file in inputs:
        if labeler:
            labeler.label_file(file)
        if profile:
            frames = _read_profile_rows(file, profile, label_normalizer)
        else:
            fields = fields or _list_file_fields(file, bool(labeler))
            frames = _read_common_rows(file, fields, label_normalizer)
        for frame in overlapped(write_frame, filter(len, frames)):
            row_count, column_names = row_count + len(frame), frame.columns
            inputs.report_file_progress("Converting", file)
        files.append(file.read_stats)
    if not row_count:
        raise InputError(f"Nothing was written: {files[0].describe_empty_cause()}.")
    return ConversionReport(
        out=str(request.output_path),
        to=profile.format if profile else COMMON_TARGET,
        build=profile.variant or None if profile else None,
        rows=row_count,
        columns=column_names,
        files=files,
        label_rules=labeler.get_usage() if labeler else None,
        passed_over=inputs.ignored_files,
        notes=inputs.get_notes() + (labeler.get_notes() if labeler else []),
    )


def _resolve_target(request: ConvertRequest) -> Profile | None:
    targets = dict.fromkeys([COMMON_TARGET, *(profile.format for profile in list_profiles())])
    if request.target is None:
        raise ArgumentError("to", f"is required without a model: one of {', '.join(targets)}.")
    if request.target not in targets:
        raise ArgumentError("to", f"must be one of {', '.join(targets)}, not {request.target!r}.")
    if request.target == COMMON_TARGET:
        if request.build:
            raise ArgumentError("build", "does not apply to the common flow record.")
        return None
    try:
        return resolve_profile(request.target, request.build)
    except SettingError as error:
        raise ArgumentError("build", f"is invalid. {error}") from error


def _create_labeler(
    request: ConvertRequest, label_normalizer: LabelNormalizer, progress: ProgressCallback
) -> FlowLabeler | None:
    if not request.label_rules_path:
        return None
    from idskit.analysis.labeling import FlowLabeler

    return FlowLabeler(
        request.label_rules_path, request.paths, request.options, label_normalizer, progress
    )


def _read_profile_rows(
    file: InputFile, profile: Profile, label_normalizer: LabelNormalizer
) -> Iterator[pl.DataFrame]:
    if not file.profile:
        raise InputError(
            f"{file.name} is {file.loader.title}, but the columns of {profile.format} are computed "
            f"from packets. Pass a capture, or use --to {COMMON_TARGET}."
        )
    native_names = {column.name for column in file.table.columns}
    available_names = {*native_names, CLASS_COLUMN, *(f"#{name}" for name in file.table.common)}
    expressions = {
        name: expression
        for name, expression in file.loader.get_export_columns(profile.variant).items()
        if can_compute(expression, available_names)
    }
    input_names = {name for value in expressions.values() for name in value.meta.root_names()}
    fields = [name for name in file.table.common if f"#{name}" in input_names]
    column_names = sorted(input_names & native_names)
    for batch in file.read_batches("native", column_names, label_normalizer, fields):
        yield _add_class_column(batch.frame).select(**expressions)


def _list_output_fields(request: ConvertRequest) -> list[str]:
    """Return the fields that any input has, or [] if all are pipes: the first then decides.

    The header is written first, so this opens each input that can be opened twice.
    """
    paths = [path for path in request.paths if not is_pipe(path)]
    if not paths:
        return []
    names = {
        name
        for file in InputCollection(paths, request.options)
        for name in _list_file_fields(file, bool(request.label_rules_path))
    }
    return [name for name in COMMON_DTYPES if name in names]


def _list_file_fields(file: InputFile, has_label_rules: bool = False) -> list[str]:
    if not (names := {column.name for column in file.get_columns("common")}):
        raise InputError(
            f"{file.name} is {file.loader.title}, which has no mapping to the common flow record."
        )
    names.update(file.table.common.keys() & common.CONTEXT_FIELDS)
    names.update([LABEL_FIELD] if file.table.labels or has_label_rules else [])
    return [name for name in COMMON_DTYPES if name in names]


def _read_common_rows(
    file: InputFile, output_fields: Sequence[str], label_normalizer: LabelNormalizer
) -> Iterator[pl.DataFrame]:
    file_fields = _list_file_fields(file)
    fields = [name for name in file_fields if name in output_fields and name != LABEL_FIELD]
    notes = file.read_stats.notes
    general_assumptions = file.get_assumptions([])  # `read_batches` adds these
    notes += [note for note in file.get_assumptions(fields) if note not in general_assumptions]
    if omitted := [name for name in file_fields if name not in output_fields]:
        notes.append(
            f"Not written, because the header was already fixed: {format_name_list(omitted)}. "
            "Save the pipe to a file."
        )
    if absent := [name for name in output_fields if name not in (*fields, LABEL_FIELD)]:
        notes.append(f"This format lacks {format_name_list(absent)}, so those cells are empty.")
    sources = {name: pl.col(f"#{name}") for name in fields} | {LABEL_FIELD: pl.col(CLASS_COLUMN)}
    expressions = {
        name: sources.get(name, pl.lit(None)).cast(COMMON_DTYPES[name], strict=False)
        for name in output_fields
    }
    for batch in file.read_batches("common", [], label_normalizer, fields):
        frame = batch.frame
        if IS_REPLY_COLUMN in frame:
            frame = frame.filter(~pl.col(IS_REPLY_COLUMN))
        yield _add_class_column(frame).select(**expressions)


def _add_class_column(frame: pl.DataFrame) -> pl.DataFrame:
    if CLASS_COLUMN in frame:
        return frame
    return frame.with_columns(pl.lit(None, pl.String).alias(CLASS_COLUMN))
