"""The API function `inspect`."""

from typing import Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.results import InspectResult
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.workflows.inspect import inspect_inputs


def inspect(
    data: DataArgument,
    *,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> InspectResult:
    """Return the format, row counts and compatible models of each file or DataFrame."""
    options, repository = (
        arguments.build_read_options(reading),
        arguments.open_repository(home),
    )
    report = inspect_inputs(
        arguments.normalize_inputs(data), repository, options=options, progress=progress
    )
    files = report.files
    return InspectResult(
        sum(file.rows for file in files), sum(file.skipped for file in files), report
    )
