"""Training from a stored version: its recipe, its weights, and the command that repeats it."""

import zipfile
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from idskit.contracts.errors import IdskitError
from idskit.detector.bundle import MALFORMED_BUNDLE_ERRORS, build_malformed_bundle_error
from idskit.training.recipe import StoredRecipe, is_recipe_path, load_recipe
from idskit.training.record import TrainingRecord
from idskit.training.warm_start import ParentModel, WarmStart
from idskit.workflows.models.repository import ModelRepository, StoredModel

# Settings that older records lack, with the values that give the behavior of that time. The keys
# are section names and architecture names.
LEGACY_SETTINGS: dict[str, dict[str, Any]] = {
    "threshold": {"rule": "fewest-errors"},
    "lightgbm": {"min_columns": 1},
}


def resolve_recipe(argument: str, repository: ModelRepository) -> str | StoredRecipe:
    """Return the stored recipe of NAME@N, NAME@alias or a bundle file, or else `argument`."""
    is_reference = "@" in argument and not is_recipe_path(argument)
    # A pipe must not be read here, and Path.is_file returns False for one.
    if is_reference or (Path(argument).is_file() and zipfile.is_zipfile(argument)):
        return read_stored_recipe(repository.open_model(argument))
    return argument


def read_stored_recipe(model: StoredModel) -> StoredRecipe:
    """Return the recipe that `model` was trained with, including its `--set` values."""
    record = model.read_record()
    sections = {"threshold": LEGACY_SETTINGS["threshold"]} | record.settings
    try:
        if head := sections.get("model"):
            sections["model"] = LEGACY_SETTINGS.get(head["use"], {}) | head
    except MALFORMED_BUNDLE_ERRORS as error:
        raise build_malformed_bundle_error(model.ref, error) from error
    return StoredRecipe(model.ref, record.recipe, sections)


def load_warm_start(ref: str, repository: ModelRepository) -> WarmStart:
    """Return the warm start from the model that `ref` identifies."""
    model = repository.open_model(ref)
    recipe = read_stored_recipe(model)
    if isinstance(split := recipe.sections.get("split"), dict):  # the child is not that fold
        split = {key: value for key, value in split.items() if key not in ("fold", "folds")}
        recipe = replace(recipe, sections=recipe.sections | {"split": split})
    return WarmStart.from_bundle(ParentModel(model.ref, model.sha256), model.bundle, recipe)


def build_retrain_command(model: StoredModel) -> tuple[str, ...]:
    """Return a command that trains `model` again, and that needs no recipe file.

    It is the recorded command if that names an installed recipe whose settings are unchanged.
    """
    record = model.read_record()
    command = record.command or _infer_command(record, model.bundle.name or model.name or "model")
    # Users paste this line into a shell, so an untrusted bundle must not supply another command.
    if command[:2] != ("idskit", "train") or "--name" not in command:
        return ()
    options_index = command.index("--name")
    options = [pair for pair in batched(command[options_index:], 2, strict=False) if pair[1:]]
    if _has_current_recipe(record, options):
        return command
    words = (
        word
        for name, value in options
        if name != "--set"  # the stored recipe has these values
        for word in (name, _escape_path(model.ref) if name == "--recipe" else value)
    )
    return (*command[:options_index], *words)


def _has_current_recipe(record: TrainingRecord, options: list[tuple[str, ...]]) -> bool:
    name = next((value for option, value in options if option == "--recipe"), "")
    if is_recipe_path(name):
        return False
    overrides = [value for option, value in options if option == "--set"]
    try:
        recipe = load_recipe(name, overrides, record.task == "anomaly")
    except IdskitError:
        return False
    return recipe.dump_settings() == record.settings


def _infer_command(record: TrainingRecord, name: str) -> tuple[str, ...]:
    """Return a command for a record of bundle format 1. It lacks the options for reading."""
    command = ["idskit", "train", *(_escape_path(file.path) for file in record.training_files)]
    command += ["--name", name, "--recipe", "", "--task", record.task]
    command += ["--features", record.features, "--seed", str(record.seed)]
    for file in record.test_files:
        command += ["--test", file.path]
    if record.false_alarms is not None and not record.calibration_files:
        command += ["--false-alarms", str(record.false_alarms)]
    return tuple(command)


def _escape_path(path: str) -> str:
    return f"./{path}" if path.startswith("-") and path != "-" else path
