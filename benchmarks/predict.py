"""Compare idskit's scoring speed for SAE-AM and DAE-BiLSTM with a Keras `predict` script."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.harness import (
    BASELINES_DIRECTORY,
    IDSKIT_COMMAND,
    PERFORMANCE_PAGE,
    Measurement,
    ensure_baseline_python,
    format_markdown_table,
    measure_command,
    update_docs_section,
)
from benchmarks.netflow_dataset import (
    SHORT_TRAINING_OPTIONS,
    ensure_netflow_csv,
    ensure_training_csv,
    train_netflow_bundle,
)

BASELINE_SCRIPT = BASELINES_DIRECTORY / "keras_predict.py"
NETWORK_NAMES = ("sae-am", "dae-bilstm")
TRAINING_BATCH_SIZE = 256


def measure_baseline(network: str, flows_path: Path, directory: str) -> tuple[int, Measurement]:
    """Return the Keras script's fastest batch size, and its measurement at that size."""
    training_path = ensure_training_csv()
    script = [
        # TensorFlow 2.22 cannot be imported under NumPy 2.6.
        ensure_baseline_python("keras-polars", "polars", "tensorflow", "keras", "numpy<2.6"),
        BASELINE_SCRIPT,
    ]
    measure_command([*script, "train", training_path, directory, network, TRAINING_BATCH_SIZE], 1)
    batch_size = int(
        measure_command([*script, "sweep", training_path, directory, network], 1).stdout
    )
    return batch_size, measure_command(
        [*script, "score", flows_path, directory, network, batch_size], 3
    )


def compare_with_baseline(network: str, row_count: int, directory: str) -> tuple[object, ...]:
    """Return the table row of `network`."""
    flows_path = ensure_netflow_csv(row_count, seed=0)
    model = train_netflow_bundle(Path(directory), "--recipe", network, *SHORT_TRAINING_OPTIONS)
    options = ["--model", model, "--out", Path(directory, "alerts.csv"), "--json"]
    idskit_run = measure_command([*IDSKIT_COMMAND, "score", flows_path, *options], 3)
    batch_size, keras_run = measure_baseline(network, flows_path, directory)
    scored_counts = {int(keras_run.stdout.split()[0]), json.loads(idskit_run.stdout)["rows_scored"]}
    if scored_counts != {row_count}:
        raise SystemExit(f"{network}: scored {scored_counts} rows, expected {row_count:,}.")
    cells = (
        f"{run.seconds:.1f} s, {run.peak_megabytes:,.0f} MB" for run in (keras_run, idskit_run)
    )
    speedup = keras_run.seconds / idskit_run.seconds
    return f"`{network}`", f"{batch_size:,}", *cells, f"{speedup:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        table_rows = [compare_with_baseline(name, row_count, directory) for name in NETWORK_NAMES]
    header = ("Network", "Fastest batch size", "Keras", "idskit", "Speedup")
    update_docs_section(PERFORMANCE_PAGE, "networks", format_markdown_table(header, table_rows))


if __name__ == "__main__":
    main()
