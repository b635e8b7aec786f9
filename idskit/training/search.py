"""Hyperparameter search: Optuna proposes the trials and stores them in one journal file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from idskit.training.recipe import Choices, Range, SearchSpace

STARTUP_TRIAL_COUNT = 10  # Optuna samples this many trials at random before it uses results
MIN_TRIALS_PER_ROUND = 4


@dataclass(frozen=True)
class Trial:
    """One finished trial. `number` starts at 1."""

    number: int
    settings: dict[str, Any]  # empty for the unmodified recipe
    macro_f1: float | None  # on the validation rows; None if training failed


@contextmanager
def _suppress_optuna_logs() -> Iterator[None]:
    """Log only errors within the block. The level is process-wide, so it is restored on exit."""
    logger = logging.getLogger("optuna")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


class HyperparameterSearch:
    """A resumable search in rounds, whose proposals depend only on the results of earlier rounds.

    A round's trials can therefore run in parallel, and each trial is independent of the worker
    count and of interruptions.
    """

    @_suppress_optuna_logs()
    def __init__(self, path: Path, space: SearchSpace, seed: int) -> None:
        self._space = {name: _build_distribution(values) for name, values in space.items()}
        self._seed = seed
        self._study = optuna.create_study(
            storage=optuna.storages.JournalStorage(JournalFileBackend(str(path))),
            study_name=path.stem,
            direction="maximize",
            load_if_exists=True,
        )

    def list_finished_trials(self) -> list[Trial]:
        """Return the recorded trials in order, including those of earlier runs."""
        return [
            Trial(number, trial.params, trial.value)
            for number, trial in enumerate(self._study.trials, 1)
        ]

    @_suppress_optuna_logs()
    def propose_settings(self, max_trial_count: int) -> list[dict[str, Any]]:
        """Return settings for the rest of the current round, up to `max_trial_count` in total."""
        trials, round_start, round_end = self._study.trials, 0, STARTUP_TRIAL_COUNT
        while round_end <= len(trials):
            round_start = round_end
            round_end += max(MIN_TRIALS_PER_ROUND, round_end // 4)
        proposal_study = optuna.create_study(direction="maximize")
        proposal_study.add_trials(trials[:round_start])
        proposals = []
        for trial_index in range(len(trials), min(round_end, max_trial_count)):
            proposal_study.sampler = optuna.samplers.TPESampler(
                seed=(self._seed + trial_index) % 2**32, constant_liar=False
            )
            proposals.append(proposal_study.ask(self._space).params if trial_index else {})
        return proposals

    @_suppress_optuna_logs()
    def record_trial(self, settings: dict[str, Any], macro_f1: float | None) -> None:
        """Store the next trial's result. `macro_f1` is None if training failed."""
        trial = optuna.trial.create_trial(
            state=TrialState.PRUNED if macro_f1 is None else TrialState.COMPLETE,
            value=macro_f1,
            params=settings,
            distributions={name: self._space[name] for name in settings},
        )
        self._study.add_trial(trial)


def _build_distribution(values: Range | Choices) -> BaseDistribution:
    if isinstance(values, Choices):
        return CategoricalDistribution(values.choices)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
