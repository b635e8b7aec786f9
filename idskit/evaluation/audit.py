"""Auditing a dataset for problems that make test metrics misleading."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idskit.contracts.errors import format_name_list
from idskit.contracts.loader import ATTACK, BENIGN
from idskit.contracts.rows import Rows
from idskit.evaluation.metrics import Metrics

MIN_TEST_ROW_COUNT = 30
LEAKY_FEATURE_MIN_ACCURACY = 0.98  # balanced accuracy of a single-feature classifier
LEAKY_FEATURE_SAMPLE_SIZE = 20_000  # benign rows, and as many attack rows
LEAKY_FEATURE_BIN_COUNT = 128  # quantile bins of the benign rows, and as many of the attack rows


@dataclass(frozen=True)
class AuditFinding:
    """One problem that the audit detected. The kind "giveaway" denotes a leaky feature."""

    kind: Literal["overlap", "conflict", "giveaway", "small class", "shared hosts"]
    text: str


SHARED_HOSTS_FINDING = AuditFinding(
    "shared hosts",
    "A random split puts a host's features for the same hour in both the training and the test "
    "rows, so the model can memorize hosts. Use --split time or --test.",
)


def compute_row_fingerprints(features: pl.DataFrame) -> pl.Series:
    """Return a hash per row, equal for rows that a model cannot distinguish.

    The hashes are not stable across Polars versions.
    """
    return features.select(
        pl.col(pl.Float64, pl.Float32).cast(pl.Float32).fill_nan(0).fill_null(0),
        pl.col(pl.String).str.to_lowercase(),
    ).hash_rows()


def find_train_test_overlap(train: pl.Series, test: pl.Series) -> list[AuditFinding]:
    """Return a finding if any row fingerprint in `test` also occurs in `train`."""
    # Only test fingerprints go into a hash table, because there are fewer of them.
    shared_fingerprints = train.filter(train.is_in(test.implode()))
    if not (overlap_count := int(test.is_in(shared_fingerprints.implode()).sum())):
        return []
    text = (
        f"{overlap_count:,} test rows ({overlap_count / len(test):.1%}) also occur among the "
        "training or validation rows."
    )
    return [AuditFinding("overlap", text)]


def find_label_conflicts(groups: NDArray[np.integer], labels: pl.Series) -> list[AuditFinding]:
    """Return a finding if identical rows have different `labels`.

    `groups[i]` is the index of the first row that is identical to row `i`.
    """
    has_conflict = np.zeros(len(groups), bool)
    has_conflict[groups[(labels != labels.gather(groups)).to_numpy()]] = True
    conflicting = pl.DataFrame({"group": groups, "label": labels}).filter(has_conflict[groups])
    counts = conflicting.group_by(pl.all()).len()
    minority_count = counts.group_by("group").agg(pl.sum("len") - pl.max("len"))["len"].sum()
    text = (
        f"{minority_count:,} rows ({minority_count / len(groups):.2%}) are identical to more "
        "numerous rows with a different label, so no model can classify them all correctly."
    )
    return [AuditFinding("conflict", text)] if minority_count else []


def find_leaky_features(rows: Rows) -> list[AuditFinding]:
    """Return a finding that lists the features that alone separate attacks from benign rows.

    Each feature's histogram classifier is trained on the even rows and tested on the odd rows.
    """
    indices_by_class = [np.flatnonzero(mask) for mask in (rows.y == 0, rows.y > 0)]
    if min(map(len, indices_by_class)) < 2 * MIN_TEST_ROW_COUNT:
        return []
    benign_columns, attack_columns = (
        rows.x[indices[:: -(-len(indices) // LEAKY_FEATURE_SAMPLE_SIZE)]].T
        for indices in indices_by_class
    )
    levels = np.linspace(0, 1, LEAKY_FEATURE_BIN_COUNT)
    leaky_features = []
    for feature, *samples in zip(rows.features, benign_columns, attack_columns, strict=True):
        edges = np.unique([np.quantile(values[::2], levels, method="lower") for values in samples])
        benign_bins, attack_bins = (np.searchsorted(edges, values) for values in samples)
        benign_fractions, attack_fractions = (
            np.bincount(bins, minlength=len(edges) + 1) / len(bins)
            for bins in (benign_bins[::2], attack_bins[::2])
        )
        is_attack_bin = attack_fractions > benign_fractions
        false_alarm_rate = is_attack_bin[benign_bins[1::2]].mean()
        detection_rate = is_attack_bin[attack_bins[1::2]].mean()
        accuracy = (1 - false_alarm_rate + detection_rate) / 2
        if accuracy >= LEAKY_FEATURE_MIN_ACCURACY:
            leaky_features.append((accuracy, feature.name))
    names = format_name_list(
        f"{name} ({accuracy:.1%})" for accuracy, name in sorted(leaky_features, reverse=True)
    )
    text = (
        f"A single feature separates attacks from benign flows: {names}. "
        "If that is an artifact of the data collection, exclude it with --without."
    )
    return [AuditFinding("giveaway", text)] if leaky_features else []


def find_small_classes(metrics: Metrics) -> list[AuditFinding]:
    """Return a finding that lists the classes with fewer than `MIN_TEST_ROW_COUNT` test rows."""
    support = {name: class_metrics.support for name, class_metrics in metrics.per_class.items()}
    support = {BENIGN: 0} | support | ({ATTACK: 0} if metrics.detection_rate is None else {})
    small_classes = [
        f"{name} ({count})" for name, count in support.items() if count < MIN_TEST_ROW_COUNT
    ]
    text = f"Classes with too few test rows to evaluate: {format_name_list(small_classes)}."
    return [AuditFinding("small class", text)] if small_classes else []
