"""The `idskit demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from idskit.cli.options import JsonOption
from idskit.cli.output import print_result
from idskit.utils.public_fields import get_public_values


def run_demo(
    output_directory: Annotated[
        Path | None,
        typer.Option("--save", metavar="DIRECTORY", help="Save the two logs to this directory."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find attacks in a synthetic Zeek log, then train a model. Needs no data and no network.

    Example: idskit demo --save .
    """
    from idskit.report.demo import SYNTHETIC_DATA_NOTICE, render_demo_result
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.demo import run as workflow

    with show_progress_bar() as progress:
        result = workflow.run_demo(output_directory, progress)
    document = {
        "synthetic": True,
        "notice": SYNTHETIC_DATA_NOTICE,
        **get_public_values(result.score_report),
        "analyzer_report": result.analyzer_report,
    }
    print_result(document, lambda: render_demo_result(result), as_json)
