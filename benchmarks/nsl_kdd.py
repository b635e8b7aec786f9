"""NSL-KDD arrays and epoch timing, shared by the training speed benchmarks.

It needs only pandas and Keras, so that it runs on a GPU machine without idskit's other
dependencies.
"""

import statistics
import time
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pkgutil import resolve_name

import numpy as np
import pandas as pd

import idskit_models
from benchmarks.harness import DATA_DIRECTORY
from idskit.sdk.models import Feature, Job, Rows
from idskit.sdk.networks import Network
from idskit.sdk.networks.network import BuiltNetwork, train_phases
from idskit.sdk.networks.runtime import DeviceContext

TRAINING_FILE = DATA_DIRECTORY / "nsl-kdd" / "KDDTrain+.txt.gz"
LABEL_COLUMN_INDEX = 41


def load_nsl_kdd_job() -> Job:
    """Return KDDTrain+ as a binary job of 122 scaled columns, with 10% for validation."""
    frame = pd.read_csv(TRAINING_FILE, header=None)
    columns = pd.get_dummies(frame.iloc[:, :LABEL_COLUMN_INDEX])
    x = np.log1p(columns.to_numpy(np.float32))
    rows = Rows(
        np.ascontiguousarray(x / np.maximum(x.max(axis=0), 1e-6)),
        (frame[LABEL_COLUMN_INDEX] != "normal").to_numpy(np.int64),
        np.ones(len(x), np.float32),
        np.zeros(len(x), bool),
        tuple(Feature(str(name)) for name in columns),
        ("benign", "attack"),
    )
    is_validation = np.random.default_rng(0).random(len(rows)) < 0.1
    return Job(rows.take(~is_validation), rows.take(is_validation))


def create_architecture(name: str, epoch_count: int) -> Network:
    """Return the architecture `name` with default settings and `epoch_count` epochs per stage."""
    targets = {
        component.name: component.target for component in idskit_models.register_architectures()
    }
    architecture_class = resolve_name(targets[name])
    return architecture_class(
        **{
            field: epoch_count
            for field in architecture_class.model_fields
            if field.endswith("epochs")
        }
    )


def measure_epoch_seconds(
    network: BuiltNetwork, job: Job, device_context: DeviceContext
) -> list[float]:
    """Train `network`, and return each stage's median epoch time in seconds.

    The time includes validation. The first epoch is excluded.
    """
    epoch_end_times: dict[str, list[float]] = defaultdict(list)

    def record_epoch_end(
        stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        if done and done == int(done):
            epoch_end_times[stage].append(time.perf_counter())

    train_phases(network, replace(job, progress=record_epoch_end), device_context)
    return [compute_median_interval(times) for times in epoch_end_times.values()]


def compute_median_interval(times: list[float]) -> float:
    """Return the median difference between consecutive `times`."""
    return statistics.median(later - earlier for earlier, later in pairwise(times))
