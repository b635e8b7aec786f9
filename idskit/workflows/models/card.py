"""The model card: a version's training record and registry metadata."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field, TypeAdapter

from idskit.detector.bundle import MALFORMED_BUNDLE_ERRORS, build_malformed_bundle_error
from idskit.evaluation.ranking import ThresholdCurve
from idskit.training.record import OUTCOMES_KEY, TrainingRecord
from idskit.workflows.models.references import find_version
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit.workflows.models.retraining import build_retrain_command
from idskit_registry import VersionNote

UnitFraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class ModelCard:
    """The training record of one model version, with its aliases, tags and notes."""

    model: str
    sha256: str
    size: int  # bytes
    record: TrainingRecord
    curve: ThresholdCurve  # empty without test metrics
    retrain_command: tuple[str, ...]  # empty if the record has no usable command
    created: datetime | None  # this and the fields below are None or empty for a bundle file
    aliases: list[str]
    tags: list[str]
    user_notes: list[VersionNote]


def build_model_card(ref: str, repository: ModelRepository) -> ModelCard:
    """Return the model card of the registered version or bundle file that `ref` identifies."""
    model = repository.open_model(ref)
    bundle_fields = (
        model.ref,
        model.sha256,
        len(model.bundle_bytes),
        model.read_record(),
        _read_curve(model),
        build_retrain_command(model),
    )
    if not model.name:
        return ModelCard(*bundle_fields, None, [], [], [])
    with repository.open_read_transaction() as reader:
        version = find_version(reader, model.ref)
        return ModelCard(
            *bundle_fields,
            version.created,
            version.aliases,
            version.tags,
            reader.list_notes(version),
        )


def _read_curve(model: StoredModel) -> ThresholdCurve:
    try:
        stored_curve = model.bundle.record.get(OUTCOMES_KEY, {}).get("curve", [])
        return TypeAdapter(list[tuple[UnitFraction, UnitFraction, UnitFraction]]).validate_python(
            stored_curve
        )
    except MALFORMED_BUNDLE_ERRORS as error:
        raise build_malformed_bundle_error(model.ref, error) from error
