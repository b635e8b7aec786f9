"""Running a recipe's preprocessing steps on encoded rows."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from idskit.contracts.errors import ModelError
from idskit.contracts.loader import ATTACK, BENIGN
from idskit.contracts.progress import ProgressCallback
from idskit.contracts.rows import Feature, Rows
from idskit.contracts.step import Sampler, Transform
from idskit.training.parity import load_verified_graph
from idskit.training.pruning import AppliedTransform, prune_graphs
from idskit.training.recipe import RecipeStep


@dataclass(frozen=True)
class StepRun:
    """The duration of one step and its effect on the training rows."""

    id: str
    seconds: float
    columns: int  # the output column count
    before: dict[str, int]  # row counts by class
    after: dict[str, int]


@dataclass
class StepPipeline:
    """Runs steps, and collects their statistics and their ONNX graphs by step id."""

    seed: int
    progress: ProgressCallback
    merge_after: RecipeStep | None = None  # after this step, the attack classes become one
    graphs: dict[str, bytes] = field(default_factory=dict)
    output_features: dict[str, tuple[Feature, ...]] = field(default_factory=dict)  # of `graphs`
    step_runs: list[StepRun] = field(default_factory=list)
    _input_features: tuple[Feature, ...] | None = None  # None unless inputs were pruned
    # None once a transform has created new columns, which ends pruning.
    _prunable_transforms: list[AppliedTransform] | None = field(default_factory=list)

    def run_steps(self, steps: Sequence[RecipeStep], train: Rows, *other_sets: Rows) -> list[Rows]:
        """Fit `steps` on `train`, and return the processed `train` and `other_sets`.

        Transforms apply to every set. Samplers apply only to `train`.
        """
        row_sets = [train, *other_sets]
        for entry in steps:
            self.progress(f"Step {entry.id}")
            start_time, input_rows = time.perf_counter(), row_sets[0]
            if isinstance(entry.step, Sampler):
                row_sets[0] = entry.step.sample(input_rows, self.seed)
                if ((input_rows.counts() > 0) & (row_sets[0].counts() == 0)).any():
                    raise ModelError(
                        f"The step {entry.id} removed every row of a class. Disable it."
                    )
            elif isinstance(entry.step, Transform):
                row_sets = self._apply_transform(entry.id, entry.step, row_sets)
            self.step_runs.append(
                StepRun(
                    entry.id,
                    seconds=time.perf_counter() - start_time,
                    columns=len(row_sets[0].features),
                    before=_count_rows_by_class(input_rows),
                    after=_count_rows_by_class(row_sets[0]),
                )
            )
            if entry is self.merge_after:
                row_sets = list(map(merge_attack_classes, row_sets))
        return row_sets

    def finalize_input_columns(self, encoded_features: tuple[Feature, ...]) -> list[int]:
        """End pruning, and return the first graph's inputs as indices into `encoded_features`."""
        self._prunable_transforms = None
        input_features = self._input_features or encoded_features
        return [encoded_features.index(feature) for feature in input_features]

    def _apply_transform(self, step_id: str, step: Transform, row_sets: list[Rows]) -> list[Rows]:
        fitted = step.fit(input_rows := row_sets[0], self.seed)
        graph = load_verified_graph(fitted.export, input_rows.x, f"the step {step_id}")
        self.graphs[step_id], self.output_features[step_id] = fitted.export.graph, fitted.features
        row_sets = [replace(rows, x=graph(rows.x), features=fitted.features) for rows in row_sets]
        if not all(np.isfinite(rows.x).all() for rows in row_sets):
            raise ModelError(
                f"The step {step_id} returns values that are not finite. Put signed-log before it."
            )
        self._prune_inputs(AppliedTransform(step_id, step, input_rows, row_sets[0]))
        return row_sets

    def _prune_inputs(self, transform: AppliedTransform) -> None:
        inputs, outputs = {*transform.input_rows.features}, {*transform.output_rows.features}
        if self._prunable_transforms is None or not outputs <= inputs:
            self._prunable_transforms = None
            return
        self._prunable_transforms.append(transform)
        graphs = prune_graphs(self._prunable_transforms, self.seed) if outputs < inputs else None
        if graphs is not None:
            self.graphs, self._input_features = graphs, transform.output_rows.features
            self.output_features = dict.fromkeys(graphs, self._input_features)


def merge_attack_classes(rows: Rows) -> Rows:
    """Return `rows` with binary labels."""
    return replace(rows, y=np.minimum(rows.y, 1), classes=(BENIGN, ATTACK))


def _count_rows_by_class(rows: Rows) -> dict[str, int]:
    return dict(zip(rows.classes, rows.counts().tolist(), strict=True))
