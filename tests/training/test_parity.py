from dataclasses import replace

from idskit_models.boosting import LightGBM
from tests.support import run_cli


def test_export_that_differs_from_the_native_model_is_not_registered(synthetic_logs, monkeypatch):
    fit = LightGBM.fit

    def fit_with_native_offset(self, job):
        model = fit(self, job)
        export = replace(model.export, native=lambda x: model.export.native(x) + 0.01)
        return replace(model, export=export)

    monkeypatch.setattr(LightGBM, "fit", fit_with_native_offset)
    run_cli("train", synthetic_logs[0], "--name", "m", "--set", "model.rounds=3").assert_failure(
        "disagrees", "0.01"
    )
    assert run_cli("models", "list", "--json").parse_json()["models"] == []
