import pytest

from idskit.training.recipe import load_recipe


@pytest.mark.parametrize("name", ["autoencoder", "cnn", "dnn", "transformer"])
def test_baseline_recipe_has_same_steps_as_ae_dtnn(name):
    baseline_steps, ae_dtnn_steps = (
        load_recipe(recipe_name, [], False).dump_settings()["steps"]
        for recipe_name in (name, "ae-dtnn")
    )
    assert baseline_steps == ae_dtnn_steps != []
