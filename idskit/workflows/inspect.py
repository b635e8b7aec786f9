"""The inspect workflow: the contents of input files, and the models compatible with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from idskit.contracts.errors import ModelError
from idskit.contracts.loader import Profile, ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.manifest import Schema
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS, InputFile
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.builds import get_model_profile
from idskit.scoring.compatibility import find_incompatibility
from idskit.workflows.models.repository import ModelRepository


@dataclass(kw_only=True)
class InspectedFile(FileReadStats):
    """The read statistics of one file, with its time range, columns and compatible models."""

    title: str
    first: datetime | None  # earliest start time of a flow, or of a record in a file without flows
    last: datetime | None  # latest such time
    features: list[str]
    common: list[str]  # fields of the common flow record that the file provides
    assumptions: list[str]  # made when mapping the file's columns to `common`
    fits: list[str]  # compatible models; only the newest version of each is checked


@dataclass(frozen=True)
class InspectionReport:
    """The result of `inspect_inputs`."""

    files: list[InspectedFile]
    passed_over: dict[str, str]  # description of each ignored file, by path
    notes: list[str]


def inspect_inputs(
    paths: Sequence[Input],
    repository: ModelRepository,
    *,
    options: ReadOptions = ReadOptions(),
    progress: ProgressCallback = ignore_progress,
) -> InspectionReport:
    """Read every row of `paths`, and return each file's statistics and compatible models."""
    inputs = InputCollection(paths, options, progress, accept_record_files=True)
    notes = []
    try:
        schemas = {
            ref: repository.open_model(ref).bundle.manifest.inputs
            for ref in repository.list_newest_refs()
        }
    except ModelError as error:
        schemas = {}
        notes.append(f"Model compatibility was not checked. {error}")
    profiles = {ref: get_model_profile(schema) for ref, schema in schemas.items()}
    files = inputs.read_distinct_flows(
        lambda: [_inspect_file(file, inputs, options, schemas, profiles) for file in inputs]
    )
    return InspectionReport(files, inputs.ignored_files, notes + inputs.get_notes())


def _inspect_file(
    file: InputFile,
    inputs: InputCollection,
    options: ReadOptions,
    schemas: dict[str, Schema],
    profiles: dict[str, Profile | None],
) -> InspectedFile:
    features = [column.name for column in file.get_columns("native") if column.is_feature]
    start_time_bounds: list[datetime] = []

    def add_start_times(start_times: pl.Series) -> None:
        bounds = (start_times.min(), start_times.max())
        start_time_bounds.extend(time for time in bounds if isinstance(time, datetime))

    if file.table.record_tables:
        # A sink for every file would make captures decode their application records too.
        features, archives = [], file.read_stats.archives
        sink_options = replace(options, record_sink=lambda _, rows: add_start_times(rows["start"]))
        file = InputFile(file.source, file.format, file.source_loader, sink_options)
        file.read_stats.archives = archives
    label_normalizer = LabelNormalizer(options.benign)
    # Addresses are read, because an incomplete one skips its record.
    address_fields = [name for name in ("src", "dst") if name in file.table.common]
    for batch in file.read_batches(
        "native", features, label_normalizer, ["start"], address_fields, downcast=True
    ):
        if IDENTITY_COLUMNS["start"] in batch.frame:
            add_start_times(batch.frame[IDENTITY_COLUMNS["start"]])
        inputs.report_file_progress("Reading", file)
    # Opening reads only the head, so a capture can be opened again in each model's profile.
    files_by_profile: dict[Profile | None, InputFile] = {
        profile: InputFile(
            file.source, file.format, file.source_loader, replace(options, profile=profile)
        )
        for profile in set(profiles.values())
        if profile in file.source_loader.profiles
    }
    common_fields = [column.name for column in file.get_columns("common")]
    return InspectedFile(
        **vars(file.read_stats),
        title=file.loader.title,
        first=min(start_time_bounds, default=None),
        last=max(start_time_bounds, default=None),
        features=features,
        common=common_fields,
        assumptions=file.get_assumptions(common_fields),
        fits=[
            ref
            for ref, schema in schemas.items()
            if file.read_stats.rows
            and not find_incompatibility(files_by_profile.get(profiles[ref], file), schema)
        ],
    )
