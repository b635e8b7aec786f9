"""The `ae-dtnn` recipe on NSL-KDD without idskit: the baseline of `benchmarks.ae_dtnn_pipeline`."""

import argparse
import json

import keras
import numpy as np
import pandas as pd
from imblearn.over_sampling import ADASYN
from imblearn.under_sampling import EditedNearestNeighbours
from keras import layers
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.class_weight import compute_sample_weight

CATEGORY_COLUMNS, LABEL_COLUMN = ["1", "2", "3"], "41"
LABELS_BY_CLASS = (
    "normal",
    "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "ipsweep mscan nmap portsweep saint satan",
    "ftp_write guess_passwd httptunnel imap multihop named phf sendmail snmpgetattack "
    "snmpguess spy warezclient warezmaster worm xlock xsnoop",
    "buffer_overflow loadmodule perl ps rootkit sqlattack xterm",
)


def read_dataset(path, task):
    """Return the features, with a signed log applied to numbers, and the class indices."""
    frame = pd.read_csv(path, header=None).rename(columns=str).dropna()
    class_by_label = {
        label: index for index, labels in enumerate(LABELS_BY_CLASS) for label in labels.split()
    }
    y = frame[LABEL_COLUMN].map(class_by_label).astype(int)
    x = frame.iloc[:, : int(LABEL_COLUMN)].copy()
    numbers = x.columns.difference(CATEGORY_COLUMNS)
    x[numbers] = np.sign(x[numbers]) * np.log1p(x[numbers].abs())
    return x, y.clip(upper=1) if task == "binary" else y


def drop_flagged_rows(is_outlier, x, y):
    """Return `x` and `y` without outliers, except in classes that are rare or mostly outliers."""
    by_class = pd.Series(np.asarray(is_outlier), y.index).groupby(y)
    keep = ~is_outlier | (by_class.transform("size") <= 50) | (by_class.transform("mean") > 0.5)
    return x[keep], y[keep]


def select_features_by_correlation(numbers, y):
    """Return the columns that correlate with a class, and not with a more relevant column."""
    relevance = pd.get_dummies(y, dtype=float).apply(numbers.corrwith).abs().max(axis=1)
    correlations, selected_columns = numbers.corr().abs(), []
    for name in relevance[relevance > 0.01].sort_values(ascending=False).index:
        if (correlations.loc[name, selected_columns] <= 0.9).all():
            selected_columns.append(name)
    return selected_columns


def drop_outliers(x, y):
    """Return `x` and `y` after outlier removal by z-score and by local outlier factor."""
    numbers = x.drop(columns=CATEGORY_COLUMNS)
    x, y = drop_flagged_rows(
        ((numbers - numbers.mean()).abs() > 5 * numbers.std(ddof=0)).any(axis=1), x, y
    )
    outlier_detector = LocalOutlierFactor(20, contamination=0.1, n_jobs=-1)
    return drop_flagged_rows(
        outlier_detector.fit_predict(pd.get_dummies(x, dtype=float)) == -1, x, y
    )


def preprocess_training_data(x, y, should_drop_outliers, seed):
    """Return the resampled `x` and `y`, and a function that encodes other rows."""
    is_duplicate = x.assign(label=y).duplicated()
    x, y = x[~is_duplicate], y[~is_duplicate]
    if should_drop_outliers:
        x, y = drop_outliers(x, y)
    columns = [
        *select_features_by_correlation(x.drop(columns=CATEGORY_COLUMNS), y),
        *CATEGORY_COLUMNS,
    ]
    one_hot = pd.get_dummies(x[columns], dtype=float)
    pipeline = make_pipeline(MinMaxScaler(clip=True), PCA(0.9998)).fit(one_hot)

    def encode_rows(rows):
        dummies = pd.get_dummies(rows[columns], dtype=float)
        return pipeline.transform(dummies.reindex(columns=one_hot.columns, fill_value=0))

    x, y = encode_rows(x), y.to_numpy()
    try:
        x, y = ADASYN(random_state=seed).fit_resample(x, y)
    except ValueError:  # ADASYN rejects classes that are already nearly balanced
        if np.bincount(y).min() < 0.5 * np.bincount(y).max():
            raise
    return *EditedNearestNeighbours(n_jobs=-1).fit_resample(x, y), encode_rows


def build_classifier(column_count, class_count):
    """Return the compiled dense and Transformer classifier."""
    inputs = keras.Input((column_count,))
    x = layers.Dropout(1e-7)(layers.Dense(256, activation="relu")(inputs))
    x = layers.Dropout(1e-7)(layers.Dense(128, activation="relu")(x))
    x = layers.Reshape((1, 128))(x)
    x = x + layers.LayerNormalization(epsilon=1e-6)(layers.MultiHeadAttention(8, 64)(x, x))
    x = x + layers.Dense(128)(layers.Dense(128, activation="relu")(x))
    x = layers.Flatten()(layers.LayerNormalization(epsilon=1e-6)(x))
    is_binary = class_count == 2
    output_layer = layers.Dense(1, "sigmoid") if is_binary else layers.Dense(class_count, "softmax")
    model = keras.Model(inputs, output_layer(x))
    loss = "binary_crossentropy" if is_binary else "sparse_categorical_crossentropy"
    model.compile("adam", loss, metrics=["accuracy"])
    return model


def predict_verdicts(probabilities, validation_probabilities, validation_y):
    """Return class indices, using the threshold with the min validation errors, as idskit does."""
    is_attack = validation_y > 0
    false_alarm_rates, detection_rates, thresholds = roc_curve(
        is_attack, 1 - validation_probabilities[:, 0]
    )
    errors = false_alarm_rates * (~is_attack).sum() + (1 - detection_rates) * is_attack.sum()
    is_alert = 1 - probabilities[:, 0] >= thresholds[errors.argmin()]
    return np.where(is_alert, 1 + probabilities[:, 1:].argmax(axis=1), 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--test", required=True)
    parser.add_argument("--task", default="multiclass")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outliers", action="store_true")
    options = parser.parse_args()
    keras.utils.set_random_seed(options.seed)

    x, y = read_dataset(options.train, options.task)
    x, validation_x, y, validation_y = train_test_split(
        x, y, test_size=0.1, stratify=y, random_state=options.seed
    )
    x, y, encode_rows = preprocess_training_data(x, y, options.outliers, options.seed)
    validation_x = encode_rows(validation_x)

    def fit_model(model, x, y, validation_data, callbacks=(), **settings):
        early_stopping = keras.callbacks.EarlyStopping(patience=7, restore_best_weights=True)
        settings |= {
            "epochs": options.epochs,
            "callbacks": [early_stopping, *callbacks],
            "verbose": 0,
        }
        model.fit(x, y, validation_data=validation_data, **settings)

    autoencoder = keras.Sequential([layers.Dense(64, "relu"), layers.Dense(x.shape[1])])
    autoencoder.compile("adam", "mse")
    fit_model(autoencoder, x, x, (validation_x, validation_x), batch_size=64)

    def reconstruct_rows(rows):
        return autoencoder.predict(rows, batch_size=128, verbose=0)

    model = build_classifier(x.shape[1], y.max() + 1)
    plateau_schedule = keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2, min_lr=1e-5)
    weight = compute_sample_weight("balanced", y)
    validation_data = (reconstruct_rows(validation_x), validation_y.to_numpy())
    fit_model(
        model,
        reconstruct_rows(x),
        y,
        validation_data,
        [plateau_schedule],
        batch_size=128,
        sample_weight=weight,
    )

    def predict_probabilities(rows):
        outputs = model.predict(rows, batch_size=128, verbose=0)
        return outputs if outputs.shape[1] > 1 else np.hstack([1 - outputs, outputs])

    test_x, test_y = read_dataset(options.test, options.task)
    predicted = predict_verdicts(
        predict_probabilities(reconstruct_rows(encode_rows(test_x))),
        predict_probabilities(validation_data[0]),
        validation_data[1],
    )
    accuracy = float((predicted == test_y).mean())
    print(json.dumps({"metrics": {"accuracy": accuracy}}))


if __name__ == "__main__":
    main()
