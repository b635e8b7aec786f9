"""Fitting a detector: split, encode, run the steps, train the models, choose the threshold."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from idskit.contracts.architecture import Device, FittedModel, Job
from idskit.contracts.errors import InputError, SettingError, create_unknown_name_error
from idskit.contracts.loader import ATTACK, BENIGN
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.contracts.rows import Feature, Matrix, Rows
from idskit.detector.encoder import FeatureEncoder
from idskit.detector.manifest import Manifest, Schema, Task
from idskit.evaluation.audit import AuditFinding, compute_row_fingerprints, find_leaky_features
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.training.dataset import Dataset
from idskit.training.encoding import build_column_profiles, fit_encoder
from idskit.training.heads import fit_heads
from idskit.training.holdout import split_dataset
from idskit.training.recipe import Recipe
from idskit.training.sampling import get_row_weights
from idskit.training.split import RowIndices, SplitIndices, compute_group_indices
from idskit.training.steps import StepPipeline, StepRun, merge_attack_classes
from idskit.training.warm_start import WarmStart

MIN_BENIGN_ROWS = 5  # for the anomaly task, in both the training and the validation set
REFERENCE_ROW_COUNT = 16
IMPORTANCE_ROW_COUNT = 128
ENCODE_BATCH_ROWS = 32_768  # small enough to stay in the CPU cache


@dataclass(frozen=True)
class TrainingPlan:
    """The recipe and the options of one training run."""

    recipe: Recipe
    task: Task | None = None  # None: multiclass if the labels have attack types, else binary
    hold_out_test: bool = True
    false_alarms: float | None = None  # the target rate; None minimizes the validation errors
    seed: int = 0
    device: Device = "auto"
    progress: ProgressCallback = ignore_progress
    command: tuple[str, ...] = ()  # the command line that reproduces this plan
    test_on_validation: bool = False  # for selecting settings: the test rows are not scored
    checkpoint_directory: Path | None = None  # training resumes from the checkpoints in it
    warm_start: WarmStart | None = None

    def prepare_device(self) -> None:
        """Initialize the device. Call it in the process that will train."""
        model, novelty = self.recipe.model, self.recipe.novelty
        if model:
            model.architecture.prepare(self.device)
        if novelty:  # if there is a classifier, `device` constrains only the classifier
            novelty.architecture.prepare("auto" if model else self.device)


@dataclass(frozen=True)
class TransformedRows:
    """Rows that the graphs before `first_graph_index` have already transformed."""

    rows: Rows
    first_graph_index: int


@dataclass(frozen=True)
class FitResult:
    """A fitted detector, with the data needed to evaluate it and to write its record."""

    manifest: Manifest
    graphs: tuple[bytes, ...]
    models: list[FittedModel]
    step_runs: list[StepRun]
    step_features: dict[str, tuple[Feature, ...]]  # the output columns of each transform's graph
    split_indices: SplitIndices
    validation: TransformedRows
    test: pl.DataFrame | TransformedRows
    # Encoded training rows for measuring feature importance: attacks, if there are any.
    importance_rows: Matrix
    audit_findings: list[AuditFinding]
    timings: dict[str, float]  # seconds
    cpu_seconds: dict[str, float]


def fit_detector(dataset: Dataset, plan: TrainingPlan) -> FitResult:
    """Return a detector trained on `dataset` according to `plan`."""
    start_time = time.perf_counter()
    frame, recipe = dataset.frame, plan.recipe
    pipeline = StepPipeline(plan.seed, plan.progress)
    pre_split_steps, post_split_steps = recipe.partition_steps()
    if recipe.split.after and dataset.downsampled:
        raise SettingError(
            "split.after requires every row, but the files were downsampled. "
            "Increase sample.most_rows."
        )
    if warm_start := plan.warm_start:
        warm_start.check_schema(dataset.schema)
        post_split_steps = warm_start.replace_transforms(post_split_steps)
    plan.prepare_device()
    start_cpu_time = time.process_time()
    plan.progress("Splitting")

    # The split ignores per-host features, so that recipes with and without them get the same one.
    split = (
        None
        if recipe.split.after
        else _split_rows(frame, dataset.drop_host_features().group_indices, plan)
    )
    train_frame = frame if split is None else frame[split.train]
    task, classes, encoder = _fit_encoding(train_frame, dataset.schema, plan)
    train = _encode_rows(train_frame, encoder, classes)
    profiles, findings = build_column_profiles(train_frame, train), find_leaky_features(train)
    attack_types = set(train_frame[ATTACK_TYPE_COLUMN].unique()) - {None, BENIGN, ATTACK}
    attack_types.update(warm_start.manifest.kinds if warm_start else ())
    if task == "binary" and (last_multiclass_step := recipe.get_last_multiclass_step()):
        pipeline.merge_after = last_multiclass_step
        _, step_classes = _resolve_task_and_classes(train_frame[CLASS_COLUMN], "multiclass")
        train = replace(train, y=_encode_labels(train_frame, step_classes), classes=step_classes)
    del train_frame  # it uses as much memory as the encoded matrix
    references = _sample_rows(train, train.y == 0, REFERENCE_ROW_COUNT, plan.seed)
    importance_rows = _sample_rows(
        train, train.y >= (task != "anomaly"), IMPORTANCE_ROW_COUNT, plan.seed + 1
    )

    test: pl.DataFrame | TransformedRows
    if split is None:
        (all_rows,) = pipeline.run_steps(pre_split_steps, train)
        features = pl.DataFrame(all_rows.x)
        labels = pl.Series(CLASS_COLUMN, all_rows.classes).gather(all_rows.y)
        labeled = features.with_columns(labels)
        groups = compute_group_indices(compute_row_fingerprints(features))
        split = _split_rows(labeled, groups, plan)
        train = all_rows.take(split.train)
        unweighted = replace(all_rows, weight=np.ones_like(all_rows.weight))
        if pipeline.merge_after:
            unweighted = merge_attack_classes(unweighted)
        validation = unweighted.take(split.validation)
        test_rows = validation if plan.test_on_validation else unweighted.take(split.test)
        test = TransformedRows(test_rows, len(pipeline.graphs))
    else:
        validation = _encode_rows(frame[split.validation], encoder, classes)
        test = frame[split.validation if plan.test_on_validation else split.test]
    train, validation = pipeline.run_steps(post_split_steps, train, validation)

    input_indices = pipeline.finalize_input_columns(encoder.features)
    input_names = [encoder.features[index].name for index in input_indices]

    fit_start_time, fit_start_cpu_time = time.perf_counter(), time.process_time()
    job = Job(train, validation, plan.seed, plan.device, plan.progress, plan.checkpoint_directory)
    heads = fit_heads(recipe, job, plan.false_alarms, warm_start.weights if warm_start else {})
    manifest = Manifest(
        task=task,
        classes=classes,
        kinds=sorted(attack_types),
        threshold=heads.threshold,
        benign_tail=heads.benign_tail,
        attack_scores=heads.attack_scores,
        novelty=heads.novelty,
        inputs=dataset.schema.select_columns(input_names),
        encoder={name: encoder.rules[name] for name in input_names},
        profile={name: profiles[name] for name in input_names},
        references=references[:, input_indices].tolist(),
        graphs=(*pipeline.graphs, *(name for name, _ in heads.models)),
        leaks=recipe.find_leaks(),
    )
    models = [model for _, model in heads.models]
    return FitResult(
        manifest,
        graphs=(*pipeline.graphs.values(), *(model.export.graph for model in models)),
        models=models,
        step_runs=pipeline.step_runs,
        step_features=pipeline.output_features,
        split_indices=split,
        validation=TransformedRows(validation, len(pipeline.graphs)),
        test=test,
        importance_rows=importance_rows[:, input_indices],
        audit_findings=findings,
        timings={
            "prepare": fit_start_time - start_time,
            "fit": time.perf_counter() - fit_start_time,
        },
        cpu_seconds={
            "prepare": fit_start_cpu_time - start_cpu_time,
            "fit": time.process_time() - fit_start_cpu_time,
        },
    )


def _fit_encoding(
    frame: pl.DataFrame, schema: Schema, plan: TrainingPlan
) -> tuple[Task, tuple[str, ...], FeatureEncoder]:
    """Return the task, classes and encoder for `frame`. A warm start has its parent's."""
    if plan.warm_start:
        plan.warm_start.check_classes(frame[CLASS_COLUMN].fill_null(BENIGN).unique())
        parent = plan.warm_start.manifest
        return parent.task, parent.classes, FeatureEncoder(parent.inputs.kinds, parent.encoder)
    task, classes = _resolve_task_and_classes(frame[CLASS_COLUMN], plan.task)
    schema = _drop_columns(schema, plan.recipe.features.drop)
    return task, classes, fit_encoder(frame, schema, plan.recipe.get_cleaner())


def _drop_columns(schema: Schema, names: tuple[str, ...]) -> Schema:
    columns = schema.build_columns()
    for name in names:
        if not any(column.has_name(name) for column in columns):
            raise create_unknown_name_error("feature", name, schema.kinds)
    if not (kept := [column.name for column in columns if not any(map(column.has_name, names))]):
        raise SettingError("features.drop lists every feature. Keep at least one.")
    return schema.select_columns(kept)


def _sample_rows(rows: Rows, mask: np.ndarray, max_count: int, seed: int) -> Matrix:
    candidates, rng = np.flatnonzero(mask), np.random.default_rng(seed)
    indices = rng.choice(candidates, min(max_count, len(candidates)), replace=False)
    return np.asarray(rows.x[indices])


def _split_rows(frame: pl.DataFrame, groups: RowIndices, plan: TrainingPlan) -> SplitIndices:
    split = split_dataset(frame, groups, plan.recipe.split, plan.hold_out_test, plan.seed)
    is_benign = (frame[CLASS_COLUMN] == BENIGN).fill_null(True).to_numpy()
    if plan.task == "anomaly":
        train, validation = (
            indices[is_benign[indices]] for indices in (split.train, split.validation)
        )
        if min(len(train), len(validation)) < MIN_BENIGN_ROWS:
            raise InputError("There are too few distinct benign flows to train on. Add more.")
        return SplitIndices(train, validation, split.test)
    for indices in (split.train, split.validation):
        if is_benign[indices].all() or not is_benign[indices].any():
            raise InputError(
                "There are too few distinct rows for the training and validation sets to each "
                "have benign flows and attacks. Add rows of the rarer class, or hold out fewer."
            )
    return split


def _resolve_task_and_classes(labels: pl.Series, task: Task | None) -> tuple[Task, tuple[str, ...]]:
    if task == "anomaly":
        return task, (BENIGN,)
    attack_classes = sorted(set(labels.unique()) - {BENIGN})
    if task == "binary" or attack_classes == [ATTACK]:
        return task or "binary", (BENIGN, ATTACK)
    return "multiclass", (BENIGN, *attack_classes)


def _encode_labels(frame: pl.DataFrame, classes: tuple[str, ...]) -> np.ndarray:
    # In a binary task, a label outside `classes` is an attack. Otherwise its rows are dropped,
    # because the model is not trained on that class.
    default_code = 1 if classes == (BENIGN, ATTACK) else -1
    labels = frame[CLASS_COLUMN].fill_null(BENIGN)
    codes = labels.replace_strict(classes, range(len(classes)), default=default_code)
    return codes.to_numpy().astype(np.int64)


def _encode_rows(frame: pl.DataFrame, encoder: FeatureEncoder, classes: tuple[str, ...]) -> Rows:
    y = _encode_labels(frame, classes)
    is_incomplete = np.zeros(len(frame), bool)
    for feature in encoder.features:
        if feature.kind == "number":
            is_incomplete |= ~np.isfinite(frame[feature.name].to_numpy())
    x = np.empty((len(frame), len(encoder.features)), np.float32)
    for offset in range(0, len(frame), ENCODE_BATCH_ROWS):
        x[offset : offset + ENCODE_BATCH_ROWS] = encoder(frame.slice(offset, ENCODE_BATCH_ROWS))
    # Normalize to mean 1, which regularization settings assume. Larger weights would overstate
    # the amount of data in a sample.
    weights = get_row_weights(frame) / np.float32(get_row_weights(frame).mean(dtype=np.float64))
    rows = Rows(x, y, weights, is_incomplete, encoder.features, classes)
    return rows.take(y >= 0) if (y < 0).any() else rows
