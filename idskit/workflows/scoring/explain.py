"""The explain workflow: feature attributions for one flow of a file."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from idskit.alerts.fields import AlertFieldExtractor
from idskit.alerts.schema import Alert, FeatureAttribution, build_alert_rows
from idskit.contracts.errors import InputError, SettingError
from idskit.contracts.loader import ROW, SKIP_CAUSE, Batch, ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.rotation import get_series_name
from idskit.flows.parsing.downcast import upcast_integers
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.attribution import compute_attributions
from idskit.scoring.compatibility import resolve_read_options
from idskit.scoring.pipeline import score_files
from idskit.workflows.models.loading import LoadedModel
from idskit.workflows.validation import validate_false_alarms


@dataclass(frozen=True)
class FlowExplanation(Alert):
    """The alert fields of one flow, with the feature attributions of its score in `why`."""

    model: str
    model_sha256: str
    threshold: float
    why: list[FeatureAttribution]
    notes: list[str]  # about reading the file, such as the assumptions behind a feature


def explain_flow(
    path: Input,
    row_number: int,
    loaded_model: LoadedModel,
    *,
    false_alarms: float | None = None,
    options: ReadOptions = ReadOptions(),
    progress: ProgressCallback = ignore_progress,
) -> FlowExplanation:
    """Return the verdict, score and feature attributions of flow `row_number` (1-based)."""
    validate_false_alarms(false_alarms)
    detector, ref = loaded_model.detector, loaded_model.model.ref
    schema, threshold = detector.manifest.inputs, loaded_model.get_threshold(false_alarms)
    inputs = InputCollection([path], resolve_read_options(schema, options), progress)
    several_files_error = SettingError(
        f"{path} contains several files. Specify the file in the alert."
    )
    if _has_several_series(path, inputs, options):
        raise several_files_error

    def filter_rows(batches: Iterable[Batch], file: InputFile) -> Iterator[Batch]:
        for batch in batches:
            inputs.report_file_progress("Reading", file)
            if len(flow := _select_row(row_number, batch, file)):
                yield Batch(flow)
                deque(batches if file.is_in_series else (), maxlen=0)  # shows which files it has
                return
        row_count = file.read_stats.rows + file.read_stats.skipped
        raise InputError(f"{file.name} has no row {row_number:,}: its rows are 1 to {row_count:,}.")

    with closing(iter(inputs)) as files:
        file = next(files)
        field_extractor = AlertFieldExtractor(file, schema.view, list(schema.kinds))
        (scored_batch,) = score_files(
            [(file, field_extractor)],
            detector,
            ref,
            LabelNormalizer(),
            threshold=threshold,
            row_filter=filter_rows,
        )
        if any(not other.read_stats.continues for other in files):
            raise several_files_error
    flow = _select_row(row_number, scored_batch.batch, file)
    alert_rows = build_alert_rows(field_extractor.extract_fields(flow), detector.manifest.verdicts)
    return FlowExplanation(
        **alert_rows.row(named=True),
        model=ref,
        model_sha256=loaded_model.model.sha256,
        threshold=threshold,
        why=compute_attributions(detector, upcast_integers(flow))[0],
        notes=file.read_stats.notes,
    )


def _has_several_series(path: Input, inputs: InputCollection, options: ReadOptions) -> bool:
    """Return whether `path` has several flow files, apart from the parts of a rotated one."""
    if len(set(map(get_series_name, inputs.get_paths()))) < 2:
        return False
    # Only its content shows that a file has no flows, like the other logs of a Zeek directory.
    with closing(iter(InputCollection([path], options))) as files:
        first_name = get_series_name(next(files).name)
        return any(get_series_name(file.name) != first_name for file in files)


def _select_row(row_number: int, batch: Batch, file: InputFile) -> pl.DataFrame:
    for cause in batch.skipped.filter(pl.col(ROW) == row_number)[SKIP_CAUSE]:
        raise InputError(
            f"Row {row_number:,} of {file.name} was skipped, so it has no score: {cause}."
        )
    return batch.frame.filter(pl.col(ROW) == row_number)
