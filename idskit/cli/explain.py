"""The `idskit explain` command."""

from typing import Annotated

import typer

from idskit.cli.options import (
    DateOrderOption,
    FalseAlarmsOption,
    FormatOption,
    JsonOption,
    ModelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result


@convert_argument_errors()
def explain_row(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, or - for stdin.")],
    model_ref: ModelOption,
    row_number: Annotated[
        int,
        typer.Option(
            "--row", min=1, max=2**62, metavar="N", help="The row number, as shown in an alert."
        ),
    ],
    false_alarms: FalseAlarmsOption = None,
    format: FormatOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each feature's contribution to the score of one flow.

    Example: idskit explain conn.log --model office --row 1234
    """
    from idskit.report.explanation import render_explanation_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.models.loading import load_model
    from idskit.workflows.models.repository import ModelRepository
    from idskit.workflows.scoring.explain import explain_flow
    from idskit.workflows.validation import validate_false_alarms

    validate_false_alarms(false_alarms)
    options = build_read_options(format, None, None, timezone, date_order)
    with show_progress_bar() as progress:
        explanation = explain_flow(
            file,
            row_number,
            load_model(model_ref, ModelRepository()),
            false_alarms=false_alarms,
            options=options,
            progress=progress,
        )
    print_result(explanation, lambda: render_explanation_report(explanation), as_json)
