"""The `idskit plugins` commands."""

from pathlib import Path
from typing import Annotated

import typer

from idskit.cli.options import JsonOption
from idskit.cli.output import print_result

app = typer.Typer(
    help="Installed loaders, steps, architectures, recipes and analyzers.", no_args_is_help=True
)


@app.command("list")
def list_plugins(as_json: JsonOption = False) -> None:
    """List the installed components with their settings, and any plugin that fails to load.

    IDSKIT_DISABLE_PLUGINS is a comma-separated list of PACKAGE or PACKAGE:NAME to disable.

    Example: idskit plugins list
    """
    from idskit.report.plugins import render_plugin_list
    from idskit.workflows.plugins.listing import describe_plugins

    listing = describe_plugins()
    print_result(listing, lambda: render_plugin_list(listing), as_json)


@app.command("check")
def check_plugins(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="A package or a component. Default: all of them."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the conformance checks on synthetic data. Exits with 1 unless all ran and passed.

    Example: idskit plugins check lightgbm
    """
    from idskit.report.plugins import render_conformance_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.plugins import conformance

    with show_progress_bar() as progress:
        report = conformance.check_conformance(name, progress)
    print_result(report, lambda: render_conformance_report(report), as_json)
    if not report.passed:
        raise typer.Exit(1)


@app.command("new")
def create_plugin(
    output_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIRECTORY", help="A new or empty directory. Its name becomes the package name."
        ),
    ],
    as_json: JsonOption = False,
) -> None:
    """Create an installable plugin: a loader, step, architecture, recipe and analyzer, with tests.

    Example: idskit plugins new acme-flows
    """
    from idskit.report.plugins import render_scaffold_result
    from idskit.workflows.plugins.scaffold import scaffold_plugin

    result = scaffold_plugin(output_directory)
    print_result(result, lambda: render_scaffold_result(result), as_json)
