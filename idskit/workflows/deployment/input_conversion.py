"""`convert --model`: writing the inputs of a model's graph, as `score` reads them."""

from contextlib import ExitStack

import polars as pl

from idskit.alerts.row_output import RowOutput
from idskit.contracts.errors import InputError
from idskit.contracts.loader import ROW
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.compatibility import resolve_read_options
from idskit.scoring.missing_values import EmptyColumnTracker
from idskit.scoring.pipeline import FeatureReader, read_compatible_batches
from idskit.workflows.convert import ConversionReport, ConvertRequest
from idskit.workflows.deployment.inputs import build_input_expressions, check_row_independence
from idskit.workflows.models.loading import LoadedModel
from idskit.workflows.output_files import check_output_path
from idskit.workflows.validation import ArgumentError

FILE_COLUMN = "#file"
MODEL_TARGET = "model inputs"


def write_model_inputs(
    request: ConvertRequest, loaded_model: LoadedModel, progress: ProgressCallback = ignore_progress
) -> ConversionReport:
    """Write each flow's file, row number and graph inputs to `request.output_path` atomically."""
    if request.target or request.build or request.label_rules_path:
        raise ArgumentError(
            "model", "determines the columns. Omit the target format, build and label rules."
        )
    ref, manifest = loaded_model.model.ref, loaded_model.detector.manifest
    schema, output_path = manifest.inputs, request.output_path
    check_row_independence(schema, ref)
    options = resolve_read_options(schema, request.options)
    inputs = InputCollection(request.paths, options, progress)
    check_output_path(output_path, [*inputs.get_paths(), *loaded_model.storage_paths])
    reader, expressions = FeatureReader.from_schema(schema), build_input_expressions(schema)

    def write_files() -> ConversionReport:
        output.discard_rows()
        label_normalizer, files = LabelNormalizer(options.benign), []
        column_names: list[str] = []
        for file in inputs:
            tracker = EmptyColumnTracker.from_manifest(manifest)
            batches = read_compatible_batches(file, reader, schema, ref, label_normalizer)
            for batch in tracker.track_batches(batches):
                frame = batch.frame.select(pl.lit(file.name).alias(FILE_COLUMN), ROW, *expressions)
                output.write_rows(frame)
                column_names = frame.columns
                inputs.report_file_progress("Converting", file)
            tracker.check_empty_columns(file.read_stats.path, ref)
            files.append(file.read_stats)
        if not (row_count := sum(stats.rows for stats in files)):
            raise InputError(f"Nothing was written: {files[0].describe_empty_cause()}.")
        return ConversionReport(
            out=str(output_path),
            to=MODEL_TARGET,
            build=None,
            rows=row_count,
            columns=column_names,
            files=files,
            label_rules=None,
            passed_over=inputs.ignored_files,
            notes=inputs.get_notes(),
        )

    with ExitStack() as stack:
        output = RowOutput(output_path, stack)
        return inputs.read_distinct_flows(write_files)
