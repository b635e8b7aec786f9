"""A typical notebook: pandas, a scikit-learn scaler, and AE-DTNN through Keras `predict`.

Usage: keras_notebook.py train|score CSV DIRECTORY
"""

import sys
from pathlib import Path

import joblib
import keras
import numpy as np
import pandas as pd
from keras import layers
from sklearn.preprocessing import MinMaxScaler

NON_FEATURE_COLUMNS = [
    "IPV4_SRC_ADDR",
    "IPV4_DST_ADDR",
    "L4_SRC_PORT",
    "DNS_QUERY_ID",
    "Label",
    "Attack",
]
BATCH_SIZE = 128  # as in the paper


def build_network(column_count, class_count):
    """Return an uncompiled AE-DTNN model."""
    inputs = keras.Input((column_count,))
    x = layers.Dense(column_count)(layers.Dense(64, "relu")(inputs))
    x = layers.Dense(128, "relu")(layers.Dense(256, "relu")(x))
    x = layers.Reshape((1, 128))(x)
    x = x + layers.LayerNormalization(epsilon=1e-6)(layers.MultiHeadAttention(8, 64)(x, x))
    x = layers.LayerNormalization(epsilon=1e-6)(x + layers.Dense(128)(layers.Dense(128, "relu")(x)))
    return keras.Model(inputs, layers.Dense(class_count, "softmax")(layers.Flatten()(x)))


action, csv_path, directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
frame = pd.read_csv(csv_path)
features = frame.drop(columns=NON_FEATURE_COLUMNS).replace([np.inf, -np.inf], np.nan).fillna(0)
if action == "train":
    y, class_names = pd.factorize(frame["Attack"])
    scaler = MinMaxScaler().fit(features)
    model = build_network(features.shape[1], len(class_names))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(scaler.transform(features), y, batch_size=BATCH_SIZE, verbose=0)
    model.save(directory / "notebook.keras")
    joblib.dump((scaler, class_names), directory / "notebook.joblib")
else:
    scaler, class_names = joblib.load(directory / "notebook.joblib")
    model = keras.models.load_model(directory / "notebook.keras")
    verdicts = model.predict(scaler.transform(features), batch_size=BATCH_SIZE, verbose=0).argmax(
        axis=1
    )
    print(len(verdicts), (class_names[verdicts] != "Benign").sum())
