"""The API functions `load` and `score`, and the `Detector` that `load` returns."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
import polars as pl

from idskit.api import arguments, dataframes
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.display import DisplayedResult
from idskit.api.results import ScoreResult, VersionReference
from idskit.contracts.errors import InputError, SettingError
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.time_range import TimeBound, TimeRange
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.workflows.models import loading
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit.workflows.scoring import score as workflow
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.validation import validate_false_alarms

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

ModelReference: TypeAlias = PathArgument | VersionReference


class EvidenceOptions(ReadArguments, total=False):
    """The options of `idskit score` that decide its incidents."""

    false_alarms: float | None
    allow: PathArgument | None
    since: TimeBound | None
    until: TimeBound | None
    analyzers: str | Iterable[str] | None
    internal: str | Iterable[str] | None
    baseline: DataArgument | None
    iocs: PathArgument | Iterable[PathArgument] | None
    settings: Mapping[str, object] | None  # those of --set


class ScoreOptions(EvidenceOptions, total=False):
    """The options of `idskit score`, plus `keep` and `progress`."""

    out: PathArgument | None
    all: bool
    html: PathArgument | None
    title: str | None
    notes: PathArgument | None
    export: PathArgument | Iterable[PathArgument] | None
    cluster: str | None
    keep: bool  # retain the output rows in memory for the result's tables; default True
    progress: ProgressCallback


class Detector(DisplayedResult, VersionReference):
    """A loaded model. It is thread-safe, and can score any number of times."""

    def __init__(self, loaded_model: loading.LoadedModel, home: Path) -> None:
        self._loaded_model, self.home = loaded_model, home
        manifest = loaded_model.detector.manifest
        self.model, self.sha256 = loaded_model.model.ref, loaded_model.model.sha256
        self.threshold, self.verdicts = manifest.threshold, manifest.verdicts
        self.classes, self.features = manifest.classes, tuple(manifest.inputs.kinds)

    def __repr__(self) -> str:
        return f"<idskit.Detector {self.model}>"

    def __rich__(self) -> "RenderableType":
        from idskit.report.terminal import render_key_values

        return render_key_values(
            [
                ("Detector", self.model),
                ("SHA-256", self.sha256),
                ("Threshold", f"{self.threshold:.6g}"),
                ("Verdicts", ", ".join(self.verdicts)),
                ("Features", ", ".join(self.features)),
            ]
        )

    def score(self, data: DataArgument, **options: Unpack[ScoreOptions]) -> ScoreResult:
        """Score `data`, and return the alerts, incidents, drift and, with labels, the metrics."""
        return _score_data(self._loaded_model, data, options)

    def predict(
        self,
        frame: "DataFrame",
        *,
        false_alarms: float | None = None,
        **reading: Unpack[ReadArguments],
    ) -> "DataFrame":
        """Return each row's `verdict` and `score`, with the index of `frame`."""
        _require_dataframe(frame, "predict")
        options = arguments.build_read_options(reading)
        validate_false_alarms(false_alarms)
        batches = (
            self._loaded_model.iter_verdicts(frame, false_alarms, options) if len(frame) else ()
        )
        return dataframes.convert_polars_frame(
            pl.concat([loading.VERDICT_SCHEMA.to_frame(), *batches]), frame.index
        )

    def predict_proba(self, frame: "DataFrame", **reading: Unpack[ReadArguments]) -> "DataFrame":
        """Return one column of probabilities per class, with the index of `frame`.

        They are the classifier's, without the novelty model's score. A skipped row has NaN.
        """
        import pandas as pd

        _require_dataframe(frame, "predict_proba")
        options = arguments.build_read_options(reading)
        if self._loaded_model.detector.manifest.task == "anomaly":
            raise SettingError(
                f"{self.model} is an anomaly model, which has no classes. Use predict instead."
            )
        probabilities = np.full((len(frame), len(self.classes)), np.nan, np.float32)
        for row_numbers, values in (
            self._loaded_model.iter_probabilities(frame, options) if len(frame) else ()
        ):
            probabilities[row_numbers - 1] = values
        return pd.DataFrame(probabilities, index=frame.index, columns=list(self.classes))


def _require_dataframe(frame: object, method_name: str) -> None:
    if not is_pandas_dataframe(frame):
        raise InputError(f"{method_name} takes one pandas DataFrame. For files, use score.")


def load(model: ModelReference, *, home: PathArgument | None = None) -> Detector:
    """Return the Detector for a name, `NAME@3`, `NAME@alias`, bundle path or training result."""
    if isinstance(model, Detector):
        return model
    ref, repository = resolve_model_reference(model, home)
    return Detector(loading.load_model(ref, repository), arguments.get_home(repository))


def score(
    data: DataArgument,
    model: "ModelReference | None" = None,
    *,
    home: PathArgument | None = None,
    **options: Unpack[ScoreOptions],
) -> ScoreResult:
    """Return the incidents in files or DataFrames: those of `model`, or else of the analyzers."""
    if model is None:
        return _score_data(None, data, options)
    return load(model, home=home).score(data, **options)


@translate_import_errors()
def _score_data(
    loaded_model: loading.LoadedModel | None, data: DataArgument, options: ScoreOptions
) -> ScoreResult:
    from idskit.report.html import render_score_html

    model_ref = loaded_model.model.ref if loaded_model else None
    inputs, remaining = arguments.normalize_inputs(data), dict[str, Any](options)
    progress, keep_rows = (
        remaining.pop("progress", ignore_progress),
        remaining.pop("keep", True),
    )
    input_names = ["<frame>" if is_pandas_dataframe(item) else item for item in inputs]
    formatted_options = "".join(
        f", {name}={_format_argument(value)}" for name, value in remaining.items()
    )
    output_fields = {
        "output_path": arguments.expand_path(remaining.pop("out", None)),
        "include_all_flows": remaining.pop("all", False),
        "html_path": arguments.expand_path(remaining.pop("html", None)),
        "title": remaining.pop("title", None),
        "notes_path": arguments.expand_path(remaining.pop("notes", None)),
        "cluster_address": remaining.pop("cluster", None),
        "command": f"idskit.score({input_names!r}, {model_ref!r}{formatted_options})",
    }
    request = build_score_request(inputs, remaining, **output_fields)
    row_batches: list[pl.DataFrame] = []
    on_rows = row_batches.append if keep_rows else None
    report = workflow.score_inputs(
        loaded_model,
        request,
        render_html=render_score_html,
        on_rows=on_rows,
        progress=progress,
    )
    row_counts = report.rows_read, report.rows_scored, report.rows_skipped
    retained_rows = pl.concat(row_batches) if keep_rows else None
    return ScoreResult(
        model_ref,
        report.metrics,
        *row_counts,
        report,
        retained_rows,
        request.include_all_flows,
    )


def build_score_request(
    data: DataArgument, options: Mapping[str, Any], **fields: Any
) -> ScoreRequest:
    """Return the request for `data`, from `EvidenceOptions` and further `fields` of the request."""
    remaining = dict(options)
    return ScoreRequest(
        arguments.normalize_inputs(data),
        export_paths=[
            Path(path).expanduser()
            for path in arguments.normalize_strings(remaining.pop("export", None))
        ],
        false_alarms=remaining.pop("false_alarms", None),
        allowlist_path=arguments.expand_path(remaining.pop("allow", None)),
        time_range=TimeRange.from_bounds(
            remaining.pop("since", None),
            remaining.pop("until", None),
            remaining.get("timezone"),
        ),
        analyzers=arguments.normalize_strings(remaining.pop("analyzers", None)),
        internal_networks=arguments.normalize_strings(remaining.pop("internal", None)),
        baseline_paths=arguments.normalize_inputs(
            remaining.pop("baseline", None), allow_empty=True
        ),
        indicator_paths=[
            Path(path).expanduser()
            for path in arguments.normalize_strings(remaining.pop("iocs", None))
        ],
        settings=arguments.format_settings(remaining.pop("settings", None)),
        options=arguments.build_read_options(ReadArguments(**remaining)),  # type: ignore[typeddict-item]
        **fields,
    )


def load_optional_model(
    model: ModelReference | None, home: PathArgument | None
) -> loading.LoadedModel | None:
    """Return the workflows' form of `model`, or None for None."""
    return None if model is None else load(model, home=home)._loaded_model


def _format_argument(value: object) -> str:
    return "<frame>" if is_pandas_dataframe(value) else repr(value)


def open_stored_model(model: ModelReference, home: PathArgument | None) -> StoredModel:
    """Return the stored model that `model` refers to, without creating a detector."""
    if isinstance(model, Detector):
        return model._loaded_model.model
    ref, repository = resolve_model_reference(model, home)
    return repository.open_model(ref)


def resolve_model_reference(
    model: ModelReference, home: PathArgument | None
) -> tuple[str, ModelRepository]:
    """Return the reference and its repository. A VersionReference refers to its own registry."""
    if isinstance(model, VersionReference):
        return model.model, ModelRepository(model.home)
    ref = model if isinstance(model, str) else os.path.abspath(Path(model).expanduser())  # noqa: PTH100
    return ref, arguments.open_repository(home)
