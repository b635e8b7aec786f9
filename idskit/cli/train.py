"""The `idskit train` command."""

import sys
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
    make_plugin_completer,
)
from idskit.cli.output import print_result
from idskit.cli.training_options import (
    BuildOption,
    DeviceOption,
    FeaturesOption,
    HoldOutOption,
    LabelRulesOption,
    NameOption,
    OptionalStrings,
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
def train_model(
    files: FilesArgument,
    name: NameOption,
    requested_recipes: Annotated[
        OptionalStrings,
        typer.Option(
            "--recipe",
            metavar="NAME|FILE|REF",
            help="A recipe from idskit plugins list, a recipe file, or NAME@N for the recipe of "
            "that version. May be repeated.",
            autocompletion=make_plugin_completer("recipe"),
        ),
    ] = None,
    task: Annotated[
        Literal["binary", "multiclass", "anomaly"] | None,
        typer.Option(
            "--task",
            help="Default: multiclass if the labels have attack types. anomaly needs no labels.",
        ),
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
    seed_count: Annotated[
        int,
        typer.Option("--seeds", min=1, max=100, metavar="N", help="Repeat with this many seeds."),
    ] = 1,
    fold_count: Annotated[
        int | None,
        typer.Option(
            "--folds",
            min=2,
            max=100,
            metavar="K",
            help="Cross-validate: stratified, or by period or file with --split.",
        ),
    ] = None,
    warm_start_ref: Annotated[
        str | None,
        typer.Option(
            "--warm-start",
            metavar="REF",
            help="Continue from this neural network's weights, with its recipe, steps and classes.",
        ),
    ] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Continue an interrupted run of this command."),
    ] = False,
    device: DeviceOption = "auto",
    cluster_address: ClusterOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a detector, test it and register it.

    Example: idskit train conn.log.labeled --name office
    """
    from idskit.flows.inputs.time_range import TimeRange
    from idskit.report.progress import show_progress_bar
    from idskit.report.runs import render_training_runs
    from idskit.training.feature_schema import DatasetOptions
    from idskit.workflows.models.repository import ModelRepository
    from idskit.workflows.training import train as workflow
    from idskit.workflows.training.request import TrainRequest

    request = TrainRequest(
        files,
        name,
        settings or (),
        task,
        test_paths or (),
        DatasetOptions(
            features,
            parse_column_names(included_columns),
            parse_column_names(excluded_columns),
            profile=profile,
            build=build,
        ),
        false_alarms,
        seed,
        device,
        build_read_options(format, label, benign, timezone, date_order),
        split,
        hold_out or (),
        label_rules_path,
        TimeRange.from_bounds(since, until, timezone),
        fold_count=fold_count,
    )
    with show_progress_bar() as progress:
        recipes = list(dict.fromkeys(requested_recipes or ()))
        runs = workflow.train_models(
            request,
            ModelRepository(),
            recipes=recipes,
            warm_start_ref=warm_start_ref,
            resume=resume,
            on_checkpoint_note=lambda note: print(note, file=sys.stderr),
            seed_count=seed_count,
            progress=progress,
            cluster_address=cluster_address,
        )
    documents = [{"model": run.model, **vars(run.record)} for run in runs]
    seed_statistics = workflow.aggregate_seed_metrics(runs)
    multi_run_fields = {"runs": documents, "spread": seed_statistics} if runs[1:] else {}
    print_result(
        documents[-1] | multi_run_fields,
        lambda: render_training_runs(runs, seed_statistics),
        as_json,
    )
