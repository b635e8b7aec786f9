"""The arguments and options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from idskit.contracts.errors import IdskitError
from idskit.workflows.validation import ArgumentError

if TYPE_CHECKING:
    from idskit.contracts.loader import ReadOptions


@contextmanager
def convert_argument_errors() -> Iterator[None]:
    """Report a workflow's ArgumentError as a usage error, which exits with status 2."""
    try:
        yield
    except ArgumentError as error:
        option = f"--{error.parameter.replace('_', '-')}".replace("--settings", "--set")
        option = option.replace("--address", "ADDRESS")
        raise typer.BadParameter(error.problem, param_hint=option) from error


def _complete_model_refs(incomplete: str) -> list[str]:
    from idskit.workflows.models.repository import ModelRepository

    refs = []
    with suppress(IdskitError):
        for entry in ModelRepository().list_versions():
            name = entry.model.partition("@")[0]
            refs += [name, entry.model, *(f"{name}@{alias}" for alias in entry.aliases)]
    return [ref for ref in dict.fromkeys(refs) if ref.startswith(incomplete)]


def make_plugin_completer(
    kind: Literal["loader", "recipe", "analyzer"],
) -> Callable[[str], list[str]]:
    """Return a shell completion callback for the names of the plugins of this `kind`."""

    def complete_name(incomplete: str) -> list[str]:
        from idskit.contracts.catalog import get_catalog

        return [
            entry.name
            for entry in get_catalog().list_entries(kind)
            if entry.name.startswith(incomplete)
        ]

    return complete_name


FilesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE", help="Files, directories or - for stdin. Files may be compressed."
    ),
]
RefArgument = Annotated[
    str,
    typer.Argument(
        metavar="REF",
        help="NAME, NAME@3, NAME@alias or a bundle's path.",
        autocompletion=_complete_model_refs,
    ),
]
_MODEL_OPTION = typer.Option(
    "--model",
    metavar="REF",
    help="NAME, NAME@3, NAME@alias or a bundle's path.",
    autocompletion=_complete_model_refs,
)
ModelOption = Annotated[str, _MODEL_OPTION]
OptionalModelOption = Annotated[str | None, _MODEL_OPTION]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
FalseAlarmsOption = Annotated[
    float | None,
    typer.Option(
        "--false-alarms",
        metavar="R",
        help="Set the threshold so that at most this fraction of benign flows alerts.",
    ),
]
HtmlOption = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Also write the report as one HTML file."),
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Run on this Dask scheduler's workers. local starts a cluster on this machine.",
    ),
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="Use this format instead of detecting it.",
        autocompletion=make_plugin_completer("loader"),
    ),
]
LabelOption = Annotated[
    str | None,
    typer.Option("--label", metavar="COLUMN", help="The label column."),
]
BenignOption = Annotated[
    list[str] | None,
    typer.Option("--benign", metavar="VALUE", help="A label value to treat as benign."),
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(
        "--timezone",
        metavar="ZONE",
        help="The time zone of timestamps that have none, such as Europe/Prague. Default: UTC.",
    ),
]
DateOrderOption = Annotated[
    Literal["dmy", "mdy"] | None,
    typer.Option("--date-order", help="The day and month order of dates such as 01/02/2024."),
]


def build_read_options(
    format: FormatOption,
    label: LabelOption,
    benign: BenignOption,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
) -> ReadOptions:
    """Return ReadOptions for the values of the reading options."""
    from idskit.contracts.loader import ReadOptions

    return ReadOptions(format, timezone, date_order, label, benign=tuple(benign or ()))
