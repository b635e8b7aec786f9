"""Training, export and device selection of `Network`."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from idskit.detector.graph import OnnxGraph
from idskit.sdk import ModelError, SettingError
from idskit.sdk.networks import Network, Schedule, keras
from idskit.sdk.networks.losses import ClassLoss
from idskit.sdk.networks.network import train_phases
from idskit.sdk.networks.phases import compute_probabilities
from idskit.sdk.networks.runtime import DeviceContext, get_backend, select_device
from idskit.sdk.networks.trainer import Examples, Trainer
from idskit.training.parity import load_verified_graph
from idskit_models.ae_dtnn import AeDtnn
from tests.models.networks import COLUMN_COUNT, SMALL_NETWORKS, make_job, make_separable_rows


class MinimalNetwork(Network):
    """A minimal network, like a third-party plugin's."""

    epochs: int = 3
    learning_rate: float = 0.01

    def hidden(self, x):
        return keras.layers.Dense(
            16, activation="relu", activity_regularizer=keras.regularizers.L1(1e-4)
        )(x)


def run_python(code, **environment):
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.startswith("TF_")
    }
    return subprocess.run(
        [sys.executable, "-c", code],
        env={**inherited_variables, **environment},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_each_network_trains_and_exports(name):
    job = make_job(class_count=2)
    fitted = SMALL_NETWORKS[name].fit(job)
    probabilities = load_verified_graph(fitted.export, job.validation.x, name)(job.validation.x)
    assert probabilities.shape == (60, 2)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert np.mean(probabilities.argmax(axis=1) == job.validation.y) > 0.9
    assert fitted.device == "cpu"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "dnn")) for name in SMALL_NETWORKS],
)
def test_same_seed_gives_the_same_graph(name):
    job = make_job(class_count=2)
    assert len({SMALL_NETWORKS[name].fit(job).export.graph for _ in range(2)}) == 1


def test_different_seeds_give_different_models():
    assert (
        MinimalNetwork().fit(make_job(seed=1)).export.graph
        != MinimalNetwork().fit(make_job(seed=2)).export.graph
    )


def test_output_layer_draws_first_seed_as_in_published_results():
    actual_weights = MinimalNetwork().build_network(COLUMN_COUNT, 3, seed=5).model.get_weights()
    keras.utils.set_random_seed(5)
    output_layer, x = keras.layers.Dense(3), keras.Input((COLUMN_COUNT,))
    expected_weights = keras.Model(x, output_layer(MinimalNetwork().hidden(x))).get_weights()
    for actual, expected in zip(actual_weights, expected_weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_trains_on_fewer_rows_than_batch_size():
    job = make_job(row_count=6)
    outputs = OnnxGraph(MinimalNetwork().fit(job).export.graph)(job.train.x)
    assert outputs.argmax(axis=1).tolist() == job.train.y.tolist()


@pytest.mark.parametrize(
    ("use_xla", "settings", "class_name", "arguments"),
    [
        (False, {}, "Adam", {}),
        (True, {}, "Adam", {}),
        (False, {"optimizer": "adamw"}, "AdamW", {}),
        (
            False,
            {"optimizer": "sgd", "weight_decay": 1},
            "SGD",
            {"momentum": 0.9, "weight_decay": 1},
        ),
        (False, {"optimizer": "rmsprop"}, "RMSprop", {}),
        (False, {"optimizer": "rmsprop", "momentum": 0.5}, "RMSprop", {"momentum": 0.5}),
    ],
)
def test_training_steps_match_keras_fit(use_xla, settings, class_name, arguments):
    network, rows = MinimalNetwork(**settings), make_separable_rows(48)
    rows = replace(rows, weight=np.linspace(0.2, 3, 48, dtype=np.float32))
    phase, reference_phase = (network.build_network(COLUMN_COUNT, 3).phases[0] for _ in range(2))
    trainer = Trainer(phase.model, phase.compute_loss, use_xla, phase.optimizer)
    examples = Examples(rows.x, rows.y.astype(np.int32), rows.weight)
    trainer.run_steps(examples, np.arange(48, dtype=np.int32).reshape(6, 8), range(6), 0.01)

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    reference_phase.model.compile(getattr(keras.optimizers, class_name)(0.01, **arguments), loss)
    reference_phase.model.fit(
        rows.x, rows.y, 8, sample_weight=rows.weight, shuffle=False, verbose=0
    )
    for actual, expected in zip(
        trainer.get_variable_values()[0], reference_phase.model.get_weights(), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("settings", "class_name", "arguments"),
    [
        ({"label_smoothing": 0.2}, "CategoricalCrossentropy", {"label_smoothing": 0.2}),
        ({"loss": "focal"}, "CategoricalFocalCrossentropy", {"alpha": 1}),
        (
            {"loss": "focal", "focal_gamma": 0.5, "focal_alpha": 0.8, "label_smoothing": 0.1},
            "CategoricalFocalCrossentropy",
            {"gamma": 0.5, "alpha": [0.2, 0.8, 0.8], "label_smoothing": 0.1},
        ),
    ],
)
def test_losses_match_keras(class_count, settings, class_name, arguments):
    (phase,) = MinimalNetwork(**settings).build_network(COLUMN_COUNT, class_count).phases
    rows = make_separable_rows(48, class_count)
    outputs = phase.model(rows.x * 5)
    if isinstance(arguments.get("alpha"), list):
        arguments = arguments | {"alpha": arguments["alpha"][:class_count]}
    keras_loss = getattr(keras.losses, class_name)(reduction=None, **arguments)
    expected = keras_loss(np.eye(class_count)[rows.y], compute_probabilities(outputs))
    actual = phase.compute_loss(Examples(rows.x, rows.y, rows.weight), outputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


def test_focal_loss_of_saturated_logits_has_finite_gradient():
    class_loss, labels = ClassLoss(gamma=0.5), np.array([0, 1], np.int32)
    logits = keras.ops.convert_to_tensor(np.array([[200, 0], [200, 0]], np.float32))
    _, (gradient,) = get_backend().compute_gradients(
        lambda inputs: (keras.ops.sum(class_loss.compute_row_losses(labels, *inputs)), None),
        [logits],
    )
    np.testing.assert_allclose(gradient, [[0, 0], [1, -1]], atol=1e-6)


def test_training_stops_early_and_keeps_the_best_epoch():
    job = make_job()
    mislabeled = replace(job.validation, y=(job.validation.y + 1) % 3)
    fitted = MinimalNetwork(epochs=20, patience=3).fit(replace(job, validation=mislabeled))
    (stage,) = fitted.history
    assert len(stage.loss) == len(stage.validation_loss) == 1 + 3
    true_class_probabilities = OnnxGraph(fitted.export.graph)(mislabeled.x)[
        np.arange(len(mislabeled)), mislabeled.y
    ]
    assert -np.log(true_class_probabilities).mean() == pytest.approx(
        min(stage.validation_loss), rel=1e-4
    )


def test_learning_rate_halves_on_plateau_down_to_minimum():
    schedule, rates = Schedule(30, 128, 1e-3, plateau=2, min_learning_rate=2e-4), [1e-3]
    for stale_epochs in (0, 1, 2, 0, 1, 2, 3, 4, 5, 6):
        rates.append(schedule.get_next_learning_rate(rates[-1], stale_epochs))
    assert rates[1:] == [1e-3, 1e-3, 5e-4, 5e-4, 5e-4, 2.5e-4, 2.5e-4, 2e-4, 2e-4, 2e-4]


@pytest.mark.parametrize("joint", [False, True])
def test_autoencoder_is_fine_tuned_only_when_joint(joint):
    built_network = AeDtnn(parts="ae", epochs=1, joint=joint).build_network(COLUMN_COUNT, 3)
    autoencoder = built_network.phases[0].model
    initial_kernel = autoencoder.get_weights()[0]
    train_phases(
        replace(built_network, phases=built_network.phases[1:]), make_job(), DeviceContext()
    )
    assert (autoencoder.get_weights()[0] != initial_kernel).any() == joint


def test_fit_reports_progress_history_and_attention_views():
    reports = {}

    def record_progress(stage, done=0, total=None, note=""):
        reports[stage] = done, total

    fitted = SMALL_NETWORKS["sae-am"].fit(make_job(progress=record_progress))
    stages = [(stage.name, stage.rows, len(stage.loss)) for stage in fitted.history]
    assert stages == [("autoencoder", 300, 1), ("classifier", 300, 4)]
    assert reports["Training the autoencoder"] == (1, 1)
    assert reports["Training the classifier"] == (4, 4)
    assert [len(view.columns) for view in fitted.views] == [30, 4, make_job().train.x.shape[1]]
    for view in fitted.views:
        fractions = np.array(list(view.rows.values()))
        assert list(view.rows) == ["benign", "scan", "flood"]
        np.testing.assert_allclose(fractions.sum(axis=1), 1, atol=1e-4)
        assert not np.allclose(fractions[0], fractions[1])


def test_an_interrupt_stops_training_within_an_epoch(capfd):
    def raise_interrupt(stage, done=0, total=None, note=""):
        if 0 < done < 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        MinimalNetwork().fit(make_job(progress=raise_interrupt))
    os.write(2, b"stderr restored")
    assert capfd.readouterr().err == "stderr restored"


def test_unexportable_network_fails_before_training():
    class Unconvertible(Network):
        def hidden(self, x):
            return keras.ops.erfinv(keras.layers.Dense(4, activation="tanh")(x) / 2)

    stages = []
    with pytest.raises(ModelError, match="ONNX"):
        Unconvertible().fit(make_job(progress=lambda stage, *_: stages.append(stage)))
    assert stages == ["Building the network"]


def test_non_finite_loss_error_recommends_scaling():
    job = make_job()
    unscaled_rows = replace(job.train, x=job.train.x * np.float32(1e30))
    with pytest.raises(ModelError, match="signed-log"):
        AeDtnn().fit(replace(job, train=unscaled_rows))


def test_missing_gpu_error_has_install_hint():
    if select_device("auto").gpu_name:
        pytest.skip("this machine has a GPU")
    with pytest.raises(SettingError, match=r'pip install "\.\[gpu\]"'):
        MinimalNetwork().prepare("gpu")


@pytest.mark.slow
def test_keras_is_imported_lazily_and_logs_nothing():
    process = run_python(
        "import sys\n"
        "from tests.models.networks import SMALL_NETWORKS, make_job\n"
        "assert not {'keras', 'tensorflow', 'onnx'} & set(sys.modules)\n"
        "SMALL_NETWORKS['sae-am'].prepare('auto')\n"
        "SMALL_NETWORKS['sae-am'].fit(make_job())\n"
        "print('stderr restored', file=sys.stderr)"
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "stderr restored\n")


def test_an_unsupported_backend_is_a_setting_error():
    code = "from idskit_models.baselines import Dnn; Dnn().prepare('auto')"
    assert (
        "SettingError: KERAS_BACKEND is 'torch'" in run_python(code, KERAS_BACKEND="torch").stderr
    )
