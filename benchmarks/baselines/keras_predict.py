"""A Keras `predict` script: read the whole file, log-scale it, and run a paper's network.

Usage: keras_predict.py train|score CSV DIRECTORY sae-am|dae-bilstm BATCH_SIZE
       keras_predict.py sweep CSV DIRECTORY sae-am|dae-bilstm

`sweep` prints the fastest batch size.
"""

import sys
import time
from pathlib import Path

import keras
import numpy as np
import polars as pl
from keras import layers, ops

NON_FEATURE_COLUMNS = [
    "IPV4_SRC_ADDR",
    "IPV4_DST_ADDR",
    "L4_SRC_PORT",
    "DNS_QUERY_ID",
    "Label",
    "Attack",
]
BATCH_SIZES = (1024, 4096, 16384, 32768)


def apply_dense_layers(x, *widths):
    """Return `x` after one ReLU layer of each of `widths`."""
    for width in widths:
        x = layers.Dense(width, "relu")(x)
    return x


def build_sae_am(inputs):
    """Return the last hidden tensor of SAE-AM."""
    a = layers.Dense(4)(layers.Reshape((30, 1))(apply_dense_layers(inputs, 64, 30)))
    b, c = (layers.ReLU()(layers.BatchNormalization()(layers.Dense(4)(a))) for _ in range(2))
    positions = ops.matmul(ops.softmax(ops.matmul(c, ops.swapaxes(b, 1, 2))), layers.Dense(4)(a))
    channel_weights = ops.softmax(ops.matmul(ops.swapaxes(a, 1, 2), a))
    channels = ops.matmul(a, ops.swapaxes(channel_weights, 1, 2))
    return apply_dense_layers(
        layers.Flatten()(layers.Dense(1)(positions + channels + 2 * a)), 160, 80, 40
    )


def build_dae_bilstm(inputs):
    """Return the last hidden tensor of DAE-BiLSTM."""
    code = layers.Dense(25)(apply_dense_layers(inputs, 64, 50, 34))
    return layers.Bidirectional(layers.LSTM(32))(layers.Reshape((25, 1))(code))


def measure_predict_seconds(model, x, batch_size):
    """Return the wall time of `model.predict(x)` in seconds, after a warm-up call."""
    model.predict(x[: 2 * batch_size], batch_size=batch_size, verbose=0)  # traces the graph
    start_time = time.perf_counter()
    model.predict(x, batch_size=batch_size, verbose=0)
    return time.perf_counter() - start_time


def read_features(csv_path):
    """Return the feature columns as a writable float32 matrix."""
    flows = pl.scan_csv(csv_path).drop(NON_FEATURE_COLUMNS).cast(pl.Float32)
    return flows.collect().to_numpy(order="c", writable=True)


action, csv_path, directory, network, *batch_size_argument = sys.argv[1:]
model_path, scale_path = Path(directory, f"{network}.keras"), Path(directory, f"{network}.npy")
x = np.ascontiguousarray(read_features(csv_path))
np.log1p(np.abs(x, out=x), out=x)
if action == "train":
    np.save(scale_path, 1 / np.maximum(x.max(axis=0), 1))
x *= np.load(scale_path)
if action == "train":
    labels = np.loadtxt(csv_path, str, delimiter=",", skiprows=1, usecols=-1)
    y = np.unique(np.where(labels == "Benign", "", labels), return_inverse=True)[1]
    inputs = keras.Input(x.shape[1:])
    hidden = {"sae-am": build_sae_am, "dae-bilstm": build_dae_bilstm}[network](inputs)
    model = keras.Model(inputs, layers.Dense(int(y.max()) + 1, "softmax")(hidden))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=int(batch_size_argument[0]), verbose=0)
    model.save(model_path)
    sys.exit()
model = keras.models.load_model(model_path, compile=False)
if action == "sweep":
    print(
        min(
            BATCH_SIZES,
            key=lambda size: measure_predict_seconds(model, x[: 2 * max(BATCH_SIZES)], size),
        )
    )
else:
    verdicts = model.predict(x, batch_size=int(batch_size_argument[0]), verbose=0).argmax(axis=1)
    print(len(verdicts), (verdicts > 0).sum())
