"""The results of `train` and `tune`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from idskit.api import dataframes
from idskit.api.results import ModelResult
from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.training.record import TrainingRecord
    from idskit.workflows.training.train import TrainingRun
    from idskit.workflows.training.tune import TuningResult


@dataclass(frozen=True)
class TrainResult(ModelResult):
    """The result of `train`. Except in `runs` and `spread`, it describes the last run."""

    report: "TrainingRecord" = field(repr=False)
    _runs: "list[TrainingRun]" = field(repr=False)

    @cached_property
    def runs(self) -> "DataFrame":
        """One row per registered version, with its recipe, seed, fold and test metrics."""
        rows = {
            run.model: {"recipe": run.record.recipe, "seed": run.record.seed}
            | {"fold": run.record.settings["split"].get("fold") or None}
            | {name: getattr(run.record.metrics, name, None) for name in PRIMARY_METRIC_NAMES}
            for run in self._runs
        }
        return dataframes.convert_named_rows(rows, "model")

    @cached_property
    def spread(self) -> "DataFrame":
        """Each metric's `mean` and `std`, indexed by recipe and metric. Empty for single runs."""
        from pandas import DataFrame

        from idskit.workflows.training.train import aggregate_seed_metrics

        rows = [
            (recipe, metric, *statistics)
            for recipe, statistics_by_metric in aggregate_seed_metrics(self._runs).items()
            for metric, statistics in statistics_by_metric.items()
        ]
        table = DataFrame(rows, columns=["recipe", "metric", "mean", "std"])
        return table.set_index(["recipe", "metric"])

    def _get_record(self) -> "TrainingRecord":
        return self.report

    def __rich__(self) -> "RenderableType":
        from idskit.report.runs import render_training_runs
        from idskit.workflows.training.train import aggregate_seed_metrics

        return render_training_runs(self._runs, aggregate_seed_metrics(self._runs))


@dataclass(frozen=True)
class TuneResult(ModelResult):
    """The result of `tune`. It describes the registered model, which has the best settings."""

    report: "TuningResult" = field(repr=False)

    @property
    def settings(self) -> dict[str, object]:
        """The best trial's settings, as `train` accepts them. Empty if the recipe's were best."""
        return dict(self.report.trials[0].settings)

    @cached_property
    def trials(self) -> "DataFrame":
        """One row per trial, the best first: its validation `macro_f1`, and its settings."""
        from pandas import DataFrame

        rows = [
            {"trial": trial.number, "macro_f1": trial.macro_f1, **trial.settings}
            for trial in self.report.trials
        ]
        return DataFrame(rows).set_index("trial")

    def _get_record(self) -> "TrainingRecord":
        return self.report.best_run.record

    def __rich__(self) -> "RenderableType":
        from idskit.report.runs import render_tuning_report

        return render_tuning_report(self.report)
