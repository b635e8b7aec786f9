"""The manifest: everything that scoring needs besides the graphs.

Field names are stored in bundles. `docs/registry.md` describes the format.
"""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from idskit.contracts import columns
from idskit.contracts.builds import Build
from idskit.contracts.loader import BENIGN
from idskit.flows.inputs.input_file import RecordView

Task = Literal["binary", "multiclass", "anomaly"]

UNKNOWN = "unknown"  # the verdict when the novelty model alerts and the classifier does not
ANOMALY = "anomaly"
DEFAULT_FALSE_ALARM_RATE = 0.001  # used when there are no attack rows to minimize errors on
MIN_EXPECTED_FALSE_ALARMS = 10  # among the benign rows used to choose a threshold

COLUMN_TYPES_BY_KIND: dict[str, type[columns.Column]] = {
    "number": columns.Number,
    "category": columns.Category,
    "cased category": columns.CasedCategory,
    "code": columns.Code,
}


class ManifestModel(BaseModel):
    """An immutable model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Schema(ManifestModel):
    """The columns that a model was trained on, and their semantics."""

    view: RecordView
    format: str  # the training files' format; in the common view, the first file's
    title: str
    mapping_version: int  # the loader's version; in the common view, the common record's
    kinds: dict[str, Literal["number", "category", "cased category", "code"]] = Field(min_length=1)
    meanings: dict[str, str] = {}
    inferred: bool = False
    label: str | None = None
    benign: tuple[str, ...] = ()
    # Omitted from the repr, because the name of a stored search hashes that.
    build: Build | None = Field(default=None, repr=False)

    def build_columns(self) -> tuple[columns.Column, ...]:
        """Return a column declaration for each entry of `kinds`."""
        return tuple(COLUMN_TYPES_BY_KIND[kind](name) for name, kind in self.kinds.items())

    def select_columns(self, names: Sequence[str]) -> Self:
        """Return a copy that has only the columns in `names`, in that order."""
        meanings = {name: meaning for name, meaning in self.meanings.items() if name in names}
        kinds = {name: self.kinds[name] for name in names}
        build = self.build and self.build.select_columns(names)
        return self.model_copy(update={"kinds": kinds, "meanings": meanings, "build": build})


class ImputationRule(ManifestModel):
    """The replacement values for null (`empty`), NaN, +inf (`above`) and -inf (`below`)."""

    empty: float
    nan: float
    above: float
    below: float


class Vocabulary(ManifestModel):
    """A category's code is its index in `values`. Any other value has the code `len(values)`."""

    values: tuple[str | float | None, ...]
    complete: bool  # False if rare training values were omitted


class ColumnProfile(ManifestModel):
    """The distribution of one encoded column over the training rows."""

    low: float
    high: float
    empty_share: float
    # The fractions of out-of-range and unseen values in the calibration data, if there was any.
    outside_share: float = 0
    unseen_share: float = 0
    # Over benign rows: a number's 5th and 95th percentiles, or a category's most frequent codes.
    usual: tuple[float, ...] = Field(min_length=1)
    edges: tuple[float, ...]  # a value's bin index is the number of edges below it
    shares: tuple[tuple[float, ...], ...]  # per class, the fraction of its rows in each bin


class BenignTail(ManifestModel):
    """The benign validation scores in descending order, sampled at zero-based `ranks`."""

    rows: int
    ranks: tuple[int, ...]
    scores: tuple[float, ...]

    def get_sample_size_warnings(self, false_alarm_rate: float) -> list[str]:
        """Return a warning if `rows` is too small to measure `false_alarm_rate`."""
        if not false_alarm_rate or false_alarm_rate * self.rows >= MIN_EXPECTED_FALSE_ALARMS:
            return []
        required_row_count = MIN_EXPECTED_FALSE_ALARMS / false_alarm_rate
        return [
            f"{self.rows:,} benign rows are too few to confirm a false-alarm rate of "
            f"{false_alarm_rate:.2g}: that requires about {required_row_count:,.0f}. "
            "The actual rate may be several times as high."
        ]


class NoveltyScale(ManifestModel):
    """The knots of a piecewise-linear map from raw anomaly scores (`departures`) to `scores`."""

    departures: tuple[float, ...]
    scores: tuple[float, ...]


class Manifest(ManifestModel):
    """A detector's task, classes, threshold, input encoding and training-data profile."""

    task: Task
    classes: tuple[str, ...] = Field(min_length=1)
    kinds: tuple[str, ...]  # the attack types in the training rows
    threshold: float = Field(ge=0, le=1)
    benign_tail: BenignTail
    attack_scores: tuple[float, ...]  # evenly spaced quantiles of the validation attacks' scores
    novelty: NoveltyScale | None
    inputs: Schema
    encoder: dict[str, ImputationRule | Vocabulary]
    profile: dict[str, ColumnProfile]
    # Encoded benign rows: the baselines for feature attribution.
    references: tuple[tuple[float, ...], ...] = Field(min_length=1, max_length=256)
    # Graph names in order: the transforms, then the classifier and the novelty model if present.
    graphs: tuple[str, ...] = Field(min_length=1)
    leaks: tuple[str, ...] = ()  # the causes of data leakage that inflate the test metrics

    @property
    def verdicts(self) -> tuple[str, ...]:
        """The verdict names: the classes, then the novelty model's verdict if there is one."""
        if self.novelty is None:
            return self.classes
        return (*self.classes, ANOMALY if self.task == "anomaly" else UNKNOWN)

    def estimate_recall(self, threshold: float) -> float:
        """Return the recall on the validation attacks at `threshold`, or 1 if there were none."""
        is_detected = [score > threshold for score in self.attack_scores]
        return sum(is_detected) / len(is_detected) if is_detected else 1

    def get_low_recall_warnings(self, threshold: float) -> list[str]:
        """Return a warning if recall on the validation attacks is below 50% at `threshold`."""
        if (recall := self.estimate_recall(threshold)) >= 0.5:
            return []
        return [
            f"At this threshold the model detects only about {recall:.0%} of the attacks in its "
            "validation rows. Few alerts do not mean few attacks."
        ]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if not list(self.inputs.kinds) == list(self.encoder) == list(self.profile):
            raise ValueError("inputs, encoder and profile list different columns")
        if any(len(row) != len(self.encoder) for row in self.references):
            raise ValueError("a reference row has the wrong number of columns")
        if self.classes[0] != BENIGN:
            raise ValueError("the first class is not benign")
        if self.task == "anomaly" and self.novelty is None:
            raise ValueError("the manifest has neither a classifier nor a novelty model")
        return self
