"""Reading training files into memory."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from idskit.alerts.rules.usage import LabelRuleUsage
from idskit.analysis.labeling import FlowLabeler
from idskit.contracts.errors import (
    InputError,
    format_name_list,
)
from idskit.contracts.loader import BENIGN, ROW, Profile, ReadOptions
from idskit.detector.manifest import Schema
from idskit.evaluation.accumulator import WEIGHT_COLUMN
from idskit.evaluation.audit import compute_row_fingerprints
from idskit.flows.enrichment import host_features
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.input_file import IDENTITY_COLUMNS, InputFile, RecordView
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import OUTSIDE_TIME_RANGE_CAUSE
from idskit.flows.parsing.downcast import upcast_integers
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.flows.records.labels import LabelNormalizer
from idskit.training.builds import check_profile
from idskit.training.feature_schema import (
    ColumnKindsByFile,
    DatasetOptions,
    build_shared_schema,
    get_column_kind,
    select_candidate_columns,
)
from idskit.training.inferred_columns import exclude_label_copies, unify_column_types
from idskit.training.lost_classes import check_lost_classes
from idskit.training.sampling import (
    DownsampleCounts,
    ReservoirSample,
    StratifiedReservoir,
    compute_default_max_rows,
    downcast_features,
)
from idskit.training.split import RowIndices, compute_group_indices

FILE_INDEX = "#file"  # the column of indices into `Dataset.read_stats`
LABEL_HINT = (
    "Specify them with --label COLUMN and --benign VALUE, or use --task anomaly. "
    "--label-rules labels flows by hosts and times."
)
_OPTIONAL_COLUMNS = {
    CLASS_COLUMN: pl.String(),
    ATTACK_TYPE_COLUMN: pl.String(),
    IDENTITY_COLUMNS["start"]: UTC_DTYPE,
}


@dataclass(frozen=True)
class Dataset:
    """The rows of the training files, downsampled if they exceed `max_rows`."""

    # FILE_INDEX, ROW, the _OPTIONAL_COLUMNS, the features and, if downsampled, WEIGHT_COLUMN.
    frame: pl.DataFrame
    schema: Schema
    read_stats: list[FileReadStats]
    notes: list[str]
    max_rows: int
    downsampled: dict[str, DownsampleCounts]  # by attack type, or BENIGN
    label_rules: LabelRuleUsage | None = None

    @cached_property
    def row_fingerprints(self) -> pl.Series:
        """A hash of each row's features."""
        return compute_row_fingerprints(self.frame[list(self.schema.kinds)])

    @cached_property
    def group_indices(self) -> RowIndices:
        """For each row, the index of the first row with the same features."""
        return compute_group_indices(self.row_fingerprints)

    def drop_host_features(self) -> Dataset:
        """Return a dataset with the same frame, whose schema omits the per-host features."""
        has_host_features = host_features.FEATURE_EXPRESSIONS.keys() & self.schema.kinds.keys()
        return self._base_dataset if has_host_features else self

    @cached_property
    def _base_dataset(self) -> Dataset:
        flow_features = [
            name for name in self.schema.kinds if name not in host_features.FEATURE_EXPRESSIONS
        ]
        return replace(self, schema=self.schema.select_columns(flow_features))


def read_dataset(
    inputs: InputCollection,
    options: DatasetOptions,
    read_options: ReadOptions,
    label_normalizer: LabelNormalizer,
    labeler: FlowLabeler | None = None,
) -> Dataset:
    """Return the dataset in `inputs`, or raise `InputError` if it cannot be trained on."""
    files: list[InputFile] = []
    kinds_by_file: ColumnKindsByFile = {}
    reservoir = None
    for file_index, file in enumerate(inputs):
        _check_training_file(file, files, options, read_options.profile)
        _add_transforms(file, options, labeler)
        kinds = {
            column.name: get_column_kind(column)
            for column in select_candidate_columns(file, options)
        }
        reservoir = reservoir or _create_reservoir(file, kinds, options)
        unlabeled_count = 0
        for frame in _read_frames(file, kinds, options, label_normalizer):
            # Unlabeled rows count as benign only if their file has no labels at all.
            if options.needs_labels or labeler or file.read_stats.labels:
                if unlabeled_count:
                    reservoir.discard_file(file_index, unlabeled_count)
                frame, unlabeled_count = frame.drop_nulls(CLASS_COLUMN), 0
            else:
                unlabeled_count += len(frame)
            if len(frame):
                kinds_by_file[file] = kinds
                reservoir.add_rows(file_index, frame)
            inputs.report_file_progress("Reading", file)
        files.append(file)

    read_stats = [file.read_stats for file in files]
    if labeler and any(stats.rows for stats in read_stats):
        _check_rule_classes(labeler, read_stats, options.needs_labels)
    if not (kinds_by_file and reservoir):
        raise _make_no_training_rows_error(read_stats[0])
    sample = reservoir.draw_sample()
    frame, schema, notes = _merge_frames(sample, kinds_by_file, options, read_options)
    if any(
        frame[name].count() == 0
        for name in host_features.FEATURE_EXPRESSIONS.keys() & schema.kinds.keys()
    ):
        raise InputError(
            "No row has the timestamp and addresses that per-host features require. "
            "Use another recipe."
        )
    if options.needs_labels:
        check_lost_classes(files, notes)
        _check_classes(frame[CLASS_COLUMN], read_stats, read_options)
    notes += inputs.get_notes()
    notes += labeler.get_notes() if labeler else []
    label_rules = labeler.get_usage() if labeler else None
    return Dataset(
        frame, schema, read_stats, notes, reservoir.max_rows, sample.downsampled, label_rules
    )


def _merge_frames(
    sample: ReservoirSample,
    kinds_by_file: ColumnKindsByFile,
    options: DatasetOptions,
    read_options: ReadOptions,
) -> tuple[pl.DataFrame, Schema, list[str]]:
    """Return the rows of `sample` as one frame, its schema, and notes on the omitted columns."""
    frames = [batch.with_columns(**{FILE_INDEX: index}) for index, batch in sample.frames]
    if all(file.table.has_inferred_columns for file in kinds_by_file):
        frames = unify_column_types(frames, list(kinds_by_file.values()))
    schema, notes = build_shared_schema(kinds_by_file, options, read_options)
    columns = [ROW, *_OPTIONAL_COLUMNS, *schema.kinds, *[WEIGHT_COLUMN] * bool(sample.downsampled)]
    frame = pl.concat(batch[[*columns, FILE_INDEX]] for batch in frames)
    if schema.inferred:
        frame = downcast_features(frame, schema.kinds)
        schema = exclude_label_copies(schema, frame, options.included_columns, notes)
    return frame, schema, notes


def _add_transforms(file: InputFile, options: DatasetOptions, labeler: FlowLabeler | None) -> None:
    options.time_range.restrict_file(file)
    if labeler:
        labeler.label_file(file)
    elif options.needs_labels and not file.table.labels:
        raise InputError(f"{file.name} has no labels, which training requires. {LABEL_HINT}")


def _create_reservoir(
    file: InputFile, kinds: Mapping[str, str], options: DatasetOptions
) -> StratifiedReservoir:
    # Budget for per-host features whenever the file supports them, so that all recipes get the
    # same sample.
    host_feature_kinds = dict.fromkeys(
        host_features.FEATURE_EXPRESSIONS if _has_host_features(file, options.view) else (),
        "number",
    )
    all_kinds = {**kinds, **host_feature_kinds}.values()
    max_rows = options.sampling.most_rows or compute_default_max_rows(all_kinds)
    return StratifiedReservoir(max_rows, options.sampling.seed)


def _has_host_features(file: InputFile, view: RecordView) -> bool:
    return file.get_available_columns(view) != file.get_columns(view)


def _read_frames(
    file: InputFile,
    kinds: Mapping[str, str],
    options: DatasetOptions,
    label_normalizer: LabelNormalizer,
) -> Iterator[pl.DataFrame]:
    identity_fields = ["start"] * options.needs_timestamps
    batches = file.read_batches(
        options.view, list(kinds), label_normalizer, identity_fields, downcast=True
    )
    for batch in batches:
        frame = batch.frame
        if IS_REPLY_COLUMN in frame:
            frame = frame.filter(~pl.col(IS_REPLY_COLUMN))
        null_columns = (
            pl.lit(None, dtype).alias(name)
            for name, dtype in _OPTIONAL_COLUMNS.items()
            if name not in frame
        )
        frame = frame.with_columns(null_columns)[[ROW, *_OPTIONAL_COLUMNS, *kinds]]
        # A later file may show that an inferred number is a category, which needs every digit.
        yield upcast_integers(
            frame if file.table.has_inferred_columns else downcast_features(frame, kinds)
        )


def _check_training_file(
    file: InputFile,
    previous_files: Sequence[InputFile],
    options: DatasetOptions,
    profile: Profile | None,
) -> None:
    view = options.view
    if view == "native":
        check_profile(file, previous_files[0] if previous_files else None, profile)
    if options.needs_host_features and not _has_host_features(file, view):
        raise InputError(
            f"{file.name} lacks the addresses, timestamps or packet counts that this recipe's "
            "per-host features require. Use another recipe."
        )
    if view == "common" and not file.get_columns(view):
        raise InputError(
            f"{file.name} is {file.loader.title}, which has no mapping to the common flow record. "
            "Use --features native."
        )
    if view == "native" and previous_files and previous_files[0].format != file.format:
        raise InputError(
            f"{previous_files[0].name} is {previous_files[0].loader.title}, and {file.name} is "
            f"{file.loader.title}. To train on both, use --features common."
        )


def _make_no_training_rows_error(stats: FileReadStats) -> InputError:
    if not stats.rows and OUTSIDE_TIME_RANGE_CAUSE in stats.skipped_by_cause:
        return InputError(f"{stats.describe_empty_cause()}. idskit inspect shows its time range.")
    if not stats.rows:
        return InputError(f"{stats.describe_empty_cause()}. Check the program that exported it.")
    return InputError(
        f"{stats.path} has no labels: none of its {stats.rows:,} rows has a known class. "
        f"{LABEL_HINT}"
    )


def _check_rule_classes(
    labeler: FlowLabeler, read_stats: Sequence[FileReadStats], needs_attacks: bool
) -> None:
    """Raise `InputError` unless the rules gave benign rows and, if needed, attacks."""
    classes = {name for stats in read_stats for name in stats.labels}
    problem = f"With the rules in {labeler.get_usage().path}, no flow is"
    if needs_attacks and not classes - {BENIGN}:
        raise InputError(" ".join([f"{problem} an attack.", *labeler.get_notes()]))
    if BENIGN not in classes:
        raise InputError(
            f"{problem} benign. Add the line `remaining as benign`, or a file with benign flows."
        )


def _check_classes(
    labels: pl.Series, read_stats: Sequence[FileReadStats], read_options: ReadOptions
) -> None:
    """Raise `InputError` unless `labels` has both the benign class and an attack class."""
    classes = sorted(labels.unique())
    paths = format_name_list((stats.path for stats in read_stats), 3)
    numeric_classes = [name for name in classes if re.fullmatch(r"-?[\d.]+", name)]
    if numeric_classes and not read_options.benign:
        raise InputError(
            f"The labels in {paths} are numbers, such as {numeric_classes[0]}, so the benign "
            "label is unknown. Specify it with --benign VALUE."
        )
    if classes == [BENIGN]:
        raise InputError(
            f"Only one class is in {paths}: every row is benign. "
            "Add a file with attacks, or use --task anomaly."
        )
    if BENIGN not in classes:
        subject = (
            f"Only one class, {classes[0]}, is"
            if len(classes) == 1
            else f"{format_name_list(classes)} are"
        )
        raise InputError(
            f"{subject} in {paths}, and no row is benign. "
            "Add a file with benign flows, or specify their label with --benign VALUE."
        )
