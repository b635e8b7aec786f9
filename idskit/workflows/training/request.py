"""The arguments of a training run, and the plans and data that follow from them."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from idskit.analysis.labeling import FlowLabeler
from idskit.contracts.architecture import Device
from idskit.contracts.errors import SettingError
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.manifest import DEFAULT_FALSE_ALARM_RATE, Task
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.inputs.input_file import InputFile, RecordView
from idskit.flows.inputs.profiles import resolve_profile
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records.labels import LabelNormalizer
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.flows.sources.file import STDIN_PATH
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.scoring.compatibility import resolve_read_options
from idskit.training import evaluate
from idskit.training.dataset import Dataset, read_dataset
from idskit.training.feature_schema import DatasetOptions
from idskit.training.fitting import TrainingPlan
from idskit.training.recipe import StoredRecipe, load_recipe
from idskit.training.run import TrainingData
from idskit.training.warm_start import WarmStart
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.validation import (
    ArgumentError,
    validate_choice,
    validate_false_alarms,
    validate_seed,
)

SplitMethod = Literal["random", "time", "file"]


@dataclass(frozen=True)
class TrainRequest:
    """The data, model name and options of a training run, validated on construction."""

    paths: Sequence[Input]
    name: str
    settings: Sequence[str] = ()
    task: Task | None = None
    test_paths: Sequence[Input] = ()
    dataset_options: DatasetOptions = DatasetOptions()
    false_alarms: float | None = None
    seed: int = 0
    device: Device = "auto"
    options: ReadOptions = ReadOptions()
    split: SplitMethod | None = None
    hold_out: Sequence[str] = ()
    label_rules_path: Path | None = None
    time_range: TimeRange = field(default_factory=TimeRange)  # of the training flows
    fold_count: int | None = None
    warm_start: WarmStart | None = None

    def __post_init__(self) -> None:
        validate_choice("task", self.task or "binary", Task)
        validate_choice("split", self.split or "random", SplitMethod)
        validate_choice("features", self.dataset_options.view, RecordView)
        validate_choice("device", self.device, Device)
        validate_false_alarms(self.false_alarms)
        validate_seed(self.seed)
        if self.test_paths and self.fold_count:
            raise ArgumentError("folds", "cannot be used with test data. Omit one of the two.")
        if self.test_paths and self.split and self.split != "random":
            raise ArgumentError(
                "split",
                f"cannot be {self.split!r} when test data is provided. Omit one of the two.",
            )

    @property
    def recipe_settings(self) -> list[str]:
        """`settings`, followed by `split` and `hold_out`, which are recorded as settings too."""
        settings = list(self.settings)
        if self.split:
            settings.append(f"split.by={self.split}")
        if self.hold_out:
            settings.append(f"split.hold_out={json.dumps(self.hold_out, ensure_ascii=False)}")
        return settings

    def build_plan(
        self,
        recipe: str | StoredRecipe,
        progress: ProgressCallback,
        settings: Sequence[str] = (),
        seed_offset: int = 0,
    ) -> TrainingPlan:
        """Return the plan for `recipe`, with `settings` applied last and `seed_offset` added."""
        settings, seed = [*self.recipe_settings, *settings], self.seed + seed_offset
        loaded_recipe = load_recipe(recipe, settings, self.task == "anomaly")
        task = self.task if loaded_recipe.model else "anomaly"
        if self.warm_start:
            self.warm_start.check_plan(loaded_recipe, task)
        false_alarm_rate = self.false_alarms
        if false_alarm_rate is None and task == "anomaly":
            false_alarm_rate = DEFAULT_FALSE_ALARM_RATE
        command = self._build_command(str(recipe), settings, seed)
        return TrainingPlan(
            loaded_recipe,
            task,
            not self.test_paths,
            false_alarm_rate,
            seed,
            self.device,
            progress,
            command,
            warm_start=self.warm_start,
        )

    def build_fold_plans(
        self, recipe: str | StoredRecipe, progress: ProgressCallback, seed_offset: int = 0
    ) -> list[TrainingPlan]:
        """Return the plan of each fold, or the only plan without cross-validation."""
        if self.fold_count is None:
            return [self.build_plan(recipe, progress, seed_offset=seed_offset)]
        return [
            self.build_plan(
                recipe,
                progress,
                [f"split.folds={self.fold_count}", f"split.fold={fold}"],
                seed_offset,
            )
            for fold in range(1, max(1, self.fold_count) + 1)
        ]

    def build_validated_plan(
        self, recipe: str | StoredRecipe, cluster_address: str | None
    ) -> TrainingPlan:
        """Return a plan before any data is read. Without a cluster, also check its device."""
        plan = self.build_plan(recipe, ignore_progress)
        if not cluster_address:
            plan.prepare_device()
        return plan

    def check_inputs(self, repository: ModelRepository) -> None:
        """Raise for an invalid path, and then for an invalid name or an unwritable registry."""
        InputCollection([*self.paths, *self.test_paths], self.options)
        repository.check_can_register(self.name)

    def read_training_data(
        self, plans: Sequence[TrainingPlan], progress: ProgressCallback
    ) -> TrainingData:
        """Read the training and test files once, with the columns that all `plans` need."""
        has_rules = bool(self.label_rules_path)  # a domain rule needs a pass of its own
        with (
            make_pipes_replayable(self.paths, has_rules) as paths,
            make_pipes_replayable(self.test_paths, has_rules) as test_paths,
        ):
            return replace(self, paths=paths, test_paths=test_paths)._read_inputs(plans, progress)

    def _read_inputs(
        self, plans: Sequence[TrainingPlan], progress: ProgressCallback
    ) -> TrainingData:
        start_time = time.perf_counter()
        profile = resolve_profile(
            self.dataset_options.profile, self.dataset_options.build, self.paths, self.options
        )
        read_options = replace(self.options, profile=profile)
        inputs = InputCollection(self.paths, read_options, progress)
        if len({plan.recipe.sample for plan in plans}) > 1:
            raise SettingError(
                "These recipes sample the rows differently, and the files are read once. "
                "Pass sample.most_rows and sample.seed with --set, or train them separately."
            )
        dataset_options = replace(
            self.dataset_options,
            needs_host_features=any(plan.recipe.features.context for plan in plans),
            needs_timestamps=any(plan.recipe.split.by == "time" for plan in plans),
            needs_labels=any(plan.task != "anomaly" for plan in plans),
            sampling=plans[0].recipe.sample,
            time_range=self.time_range,
        )
        label_normalizer = LabelNormalizer(self.options.benign)

        def read_training_files() -> Dataset:
            labeler = self._create_labeler(self.paths, label_normalizer, progress)
            return read_dataset(inputs, dataset_options, read_options, label_normalizer, labeler)

        dataset = inputs.read_distinct_flows(read_training_files)
        get_test_labeler = cache(
            partial(self._create_labeler, self.test_paths, label_normalizer, progress)
        )
        notes = list(dataset.notes)

        def label_test_file(file: InputFile) -> None:
            if test_labeler := get_test_labeler():
                test_labeler.label_file(file)
                notes.append(f"The test file {file.name} has no labels, so the rules labeled it.")

        test_inputs = InputCollection(
            self.test_paths, resolve_read_options(dataset.schema, self.options), progress
        )
        read_test_files = partial(
            evaluate.read_test_files,
            test_inputs,
            dataset,
            label_normalizer,
            dataset_options.sampling.seed,
            label_test_file,
        )
        test_set = test_inputs.read_distinct_flows(read_test_files) if self.test_paths else None
        return TrainingData(
            dataset,
            test_set,
            list(dict.fromkeys(notes + test_inputs.get_notes())),
            time.perf_counter() - start_time,
            self.time_range,
        )

    def _create_labeler(
        self, paths: Sequence[Input], label_normalizer: LabelNormalizer, progress: ProgressCallback
    ) -> FlowLabeler | None:
        if not self.label_rules_path:
            return None
        return FlowLabeler(self.label_rules_path, paths, self.options, label_normalizer, progress)

    def _build_command(self, recipe: str, settings: Sequence[str], seed: int) -> tuple[str, ...]:
        options, dataset_options = self.options, self.dataset_options
        option_values: dict[str, Sequence[object]] = {
            "name": [self.name],
            "recipe": [recipe],
            "warm-start": [self.warm_start and self.warm_start.parent.model],
            "set": settings,
            "task": [self.task],
            "test": _format_path_arguments(self.test_paths),
            "label-rules": [self.label_rules_path],
            **{
                name: [bound and bound.isoformat()] for name, bound in vars(self.time_range).items()
            },
            "features": [dataset_options.view] * (dataset_options.view != "native"),
            "profile": [dataset_options.profile],
            "build": [dataset_options.build],
            "with": dataset_options.included_columns,
            "without": dataset_options.excluded_columns,
            "false-alarms": [self.false_alarms],
            "seed": [seed],
            "device": [self.device] * (self.device != "auto"),
            "format": [options.format],
            "label": [options.label],
            "benign": options.benign,
            "timezone": [options.timezone],
            "date-order": [options.date_order],
        }
        pairs = (
            (name, value)
            for name, values in option_values.items()
            for value in values
            if value is not None
        )
        arguments = (word for name, value in pairs for word in (f"--{name}", str(value)))
        return ("idskit", "train", *_format_path_arguments(self.paths), *arguments)


def _format_path_arguments(inputs: Sequence[Input]) -> list[str]:
    """Return `inputs` as arguments that cannot be parsed as options. DataFrames become <frame>."""
    names = ("<frame>" if is_pandas_dataframe(source) else str(source) for source in inputs)
    return [f"./{name}" if name.startswith("-") and name != STDIN_PATH else name for name in names]
