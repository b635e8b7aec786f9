"""Compare the CPU training speed of `sae-am` and `dae-bilstm` with the default Keras `fit`.

Both train the same networks on the same rows with the same batch sizes, and validate after every
epoch. The first epoch includes compilation and is excluded.
"""

import time

from benchmarks.harness import format_markdown_table
from benchmarks.nsl_kdd import (
    compute_median_interval,
    create_architecture,
    load_nsl_kdd_job,
    measure_epoch_seconds,
)
from idskit.sdk.models import Job, Rows
from idskit.sdk.networks import Model, Network, Phase, keras
from idskit.sdk.networks.runtime import select_device
from idskit_models.recurrent import BiLstm

EPOCH_COUNT = 4


def build_baseline_model(architecture: Network, phase: Phase) -> Model:
    """Return the model of `phase`, with the Keras LSTM layer in place of idskit's fused one."""
    if not (isinstance(architecture, BiLstm) and phase.learns == "classes"):
        return phase.model
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(phase.model.input_shape[1:]),
            layers.Reshape((architecture.steps, -1)),
            layers.Bidirectional(layers.LSTM(architecture.units)),
            layers.Dense(1),
        ]
    )


def measure_baseline_epoch_seconds(architecture: Network, phase: Phase, job: Job) -> float:
    """Train `phase` with Keras `fit`, and return the median epoch time in seconds."""

    def get_inputs_and_targets(rows: Rows) -> tuple[object, object]:
        x = (
            phase.frozen_encoder.predict(rows.x, batch_size=4096, verbose=0)
            if phase.frozen_encoder
            else rows.x
        )
        return x, x if phase.learns == "inputs" else rows.y

    model, epoch_end_times = build_baseline_model(architecture, phase), []
    loss = "mse" if phase.learns == "inputs" else keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(phase.schedule.learning_rate), loss)
    timer_callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: epoch_end_times.append(time.perf_counter())
    )
    model.fit(
        *get_inputs_and_targets(job.train),
        validation_data=get_inputs_and_targets(job.validation),
        batch_size=phase.schedule.batch_size,
        epochs=EPOCH_COUNT,
        callbacks=[timer_callback],
        verbose=0,
    )
    return compute_median_interval(epoch_end_times)


def main() -> None:
    job, device_context = load_nsl_kdd_job(), select_device("cpu")
    shape, table_rows = (job.train.x.shape[1], len(job.train.classes)), []
    for name in ("sae-am", "dae-bilstm"):
        architecture = create_architecture(name, EPOCH_COUNT)
        with device_context.open_scope():
            idskit_seconds = measure_epoch_seconds(
                architecture.build_network(*shape), job, device_context
            )
            phases = architecture.build_network(*shape).phases
            keras_seconds = [
                measure_baseline_epoch_seconds(architecture, phase, job) for phase in phases
            ]
        stages = [f"{phase.name}, batch {phase.schedule.batch_size}" for phase in phases]
        for stage, *seconds in zip(
            [*stages, "both"],
            [*keras_seconds, sum(keras_seconds)],
            [*idskit_seconds, sum(idskit_seconds)],
            strict=True,
        ):
            speeds = [f"{len(job.train) / epoch_seconds:,.0f}" for epoch_seconds in seconds]
            table_rows.append([name, stage, *speeds, f"{seconds[0] / seconds[1]:.1f}"])
    print(
        format_markdown_table(
            ["Network", "Stage", "Keras fit, rows/s", "idskit, rows/s", "Ratio"], table_rows
        )
    )


if __name__ == "__main__":
    main()
