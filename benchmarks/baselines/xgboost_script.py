"""An optimized script: Polars and 100 rounds of XGBoost, with no validation and no report.

Usage: xgboost_script.py train|score CSV DIRECTORY Label|Attack
"""

import sys
from pathlib import Path

import polars as pl
import xgboost

NON_FEATURE_COLUMNS = [
    "IPV4_SRC_ADDR",
    "IPV4_DST_ADDR",
    "L4_SRC_PORT",
    "DNS_QUERY_ID",
    "Label",
    "Attack",
]

action, csv_path, directory, target = sys.argv[1:]
model_path = Path(directory, f"xgboost-{target}.ubj")
flows = pl.scan_csv(csv_path)
features = flows.drop(NON_FEATURE_COLUMNS).cast(pl.Float32).collect().to_numpy(order="c")
if action == "train":
    is_attack = pl.col("Label") == 1
    y = (
        flows.select(pl.col(target).rank("dense") * is_attack).collect().to_series().rank("dense")
        - 1
    )
    objective = {"objective": "multi:softprob", "num_class": y.n_unique()}
    parameters = objective if target == "Attack" else {"objective": "binary:logistic"}
    xgboost.train(parameters, xgboost.DMatrix(features, y.to_numpy()), 100).save_model(model_path)
else:
    predicted = xgboost.Booster(model_file=model_path).inplace_predict(features)
    is_alert = predicted.argmax(axis=1) > 0 if target == "Attack" else predicted > 0.5
    print(len(is_alert), is_alert.sum())
