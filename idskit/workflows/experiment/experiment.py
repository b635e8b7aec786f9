"""The experiment workflow: train what a plan still lacks, then summarize all of its runs."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from idskit.contracts.architecture import Device
from idskit.contracts.errors import InputError, SettingError, format_name_list
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.evaluation.predictions import PairedMetric
from idskit.flows.inputs.discovery import Input
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.training.fitting import TrainingPlan
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.executor import Executor, open_executor
from idskit.workflows.experiment.datasets import build_data_request
from idskit.workflows.experiment.plan import Plan, Variant, load_plan
from idskit.workflows.experiment.runs import (
    RUNS_DIRECTORY,
    FinishedRun,
    PlannedRun,
    execute_run,
    read_finished_run,
)
from idskit.workflows.experiment.summary import ResultGroup, summarize_runs
from idskit.workflows.training.request import TrainRequest


@dataclass(frozen=True)
class RunFailure:
    """A run that produced no model. A rerun tries it again."""

    data: str
    model: str
    seed: int | None  # None if the dataset could not be read
    fold: int | None
    error: str


@dataclass
class ExperimentReport:
    """The result of `run_experiment`. Its field names are the keys of `--json`."""

    plan: str
    summary: str
    out: str
    evaluated_on: str  # "test" or "validation"
    compared_by: PairedMetric
    trained: int = 0  # runs that this command trained
    reused: int = 0  # runs that were found in `out`
    failures: list[RunFailure] = field(default_factory=list)
    groups: list[ResultGroup] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # the tables and figures, once written


def run_experiment(
    plan_path: Path,
    inputs: Sequence[Input],
    output_directory: Path,
    *,
    options: ReadOptions = ReadOptions(),
    device: Device = "auto",
    cluster_address: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ExperimentReport:
    """Train the runs of the plan that `output_directory` lacks, and return the results of all."""
    progress("Loading the plan")
    plan, variants = load_plan(plan_path)
    report = ExperimentReport(
        str(plan_path), plan.summary, str(output_directory), plan.evaluate, plan.compare_by
    )
    requests = {
        data.name: build_data_request(data, plan_path.parent, inputs, options, device)
        for data in plan.data
    }
    used_names = dict.fromkeys(variant.data for variant in variants)
    runs_by_data = {
        name: (request, _plan_runs(plan, variants, name, request))
        for name in used_names
        if (request := requests[name])
    }
    if missing := [data for data in plan.data if data.name in used_names.keys() - runs_by_data]:
        patterns = (f"{data.name} ({', '.join(data.files)})" for data in missing)
        message = f"No file matches these datasets: {format_name_list(patterns)}."
        if any(Path(pattern).suffix == "" for data in missing for pattern in data.files):
            message += " To match the files of a directory, write DIRECTORY/**."
        if not runs_by_data:
            raise InputError(f"{message} Pass their files, or change the patterns in {plan_path}.")
        report.notes.append(f"{message} They were left out.")
    _create_output_directory(output_directory, inputs)

    run_count = sum(len(runs) for _, runs in runs_by_data.values())
    with open_executor(cluster_address) as executor:
        runner = _Runner(report, executor, progress, run_count, is_local=not cluster_address)
        for request, runs in runs_by_data.values():
            runner.run_dataset(request, runs)
    progress("Summarizing")
    report.groups = summarize_runs(plan, variants, runner.finished_runs)
    return report


def _plan_runs(
    plan: Plan,
    variants: Sequence[Variant],
    data_name: str,
    request: TrainRequest,
) -> list[PlannedRun]:
    """Return the runs on one dataset. Every setting is validated here, before any training."""
    runs = []
    for variant in (variant for variant in variants if variant.data == data_name):
        try:
            for seed in plan.list_seeds():
                run_request = replace(
                    request,
                    settings=variant.format_settings(),
                    task=variant.task,
                    false_alarms=variant.false_alarms,
                    seed=seed,
                    fold_count=plan.folds,
                )
                runs += [
                    PlannedRun(
                        variant, replace(fold_plan, test_on_validation=plan.evaluate != "test")
                    )
                    for fold_plan in run_request.build_fold_plans(variant.recipe, ignore_progress)
                ]
        except SettingError as error:
            raise SettingError(f"{variant.name} on {data_name}: {error}") from error
    return runs


def _create_output_directory(directory: Path, inputs: Sequence[Input]) -> None:
    for path in (Path(str(item)) for item in inputs if not is_pandas_dataframe(item)):
        if path.is_dir() and directory.resolve().is_relative_to(path.resolve()):
            raise SettingError(
                f"{directory} is inside the input {path}, so a rerun would read it. "
                "Specify another --out."
            )
    runs_directory = directory / RUNS_DIRECTORY
    outputs = [*directory.glob("tables/*"), *directory.glob("figures/*")]
    if outputs and not runs_directory.is_dir():
        raise SettingError(
            f"{directory} has tables or figures that no experiment wrote. Specify another --out."
        )
    try:
        runs_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(f"Cannot create {runs_directory}: {error.strerror}.") from error


def _get_checkpoint_directory(run_path: Path) -> Path:
    return run_path.absolute().with_suffix(".checkpoints")


@dataclass
class _Runner:
    """Trains missing runs, stores each as soon as it ends, and counts them in `report`."""

    report: ExperimentReport
    executor: Executor
    progress: ProgressCallback
    run_count: int
    is_local: bool
    finished_runs: list[tuple[Variant, FinishedRun]] = field(default_factory=list)

    def run_dataset(self, request: TrainRequest, runs: Sequence[PlannedRun]) -> None:
        """Read the files of `request` once, and complete `runs`."""
        data_name = runs[0].variant.data
        try:
            data = request.read_training_data([run.plan for run in runs], self.progress)
        except InputError as error:
            self.report.failures.append(RunFailure(data_name, "all", None, None, str(error)))
            return
        self.report.notes += [f"{data_name}: {note}" for note in data.notes]
        directory = Path(self.report.out, RUNS_DIRECTORY)
        paths = [directory / f"{run.compute_digest(request, data)}.idskit" for run in runs]
        runs_by_path = dict(zip(paths, runs, strict=True))  # tables may share a run
        results = {path: read_finished_run(path) for path in runs_by_path}
        pending = [path for path, result in results.items() if result is None]
        self.report.reused += len(results) - len(pending)
        self.run_count -= len(runs) - len(pending)

        plans = (
            replace(
                self._attach_progress(runs_by_path[path]),
                checkpoint_directory=_get_checkpoint_directory(path),
            )
            for path in pending
        )
        outcomes = self.executor.map_tasks(partial(execute_run, data), plans) if pending else ()
        for path, outcome in zip(pending, outcomes, strict=True):
            if isinstance(outcome, str):
                run = runs_by_path[path]
                seed, fold = run.plan.seed, run.plan.recipe.split.fold
                self.report.failures.append(
                    RunFailure(data_name, run.variant.name, seed, fold, outcome)
                )
            else:
                with open_atomic_file(path) as file:
                    file.write(outcome)
                shutil.rmtree(_get_checkpoint_directory(path), ignore_errors=True)
                results[path] = read_finished_run(path)
                self.report.trained += 1
            self.progress("Training", self._count_ended_runs(), self.run_count)
        self.finished_runs += [
            (run.variant, result)
            for run, path in zip(runs, paths, strict=True)
            if (result := results[path])
        ]

    def _count_ended_runs(self) -> int:
        return self.report.trained + len(self.report.failures)

    def _attach_progress(self, run: PlannedRun) -> TrainingPlan:
        """Return the run's plan. A cluster worker cannot invoke this process's callback."""
        title = f"Run {self._count_ended_runs() + 1} of {self.run_count}, {run.variant.name}"

        def report_progress(stage: str, *args: Any, **kwargs: Any) -> None:
            self.progress(f"{title}: {stage}", *args, **kwargs)

        return replace(run.plan, progress=report_progress) if self.is_local else run.plan
