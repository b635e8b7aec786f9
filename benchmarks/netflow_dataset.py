"""Generate large NetFlow-v2 files of distinct, mostly benign rows from a real sample."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import DATA_DIRECTORY, IDSKIT_COMMAND, WORK_DIRECTORY, measure_command

DEFAULT_SAMPLE = "NF-UNSW-NB15"
SAMPLE_PATHS = {
    DEFAULT_SAMPLE: DATA_DIRECTORY / "netflow-v2" / "nf-unsw-nb15-v2.parquet",
    "NF-ToN-IoT": DATA_DIRECTORY / "netflow-v2" / "nf-ton-iot-v2.parquet",
    "NF-BoT-IoT": DATA_DIRECTORY / "netflow-v2" / "nf-bot-iot-v2.csv.gz",
}
ATTACK_FRACTION = 0.04  # as in DEFAULT_SAMPLE; the other samples are mostly attacks
MAX_RATE = 1e30  # XGBoost rejects values beyond float32
TRAINING_ROW_COUNT = 70_000
BATCH_ROW_COUNT = 250_000
SHORT_TRAINING_OPTIONS = ("--set", "model.epochs=3", "--set", "model.pretrain_epochs=2")
FLOAT_COLUMNS = ("L7_PROTO", "SRC_TO_DST_SECOND_BYTES", "DST_TO_SRC_SECOND_BYTES")


def read_sample(name: str) -> pl.DataFrame:
    """Return a real sample, with the columns and types of DEFAULT_SAMPLE."""
    path = SAMPLE_PATHS[name]
    rows = (
        pl.read_parquet(path)
        if path.suffix == ".parquet"
        else pl.read_csv(path, infer_schema_length=None)
    )
    return rows.select(pl.read_parquet_schema(SAMPLE_PATHS[DEFAULT_SAMPLE]).keys()).with_columns(
        pl.exclude("Attack", *FLOAT_COLUMNS).cast(pl.Int64),
        pl.col(FLOAT_COLUMNS).clip(upper_bound=MAX_RATE),
    )


def ensure_netflow_csv(
    row_count: int, seed: int, is_flood: bool = False, sample: str = DEFAULT_SAMPLE
) -> Path:
    """Return the path of a CSV of `row_count` sampled rows, creating it if necessary.

    Byte counts are jittered, and one feature holds the row index. With `is_flood`, all rows are
    attacks, each from a different source address.
    """
    path = WORK_DIRECTORY / f"{'flood' if is_flood else sample}-{row_count}-{seed}.csv"
    if path.exists():
        return path
    rows = read_sample(sample).filter(pl.col("Label") >= int(is_flood))
    is_attack = rows["Label"].to_numpy() == 1
    weights = np.where(
        is_attack,
        ATTACK_FRACTION / is_attack.sum(),
        (1 - ATTACK_FRACTION) / max(1, (~is_attack).sum()),
    )
    rng = np.random.default_rng(seed)
    partial_path = path.with_suffix(".partial")
    with partial_path.open("wb") as file:
        for first_row_index in range(0, row_count, BATCH_ROW_COUNT):
            batch_row_count = min(BATCH_ROW_COUNT, row_count - first_row_index)
            batch = rows[rng.choice(len(rows), batch_row_count, p=weights / weights.sum())]
            row_index = pl.int_range(first_row_index, first_row_index + batch_row_count)
            octets = (row_index // 256**exponent % 256 for exponent in (3, 2, 1, 0))
            source = pl.format("59.166.0.{}", row_index % 250)
            source = pl.format("1{}.{}.{}.{}", *octets) if is_flood else source
            batch.select(
                source.alias("IPV4_SRC_ADDR"),
                pl.format("149.171.126.{}", row_index % 19).alias("IPV4_DST_ADDR"),
                pl.all(),
            ).with_columns(
                pl.col("IN_BYTES") + rng.integers(0, 8, batch_row_count),
                DNS_TTL_ANSWER=row_index,  # a feature, so that every feature vector is distinct
            ).write_csv(file, include_header=not first_row_index)
    return partial_path.rename(path)


def ensure_training_csv(sample: str = DEFAULT_SAMPLE) -> Path:
    """Return the path of the rows that idskit's and the scripts' models are trained on."""
    return ensure_netflow_csv(TRAINING_ROW_COUNT, seed=1, sample=sample)


def train_netflow_bundle(directory: Path, *options: str, sample: str = DEFAULT_SAMPLE) -> Path:
    """Train a model named `m` on generated rows, and return its bundle's path."""
    home = tempfile.mkdtemp(dir=directory)
    train_arguments = ["train", ensure_training_csv(sample), "--name", "m", *options]
    for command in (train_arguments, ["models", "export", "m", bundle := Path(home, "m.idskit")]):
        measure_command([*IDSKIT_COMMAND, *command], 1, {"IDSKIT_HOME": home})
    return bundle
