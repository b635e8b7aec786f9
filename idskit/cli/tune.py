"""The `idskit tune` command."""

from typing import Annotated, Literal

import typer

from idskit.cli.options import (
    BenignOption,
    ClusterOption,
    DateOrderOption,
    FalseAlarmsOption,
    FilesArgument,
    FormatOption,
    JsonOption,
    LabelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result
from idskit.cli.training_options import (
    BuildOption,
    DeviceOption,
    FeaturesOption,
    HoldOutOption,
    LabelRulesOption,
    NameOption,
    ProfileOption,
    SeedOption,
    SettingsOption,
    SinceOption,
    SplitOption,
    TestOption,
    UntilOption,
    WithOption,
    WithoutOption,
)
from idskit.contracts.columns import parse_column_names


@convert_argument_errors()
def tune_settings(
    files: FilesArgument,
    name: NameOption,
    recipe: Annotated[
        str, typer.Option("--recipe", metavar="NAME|FILE", help="A recipe with a [search] table.")
    ] = "default",
    trial_count: Annotated[
        int,
        typer.Option(
            "--trials",
            min=1,
            metavar="N",
            help="Total trial count, including those of earlier runs.",
        ),
    ] = 20,
    task: Annotated[
        Literal["binary", "multiclass"] | None,
        typer.Option("--task", help="Default: multiclass if the labels have attack types."),
    ] = None,
    label_rules_path: LabelRulesOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    test_paths: TestOption = None,
    split: SplitOption = None,
    hold_out: HoldOutOption = None,
    features: FeaturesOption = "native",
    profile: ProfileOption = None,
    build: BuildOption = None,
    included_columns: WithOption = None,
    excluded_columns: WithoutOption = None,
    false_alarms: FalseAlarmsOption = None,
    settings: SettingsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    cluster_address: ClusterOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a recipe's settings, and register the best. Run it again to resume.

    Example: idskit tune flows.csv --name tuned --recipe sae-am --trials 30
    """
    from idskit.flows.inputs.time_range import TimeRange
    from idskit.report.progress import show_progress_bar
    from idskit.report.runs import render_tuning_report
    from idskit.training.feature_schema import DatasetOptions
    from idskit.workflows.models.repository import ModelRepository
    from idskit.workflows.training.request import TrainRequest
    from idskit.workflows.training.tune import tune_recipe

    dataset_options = DatasetOptions(
        features,
        parse_column_names(included_columns),
        parse_column_names(excluded_columns),
        profile=profile,
        build=build,
    )
    options = build_read_options(format, label, benign, timezone, date_order)
    request = TrainRequest(
        files,
        name,
        settings or (),
        task,
        test_paths or (),
        dataset_options,
        false_alarms,
        seed,
        device,
        options,
        split,
        hold_out or (),
        label_rules_path,
        TimeRange.from_bounds(since, until, timezone),
    )
    with show_progress_bar() as progress:
        result = tune_recipe(
            request,
            ModelRepository(),
            recipe=recipe,
            trial_count=trial_count,
            progress=progress,
            cluster_address=cluster_address,
        )
    best_run_fields = {"model": result.best_run.model, **vars(result.best_run.record)}
    document = best_run_fields | {"trials": result.trials, "resumed": result.resumed_trial_count}
    print_result(document, lambda: render_tuning_report(result), as_json)
