"""The plan of an experiment: a TOML file of datasets and models, validated before any run."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from idskit.contracts.errors import SettingError, create_unknown_name_error
from idskit.contracts.settings import Settings
from idskit.contracts.settings_file import read_settings_file
from idskit.detector.manifest import Task
from idskit.evaluation.predictions import PairedMetric
from idskit.flows.inputs.input_file import RecordView

MAX_PLAN_BYTES = 1 << 20
MAX_RUN_COUNT = 10_000
DEFAULT_TABLE = "results"

MetricName = Literal[
    "accuracy",
    "macro_f1",
    "macro_precision",
    "macro_recall",
    "weighted_f1",
    "weighted_precision",
    "weighted_recall",
    "detection_rate",
    "false_alarm_rate",
    "unseen_recall",
    "roc_auc",
    "pr_auc",
    "calibration_error",
    "reconstruction_loss",
]


def _wrap_single_value(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _validate_path(path: str) -> str:
    if re.search(r"[\x00-\x1f]", path):
        raise ValueError("TOML read a backslash as an escape. Write the path with /")
    return path


def _flatten_keys(values: Any) -> Any:
    """Return `values` with dotted keys. TOML reads an unquoted `model.rounds` as nested tables."""
    if not isinstance(values, dict):
        return values
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    return flat


type OneOrMore[Item] = Annotated[tuple[Item, ...], BeforeValidator(_wrap_single_value)]
type Overrides[Value] = Annotated[dict[str, Value], BeforeValidator(_flatten_keys)]
PathText = Annotated[str, AfterValidator(_validate_path)]
FalseAlarmRate = Annotated[float | None, Field(ge=0, lt=1)]


class DataSection(Settings, coerce_numbers_to_str=True):
    """A [[data]] table. Its keys are options of `idskit train`."""

    name: str = Field(min_length=1)
    files: OneOrMore[PathText] = ()  # patterns among the command's files; default: all but `test`
    test: OneOrMore[PathText] = ()
    features: RecordView = "native"
    with_columns: OneOrMore[str] = Field((), alias="with")
    without: OneOrMore[str] = ()
    label: str | None = None
    label_rules: PathText | None = None  # relative to the plan
    benign: OneOrMore[str] = ()
    format: str | None = None
    settings: Overrides[Any] = Field(default_factory=dict)


class ModelSection(Settings):
    """A [[models]] table: a recipe with settings, and the variants that are derived from it."""

    recipe: PathText = "default"
    name: str | None = None
    table: str = Field(DEFAULT_TABLE, pattern=r"^\w[\w-]{0,63}$")  # part of file names
    data: OneOrMore[str] = ()  # names of [[data]] tables; by default, all
    task: OneOrMore[Task] = ()
    false_alarms: FalseAlarmRate = None
    settings: Overrides[Any] = Field(default_factory=dict)
    ablations: dict[str, Overrides[Any]] = Field(default_factory=dict)  # by row title
    sweep: Overrides[Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    claims: dict[MetricName, float] = Field(default_factory=dict)  # published values, as fractions

    @field_validator("claims")
    @classmethod
    def _validate_claims(cls, claims: dict[MetricName, float]) -> dict[MetricName, float]:
        if any(value > 1 for name, value in claims.items() if name != "reconstruction_loss"):
            raise ValueError("a claim must be a fraction, such as 0.97 for 97%")
        return claims


class Plan(Settings):
    """A plan file."""

    summary: str = ""
    seeds: Annotated[int, Field(ge=1, le=100)] | tuple[Annotated[int, Field(ge=0)], ...] = 1
    folds: int | None = Field(None, ge=2, le=100)
    evaluate: Literal["test", "validation"] = "test"
    task: OneOrMore[Task] = ()
    false_alarms: FalseAlarmRate = None
    metrics: OneOrMore[MetricName] = (
        "accuracy",
        "macro_f1",
        "detection_rate",
        "false_alarm_rate",
        "roc_auc",
    )
    compare_by: PairedMetric = "macro_f1"
    settings: Overrides[Any] = Field(default_factory=dict)
    recipes: OneOrMore[PathText] = ()  # short for one [[models]] table each
    data: OneOrMore[DataSection] = Field((DataSection(name="data"),), min_length=1)
    models: OneOrMore[ModelSection] = ()

    def list_seeds(self) -> list[int]:
        """Return the distinct seeds. A number N stands for 0 to N - 1."""
        seeds = range(self.seeds) if isinstance(self.seeds, int) else self.seeds
        return list(dict.fromkeys(seeds)) or [0]


@dataclass(frozen=True)
class Variant:
    """One row of a table: a configuration on one dataset, which runs once per seed and fold."""

    table: str
    data: str
    task: Task | None
    name: str
    recipe: str
    false_alarms: float | None
    settings: Mapping[str, Any]
    claims: Mapping[MetricName, float]
    sweep_name: str = ""  # the name of the model whose sweep this variant is a point of
    sweep_point: tuple[tuple[str, Any], ...] = ()

    def format_settings(self) -> list[str]:
        """Return the settings as values of `--set`."""
        return [f"{key}={_format_value(value)}" for key, value in self.settings.items()]


def load_plan(path: Path) -> tuple[Plan, list[Variant]]:
    """Return the plan at `path` and its variants, or raise SettingError."""
    if path.is_file() and path.stat().st_size > MAX_PLAN_BYTES:
        raise SettingError(f"{path} is too large for a plan. Pass the plan before the data.")
    plan = read_settings_file(path, Plan)
    if len({data.name for data in plan.data}) < len(plan.data):
        raise SettingError(f"{path}: two [[data]] tables have the same name.")
    if not (models := [*(ModelSection(recipe=name) for name in plan.recipes), *plan.models]):
        raise SettingError(f"{path} lists no model. Add recipes = [...] or a [[models]] table.")

    table_names = {model.table for model in models}
    if len(set(map(str.lower, table_names))) < len(table_names):
        raise SettingError(
            f"{path}: two table names differ only in letter case, so their files could overwrite "
            "each other. Use one spelling."
        )

    variants: dict[tuple[object, ...], Variant] = {}
    runs_per_variant = len(plan.list_seeds()) * (plan.folds or 1)
    for model in models:
        grid_size = prod(map(len, model.sweep.values()))
        for variant in (
            _expand_model(plan, model, path.parent) if grid_size <= MAX_RUN_COUNT else ()
        ):
            key = (variant.table, variant.data, variant.task, variant.name)
            if variants.setdefault(key, variant) is not variant:
                raise SettingError(
                    f"{path}: the table {variant.table} has two models named {variant.name!r}. "
                    "Give each a name."
                )
            if len(variants) * runs_per_variant > MAX_RUN_COUNT:
                break
        if max(grid_size, len(variants) * runs_per_variant) > MAX_RUN_COUNT:
            raise SettingError(f"{path} has over {MAX_RUN_COUNT:,} runs. Split the plan.")
    return plan, list(variants.values())


def _expand_model(plan: Plan, model: ModelSection, directory: Path) -> Iterator[Variant]:
    """Yield the model or the points of its sweep, then its ablations, per dataset and task."""
    data_by_name = {data.name: data for data in plan.data}
    for name in model.data:
        if name not in data_by_name:
            raise create_unknown_name_error("dataset", name, data_by_name)
    is_file = model.recipe.lower().endswith(".toml")
    name = model.name or (Path(model.recipe).stem if is_file else model.recipe)
    tasks: tuple[Task | None, ...] = model.task or plan.task or (None,)
    for data_name, task in product(model.data or data_by_name, tasks):
        base = Variant(
            model.table,
            data_name,
            task,
            name,
            str(directory / model.recipe) if is_file else model.recipe,
            plan.false_alarms if model.false_alarms is None else model.false_alarms,
            plan.settings | data_by_name[data_name].settings | model.settings,
            model.claims,
        )
        for values in product(*model.sweep.values()):  # once, with no values, if there is no sweep
            point = dict(zip(model.sweep, values, strict=True))
            yield replace(
                base,
                name=", ".join([name, *(f"{key}={value}" for key, value in point.items())]),
                settings={**base.settings, **point},
                sweep_name=name * bool(point),
                sweep_point=tuple(point.items()),
            )
        for title, overrides in model.ablations.items():
            yield replace(base, name=title, settings={**base.settings, **overrides}, claims={})


def _format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
