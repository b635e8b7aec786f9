"""Small networks and synthetic rows. Run as a module, it trains them on KERAS_BACKEND."""

import sys
from pathlib import Path

import numpy as np

from idskit.sdk.models import Feature, Job, Rows
from idskit.sdk.networks.network import train_phases
from idskit.sdk.networks.runtime import DeviceContext, get_backend
from idskit.sdk.networks.trainer import BatchPredictor
from idskit_models.ae_dtnn import AeDtnn
from idskit_models.baselines import Autoencoder, Cnn, Dnn, Transformer
from idskit_models.recurrent import BiLstm, DaeBiLstm
from idskit_models.sae_am import SaeAm
from idskit_models.tabm import TabM

COLUMN_COUNT = 7
FAST_TRAINING_SETTINGS = {"epochs": 4, "batch_size": 32, "learning_rate": 0.005}
SMALL_NETWORKS = {
    "ae-dtnn": AeDtnn(pretrain_epochs=2, **FAST_TRAINING_SETTINGS),
    "sae-am": SaeAm(pretrain_epochs=1, **FAST_TRAINING_SETTINGS),
    "dae-bilstm": DaeBiLstm(pretrain_epochs=2, steps=3, **FAST_TRAINING_SETTINGS),
    "bilstm": BiLstm(steps=3, **FAST_TRAINING_SETTINGS),
    "cnn": Cnn(filters=(8,), **FAST_TRAINING_SETTINGS),
    "autoencoder": Autoencoder(pretrain_epochs=1, **FAST_TRAINING_SETTINGS),
    "dnn": Dnn(**FAST_TRAINING_SETTINGS),
    "transformer": Transformer(tokens=2, width=16, heads=2, key_size=8, **FAST_TRAINING_SETTINGS),
    "tabm": TabM(members=4, widths=(16, 16), bins=4, **FAST_TRAINING_SETTINGS),
}


def make_separable_rows(row_count, class_count=3, seed=0):
    """Return rows in which class i has a high value in column i."""
    y = np.arange(row_count) % class_count
    x = np.random.default_rng(seed).uniform(0, 0.3, (row_count, COLUMN_COUNT)).astype(np.float32)
    x[np.arange(row_count), y] += 0.7
    features = tuple(Feature(f"column {index}") for index in range(COLUMN_COUNT))
    class_names = ("benign", "scan", "flood")[:class_count]
    return Rows(
        x, y, np.ones(row_count, np.float32), np.zeros(row_count, bool), features, class_names
    )


def make_job(row_count=300, class_count=3, **job_options):
    return Job(
        make_separable_rows(row_count, class_count),
        make_separable_rows(60, class_count, seed=1),
        device="cpu",
        **job_options,
    )


def train_all_networks(output_directory):
    job = make_job()
    for name, network in SMALL_NETWORKS.items():
        with DeviceContext().open_scope():
            built_network = network.build_network(COLUMN_COUNT, len(job.train.classes))
            train_phases(built_network, job, DeviceContext())
            outputs = BatchPredictor(built_network.model, DeviceContext())(job.validation.x)
        np.savez(output_directory / name, outputs, *built_network.model.get_weights())
    fitted = SMALL_NETWORKS["sae-am"].fit(job)
    (output_directory / "graph.onnx").write_bytes(fitted.export.graph)
    np.save(output_directory / "native", fitted.export.native(job.validation.x))
    (output_directory / "backend").write_text(get_backend().name)


if __name__ == "__main__":
    sys.modules["tensorflow"] = sys.modules["polars"] = None  # importing either now fails
    train_all_networks(Path(sys.argv[1]))
