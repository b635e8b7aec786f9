"""The `idskit calibrate` command."""

from typing import Annotated

import typer

from idskit.cli.options import (
    BenignOption,
    DateOrderOption,
    FalseAlarmsOption,
    FilesArgument,
    FormatOption,
    JsonOption,
    LabelOption,
    ModelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result


@convert_argument_errors()
def calibrate_threshold(
    files: FilesArgument,
    model_ref: ModelOption,
    false_alarms: FalseAlarmsOption = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Name to register under. Default: the model's name."
        ),
    ] = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register a new version with a threshold and drift profile computed from a site's traffic.

    Example: idskit calibrate quiet-week/ --model office --false-alarms 0.001
    """
    from idskit.report.progress import show_progress_bar
    from idskit.report.runs import render_calibration_report
    from idskit.workflows.models.loading import load_model
    from idskit.workflows.models.repository import ModelRepository
    from idskit.workflows.training.calibrate import calibrate_model
    from idskit.workflows.validation import validate_false_alarms

    validate_false_alarms(false_alarms)
    repository = ModelRepository()
    options = build_read_options(format, label, benign, timezone, date_order)
    with show_progress_bar() as progress:
        report = calibrate_model(
            files,
            load_model(model_ref, repository),
            repository,
            name=name,
            false_alarms=false_alarms,
            options=options,
            progress=progress,
        )
    print_result(report, lambda: render_calibration_report(report), as_json)
