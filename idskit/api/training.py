"""The API functions `train` and `tune`. The training code is imported when they are called."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.scoring import ModelReference, resolve_model_reference
from idskit.api.training_results import TrainResult, TuneResult
from idskit.contracts.architecture import Device
from idskit.contracts.columns import parse_column_names
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.manifest import Task
from idskit.flows.inputs.input_file import RecordView
from idskit.flows.inputs.time_range import TimeBound, TimeRange
from idskit.workflows.validation import ArgumentError, validate_choice

if TYPE_CHECKING:
    from idskit.workflows.training.request import TrainRequest

MAX_REPETITION_COUNT = 100  # of seeds, and of folds


@translate_import_errors()  # steps and architectures import their libraries when they are fitted
def train(
    data: DataArgument,
    name: str,
    *,
    recipe: PathArgument | Iterable[PathArgument] = "default",
    task: Task | None = None,
    label_rules: PathArgument | None = None,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    test: DataArgument | None = None,
    split: Literal["random", "time", "file"] | None = None,
    hold_out: str | Iterable[str] = (),
    features: RecordView = "native",
    profile: str | None = None,
    build: str | None = None,
    with_columns: str | Iterable[str] = (),
    without: str | Iterable[str] = (),
    false_alarms: float | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    seeds: int = 1,
    folds: int | None = None,
    warm_start: ModelReference | None = None,
    resume: bool = False,
    device: Device = "auto",
    cluster: str | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> TrainResult:
    """Train, test and register one detector per recipe, seed and fold, and return their metrics.

    `settings` maps the keys of `--set` to their values. With `warm_start`, the default `recipe`
    is that model's.
    """
    from idskit.workflows.training.train import train_models

    if folds is not None:
        folds = arguments.validate_integer("folds", folds, 2, MAX_REPETITION_COUNT)
    request = _build_request(locals())
    if not (recipes := list(dict.fromkeys(arguments.normalize_strings(recipe)))):
        raise ArgumentError("recipe", "is empty. Pass at least one recipe.")
    warm_start_ref, repository = (
        (None, arguments.open_repository(home))
        if warm_start is None
        else resolve_model_reference(warm_start, home)
    )
    if home and arguments.open_repository(home).path.resolve() != repository.path.resolve():
        raise ArgumentError("warm_start", "is not in home. Export it, and pass the bundle's path.")
    runs = train_models(
        request,
        repository,
        recipes=[] if recipes == ["default"] else recipes,
        warm_start_ref=warm_start_ref,
        resume=resume,
        seed_count=arguments.validate_integer("seeds", seeds, 1, MAX_REPETITION_COUNT),
        progress=progress,
        cluster_address=cluster,
    )
    model, record = runs[-1].model, runs[-1].record
    return TrainResult(model, record.metrics, arguments.get_home(repository), record, runs)


@translate_import_errors()
def tune(
    data: DataArgument,
    name: str,
    *,
    recipe: PathArgument = "default",
    trials: int = 20,
    task: Literal["binary", "multiclass"] | None = None,
    label_rules: PathArgument | None = None,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    test: DataArgument | None = None,
    split: Literal["random", "time", "file"] | None = None,
    hold_out: str | Iterable[str] = (),
    features: RecordView = "native",
    profile: str | None = None,
    build: str | None = None,
    with_columns: str | Iterable[str] = (),
    without: str | Iterable[str] = (),
    false_alarms: float | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    device: Device = "auto",
    cluster: str | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> TuneResult:
    """Search the settings of `recipe`, and register the best. `trials` includes earlier calls'."""
    from idskit.workflows.training.tune import tune_recipe

    validate_choice("task", task or "binary", Literal["binary", "multiclass"])
    request, repository = _build_request(locals()), arguments.open_repository(home)
    report = tune_recipe(
        request,
        repository,
        recipe=os.fspath(recipe),
        trial_count=arguments.validate_integer("trials", trials, 1),
        progress=progress,
        cluster_address=cluster,
    )
    run = report.best_run
    return TuneResult(run.model, run.record.metrics, arguments.get_home(repository), report)


def _build_request(options: Mapping[str, Any]) -> "TrainRequest":
    """Return the request for `options`, the arguments of `train` or `tune` by parameter name."""
    from idskit.training.feature_schema import DatasetOptions
    from idskit.workflows.training.request import TrainRequest

    reading = options["reading"]
    return TrainRequest(
        arguments.normalize_inputs(options["data"]),
        options["name"],
        arguments.format_settings(options["settings"]),
        options["task"],
        arguments.normalize_inputs(options["test"], allow_empty=True),
        DatasetOptions(
            options["features"],
            parse_column_names(arguments.normalize_strings(options["with_columns"])),
            parse_column_names(arguments.normalize_strings(options["without"])),
            profile=options["profile"],
            build=options["build"],
        ),
        options["false_alarms"],
        options["seed"],
        options["device"],
        arguments.build_read_options(reading),
        options["split"],
        arguments.normalize_strings(options["hold_out"]),
        arguments.expand_path(options["label_rules"]),
        TimeRange.from_bounds(options["since"], options["until"], reading.get("timezone")),
        fold_count=options.get("folds"),
    )
