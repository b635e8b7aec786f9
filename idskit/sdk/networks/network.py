"""Base classes for Keras architectures."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from idskit.contracts.architecture import (
    Architecture,
    Device,
    FittedModel,
    Job,
    Novelty,
    Stage,
    View,
)
from idskit.contracts.rows import Export, Matrix, Rows
from idskit.sdk.networks.checkpoints import CheckpointStore
from idskit.sdk.networks.losses import ClassLoss
from idskit.sdk.networks.optimizers import Optimizer, OptimizerName
from idskit.sdk.networks.phases import (
    Phase,
    PhaseRunner,
    Schedule,
    compute_absolute_error,
    compute_probabilities,
)
from idskit.sdk.networks.runtime import (
    DeviceContext,
    Model,
    Tensor,
    get_backend,
    keras,
    select_device,
    suppress_stderr,
)
from idskit.sdk.networks.trainer import BatchPredictor, assign_variable_values
from idskit.sdk.networks.weights import assign_weights, serialize_weights

EXPORT_CHECK_ROW_COUNT = 64
DEFAULT_FOCAL_GAMMA = 2


@dataclass(frozen=True)
class BuiltNetwork:
    """The training phases of a network and its inference model, which share their layers."""

    phases: tuple[Phase, ...]
    model: Model  # maps features to the exported output


class Network(Architecture):
    """A classifier. Implement `hidden`; the output layer, training and export are provided."""

    training_setting_names: ClassVar[frozenset[str]] = frozenset(
        {
            *("epochs", "batch_size", "learning_rate", "min_learning_rate", "plateau", "patience"),
            *("optimizer", "momentum", "weight_decay", "dropout", "joint"),
            *("loss", "focal_gamma", "focal_alpha", "label_smoothing"),
        }
    )

    epochs: PositiveInt = 20
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-3
    min_learning_rate: PositiveFloat = 1e-5
    # Both count epochs without a lower validation loss; 0 disables them.
    plateau: NonNegativeInt = 2  # epochs until the learning rate is halved
    patience: NonNegativeInt = 6  # epochs until training stops
    optimizer: OptimizerName = "adam"  # of every phase
    momentum: float | None = Field(None, ge=0, lt=1)  # 0.9, or 0 for rmsprop; Adam's beta_1
    weight_decay: NonNegativeFloat | None = None  # 0, or 0.004 for adamw
    loss: Literal["cross-entropy", "focal"] = "cross-entropy"  # of the classifier
    focal_gamma: NonNegativeFloat = DEFAULT_FOCAL_GAMMA
    # The weight of attack rows; benign rows have 1 - focal_alpha. By default both have 1.
    focal_alpha: float | None = Field(None, gt=0, lt=1)
    label_smoothing: float = Field(0, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_loss(self) -> Self:
        if self.loss != "focal" and (self.focal_alpha or self.focal_gamma != DEFAULT_FOCAL_GAMMA):
            raise ValueError('focal_gamma and focal_alpha require loss = "focal"')
        if isinstance(self, Novelty) and (self.loss == "focal" or self.label_smoothing):
            raise ValueError("a novelty model has no classes, so no focal loss or label_smoothing")
        return self

    @abstractmethod
    def hidden(self, x: Tensor) -> Tensor:
        """Return the result of Keras layers and `keras.ops` on `x`. Both are [rows, columns]."""

    def build_output_layer(self, logit_count: int) -> Model:
        """Return the layer that maps the output of `hidden` to `logit_count` logits."""
        return keras.layers.Dense(logit_count)

    def phases(self, features: int, classes: int) -> tuple[Phase, ...]:
        """Return the training phases for `features` input columns and `classes` classes.

        The last phase is the classifier, and is the one exported.
        """
        x = keras.Input((features,))
        # Layers draw their seeds in creation order, and the output layer must draw first.
        output_layer = self.build_output_layer(1 if classes == 2 else classes)
        logits = output_layer(self.hidden(x))
        return (Phase("classifier", keras.Model(x, logits), "classes", self.build_schedule()),)

    def build_schedule(self) -> Schedule:
        """Return the schedule that this network's settings define."""
        return Schedule(
            self.epochs,
            self.batch_size,
            self.learning_rate,
            self.patience,
            self.plateau,
            self.min_learning_rate,
        )

    def compute_exported_output(self, x: Tensor, outputs: Tensor) -> Tensor:
        """Return the exported tensor, from the features `x` and the last phase's `outputs`."""
        return compute_probabilities(outputs)

    def build_views(self, phases: tuple[Phase, ...], rows: Rows) -> tuple[View, ...]:
        """Return diagnostic tables of the trained `phases`, computed on the validation `rows`."""
        return ()

    def build_network(self, feature_count: int, class_count: int, seed: int = 0) -> BuiltNetwork:
        """Return an untrained network whose initial weights depend only on `seed`."""
        keras.utils.set_random_seed(seed % 2**32)
        optimizer = Optimizer(self.optimizer, self.momentum, self.weight_decay)
        gamma = self.focal_gamma if self.loss == "focal" else 0
        class_loss = ClassLoss(gamma, self.focal_alpha, self.label_smoothing)
        phases = tuple(
            replace(phase, optimizer=optimizer, class_loss=class_loss)
            for phase in self.phases(feature_count, class_count)
        )
        x, last_phase = keras.Input((feature_count,)), phases[-1]
        outputs = last_phase.model(last_phase.frozen_encoder(x) if last_phase.frozen_encoder else x)
        return BuiltNetwork(phases, keras.Model(x, self.compute_exported_output(x, outputs)))

    def prepare(self, device: Device) -> None:
        """Start the backend. Raise `SettingError` if `device` is unavailable."""
        select_device(device)

    def fit(self, job: Job) -> FittedModel:
        """Train every phase on `job`, and return the exported model with its history."""
        device_context = select_device(job.device)
        with device_context.open_scope():
            job.progress("Building the network")
            built_network = self.build_network(
                job.train.x.shape[1], len(job.train.classes), job.seed
            )
            self._check_export(built_network.model, job.train, device_context)
            history, notes = self.train_network(built_network, job, device_context)
            job.progress("Exporting the network")
            export = self.export_model(built_network.model, device_context)
            views = self.build_views(built_network.phases, job.validation)
            weights = serialize_weights(built_network.phases)
        libraries = dict.fromkeys(("keras", get_backend().name, "tensorflow", "tf2onnx"))
        return FittedModel(
            export, history, str(device_context), tuple(libraries), views, weights, notes
        )

    def train_network(
        self, built_network: BuiltNetwork, job: Job, device_context: DeviceContext
    ) -> tuple[tuple[Stage, ...], tuple[str, ...]]:
        """Train from the job's checkpoints or initial weights. Return the history and notes."""
        if job.initial_weights:
            assign_weights(built_network.phases, job.initial_weights)
            # More pretraining would change the input that the classifier's weights expect.
            built_network = replace(built_network, phases=built_network.phases[-1:])
        shapes = [
            [tuple(variable.shape) for variable in phase.model.variables]
            for phase in built_network.phases
        ]
        checkpoints = CheckpointStore(job, f"{self!r} {shapes}")
        history = train_phases(built_network, job, device_context, checkpoints)
        return history, tuple(checkpoints.notes)

    def export_model(self, model: Model, device_context: DeviceContext) -> Export:
        """Return the ONNX graph of `model`, with the Keras function that it must match."""
        # Deferred, so that building and training need no ONNX library.
        from idskit.sdk.networks.export import to_onnx

        predictor = BatchPredictor(model, device_context)

        def predict_native(x: Matrix) -> Matrix:
            with device_context.open_scope(), suppress_stderr():
                return predictor(x)

        return Export(to_onnx(self, model), predict_native)

    def _check_export(self, model: Model, rows: Rows, device_context: DeviceContext) -> None:
        """Raise `ModelError` before training starts if `model` cannot be exported."""
        from idskit.training.parity import load_verified_graph

        load_verified_graph(
            self.export_model(model, device_context),
            rows.x[:EXPORT_CHECK_ROW_COUNT],
            type(self).__name__,
        )


class PretrainedNetwork(Network):
    """A classifier whose input comes from an autoencoder that is pretrained without labels."""

    pretrain_epochs: PositiveInt = 20
    pretrain_batch_size: PositiveInt = 128
    pretrain_learning_rate: PositiveFloat = 1e-3
    joint: bool = False  # whether the autoencoder's layers are fine-tuned with the classifier

    @abstractmethod
    def autoencoder(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the classifier's input and the reconstruction of `x`.

        If the reconstruction is None, there is no pretraining phase, and the layers are trained
        with the classifier.
        """

    def phases(self, features: int, classes: int) -> tuple[Phase, ...]:
        """Return the autoencoder's phase, if there is one, and the classifier's."""
        x = keras.Input((features,))
        encoded, reconstruction = self.autoencoder(x)
        (classifier_phase,) = super().phases(encoded.shape[-1], classes)
        if self.joint or reconstruction is None:
            last_phase = replace(
                classifier_phase, model=keras.Model(x, classifier_phase.model(encoded))
            )
        else:
            last_phase = replace(classifier_phase, frozen_encoder=keras.Model(x, encoded))
        if reconstruction is None:
            return (last_phase,)
        schedule = Schedule(
            self.pretrain_epochs,
            self.pretrain_batch_size,
            self.pretrain_learning_rate,
            self.patience,
        )
        return Phase("autoencoder", keras.Model(x, reconstruction), "inputs", schedule), last_phase


class NoveltyNetwork(Network, Novelty):
    """Reconstructs benign rows from `hidden`. The anomaly score is the mean absolute error."""

    def phases(self, features: int, classes: int) -> tuple[Phase, ...]:
        """Return one phase, which trains the model to reconstruct its input."""
        x = keras.Input((features,))
        model = keras.Model(x, keras.layers.Dense(features)(self.hidden(x)))
        return (Phase("reconstruction", model, "usual inputs", self.build_schedule()),)

    def compute_exported_output(self, x: Tensor, outputs: Tensor) -> Tensor:
        """Return the anomaly scores, as [rows, 1]."""
        return keras.ops.expand_dims(compute_absolute_error(x, outputs), -1)


def train_phases(
    built_network: BuiltNetwork,
    job: Job,
    device_context: DeviceContext,
    checkpoints: CheckpointStore | None = None,
) -> tuple[Stage, ...]:
    """Train every phase and return their histories. Call it in `device_context.open_scope()`.

    Each phase ends with the weights of its epoch with the lowest validation loss.
    """
    checkpoints = checkpoints or CheckpointStore(replace(job, checkpoint_directory=None), "")
    history = []
    for index, phase in enumerate(built_network.phases):
        checkpoint = checkpoints.read_checkpoint(index, phase.name)
        if not (checkpoint and checkpoint.progress.is_finished):
            checkpoint = PhaseRunner(phase, job, device_context).run_epochs(
                checkpoint, partial(checkpoints.write_checkpoint, index)
            )
        assign_variable_values(phase.model, checkpoint.best_values)
        progress = checkpoint.progress
        validation_losses = tuple(progress.validation_losses) if len(job.validation) else ()
        history.append(
            Stage(
                phase.name,
                len(job.train),
                progress.seconds,
                tuple(progress.train_losses),
                validation_losses,
            )
        )
    return tuple(history)
