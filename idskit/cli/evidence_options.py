"""The options that decide a run's incidents. `score` and the pivots from its result share them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idskit.cli.options import make_plugin_completer

if TYPE_CHECKING:
    from idskit.workflows.models.loading import LoadedModel

AnalyzersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--analyzers",
        metavar="all|NAME,...",
        help="The analyzers to run, by name or kind. Default: all, or none with --model.",
        autocompletion=make_plugin_completer("analyzer"),
    ),
]
InternalOption = Annotated[
    list[str] | None,
    typer.Option(
        "--internal", metavar="CIDR", help="A network that is internal, besides private ranges."
    ),
]
BaselineOption = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline",
        metavar="FILE",
        help="Earlier traffic of the same network. What it also shows ranks lower.",
    ),
]
IndicatorsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--iocs",
        metavar="FILE",
        help="Report traffic with these addresses, networks, domains and URLs: "
        "a list, CSV, STIX 2.1 or MISP JSON.",
    ),
]
AnalyzerSettingsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override an analyzer's setting, such as port-scan.min_port_count=50.",
    ),
]
AllowOption = Annotated[
    Path | None,
    typer.Option(
        "--allow",
        metavar="FILE",
        help="Suppress the hosts, ports, domains and incidents in this file, one rule per line.",
    ),
]
SinceOption = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="TIME",
        help="Only flows that start at or after TIME, such as 2026-01-02T14:30, in --timezone.",
    ),
]
UntilOption = Annotated[
    str | None,
    typer.Option("--until", metavar="TIME", help="Only flows that start before TIME."),
]


def load_optional_model(model_ref: str | None) -> LoadedModel | None:
    """Return the model of `--model`, or None without importing what a model needs."""
    if model_ref is None:
        return None
    from idskit.workflows.models.loading import load_model
    from idskit.workflows.models.repository import ModelRepository

    return load_model(model_ref, ModelRepository())
