"""The tune workflow: search a recipe's declared settings with Optuna, on validation rows only."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from idskit.contracts.errors import ModelError, SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.detector import Detector
from idskit.training import evaluate
from idskit.training.fitting import TrainingPlan, fit_detector
from idskit.training.recipe import DATA_SECTIONS, Choices, SearchSpace
from idskit.training.run import TrainingData, train_bundle
from idskit.workflows.executor import open_executor
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.training.request import TrainRequest
from idskit.workflows.training.train import TrainingRun, register_bundle

if TYPE_CHECKING:
    from idskit.training.search import Trial


@dataclass(frozen=True)
class TuningResult:
    """The registered best model, and every finished trial."""

    best_run: TrainingRun
    trials: list[Trial]  # best first
    resumed_trial_count: int  # trials loaded from earlier runs


def tune_recipe(
    request: TrainRequest,
    repository: ModelRepository,
    *,
    recipe: str = "default",
    trial_count: int = 20,
    progress: ProgressCallback = ignore_progress,
    cluster_address: str | None = None,
) -> TuningResult:
    """Search until `trial_count` trials exist, then retrain, test and register the best."""
    if not find_spec("optuna"):
        raise SettingError(
            'Tuning needs Optuna. Install it with: pip install ".[tune]", in a clone of idskit.'
        )
    from idskit.training.search import HyperparameterSearch

    plan = request.build_validated_plan(recipe, cluster_address)
    search_space = _build_search_space(request, recipe, plan)

    def build_trial_plan(settings: dict[str, Any], plan_progress: ProgressCallback) -> TrainingPlan:
        return request.build_plan(
            recipe,
            ignore_progress if cluster_address else plan_progress,
            _format_settings(settings),
        )

    def report_trial_progress(stage: str, *args: Any, **kwargs: Any) -> None:
        progress(f"Trial {finished_count + 1} of {trial_count}: {stage}", *args, **kwargs)

    request.check_inputs(repository)
    with open_executor(cluster_address) as executor:
        training_data = request.read_training_data([plan], progress)
        run_job = executor.broadcast_function(partial(_run_with_data, training_data))
        search = HyperparameterSearch(
            _get_journal_path(request, training_data, plan, search_space, repository),
            search_space,
            request.seed,
        )
        resumed_count = finished_count = len(search.list_finished_trials())
        progress("Searching", finished_count, trial_count)
        while proposals := search.propose_settings(trial_count):
            jobs = (
                partial(
                    _run_trial,
                    plan=build_trial_plan(proposal, report_trial_progress),
                    allow_failure=bool(proposal),
                )
                for proposal in proposals
            )
            for settings, macro_f1 in zip(
                proposals, executor.map_tasks(run_job, jobs), strict=True
            ):
                search.record_trial(settings, macro_f1)
                progress("Searching", finished_count := finished_count + 1, trial_count)

        best_trial, *_ = ranked_trials = sorted(
            search.list_finished_trials(), key=lambda trial: -(trial.macro_f1 or 0)
        )
        note = (
            f"These settings were the best of {finished_count} trials, "
            f"with validation macro-F1 {best_trial.macro_f1:.4f}."
        )
        progress("Training with the best settings")
        job = partial(
            train_bundle, plan=build_trial_plan(best_trial.settings, progress), notes=(note,)
        )
        (bundle,) = executor.map_tasks(run_job, [job])
    return TuningResult(
        register_bundle(request.name, bundle, repository), ranked_trials, resumed_count
    )


def _build_search_space(request: TrainRequest, recipe: str, plan: TrainingPlan) -> SearchSpace:
    fixed_names = {setting.partition("=")[0].strip() for setting in request.recipe_settings}
    search_space = {
        name: values for name, values in plan.recipe.search.items() if name not in fixed_names
    }
    if not search_space or plan.task == "anomaly":
        raise SettingError(
            f"The recipe {plan.recipe.name} declares no classifier settings to search. "
            "Add a [search] table to it."
        )
    if data_settings := [name for name in search_space if name.partition(".")[0] in DATA_SECTIONS]:
        raise SettingError(
            f"{data_settings[0]} changes the validation rows, so it cannot be searched. "
            "Pass it with --set."
        )
    # Report an invalid value in the [search] table before any trial runs.
    for name, values in search_space.items():
        for value in values.choices if isinstance(values, Choices) else (values.low, values.high):
            request.build_plan(recipe, ignore_progress, _format_settings({name: value}))
    return search_space


def _get_journal_path(
    request: TrainRequest,
    training_data: TrainingData,
    plan: TrainingPlan,
    search_space: SearchSpace,
    repository: ModelRepository,
) -> Path:
    """Return the path of the search journal for this data, recipe and seed."""
    # The repr of this tuple is hashed: changing it restarts every stored search.
    search_key: tuple[object, ...] = (
        [stats.sha256 for stats in training_data.dataset.read_stats],
        training_data.dataset.schema,
        (request.options.timezone, request.options.date_order),
        plan.recipe.dump_settings(),
        search_space,
        (plan.task, plan.hold_out_test, plan.false_alarms, plan.seed),
    )
    if request.label_rules_path or request.time_range:
        label_rules = training_data.dataset.label_rules
        search_key += (label_rules and label_rules.sha256, request.time_range)
    (directory := repository.path.with_name("searches")).mkdir(exist_ok=True)
    return directory / f"{hashlib.sha256(repr(search_key).encode()).hexdigest()[:16]}.log"


def _format_settings(values: dict[str, Any]) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in values.items()]


def _run_with_data(training_data: TrainingData, job: Callable[[TrainingData], Any]) -> Any:
    return job(training_data)


def _run_trial(
    training_data: TrainingData, plan: TrainingPlan, allow_failure: bool
) -> float | None:
    """Return the validation macro-F1, or None if training fails and `allow_failure` is set."""
    try:
        fit_result = fit_detector(training_data.select_dataset(plan), plan)
    except ModelError:
        if allow_failure:
            return None
        raise
    detector = Detector(fit_result.manifest, fit_result.graphs)
    metrics = evaluate.evaluate_detector(
        evaluate.HoldoutSet(fit_result.validation, ""), detector
    ).metrics
    return metrics.macro_f1 if metrics else 0
