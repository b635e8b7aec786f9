"""Verifying that stored versions are intact and can score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from idskit.contracts.errors import ModelError, SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.detector.detector import Detector
from idskit.workflows.models.repository import ModelRepository, StoredModel


@dataclass(frozen=True)
class VerificationProblem:
    """One integrity or scoring failure."""

    model: str | None  # None for a problem in the registry database itself
    text: str


@dataclass(frozen=True)
class VerificationReport:
    """The result of `verify_models`."""

    ok: bool
    checked: int  # number of versions
    problems: list[VerificationProblem]


def verify_models(
    refs: Sequence[str], repository: ModelRepository, progress: ProgressCallback = ignore_progress
) -> VerificationReport:
    """Verify the models in `refs`, or the entire registry if `refs` is empty."""
    problems, is_entire_registry = [], not refs
    if is_entire_registry and not repository.path.exists():
        raise SettingError(f"There is no registry at {repository.path}. Check IDSKIT_HOME.")
    if is_entire_registry:
        progress("Checking the registry")
        with repository.open_read_transaction() as reader:
            problems += [
                VerificationProblem(None, message) for message in reader.find_integrity_errors()
            ]
        refs = [entry.model for entry in repository.list_versions()]
    checked_count, valid_hashes = 0, set()
    # One transaction per version, so that writers are not blocked for the entire run.
    for index, ref in enumerate(refs):
        progress("Checking versions", index, len(refs), ref)
        try:
            model = repository.open_model(ref)
            if model.sha256 not in valid_hashes:
                smoke_test_model(model)
                valid_hashes.add(model.sha256)
        except ModelError as error:
            problems.append(VerificationProblem(ref, str(error)))
        except SettingError:
            if not is_entire_registry:
                raise
            continue  # deleted concurrently
        checked_count += 1
    return VerificationReport(not problems, checked_count, problems)


def smoke_test_model(model: StoredModel) -> None:
    """Raise ModelError unless the record parses and the graphs score the reference rows."""
    model.read_record()
    manifest = model.bundle.manifest
    try:
        detector = Detector(manifest, model.bundle.graphs)
        scores = detector.predict_verdicts(np.array(manifest.references, np.float32)).score
    except ModelError as error:
        raise ModelError(f"{model.ref} cannot score. {error}") from error
    if not np.isfinite(scores).any():
        raise ModelError(f"{model.ref} returns no finite score for its reference rows. Retrain it.")
