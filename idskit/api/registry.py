"""The API functions for the `models` commands."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from idskit.api import arguments, dataframes
from idskit.api.arguments import PathArgument
from idskit.api.display import DisplayedResult, ReportResult
from idskit.api.results import ModelResult, VersionResult
from idskit.api.scoring import ModelReference, resolve_model_reference
from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.manifest import Task
from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES
from idskit.report import models as rendering
from idskit.workflows.models import import_export, metadata, verify
from idskit.workflows.models.repository import VersionListing
from idskit.workflows.validation import validate_choice

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.training.record import TrainingRecord
    from idskit.workflows.models.card import ModelCard


@dataclass(frozen=True)
class ModelListResult(DisplayedResult):
    """The result of `list_models`."""

    report: list[VersionListing] = field(repr=False)
    _is_filtered: bool = field(repr=False)

    @cached_property
    def models(self) -> "DataFrame":
        """One row per version, indexed by `NAME@N`, with one column per test metric."""
        table = dataframes.convert_dataclasses(self.report, VersionListing).set_index("model")
        metrics = table.pop("metrics")
        for name in (*PRIMARY_METRIC_NAMES, "roc_auc"):
            table[name] = [values.get(name, float("nan")) for values in metrics]
        return table

    def __rich__(self) -> "RenderableType":
        return rendering.render_model_list(self.report, self._is_filtered)


@dataclass(frozen=True)
class ModelCardResult(ModelResult):
    """The result of `show_model`."""

    report: "ModelCard" = field(repr=False)

    def _get_record(self) -> "TrainingRecord":
        return self.report.record

    def __rich__(self) -> "RenderableType":
        from idskit.report.card import render_model_card

        return render_model_card(self.report)


def list_models(
    name: str = "*",
    *,
    tags: str | Iterable[str] = (),
    recipe: str | None = None,
    task: Task | None = None,
    format: str | None = None,
    newest: bool = False,
    home: PathArgument | None = None,
) -> ModelListResult:
    """Return the versions that match the pattern `name`, have all `tags` and pass the filters."""
    validate_choice("task", task or "binary", Task)
    tags = arguments.normalize_strings(tags)
    versions = arguments.open_repository(home).list_versions(
        name, tags=tags, newest_only=newest, recipe=recipe, task=task, format=format
    )
    return ModelListResult(versions, any((name != "*", tags, recipe, task, format)))


def show_model(model: ModelReference, *, home: PathArgument | None = None) -> ModelCardResult:
    """Return the card of `model`: its training record, aliases, tags and notes."""
    from idskit.workflows.models.card import build_model_card

    ref, repository = resolve_model_reference(model, home)
    card = build_model_card(ref, repository)
    return ModelCardResult(card.model, card.record.metrics, arguments.get_home(repository), card)


def set_alias(
    model: ModelReference, alias: str, *, home: PathArgument | None = None
) -> ReportResult[metadata.AliasResult]:
    """Point `NAME@alias` at `model`, creating or moving the alias."""
    ref, repository = resolve_model_reference(model, home)
    return ReportResult(metadata.set_alias(ref, alias, repository), rendering.render_alias_result)


def remove_alias(
    model: ModelReference, alias: str, *, home: PathArgument | None = None
) -> ReportResult[metadata.AliasResult]:
    """Remove `alias` from `model`. A bare name selects the version that has the alias."""
    ref, repository = resolve_model_reference(model, home)
    report = metadata.remove_alias(ref, alias, repository)
    return ReportResult(report, rendering.render_alias_result)


def add_tags(
    model: ModelReference, tags: str | Iterable[str], *, home: PathArgument | None = None
) -> ReportResult[metadata.TagResult]:
    """Add one tag or several to `model`."""
    ref, repository = resolve_model_reference(model, home)
    report = metadata.add_tags(ref, arguments.normalize_strings(tags), repository)
    return ReportResult(report, rendering.render_tag_result)


def remove_tags(
    model: ModelReference, tags: str | Iterable[str], *, home: PathArgument | None = None
) -> ReportResult[metadata.TagResult]:
    """Remove one tag or several from `model`."""
    ref, repository = resolve_model_reference(model, home)
    report = metadata.remove_tags(ref, arguments.normalize_strings(tags), repository)
    return ReportResult(report, rendering.render_tag_result)


def add_note(
    model: ModelReference, text: str, *, home: PathArgument | None = None
) -> ReportResult[metadata.NoteResult]:
    """Add a dated note to the card of `model`."""
    ref, repository = resolve_model_reference(model, home)
    return ReportResult(metadata.add_note(ref, text, repository), rendering.render_note_result)


def remove_note(
    model: ModelReference, number: int, *, home: PathArgument | None = None
) -> ReportResult[metadata.NoteResult]:
    """Remove the note with the 1-based `number` from `model`."""
    ref, repository = resolve_model_reference(model, home)
    report = metadata.remove_note(ref, arguments.validate_integer("number", number, 1), repository)
    return ReportResult(report, rendering.render_note_result)


def export_model(
    model: ModelReference, path: PathArgument, *, home: PathArgument | None = None
) -> ReportResult[import_export.ExportResult]:
    """Write `model` to `path`: as one ONNX graph for `.onnx`, and otherwise as a bundle."""
    ref, repository = resolve_model_reference(model, home)
    report = import_export.export_model(ref, Path(path).expanduser(), repository)
    return ReportResult(report, rendering.render_export_result)


def import_model(
    path: PathArgument, *, name: str | None = None, home: PathArgument | None = None
) -> VersionResult[import_export.ImportResult]:
    """Register the bundle at `path` under `name`, which defaults to the bundle's name."""
    repository = arguments.open_repository(home)
    report = import_export.import_bundle(Path(path).expanduser(), repository, name)
    return VersionResult(report, rendering.render_import_result, arguments.get_home(repository))


def verify_models(
    models: "ModelReference | Iterable[ModelReference] | None" = None,
    *,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ReportResult[verify.VerificationReport]:
    """Check that `models`, or all versions, are intact and can score. Read the result's `ok`."""
    if isinstance(models, str) or not isinstance(models, Iterable | None):
        models = [models]
    references = [resolve_model_reference(model, home) for model in models or ()]
    homes = {arguments.get_home(repository) for _, repository in references}
    if len(homes) > 1:
        raise SettingError("models are in different registries. Verify them one at a time.")
    repository = arguments.open_repository(homes.pop() if homes else home)
    report = verify.verify_models([ref for ref, _ in references], repository, progress)
    return ReportResult(report, rendering.render_verification_report)


def delete_model(
    model: ModelReference, *, home: PathArgument | None = None
) -> ReportResult[metadata.DeleteResult]:
    """Delete the version `model` permanently, without a confirmation prompt."""
    report = metadata.delete_version(*resolve_model_reference(model, home))
    return ReportResult(report, rendering.render_delete_result)
