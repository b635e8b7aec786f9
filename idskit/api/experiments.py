"""The API function `experiment`. Its code is imported when it is called."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.display import DisplayedResult
from idskit.contracts.architecture import Device
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.workflows.experiment.experiment import ExperimentReport


@dataclass(frozen=True)
class ExperimentResult(DisplayedResult):
    """The result of `experiment`."""

    out: Path
    report: "ExperimentReport" = field(repr=False)

    @cached_property
    def tables(self) -> "dict[str, DataFrame]":
        """Each table as in its CSV file, by the stem of that file."""
        from pandas import DataFrame

        from idskit.report.experiment_tables import build_result_tables, flatten_rows

        tables = build_result_tables(self.report)
        return {table.name: DataFrame(flatten_rows(table)) for table in tables}

    def __rich__(self) -> "RenderableType":
        from idskit.report.experiment import render_experiment_report

        return render_experiment_report(self.report)


@translate_import_errors()
def experiment(
    plan: PathArgument,
    data: DataArgument,
    out: PathArgument,
    *,
    device: Device = "auto",
    cluster: str | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> ExperimentResult:
    """Train the runs of `plan` that `out` lacks, and write its tables and figures there.

    Each failed run issues a warning, and is listed in `report.failures`.
    """
    from idskit.report.experiment import write_experiment_files
    from idskit.workflows.experiment.experiment import run_experiment

    output_directory = Path(out).expanduser()
    report = run_experiment(
        Path(plan).expanduser(),
        arguments.normalize_inputs(data),
        output_directory,
        options=arguments.build_read_options(reading),
        device=device,
        cluster_address=cluster,
        progress=progress,
    )
    write_experiment_files(report, progress)
    for failure in report.failures:
        warnings.warn(f"{failure.model} failed on {failure.data}: {failure.error}", stacklevel=3)
    return ExperimentResult(output_directory, report)
