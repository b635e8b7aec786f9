"""The `idskit experiment` command."""

from pathlib import Path
from typing import Annotated

import typer

from idskit.cli.options import (
    BenignOption,
    ClusterOption,
    DateOrderOption,
    FilesArgument,
    FormatOption,
    JsonOption,
    LabelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result
from idskit.cli.training_options import DeviceOption


@convert_argument_errors()
def run_plan(
    plan_path: Annotated[
        Path, typer.Argument(metavar="PLAN", help="A TOML file of datasets, models and seeds.")
    ],
    files: FilesArgument,
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIRECTORY",
            help="Where runs, tables and figures are stored. Runs that it has are not repeated.",
        ),
    ],
    device: DeviceOption = "auto",
    cluster_address: ClusterOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train every model of a plan on shared splits, and write tables, tests and figures.

    Exits with 1 if a run fails. The other runs are kept and reported.

    Example: idskit experiment study.toml flows.csv --out results
    """
    from idskit.report.experiment import render_experiment_report, write_experiment_files
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.experiment.experiment import run_experiment

    with show_progress_bar() as progress:
        report = run_experiment(
            plan_path,
            files,
            output_directory,
            options=build_read_options(format, label, benign, timezone, date_order),
            device=device,
            cluster_address=cluster_address,
            progress=progress,
        )
        write_experiment_files(report, progress)
    print_result(report, lambda: render_experiment_report(report), as_json)
    if report.failures:
        raise typer.Exit(1)
