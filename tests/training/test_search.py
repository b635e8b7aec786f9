import logging

import optuna
import pytest

from idskit.training.recipe import Range
from idskit.training.search import HyperparameterSearch


def test_search_logs_nothing_and_restores_optuna_log_level(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "handlers", [caplog.handler])
    caplog.set_level(logging.DEBUG, "optuna")

    search = HyperparameterSearch(
        tmp_path / "search.log", {"model.rounds": Range(low=1, high=9)}, seed=0
    )
    for settings in search.propose_settings(3):
        search.record_trial(settings, 0.5)
    assert len(search.list_finished_trials()) == 3
    assert not caplog.records
    assert optuna.logging.get_verbosity() == logging.DEBUG

    with pytest.raises(KeyError):
        search.record_trial({"unknown": 1}, 0.5)
    assert optuna.logging.get_verbosity() == logging.DEBUG
