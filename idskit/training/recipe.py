"""Recipes: TOML files that specify steps and an architecture, validated before data is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from idskit.contracts.architecture import Architecture, Novelty
from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import SettingError, create_unknown_name_error
from idskit.contracts.settings import Settings, apply_override, validate_settings
from idskit.contracts.settings_file import read_settings_file
from idskit.contracts.step import Cleaner, Step

DATA_SECTIONS = ("split", "features", "sample")  # the sections that determine rows and columns


class SplitSettings(Settings):
    """A recipe's [split] section."""

    test: float = Field(0.2, gt=0, lt=1)  # a fraction of the rows; unused with --test
    validation: float = Field(0.1, gt=0, lt=1)  # a fraction of the rows
    by: Literal["random", "time", "file"] = "random"  # how the test rows are selected
    hold_out: tuple[str, ...] = ()  # attack types that occur only in the test set
    # For one run of a cross-validation: the test rows are fold number `fold` of `folds`.
    folds: int | None = Field(None, ge=2, le=100)
    fold: int | None = Field(None, ge=1)
    # Changing these two reproduces published protocols, and marks the run as having data leakage.
    grouped: bool = True  # rows with identical features go to the same set
    after: str | None = None  # the id of the last step that runs on all rows, before the split

    @model_validator(mode="after")
    def _validate_split(self) -> Self:
        if self.test + self.validation >= 1:
            raise ValueError("the sum of test and validation must be less than 1")
        if self.after and (self.by != "random" or self.hold_out or self.folds):
            raise ValueError('after requires by = "random", an empty hold_out and no folds')
        if bool(self.fold) != bool(self.folds) or (self.fold or 0) > (self.folds or 0):
            raise ValueError("fold must be from 1 to folds; to run every fold, use --folds")
        return self


class FeatureSettings(Settings):
    """A recipe's [features] section."""

    context: bool = False  # add the per-host features for one-minute and one-hour windows
    drop: tuple[str, ...] = ()  # columns that are removed after the split, which stays the same


class SamplingSettings(Settings):
    """A recipe's [sample] section."""

    most_rows: int | None = Field(None, ge=100)  # the row limit; by default, about 4 GB of memory
    # Separate from --seed, because runs with different seeds share one dataset.
    seed: int = Field(0, ge=0, le=2**30)


class ThresholdSettings(Settings):
    """A recipe's [threshold] section. It applies if no false-alarm rate is requested."""

    rule: Literal["capped", "fewest-errors"] = "capped"


class Range(Settings):
    """A numeric search range. If both bounds are integers, only integers are searched."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be less than high, and greater than 0 if log is true")
        return self


class Choices(Settings):
    """The values of a categorical search dimension."""

    choices: tuple[bool | int | float | str, ...] = Field(min_length=1)


SearchSpace = dict[str, Range | Choices]  # by setting name


class _ComponentSection(Settings, extra="allow"):
    use: str


class _StepSection(_ComponentSection):
    id: str | None = None
    enabled: bool = True
    multiclass: bool = False


class _NoveltySection(_ComponentSection):
    enabled: bool = True
    share: float = Field(0.5, gt=0, lt=1)  # the novelty model's fraction of the false alarms


class _RecipeFile(Settings):
    summary: str = ""
    split: dict[str, Any] = Field(default_factory=dict)
    steps: tuple[_StepSection, ...] = ()
    features: dict[str, Any] = Field(default_factory=dict)
    sample: dict[str, Any] = Field(default_factory=dict)
    threshold: dict[str, Any] = Field(default_factory=dict)
    model: _ComponentSection | None = None
    novelty: _NoveltySection | None = None
    search: SearchSpace = Field(default_factory=dict)


@dataclass(frozen=True)
class RecipeStep:
    """A configured step. `use` is its plugin name, and `id` is unique within the recipe."""

    id: str
    use: str
    step: Step
    enabled: bool
    # In a binary task, this step and the earlier ones get each row's attack class as its label.
    multiclass: bool = False


@dataclass(frozen=True)
class RecipeHead:
    """A configured classifier or novelty model. `use` is its plugin name."""

    use: str
    architecture: Architecture

    def dump_settings(self) -> dict[str, Any]:
        """Return the head's recipe section, including default values."""
        return {"use": self.use, **self.architecture.model_dump(mode="json")}


@dataclass(frozen=True)
class Recipe:
    """A validated recipe, with its components instantiated."""

    name: str
    split: SplitSettings
    steps: tuple[RecipeStep, ...]
    features: FeatureSettings
    sample: SamplingSettings
    threshold: ThresholdSettings
    model: RecipeHead | None  # None for the anomaly task
    novelty: RecipeHead | None
    novelty_fraction: float
    search: SearchSpace

    def get_cleaner(self) -> Cleaner | None:
        """Return the enabled cleaning step, or None if there is none."""
        enabled_steps = (entry.step for entry in self.steps if entry.enabled)
        return next((step for step in enabled_steps if isinstance(step, Cleaner)), None)

    def get_last_multiclass_step(self) -> RecipeStep | None:
        """Return the last enabled step that sets `multiclass`, or None if there is none."""
        return next((step for step in self.steps[::-1] if step.enabled and step.multiclass), None)

    def partition_steps(self) -> tuple[list[RecipeStep], list[RecipeStep]]:
        """Return the enabled steps that run before the split, and those that run after it."""
        step_ids = [step.id for step in self.steps]
        split_index = step_ids.index(self.split.after) + 1 if self.split.after else 0
        before, after = self.steps[:split_index], self.steps[split_index:]
        return [step for step in before if step.enabled], [step for step in after if step.enabled]

    def find_leaks(self) -> tuple[str, ...]:
        """Return a description of each setting that causes data leakage."""
        leaks = []
        if self.split.after:
            leaks.append(f"the steps up to {self.split.after} ran before the split")
        if not self.split.grouped:
            leaks.append("identical rows may be on both sides of the split")
        return tuple(leaks)

    def dump_settings(self) -> dict[str, Any]:
        """Return every setting, including default values, in the structure of a recipe file."""
        novelty_settings = {"share": self.novelty_fraction}
        return {
            "split": self.split.model_dump(mode="json", exclude_none=True),
            "steps": [
                {"use": entry.use, "id": entry.id, "enabled": entry.enabled}
                | ({"multiclass": True} if entry.multiclass else {})
                | entry.step.model_dump(mode="json")
                for entry in self.steps
            ],
            "features": self.features.model_dump(mode="json"),
            "sample": self.sample.model_dump(exclude_none=True),
            "threshold": self.threshold.model_dump(),
            **({"model": self.model.dump_settings()} if self.model else {}),
            **(
                {"novelty": self.novelty.dump_settings() | novelty_settings} if self.novelty else {}
            ),
        }


@dataclass(frozen=True)
class StoredRecipe:
    """The recipe in a model's training record."""

    ref: str  # the model's reference
    name: str
    sections: dict[str, Any]  # as from `Recipe.dump_settings`

    def __str__(self) -> str:
        return self.ref


def is_recipe_path(argument: str) -> bool:
    """Return whether `argument` is the path of a recipe file, and not a name."""
    return argument.lower().endswith(".toml") or Path(argument).name != argument


def load_recipe(
    source: str | StoredRecipe, overrides: Sequence[str] = (), is_anomaly_task: bool = False
) -> Recipe:
    """Return the recipe with each `PART.KEY=VALUE` of `overrides` applied.

    Raise `SettingError` if the recipe or an override is invalid.
    """
    if isinstance(source, StoredRecipe):
        recipe_name, origin = source.name, source.ref
        file = validate_settings(_RecipeFile, source.sections, f"{origin}: ")
    else:
        is_path = is_recipe_path(source)
        path = Path(source if is_path else get_catalog().get_entry("recipe", source).target)
        recipe_name, origin, file = path.stem, path.name, read_settings_file(path, _RecipeFile)
    sections = {name: dict(getattr(file, name)) for name in (*DATA_SECTIONS, "threshold")}
    sections |= {
        name: head.model_dump() for name in ("model", "novelty") if (head := getattr(file, name))
    }
    for step in file.steps:
        if (step_id := step.id or step.use) in (*sections, "model", "novelty"):
            raise SettingError(
                f"{origin}: the id {step_id} is already in use. Give the step another id."
            )
        sections[step_id] = step.model_dump(exclude={"id"})
    for override in overrides:
        apply_override(override, sections, "recipe section")

    split = validate_settings(SplitSettings, sections.pop("split"), "split.")
    features = validate_settings(FeatureSettings, sections.pop("features"), "features.")
    sample = validate_settings(SamplingSettings, sections.pop("sample"), "sample.")
    threshold = validate_settings(ThresholdSettings, sections.pop("threshold"), "threshold.")
    model_values, novelty_values = sections.pop("model", None), sections.pop("novelty", None)
    if split.after and split.after not in sections:
        raise create_unknown_name_error("step id", split.after, sections)
    steps = tuple(_build_step(step_id, values) for step_id, values in sections.items())
    if sum(step.enabled and isinstance(step.step, Cleaner) for step in steps) > 1:
        raise SettingError(
            f"{origin} has two cleaning steps, but only one can impute missing values."
        )

    classifier = (
        _build_head("model", validate_settings(_ComponentSection, model_values, "model."))
        if model_values and not is_anomaly_task
        else None
    )
    novelty_section = (
        validate_settings(_NoveltySection, novelty_values, "novelty.") if novelty_values else None
    )
    if classifier is None and (novelty_section is None or split.after):
        raise SettingError(
            f"The recipe {recipe_name} needs a [model] table or, for --task anomaly, a [novelty] "
            "table and no steps before the split. Try default, or anomaly-autoencoder."
        )
    novelty = (
        _build_head("novelty", novelty_section)
        if novelty_section and (novelty_section.enabled or not classifier)
        else None
    )
    novelty_fraction = novelty_section.share if novelty_section else 0
    return Recipe(
        recipe_name,
        split,
        steps,
        features,
        sample,
        threshold,
        classifier,
        novelty,
        novelty_fraction,
        file.search,
    )


def _build_head(section_name: str, section: _ComponentSection) -> RecipeHead:
    architecture_class = get_catalog().get_entry("architecture", section.use).load_class()
    if issubclass(architecture_class, Novelty) != (section_name == "novelty"):
        expected_name = "model" if section_name == "novelty" else "novelty"
        raise SettingError(
            f"{section.use} belongs in a recipe's [{expected_name}] table, not in [{section_name}]."
        )
    values, prefix = section.model_extra or {}, f"{section_name}."
    return RecipeHead(section.use, validate_settings(architecture_class, values, prefix))


def _build_step(step_id: str, values: dict[str, Any]) -> RecipeStep:
    section = validate_settings(_StepSection, values, f"{step_id}.")
    step_class = get_catalog().get_entry("step", section.use).load_class()
    step = validate_settings(step_class, section.model_extra or {}, f"{step_id}.")
    return RecipeStep(step_id, section.use, step, section.enabled, section.multiclass)
