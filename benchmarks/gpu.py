"""Measure each network's training speed on one device, and verify the export of its weights.

python -m benchmarks.gpu train weights.npz     needs only Keras, its backend and pandas
python -m benchmarks.gpu resume checkpoints    likewise; the argument is a new directory
python -m benchmarks.gpu export weights.npz    needs TensorFlow, and may run on another machine

`resume` interrupts each network in each stage, with the focal loss and each optimizer in turn, and
compares the resumed weights with an uninterrupted run's. Names after the path select a subset.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.harness import format_markdown_table
from benchmarks.nsl_kdd import create_architecture, load_nsl_kdd_job, measure_epoch_seconds
from idskit.sdk.models import Device, Export, Job, Novelty
from idskit.sdk.networks import Network
from idskit.sdk.networks.runtime import DeviceContext, get_backend, select_device
from idskit.sdk.networks.trainer import BatchPredictor

PAPER_NETWORK_NAMES = (
    "ae-dtnn",
    "sae-am",
    "dae-bilstm",
    "bilstm",
    "cnn",
    "autoencoder",
    "dnn",
    "transformer",
)
NETWORK_NAMES = (*PAPER_NETWORK_NAMES, "tabm", "reconstruction")
EPOCH_COUNT = 4
OPTIMIZER_NAMES = ("adamw", "rmsprop", "sgd", "adam")
RESUME_ROW_COUNT = 20_000


def benchmark_training(weights_path: Path, names: Sequence[str], device: Device) -> None:
    """Train the networks `names`, print their speed, and save their weights and outputs."""
    job, device_context = load_nsl_kdd_job(), select_device(device)
    table_rows, arrays = [], {}
    for name in names:
        architecture, training_job = create_architecture(name, EPOCH_COUNT), job
        if is_novelty := isinstance(architecture, Novelty):
            train, validation = (rows.take(rows.y == 0) for rows in (job.train, job.validation))
            training_job = replace(job, train=train, validation=validation)
        with device_context.open_scope():
            network = architecture.build_network(job.train.x.shape[1], len(job.train.classes))
            seconds_by_phase = measure_epoch_seconds(network, training_job, device_context)
            outputs = BatchPredictor(network.model, device_context)(job.validation.x)
        accuracy = np.mean(outputs.argmax(axis=1) == job.validation.y)
        for phase, epoch_seconds in zip(network.phases, seconds_by_phase, strict=True):
            speed_cells = [
                phase.schedule.batch_size,
                f"{epoch_seconds:.3f}",
                f"{len(training_job.train) / epoch_seconds:,.0f}",
            ]
            has_accuracy = phase is network.phases[-1] and not is_novelty
            table_rows.append(
                [name, phase.name, *speed_cells, f"{accuracy:.2%}" if has_accuracy else ""]
            )
        arrays[name] = outputs
        arrays |= {
            f"{name}/{index}": weight for index, weight in enumerate(network.model.get_weights())
        }
    np.savez(weights_path, **arrays)
    print(
        f"{get_backend().name} on {device_context}: "
        f"{len(job.train):,} rows, {EPOCH_COUNT} epochs per stage\n"
    )
    print(
        format_markdown_table(
            ["Network", "Stage", "Batch size", "s/epoch", "Rows/s", "Validation accuracy"],
            table_rows,
        )
    )


def train_until_interrupt(
    architecture: Network, job: Job, device_context: DeviceContext, stage_name: str | None = None
) -> tuple[np.ndarray, float, tuple[str, ...]]:
    """Return the weights, accuracy and notes, or raise in the third epoch of `stage_name`."""

    def interrupt_stage(
        stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        if stage == f"Training the {stage_name}" and done > 2:
            raise InterruptedError

    network = architecture.build_network(job.train.x.shape[1], len(job.train.classes))
    _, notes = architecture.train_network(
        network, replace(job, progress=interrupt_stage), device_context
    )
    outputs = BatchPredictor(network.model, device_context)(job.validation.x)
    weights = np.concatenate([weight.ravel() for weight in network.model.get_weights()])
    return weights, float(np.mean(outputs.argmax(axis=1) == job.validation.y)), notes


def verify_resume(directory: Path, names: Sequence[str], device: Device) -> None:
    """Print how far each network's resumed weights are from those of an uninterrupted run."""
    directory.mkdir()
    job, device_context = load_nsl_kdd_job(), select_device(device)
    job = replace(job, train=job.train.take(np.arange(RESUME_ROW_COUNT)))
    table_rows = []
    for name, optimizer in zip(names, cycle(OPTIMIZER_NAMES)):
        architecture = create_architecture(name, EPOCH_COUNT)
        is_novelty = isinstance(architecture, Novelty)
        loss_settings = {} if is_novelty else {"loss": "focal", "label_smoothing": 0.01}
        architecture = architecture.model_copy(update={"optimizer": optimizer, **loss_settings})
        resumable_job = replace(job, checkpoint_directory=directory / name)
        with device_context.open_scope():
            expected, _, _ = train_until_interrupt(architecture, job, device_context)
            # A GPU's reductions may be nondeterministic, so two plain runs can differ as well.
            repeated, _, _ = train_until_interrupt(architecture, job, device_context)
            phases = architecture.build_network(job.train.x.shape[1], 2).phases
            for phase in phases:
                with suppress(InterruptedError):
                    train_until_interrupt(architecture, resumable_job, device_context, phase.name)
            actual, accuracy, notes = train_until_interrupt(
                architecture, resumable_job, device_context
            )
        if not notes or not notes[-1].endswith("after epoch 2."):
            raise SystemExit(f"{name} did not resume after epoch 2: {notes}")
        differences = [f"{np.abs(weights - expected).max():.1e}" for weights in (actual, repeated)]
        table_rows.append([name, optimizer, *differences, "" if is_novelty else f"{accuracy:.2%}"])
    print(f"{get_backend().name} on {device_context}: max weight difference from a first run\n")
    headers = ["Network", "Optimizer", "Resumed", "Uninterrupted", "Validation accuracy"]
    print(format_markdown_table(headers, table_rows))


def verify_exports(weights_path: Path, names: Sequence[str]) -> None:
    """Export the saved weights to ONNX, and print the max difference from the saved outputs."""
    from idskit.training.parity import load_verified_graph

    x, device_context = load_nsl_kdd_job().validation.x, select_device("cpu")
    table_rows = []
    with np.load(weights_path) as arrays, device_context.open_scope():
        for name in names:
            architecture, outputs = create_architecture(name, EPOCH_COUNT), arrays[name]
            model = architecture.build_network(x.shape[1], outputs.shape[1]).model
            model.set_weights([arrays[f"{name}/{index}"] for index in range(len(model.weights))])
            graph = architecture.export_model(model, device_context).graph
            exported_graph = load_verified_graph(
                Export(graph, lambda _, outputs=outputs: outputs), x, name
            )
            table_rows.append([name, f"{np.abs(exported_graph(x) - outputs).max():.1e}"])
    print(format_markdown_table(["Network", "Max export difference"], table_rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["train", "resume", "export"])
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", default=NETWORK_NAMES)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    arguments = parser.parse_args()
    if arguments.action == "train":
        benchmark_training(arguments.file, arguments.names, arguments.device)
    elif arguments.action == "resume":
        verify_resume(arguments.file, arguments.names, arguments.device)
    else:
        verify_exports(arguments.file, arguments.names)
