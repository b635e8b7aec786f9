"""The anomaly baseline of `benchmarks.detection`: an isolation forest, on idskit's split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from idskit.contracts.loader import BENIGN, ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.records.labels import LabelNormalizer
from idskit.training.dataset import read_dataset
from idskit.training.encoding import fit_encoder
from idskit.training.feature_schema import DatasetOptions
from idskit.training.holdout import split_dataset
from idskit.training.recipe import SplitSettings


@dataclass(frozen=True)
class TrainTestArrays:
    """Encoded rows and labels. `train_x` includes the validation rows."""

    train_x: np.ndarray
    train_labels: np.ndarray
    test_x: np.ndarray
    test_labels: np.ndarray


def load_train_test_arrays(
    training_paths: Sequence[Path], test_paths: Sequence[Path], seed: int
) -> TrainTestArrays:
    """Return the rows that `idskit train` trains and tests on with this `seed`."""
    read_options, label_normalizer, dataset_options = (
        ReadOptions(),
        LabelNormalizer(),
        DatasetOptions(),
    )
    dataset = read_dataset(
        InputCollection(training_paths, read_options),
        dataset_options,
        read_options,
        label_normalizer,
    )
    frame = dataset.frame
    split_indices = split_dataset(
        frame, dataset.group_indices, SplitSettings(), not test_paths, seed
    )
    train_frame = frame[np.union1d(split_indices.train, split_indices.validation)]
    test_frame: pl.DataFrame = frame[split_indices.test]
    if test_paths:
        test_frame = read_dataset(
            InputCollection(test_paths, read_options),
            dataset_options,
            read_options,
            label_normalizer,
        ).frame
    encoder = fit_encoder(train_frame, dataset.schema, None)
    return TrainTestArrays(
        encoder(train_frame),
        train_frame[CLASS_COLUMN].to_numpy(),
        encoder(test_frame),
        test_frame[CLASS_COLUMN].to_numpy(),
    )


def evaluate_isolation_forest(arrays: TrainTestArrays, seed: int) -> dict[str, float]:
    """Fit an isolation forest on the benign training rows, and return its test ROC AUC."""
    forest = IsolationForest(random_state=seed).fit(arrays.train_x[arrays.train_labels == BENIGN])
    anomaly_scores = -forest.score_samples(arrays.test_x)
    return {"roc_auc": float(roc_auc_score(arrays.test_labels != BENIGN, anomaly_scores))}
