"""The `idskit` command. Commands import their workflows lazily, so that --help is fast."""

import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from idskit.cli import (
    calibrate,
    compare,
    convert,
    demo,
    experiment,
    explain,
    extract,
    host,
    inspect,
    models,
    plugins,
    score,
    train,
    tune,
)
from idskit.cli.process import configure_process, make_reads_interruptible
from idskit.contracts.errors import IdskitError, MisfitError
from idskit.contracts.import_errors import translate_import_errors

EXIT_ERROR, EXIT_INCOMPATIBLE = 1, 3

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "inspect": inspect.inspect_files,
    "train": train.train_model,
    "score": score.score_files,
    "explain": explain.explain_row,
    "host": host.show_host_profile,
    "extract": extract.extract_files,
    "compare": compare.rank_models,
    "calibrate": calibrate.calibrate_threshold,
    "tune": tune.tune_settings,
    "experiment": experiment.run_plan,
    "convert": convert.convert_files,
}
for command_name, command in COMMANDS.items():
    app.command(command_name)(make_reads_interruptible(command))
app.add_typer(models.app, name="models")
app.add_typer(plugins.app, name="plugins")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"idskit {version('idskit')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find attacks in flow logs and captures, with or without a trained model. Try: idskit demo"""


def run_app(arguments: list[str]) -> None:
    """Run a command. Convert an IdskitError or MemoryError to a message and an exit status."""
    try:
        with translate_import_errors():
            app(arguments, prog_name="idskit", obj=arguments)
    except (IdskitError, MemoryError) as error:
        from idskit.report.terminal import create_console, escape_text

        out_of_memory_message = "Out of memory. Use fewer rows, or a recipe that needs less memory."
        message = escape_text(out_of_memory_message if isinstance(error, MemoryError) else error)
        create_console(stderr=True).print(
            escape_text("Error: ", "bold red") + message, soft_wrap=True
        )
        sys.exit(EXIT_INCOMPATIBLE if isinstance(error, MisfitError) else EXIT_ERROR)


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    configure_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run_app(sys.argv[1:])
