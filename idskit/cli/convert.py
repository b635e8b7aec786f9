"""The `idskit convert` command."""

from pathlib import Path
from typing import Annotated

import typer

from idskit.cli.evidence_options import load_optional_model
from idskit.cli.options import (
    BenignOption,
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
from idskit.cli.training_options import BuildOption, LabelRulesOption


@convert_argument_errors()
def convert_files(
    files: FilesArgument,
    output_path: Annotated[
        Path,
        typer.Option("--out", metavar="FILE", help="The .csv, .jsonl or .parquet file to write."),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            "--to",
            metavar="FORMAT",
            help="common for the common flow record. For captures, also cicflowmeter or netflow.",
        ),
    ] = None,
    model_ref: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="REF", help="Instead of --to: the inputs of this model's ONNX graph."
        ),
    ] = None,
    build: BuildOption = None,
    label_rules_path: LabelRulesOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write flows in another format.

    Example: idskit convert capture.pcap --to cicflowmeter --build corrected --out flows.csv
    """
    from idskit.report.conversion import render_conversion_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.convert import ConvertRequest, convert_inputs

    options = build_read_options(format, label, benign, timezone, date_order)
    request = ConvertRequest(files, target, output_path, build, label_rules_path, options)
    with show_progress_bar() as progress:
        if loaded_model := load_optional_model(model_ref):
            from idskit.workflows.deployment.input_conversion import write_model_inputs

            report = write_model_inputs(request, loaded_model, progress)
        else:
            report = convert_inputs(request, progress)
    print_result(report, lambda: render_conversion_report(report), as_json)
