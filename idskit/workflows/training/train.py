"""The train workflow: loader > split > encoder > steps > architecture > detector > registry."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.bundle import Bundle
from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES
from idskit.training.record import TrainingRecord
from idskit.training.run import TrainingData, train_bundle
from idskit.training.warm_start import WarmStart
from idskit.workflows.executor import Executor, open_executor
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.models.retraining import load_warm_start, resolve_recipe
from idskit.workflows.training.checkpoints import RunCheckpoints
from idskit.workflows.training.request import TrainRequest


@dataclass(frozen=True)
class TrainingRun:
    """A registered version's NAME@N reference and training record."""

    model: str
    record: TrainingRecord


def train_models(
    request: TrainRequest,
    repository: ModelRepository,
    *,
    recipes: Sequence[str] = (),
    warm_start_ref: str | None = None,
    resume: bool = False,
    on_checkpoint_note: Callable[[str], None] | None = None,
    seed_count: int = 1,
    progress: ProgressCallback = ignore_progress,
    cluster_address: str | None = None,
) -> list[TrainingRun]:
    """Train each recipe with `seed_count` seeds and each fold, and return the registered runs.

    Nothing is registered until every model has been trained and tested. Without `recipes`, the
    recipe is that of `warm_start_ref`, or else default. `on_checkpoint_note` is called before
    training if there is no checkpoint to resume from, or if one is discarded.
    """
    progress("Loading the recipe")
    sources = [resolve_recipe(recipe, repository) for recipe in recipes]
    if warm_start_ref is not None:
        request = _add_warm_start(
            request, warm_start := load_warm_start(warm_start_ref, repository)
        )
        sources = sources or [warm_start.recipe]
    sources = sources or ["default"]
    names = [
        request.build_validated_plan(source, cluster_address).recipe.name for source in sources
    ]
    if len(set(names)) < len(names):
        raise SettingError(
            "Two recipes have the same name. Rename one of the files, or train them separately."
        )
    # A cluster worker cannot invoke this process's callback.
    plan_progress = ignore_progress if cluster_address else progress
    plans = [
        plan
        for source in sources
        for offset in range(seed_count)
        for plan in request.build_fold_plans(source, plan_progress, offset)
    ]
    request.check_inputs(repository)
    with open_executor(cluster_address) as executor:
        data = request.read_training_data(plans, progress)
        checkpoints = RunCheckpoints(repository, plans, data, request.options)
        notes = checkpoints.prepare_directories(resume)
        for note in notes:
            (on_checkpoint_note or progress)(note)
        bundles = _train_missing_bundles(checkpoints, data, notes, executor, progress)
    progress("Registering")
    runs = [register_bundle(request.name, bundle, repository) for bundle in bundles]
    checkpoints.remove_checkpoints()
    return runs


def _add_warm_start(request: TrainRequest, warm_start: WarmStart) -> TrainRequest:
    """Return `request` with the parent's task, and with common features if the parent has them."""
    options, parent = request.dataset_options, warm_start.manifest
    return replace(
        request,
        warm_start=warm_start,
        task=request.task or parent.task,
        dataset_options=replace(options, view="common")
        if parent.inputs.view == "common"
        else options,
    )


def _train_missing_bundles(
    checkpoints: RunCheckpoints,
    data: TrainingData,
    notes: tuple[str, ...],
    executor: Executor,
    progress: ProgressCallback,
) -> list[Bundle]:
    """Return the bundle of each plan. Only those that `checkpoints` lacks are trained."""
    plans = checkpoints.plans
    bundles = {
        index: bundle
        for index in range(len(plans))
        if (bundle := checkpoints.read_finished_bundle(index))
    }
    pending = [index for index in range(len(plans)) if index not in bundles]
    progress("Training", len(bundles), len(plans))
    results = executor.map_tasks(
        partial(train_bundle, data, notes=notes), [plans[index] for index in pending]
    )
    for index, bundle in zip(pending, results, strict=True):
        bundles[index] = bundle
        if len(bundles) < len(plans):  # the last one is registered at once
            checkpoints.write_finished_bundle(index, bundle)
        progress("Training", len(bundles), len(plans))
    return [bundles[index] for index in range(len(plans))]


def register_bundle(name: str, bundle: Bundle, repository: ModelRepository) -> TrainingRun:
    """Register `bundle` as the next version of `name`, and return it as a training run."""
    return TrainingRun(
        repository.register_model(name, bundle), TrainingRecord.from_json(bundle.record)
    )


def aggregate_seed_metrics(
    runs: Sequence[TrainingRun],
) -> dict[str, dict[str, tuple[float, float]]]:
    """Return each metric's mean and standard deviation, by recipe with more than one run."""
    values_by_recipe: dict[str, dict[str, list[float]]] = {}
    for run in runs:
        for name in PRIMARY_METRIC_NAMES:
            if (value := getattr(run.record.metrics, name, None)) is not None:
                values_by_recipe.setdefault(run.record.recipe, {}).setdefault(name, []).append(
                    value
                )
    return {
        recipe: {
            name: (statistics.mean(values), statistics.stdev(values))
            for name, values in values_by_metric.items()
            if values[1:]
        }
        for recipe, values_by_metric in values_by_recipe.items()
        if values_by_metric["accuracy"][1:]
    }
