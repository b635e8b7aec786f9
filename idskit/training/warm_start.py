"""Warm starts: a parent model's encoder, transforms and weights, and what must match them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from idskit.contracts.builds import group_differing_columns
from idskit.contracts.errors import InputError, ModelError, SettingError, format_name_list
from idskit.contracts.rows import Export, Feature, Rows
from idskit.contracts.step import FittedTransform, Sampler, Transform
from idskit.detector.bundle import MALFORMED_BUNDLE_ERRORS, Bundle, build_malformed_bundle_error
from idskit.detector.graph import OnnxGraph
from idskit.detector.manifest import Manifest, Schema, Task
from idskit.training.recipe import Recipe, RecipeStep, StoredRecipe, load_recipe
from idskit.training.seen_rows import HASH_DTYPE, RowHashes

HEAD_SECTIONS = ("model", "novelty")  # also the names of their weights in `Bundle.training_state`
LINEAGE_MEMBER, ROW_HASHES_MEMBER = "lineage.json", "rows"


@dataclass(frozen=True)
class ParentModel:
    """The version that a warm start continued from. Field names are stored keys."""

    model: str
    sha256: str


@dataclass(frozen=True)
class Lineage:
    """What a warm start needs besides weights and row hashes. Field names are stored keys."""

    step_features: dict[str, tuple[Feature, ...]]  # the output columns of each transform's graph
    hashed_columns: dict[str, str]  # with their kinds; dropped columns are hashed too
    file_hashes: tuple[str, ...]  # of the training files of this model and of its ancestors


def serialize_training_state(
    weights: Mapping[str, bytes], lineage: Lineage, row_hashes: RowHashes
) -> dict[str, bytes]:
    """Return a `Bundle.training_state`, from the `weights` by recipe section."""
    return {
        **weights,
        LINEAGE_MEMBER: TypeAdapter(Lineage).dump_json(lineage),
        ROW_HASHES_MEMBER: row_hashes.astype(HASH_DTYPE).tobytes(),
    }


class _StoredTransform(Transform):
    """A parent's transform, which is applied without fitting."""

    graph: bytes
    input_count: int
    features: tuple[Feature, ...]

    def fit(self, rows: Rows, seed: int) -> FittedTransform:
        if len(rows.features) != self.input_count:  # as when pruning tries to refit it
            raise ModelError("A stored transform cannot be applied to other columns.")
        return FittedTransform(Export(self.graph, OnnxGraph(self.graph)), self.features)


@dataclass(frozen=True)
class WarmStart:
    """A parent model, whose weights are valid only with its encoder, transforms and classes."""

    parent: ParentModel
    recipe: StoredRecipe
    manifest: Manifest
    transforms: dict[str, _StoredTransform]  # by step id
    weights: dict[str, bytes]  # by recipe section
    lineage: Lineage
    row_hashes: RowHashes  # of the training and validation rows, including the ancestors'

    @classmethod
    def from_bundle(cls, parent: ParentModel, bundle: Bundle, recipe: StoredRecipe) -> Self:
        """Return the warm start from `bundle`, or raise `ModelError` if it does not support one."""
        state, manifest = bundle.training_state, bundle.manifest
        if not state:
            raise ModelError(
                f"{parent.model} has no trainable weights, so it cannot be warm-started. Only "
                "neural networks have them, except older ones and those trained with split.after. "
                f"To train its recipe from scratch, use --recipe {parent.model}."
            )
        try:
            lineage = TypeAdapter(Lineage).validate_json(state[LINEAGE_MEMBER])
            row_hashes = np.frombuffer(state[ROW_HASHES_MEMBER], HASH_DTYPE)
            transforms, input_count = {}, len(manifest.encoder)
            for index, (step_id, features) in enumerate(lineage.step_features.items()):
                transforms[step_id] = _StoredTransform(
                    graph=bundle.graphs[index], input_count=input_count, features=features
                )
                input_count = len(features)
        except MALFORMED_BUNDLE_ERRORS as error:
            raise build_malformed_bundle_error(parent.model, error) from error
        weights = {section: state[section] for section in HEAD_SECTIONS if section in state}
        return cls(parent, recipe, manifest, transforms, weights, lineage, row_hashes)

    def check_plan(self, recipe: Recipe, task: Task | None) -> None:
        """Raise `SettingError` if `recipe` or `task` would invalidate the weights."""
        expected = {"task": self.manifest.task} | self._list_fixed_settings(
            load_recipe(self.recipe)
        )
        actual = {"task": task or self.manifest.task} | self._list_fixed_settings(recipe)
        for name, value in expected.items():
            if actual.get(name) != value:
                raise SettingError(
                    f"The weights of {self.parent.model} require {name} = {value!r}, got "
                    f"{actual.get(name)!r}. Keep that setting, or omit --warm-start."
                )

    def _list_fixed_settings(self, recipe: Recipe) -> dict[str, Any]:
        steps = [
            step for step in recipe.steps if step.enabled and not isinstance(step.step, Sampler)
        ]
        settings: dict[str, Any] = {}
        for section in self.weights:
            if head := getattr(recipe, section):
                settings |= {
                    f"{section}.{name}": value
                    for name, value in head.dump_settings().items()
                    if name not in head.architecture.training_setting_names
                }
        settings["steps"] = [step.id for step in steps]
        for step in steps:
            values = {"use": step.use} | step.step.model_dump(mode="json")
            settings |= {f"{step.id}.{name}": value for name, value in values.items()}
        settings |= {f"features.{name}": value for name, value in recipe.features}
        return settings | {"split.after": recipe.split.after}

    def check_schema(self, schema: Schema) -> None:
        """Raise `InputError` unless the parent's columns are in `schema`, with their meanings."""
        expected, kinds = self.manifest.inputs, self.lineage.hashed_columns
        if expected.view != schema.view:
            cause = f"it requires --features {expected.view}"
        elif expected.view == "native" and expected.format != schema.format:
            cause = f"it was trained on {expected.format} files, not {schema.format}"
        elif missing := [name for name in kinds if name not in schema.kinds]:
            cause = f"it was trained with {format_name_list(missing)}, which may require --with"
        elif changed := [name for name, kind in kinds.items() if schema.kinds[name] != kind]:
            cause = f"these columns have another type: {format_name_list(changed)}"
        elif expected.mapping_version != schema.mapping_version:
            cause = "it was trained with another version of this format's loader"
        elif changed := _find_changed_meanings(expected, schema):
            cause = f"another exporter or build defined these columns: {format_name_list(changed)}"
        else:
            return
        raise InputError(
            f"The training files do not fit {self.parent.model}: {cause}. "
            "Use files and options like its own, or omit --warm-start."
        )

    def check_classes(self, labels: Iterable[str]) -> None:
        """Raise `InputError` if a multiclass parent has no output for one of the `labels`."""
        classes = self.manifest.classes
        if self.manifest.task == "multiclass" and (new := sorted({*labels} - {*classes})):
            raise InputError(
                f"{self.parent.model} has no output for {format_name_list(new)}. Its classes are "
                f"{format_name_list(classes)}. Relabel these rows, pass their types to --hold-out, "
                f"or train from scratch with --recipe {self.parent.model}."
            )

    def replace_transforms(self, steps: Iterable[RecipeStep]) -> list[RecipeStep]:
        """Return `steps` with the parent's transforms. One that was pruned away is omitted."""
        return [
            replace(entry, step=self.transforms.get(entry.id, entry.step))
            for entry in steps
            if entry.id in self.transforms or not isinstance(entry.step, Transform)
        ]


def _find_changed_meanings(expected: Schema, actual: Schema) -> list[str]:
    changed = [
        name for name in expected.kinds if expected.meanings.get(name) != actual.meanings.get(name)
    ]
    if expected.build and actual.build and expected.build.is_certain and actual.build.is_certain:
        groups = group_differing_columns(expected.build.definitions, actual.build.definitions)
        changed += [name for names in groups.values() for name in names if name not in changed]
    return changed
