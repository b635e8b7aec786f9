"""A plain training script: Polars, a random split, and LightGBM with the provided parameters.

Usage: lightgbm_script.py CSV DIRECTORY STAGES

STAGES is a JSON list of LightGBM parameters: those of the binary stage, then optionally those of
the attack classifier.
"""

import json
import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

NON_FEATURE_COLUMNS = [
    "IPV4_SRC_ADDR",
    "IPV4_DST_ADDR",
    "L4_SRC_PORT",
    "DNS_QUERY_ID",
    "Label",
    "Attack",
]

csv_path, directory, (binary_parameters, *attack_classifier_parameters) = (
    sys.argv[1],
    sys.argv[2],
    json.loads(sys.argv[3]),
)
class_index = (pl.col("Attack").rank("dense") * (pl.col("Label") == 1)).rank("dense") - 1
flows = (
    pl.scan_csv(csv_path)
    .select(pl.exclude(NON_FEATURE_COLUMNS).cast(pl.Float32), y=class_index)
    .collect()
)
x, y = flows.drop("y").to_numpy(order="c"), flows["y"].to_numpy().astype(int)
order = np.random.default_rng(0).permutation(len(y))
train, validation, test = map(np.sort, np.split(order, [int(0.7 * len(y)), int(0.8 * len(y))]))

train_dataset = lightgbm.Dataset(x[train], y[train] > 0)
validation_dataset = lightgbm.Dataset(x[validation], y[validation] > 0, reference=train_dataset)
binary_model = lightgbm.train(binary_parameters, train_dataset, valid_sets=[validation_dataset])
binary_model.save_model(Path(directory, "binary.txt"))
verdicts, true_labels = (binary_model.predict(x[test]) > 0.5).astype(int), np.minimum(y[test], 1)
for parameters in attack_classifier_parameters:
    attack_indices = train[y[train] > 0]
    attack_classifier = lightgbm.train(
        parameters | {"num_class": int(y.max())},
        lightgbm.Dataset(x[attack_indices], y[attack_indices] - 1),
    )
    attack_classifier.save_model(Path(directory, "attack_classifier.txt"))
    verdicts[verdicts > 0] = 1 + attack_classifier.predict(x[test[verdicts > 0]]).argmax(axis=1)
    true_labels = y[test]
print((verdicts == true_labels).mean())
