"""The `idskit compare` command."""

from typing import Annotated

import typer

from idskit.cli.options import (
    BenignOption,
    DateOrderOption,
    FormatOption,
    HtmlOption,
    JsonOption,
    LabelOption,
    TimezoneOption,
    build_read_options,
)
from idskit.cli.output import print_result


def rank_models(
    refs: Annotated[list[str], typer.Argument(metavar="REF", help="The models to compare.")],
    dataset_paths: Annotated[
        list[str] | None,
        typer.Option(
            "--on",
            metavar="FILE",
            help="Evaluate on this labeled data. Repeat for a model-by-dataset matrix.",
        ),
    ] = None,
    html_path: HtmlOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank models by macro-F1 on the same rows.

    Example: idskit compare office@1 office@2 --on tuesday.log.labeled
    """
    from idskit.report.comparison import render_comparison_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.models.repository import ModelRepository
    from idskit.workflows.scoring.compare import compare_models

    options = build_read_options(format, label, benign, timezone, date_order)
    repository = ModelRepository()
    with show_progress_bar() as progress:
        report = compare_models(
            list(map(repository.open_model, refs)),
            repository,
            datasets=dataset_paths or (),
            options=options,
            progress=progress,
        )
    if html_path:
        from idskit.report.html import render_comparison_html
        from idskit.workflows.output_files import filter_bundle_paths, write_output_file

        write_output_file(
            html_path,
            render_comparison_html(report).encode(),
            [*filter_bundle_paths(refs), *(dataset_paths or ()), repository.path],
        )
    print_result(report, lambda: render_comparison_report(report), as_json)
