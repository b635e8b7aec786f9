"""Each hand-written component, timed beside its library equivalent on a CPU.

    python -m benchmarks.custom_components [--quick] [NAME...]

Only the component differs between the two sides of a row, and they run in turns. A run of every
component without --quick updates docs/performance.md.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.harness import (
    PERFORMANCE_PAGE,
    format_markdown_table,
    measure_interleaved,
    update_docs_section,
)
from benchmarks.nsl_kdd import TRAINING_FILE, create_architecture, load_nsl_kdd_job
from idskit.detector.graph import OnnxGraph
from idskit.sdk.models import Matrix, Rows
from idskit.sdk.networks import Phase, Tensor, keras
from idskit.sdk.networks.runtime import DeviceContext
from idskit.sdk.networks.trainer import Examples, Trainer, TrainerState
from idskit.utils.factorize import count_distinct_rows, map_distinct_values
from idskit_registry.store import NewVersion, open_write_transaction

CUSTOM = "idskit"
HEADER = ("Component", "Work", "Library equivalent", "idskit, ms", "Library, ms", "Ratio", "Note")
NEIGHBOR_COUNT = 6  # as in the smote step: the row itself and five others
RECALL_QUERY_COUNT = 500

# Both scripts read the newest version of a model, with its metrics, aliases, tags and bundle.
SQLITE3_SCRIPT = """
import sys
from pathlib import Path
from idskit_registry import open_read_transaction
with open_read_transaction(Path(sys.argv[1])) as reader:
    version = reader.find_newest_version("office")
    print(version.number, len(version.metrics), len(reader.read_bundle(version)))
"""
SQLALCHEMY_SCRIPT = """
import hashlib, sys
from sqlalchemy import create_engine, select
from idskit_registry.tables import aliases, bundles, metrics, models, tags, versions
with create_engine(f"sqlite:///{sys.argv[1]}").begin() as connection:
    query = select(versions).join(models).where(models.c.name == "office")
    version = connection.execute(query.order_by(versions.c.number.desc()).limit(1)).one()
    metric_rows, _, _, (bundle,) = (
        connection.execute(select(table).where(table.c.version_id == version.id)).all()
        for table in (metrics, aliases, tags, bundles)
    )
    assert hashlib.sha256(bundle.data).hexdigest() == version.sha256
    print(version.number, len(metric_rows), len(bundle.data))
"""


@dataclass(frozen=True)
class Workload:
    row_count: int  # rows per epoch, per scoring call and per column batch
    index_row_count: int
    repeat_count: int


FULL_WORKLOAD = Workload(row_count=32_768, index_row_count=60_000, repeat_count=5)
QUICK_WORKLOAD = Workload(row_count=600, index_row_count=1000, repeat_count=1)


class Comparison(NamedTuple):
    work: str
    seconds: Mapping[str, float]  # median by implementation; CUSTOM is the hand-written one
    note: str = ""


def measure_functions(
    functions: Mapping[str, Callable[[], object]], repeat_count: int
) -> dict[str, float]:
    """Return each function's median seconds. They run in turns, after one untimed call each."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + repeat_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


@cache
def load_training_rows() -> Rows:
    return load_nsl_kdd_job().train


class KerasAdamTrainer(Trainer):
    """`Trainer`'s compiled loop with `keras.optimizers.Adam`, which updates the model's variables.

    It calls `apply`, because Keras does not support `stateless_apply` on TensorFlow.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._optimizer = keras.optimizers.Adam()
        self._optimizer.build(self._model.trainable_variables)
        zero = self.state.step_count
        self.state = self.state._replace(weights=zero, first_moment=zero, second_moment=zero)

    def _apply_step(
        self, state: TrainerState, batch: Examples, learning_rate: Tensor
    ) -> TrainerState:
        variables = self._model.trainable_variables
        weights = [variable.value.read_value() for variable in variables]
        state, gradients = self._compute_gradients(state, weights, batch)
        self._optimizer.apply(gradients, variables)
        return state


def build_epoch_function(
    phase: Phase, row_count: int, trainer_class: type[Trainer] = Trainer
) -> Callable[[], float]:
    """Return a function that trains `phase` for one epoch of `row_count` rows."""
    rows, schedule = load_training_rows().take(np.arange(row_count)), phase.schedule
    x = phase.frozen_encoder(rows.x) if phase.frozen_encoder else rows.x
    step_count = row_count // schedule.batch_size
    indices = np.random.default_rng(0).permutation(step_count * schedule.batch_size)
    *columns, batch_indices = map(
        keras.ops.convert_to_tensor,
        (x, rows.y.astype(np.int32), rows.weight, indices.astype(np.int32).reshape(step_count, -1)),
    )
    trainer = trainer_class(phase.model, phase.compute_loss, phase.use_xla)
    return partial(
        trainer.run_steps,
        Examples(*columns),
        batch_indices,
        range(step_count),
        schedule.learning_rate,
    )


def compare_adam(workload: Workload) -> Iterator[Comparison]:
    feature_count = len(load_training_rows().features)
    trainer_classes = {CUSTOM: Trainer, "`keras.optimizers.Adam`": KerasAdamTrainer}
    with DeviceContext().open_scope():
        for network_name in ("sae-am", "ae-dtnn"):
            network = create_architecture(network_name, 1)
            epoch_functions = {
                name: build_epoch_function(
                    network.build_network(feature_count, 2).phases[-1],
                    workload.row_count,
                    trainer_class,
                )
                for name, trainer_class in trainer_classes.items()
            }
            yield Comparison(
                f"`{network_name}` classifier, epoch of {workload.row_count:,} rows",
                measure_functions(epoch_functions, workload.repeat_count),
            )


def compare_layer(
    workload: Workload, network_name: str, class_name: str, keras_layers: Mapping[str, Any]
) -> Iterator[Comparison]:
    """Time a network with the layer `class_name`, and with each of `keras_layers` in its place."""
    from idskit_models import layers

    network, x = create_architecture(network_name, 1), load_training_rows().x[: workload.row_count]
    epoch_functions, scoring_functions = {}, {}
    with DeviceContext().open_scope():
        for name, layer_class in {CUSTOM: getattr(layers, class_name), **keras_layers}.items():
            with patch.object(layers, class_name, layer_class):
                built_network = network.build_network(x.shape[1], 2)
            epoch_functions[name] = build_epoch_function(built_network.phases[-1], len(x))
            graph = network.export_model(built_network.model, DeviceContext()).graph
            scoring_functions[name] = partial(OnnxGraph(graph), x)
        yield Comparison(
            f"`{network_name}` classifier, epoch of {len(x):,} rows",
            measure_functions(epoch_functions, workload.repeat_count),
        )
    yield Comparison(
        f"`{network_name}`, ONNX scoring of {len(x):,} rows",
        measure_functions(scoring_functions, workload.repeat_count),
    )


def compare_lstm(workload: Workload) -> Iterator[Comparison]:
    def create_lstm(units: int, go_backwards: bool, unroll: bool) -> Any:
        return keras.layers.LSTM(units, go_backwards=go_backwards, unroll=unroll)

    keras_layers = {
        "`keras.layers.LSTM`": partial(create_lstm, unroll=False),
        "`keras.layers.LSTM(unroll=True)`": partial(create_lstm, unroll=True),
    }
    return compare_layer(workload, "dae-bilstm", "FusedLstm", keras_layers)


def compute_recall(x: Matrix, neighbor_indices: np.ndarray) -> float:
    """Return the fraction of neighbors within the true k-th neighbor's distance, on a sample."""
    from sklearn.neighbors import NearestNeighbors

    x, sample = x.astype(np.float64), slice(None, None, len(x) // RECALL_QUERY_COUNT)
    exact_distances, _ = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT).fit(x).kneighbors(x[sample])
    distances = np.linalg.norm(x[neighbor_indices[sample]] - x[sample, None], axis=2)
    is_correct = (distances <= exact_distances[:, -1:] * 1.001) & (neighbor_indices[sample] >= 0)
    return float(is_correct.mean())


def compare_ivf_index(workload: Workload) -> Iterator[Comparison]:
    import faiss

    from idskit_steps import ivf_index

    # Distinct rows, because IvfIndex would skip duplicates and FAISS would not.
    x = load_training_rows().x
    x = x[np.unique(ivf_index.find_first_occurrences(x))[: workload.index_row_count]]
    centroids = ivf_index.IvfIndex(x, NEIGHBOR_COUNT, 0)._centroids
    max_probe_count = ivf_index.MAX_PROBES_PER_NEIGHBOR * NEIGHBOR_COUNT
    results = {}

    def search_custom_index() -> None:
        results[CUSTOM] = ivf_index.IvfIndex(x, NEIGHBOR_COUNT, 0).find_neighbors(x)

    def search_faiss_index() -> None:
        quantizer = faiss.IndexFlatL2(x.shape[1])
        quantizer.add(centroids)
        index = faiss.IndexIVFFlat(quantizer, x.shape[1], len(centroids))
        index.add(x)
        index.nprobe = max_probe_count
        distances, cells = quantizer.search(x, max_probe_count)
        is_skipped = distances > ivf_index.MAX_PROBE_DISTANCE_RATIO * distances[:, :1]
        is_skipped[:, : ivf_index.MIN_PROBE_COUNT] = False
        cells[is_skipped] = -1  # IvfIndex's probe rule; FAISS skips negative cells
        results["faiss"] = index.search_preassigned(x, NEIGHBOR_COUNT, cells, distances)[1]

    functions = {CUSTOM: search_custom_index, "`faiss.IndexIVFFlat`": search_faiss_index}
    seconds = measure_functions(functions, min(workload.repeat_count, 3))
    yield Comparison(
        f"Build and search {len(x):,} rows, {len(centroids)} lists",
        seconds,
        "Recall " + " and ".join(f"{compute_recall(x, result):.3f}" for result in results.values()),
    )


def compare_value_mapping(work: str, column: pl.Series, repeat_count: int) -> Comparison:
    """Time the mapping of `column` to float32 codes, with one Python call per distinct value."""
    get_code = {value: code for code, value in enumerate(column.unique())}.get

    def map_with_replace() -> pl.Series:
        values = column.unique()
        codes = list(map(get_code, values.to_list()))
        return column.replace_strict(values, codes, return_dtype=pl.Float32)

    def map_with_enum() -> pl.Series:
        values = column.unique()
        codes = pl.Series(list(map(get_code, values.to_list())), dtype=pl.Float32)
        return codes.gather(column.cast(pl.Enum(values)).to_physical())

    def map_with_categorical() -> pl.Series:
        encoded = column.cast(pl.Categorical(pl.Categories.random()))
        values = encoded.dtype.categories.to_series().to_list()
        codes = pl.Series(list(map(get_code, values)), dtype=pl.Float32)
        return codes.gather(encoded.to_physical())

    functions = {
        CUSTOM: partial(map_distinct_values, column, get_code, pl.Float32),
        "`replace_strict`": map_with_replace,
        "`Enum` cast": map_with_enum,
        "`Categorical` cast": map_with_categorical,
    }
    if not all(function().equals(functions[CUSTOM]()) for function in functions.values()):
        raise SystemExit(f"The implementations disagree on: {work}.")
    return select_fastest_library(Comparison(work, measure_functions(functions, repeat_count)))


def select_fastest_library(comparison: Comparison) -> Comparison:
    seconds = comparison.seconds
    library_names = [name for name in seconds if name != CUSTOM]
    fastest = min(library_names, key=seconds.__getitem__)
    return Comparison(
        comparison.work,
        {CUSTOM: seconds[CUSTOM], f"Polars {fastest}": seconds[fastest]},
        f"Fastest of {len(library_names)} Polars variants",
    )


def compare_factorize(workload: Workload) -> Iterator[Comparison]:
    frame = pl.read_csv(TRAINING_FILE, has_header=False, infer_schema=False)
    frame = frame.head(workload.row_count).rechunk()
    repeat_count = 40 * workload.repeat_count  # a call takes about a millisecond
    for column in frame[:, [2, 4]]:  # service and source bytes: few and many distinct values
        work = f"Map {len(column):,} strings, {column.n_unique():,} distinct"
        yield compare_value_mapping(work, column, repeat_count)
    labels = frame[:, [1, 41]]  # protocol and label
    functions = {
        CUSTOM: partial(count_distinct_rows, labels),
        "`group_by`": lambda: labels.group_by(labels.columns).len().rows(),
        "`value_counts`": lambda: labels.to_struct().value_counts().rows(),
    }
    work = f"Count {len(labels):,} rows, {labels.n_unique():,} distinct"
    yield select_fastest_library(Comparison(work, measure_functions(functions, repeat_count)))


def compare_registry_reader(workload: Workload) -> Iterator[Comparison]:
    rng, metrics = np.random.default_rng(0), {f"metric {index}": 0.5 for index in range(10)}
    with TemporaryDirectory() as directory:
        path = Path(directory) / "registry.sqlite3"
        with open_write_transaction(path) as store:
            for _ in range(20):
                store.register_version("office", NewVersion(rng.bytes(500_000), {}, metrics, ()))
        scripts = {CUSTOM: SQLITE3_SCRIPT, "SQLAlchemy Core": SQLALCHEMY_SCRIPT}
        commands = {name: [sys.executable, "-c", script, path] for name, script in scripts.items()}
        measurements = measure_interleaved(commands, 3 * workload.repeat_count)
    if len({measurement.stdout for measurement in measurements.values()}) != 1:
        raise SystemExit(f"The registry readers disagree: {measurements}")
    yield Comparison(
        "Read the newest version and its 0.5 MB bundle",
        {name: measurement.seconds for name, measurement in measurements.items()},
        "Whole process, with imports",
    )


COMPONENTS = {
    "adam": compare_adam,
    "lstm": compare_lstm,
    "ivf-index": compare_ivf_index,
    "factorize": compare_factorize,
    "registry-reader": compare_registry_reader,
}


def format_table_rows(component_name: str, comparison: Comparison) -> Iterator[list[str]]:
    """Yield a row per library equivalent. A ratio above 1 means that idskit's is faster."""
    custom_seconds = comparison.seconds[CUSTOM]
    for name, seconds in comparison.seconds.items():
        if name != CUSTOM:
            times = (f"{1000 * t:,.{2 if t < 0.01 else 0}f}" for t in (custom_seconds, seconds))
            ratio = f"{seconds / custom_seconds:.2f}"
            yield [component_name, comparison.work, name, *times, ratio, comparison.note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMPONENTS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in COMPONENTS]:
        parser.error(f"unknown component {unknown_names[0]!r}; choose from {', '.join(COMPONENTS)}")
    # On JAX or a GPU, the export's subprocess would rebuild the network with idskit's layers.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
    workload = QUICK_WORKLOAD if arguments.quick else FULL_WORKLOAD
    table_rows = []
    for name in arguments.names or COMPONENTS:
        for comparison in COMPONENTS[name](workload):
            for row in format_table_rows(name, comparison):
                print(*row, sep=" | ", file=sys.stderr)
                table_rows.append(row)
    table = format_markdown_table(HEADER, table_rows)
    if arguments.quick or arguments.names:
        print(table)
    else:
        update_docs_section(PERFORMANCE_PAGE, "custom components", table)


if __name__ == "__main__":
    main()
