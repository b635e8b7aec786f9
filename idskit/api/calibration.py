"""The API function `calibrate`. Its code is imported when it is called."""

from typing import TYPE_CHECKING, Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.results import VersionResult
from idskit.api.scoring import ModelReference, load
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from idskit.workflows.training.calibrate import CalibrationReport


@translate_import_errors()
def calibrate(
    data: DataArgument,
    model: ModelReference,
    *,
    false_alarms: float | None = None,
    name: str | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> "VersionResult[CalibrationReport]":
    """Register a version of `model` whose threshold and drift profile come from `data`."""
    from idskit.report.runs import render_calibration_report
    from idskit.workflows.training.calibrate import calibrate_model

    detector = load(model, home=home)
    repository = arguments.open_repository(home or detector.home)
    report = calibrate_model(
        arguments.normalize_inputs(data),
        detector._loaded_model,
        repository,
        name=name,
        false_alarms=false_alarms,
        options=arguments.build_read_options(reading),
        progress=progress,
    )
    return VersionResult(report, render_calibration_report, arguments.get_home(repository))
