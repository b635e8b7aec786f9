"""The `idskit inspect` command."""

from idskit.cli.options import (
    BenignOption,
    DateOrderOption,
    FilesArgument,
    FormatOption,
    JsonOption,
    LabelOption,
    TimezoneOption,
    build_read_options,
)
from idskit.cli.output import print_result


def inspect_files(
    files: FilesArgument,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the format and contents of files, and the models compatible with them.

    Example: idskit inspect logs/ capture.pcap
    """
    from idskit.report.inspection import render_inspection_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.inspect import inspect_inputs
    from idskit.workflows.models.repository import ModelRepository

    options = build_read_options(format, label, benign, timezone, date_order)
    with show_progress_bar() as progress:
        report = inspect_inputs(files, ModelRepository(), options=options, progress=progress)
    print_result(report, lambda: render_inspection_report(report), as_json)
