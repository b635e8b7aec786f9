"""The training record: the data needed to assess a model version and to reproduce it."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import Any, Self

from pydantic import TypeAdapter

from idskit.alerts.rules.usage import LabelRuleUsage
from idskit.contracts.architecture import Stage, View
from idskit.contracts.errors import format_name_list
from idskit.evaluation.audit import AuditFinding
from idskit.evaluation.metrics import Metrics
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.training.sampling import DownsampleCounts
from idskit.training.steps import StepRun
from idskit.training.warm_start import ParentModel

OUTCOMES_KEY = "outcomes"  # the additional key of a stored record that has the `RowPredictions`
CORE_LIBRARIES = ("idskit", "numpy", "polars", "onnxruntime", "scikit-learn", "imbalanced-learn")


@dataclass(frozen=True)
class ScoringMemory:
    """The size of a detector's graphs and of their tensors. Field names are stored keys."""

    graph_bytes: int  # serialized and uncompressed, which is mostly weights or tree nodes
    # The input and every operator's output, for a batch of 128 rows. ONNX Runtime reuses
    # buffers, so fewer bytes are allocated at any one time.
    batch_bytes: int


@dataclass(frozen=True)
class TrainingRecord:
    """The inputs, settings and results of one training run. Field names are stored keys."""

    recipe: str
    settings: dict[str, Any]  # the recipe, including default values
    seed: int
    task: str
    format: str
    features: str  # "native" or "common"
    columns: tuple[str, ...]
    false_alarms: float | None
    threshold: float
    leaks: tuple[str, ...]
    training_files: list[FileReadStats]
    test_files: list[FileReadStats]  # empty if the test rows were split from the training files
    test_fingerprint: str  # equal for models tested on the same rows
    rows: dict[str, int]
    steps: list[StepRun]
    history: tuple[Stage, ...]
    views: tuple[View, ...]
    device: str
    libraries: dict[str, str]
    timings: dict[str, float]  # seconds
    scoring_rows_per_second: float  # of the detector's graphs alone, on one core
    test_alert_rate: float | None
    metrics: Metrics | None  # None without labeled test rows, and after a calibration
    audit: list[AuditFinding]
    notes: list[str]
    calibration_files: list[FileReadStats] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)  # fractions, in descending order
    command: tuple[str, ...] = ()  # the `idskit train` command line that reproduces this version
    # By role ("training" or "test"), then by attack type or BENIGN.
    sampled: dict[str, dict[str, DownsampleCounts]] = field(default_factory=dict)
    label_rules: LabelRuleUsage | None = None  # with their effect on the training files
    since: datetime | None = None  # this and `until` bound the start times of the training flows
    until: datetime | None = None
    memory: ScoringMemory | None = None
    warm_start: ParentModel | None = None
    # The process's CPU time in the "prepare" and "fit" phases of `timings`, over all threads.
    cpu_seconds: dict[str, float] = field(default_factory=dict)

    def flatten_settings(self) -> dict[str, Any]:
        """Return every input that determined the model, keyed as in `--set` where possible."""
        steps = {step["id"]: step for step in self.settings["steps"] if step["enabled"]}
        sections = {name: values for name, values in self.settings.items() if name != "steps"}
        return {
            "task": self.task,
            "data": format_name_list(file.path for file in self.training_files),
            **({"label rules": self.label_rules.sha256[:12]} if self.label_rules else {}),
            **{name: str(time) for name in ("since", "until") if (time := getattr(self, name))},
            **({"warm start": self.warm_start.model} if self.warm_start else {}),
            "features": f"{len(self.columns)} {self.features}",
            "seed": self.seed,
            "false alarms": self.false_alarms,
            "steps": ", ".join(steps),
            "novelty.use": None,
            **{
                f"{name}.{key}": value
                for name, values in (sections | steps).items()
                for key, value in values.items()
            },
        }

    def to_json(self) -> dict[str, Any]:
        """Return the record as JSON-compatible values."""
        document: dict[str, Any] = TypeAdapter(TrainingRecord).dump_python(self, mode="json")
        return document

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Return the record in `document`, or raise Pydantic's `ValidationError`."""
        return TypeAdapter(cls).validate_python(document)


def get_library_versions(extra_libraries: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, `CORE_LIBRARIES` and `extra_libraries`, by name."""
    names = (*CORE_LIBRARIES, *extra_libraries)
    return {"python": platform.python_version()} | {name: version(name) for name in names}
