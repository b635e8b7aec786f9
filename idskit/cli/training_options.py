"""The options that `train` and `tune` share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

OptionalStrings = list[str] | None

NameOption = Annotated[
    str,
    typer.Option("--name", metavar="NAME", help="Register the model as this name's next version."),
]
TestOption = Annotated[
    OptionalStrings,
    typer.Option(
        "--test", metavar="FILE", help="Test on this file instead of a split of the training rows."
    ),
]
LabelRulesOption = Annotated[
    Path | None,
    typer.Option(
        "--label-rules",
        metavar="FILE",
        help="Label the flows by the rules in this file, as score --export x.rules writes them.",
    ),
]
SinceOption = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="TIME",
        help="Train only on flows that start at or after TIME, such as 2026-01-02T14:30.",
    ),
]
UntilOption = Annotated[
    str | None,
    typer.Option("--until", metavar="TIME", help="Train only on flows that start before TIME."),
]
SplitOption = Annotated[
    Literal["random", "time", "file"] | None,
    typer.Option(
        "--split", help="Test on random rows (the default), the latest rows, or the last files."
    ),
]
HoldOutOption = Annotated[
    OptionalStrings,
    typer.Option("--hold-out", metavar="TYPE", help="Exclude this attack type from training."),
]
FeaturesOption = Annotated[
    Literal["native", "common"],
    typer.Option("--features", help="With common, the model can score other exporters' files."),
]
ProfileOption = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="FORMAT",
        help="cicflowmeter or netflow: use only the columns that can be computed from a capture, "
        "and read captures in that format.",
    ),
]
BuildOption = Annotated[
    str | None,
    typer.Option(
        "--build",
        metavar="NAME",
        help="The CICFlowMeter build: cicids2017, cse-cic-ids2018, v4 or corrected.",
    ),
]
WithOption = Annotated[
    OptionalStrings,
    typer.Option("--with", metavar="COLUMNS", help="Also use these columns as features."),
]
WithoutOption = Annotated[
    OptionalStrings,
    typer.Option("--without", metavar="COLUMNS", help="Exclude these columns from the features."),
]
SettingsOption = Annotated[
    OptionalStrings,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a recipe setting, such as model.rounds=50."
    ),
]
SeedOption = Annotated[
    int, typer.Option("--seed", metavar="N", help="The random seed of the split and the model.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "gpu"],
    typer.Option(
        "--device", help="The device that trains a neural network. auto uses a GPU if available."
    ),
]
