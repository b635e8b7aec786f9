"""The API function `convert`."""

from pathlib import Path
from typing import Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.display import ReportResult
from idskit.api.scoring import ModelReference, load_optional_model
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.workflows.convert import ConversionReport, ConvertRequest, convert_inputs


def convert(
    data: DataArgument,
    *,
    out: PathArgument,
    to: str | None = None,
    model: ModelReference | None = None,
    build: str | None = None,
    label_rules: PathArgument | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> ReportResult[ConversionReport]:
    """Write the flows of `data` to `out`: in the format `to`, or as the graph inputs of `model`."""
    from idskit.report.conversion import render_conversion_report

    request = ConvertRequest(
        arguments.normalize_inputs(data),
        to,
        Path(out).expanduser(),
        build,
        arguments.expand_path(label_rules),
        arguments.build_read_options(reading),
    )
    if loaded_model := load_optional_model(model, home):
        from idskit.workflows.deployment.input_conversion import write_model_inputs

        report = write_model_inputs(request, loaded_model, progress)
    else:
        report = convert_inputs(request, progress)
    return ReportResult(report, render_conversion_report)
