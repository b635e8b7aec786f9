"""Model export and import. A bundle is copied exactly, so its SHA-256 is preserved."""

import hashlib
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from idskit.contracts.errors import SettingError
from idskit.detector.bundle import EXPORTED_GRAPH_HEAD, INDEX_MEMBER, MALFORMED_BUNDLE_ERRORS
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.models.references import MODEL_NAME_PATTERN, check_model_name
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit.workflows.models.verify import smoke_test_model
from idskit.workflows.output_files import check_output_path, filter_bundle_paths

GRAPH_SUFFIX = ".onnx"
GRAPH_HEAD_BYTES = 16


@dataclass(frozen=True)
class ExportResult:
    """The result of `export_model`."""

    model: str
    path: str
    sha256: str  # of the written file
    format: Literal["bundle", "onnx"] = "bundle"
    # The fields below describe a graph.
    inputs: list[str] = field(default_factory=list)
    max_score_difference: float | None = None  # from the model, on generated rows
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImportResult:
    """The result of `import_bundle`."""

    model: str
    sha256: str
    outcome: Literal["imported", "unchanged", "repaired"]


def export_model(ref: str, path: Path, repository: ModelRepository) -> ExportResult:
    """Write `ref` to `path` atomically: as one ONNX graph for `.onnx`, and else as a bundle."""
    model = repository.open_model(ref)
    try:
        _check_export_path(path, repository.path)
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error.strerror}.") from error
    if _has_graph_suffix(path):
        check_output_path(path, filter_bundle_paths([str(Path(ref).expanduser())]))
        return _export_graph(model, path)
    with open_atomic_file(path) as file:
        file.write(model.bundle_bytes)
    return ExportResult(model.ref, str(path), model.sha256)


def _export_graph(model: StoredModel, path: Path) -> ExportResult:
    from idskit.workflows.deployment.export import build_verified_graph
    from idskit.workflows.deployment.inputs import get_input_names, list_input_notes

    serialized, score_difference = build_verified_graph(model)
    with open_atomic_file(path) as file:
        file.write(serialized)
    schema = model.bundle.manifest.inputs
    return ExportResult(
        model.ref,
        str(path),
        hashlib.sha256(serialized).hexdigest(),
        "onnx",
        list(get_input_names(schema).values()),
        score_difference,
        list_input_notes(schema),
    )


def _check_export_path(path: Path, registry_path: Path) -> None:
    """Raise SettingError unless `path` is new, an empty file or an earlier export."""
    resolved_path, registry_path = path.resolve(), registry_path.resolve()
    if resolved_path.parent == registry_path.parent and resolved_path.name.startswith(
        registry_path.name
    ):
        raise SettingError(
            f"{path} is a registry file and would be overwritten. Specify another path."
        )
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        expected = "a graph that idskit exported" if _has_graph_suffix(path) else "a bundle"
        raise SettingError(
            f"{path} exists and is not {expected}, so it is not replaced. Specify another path."
        )


def _has_graph_suffix(path: Path) -> bool:
    return path.name.lower().endswith(GRAPH_SUFFIX)


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(GRAPH_HEAD_BYTES)
    is_graph = _has_graph_suffix(path) and EXPORTED_GRAPH_HEAD.match(head) is not None
    return not head or is_graph or _is_bundle(path)


def _is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            first_member = archive.infolist()[0]
    except MALFORMED_BUNDLE_ERRORS:
        return False
    # A nonzero offset means that the archive is embedded in another file.
    return first_member.filename == INDEX_MEMBER and first_member.header_offset == 0


def import_bundle(path: Path, repository: ModelRepository, name: str | None = None) -> ImportResult:
    """Register the bundle at `path` under `name` (default: the bundle's name).

    A version with the same SHA-256 is reused, and its stored bundle is repaired if it is corrupt.
    """
    model = StoredModel.from_file(path)
    smoke_test_model(model)
    new_version = model.to_new_version()
    with repository.open_write_transaction() as store:
        for version in store.reader.list_by_hash(model.sha256):
            if name not in (None, version.name):
                continue
            if store.reader.find_valid_bundle(version) is not None:
                return ImportResult(version.ref, model.sha256, "unchanged")
            store.restore_bundle(version, model.bundle_bytes)
            return ImportResult(version.ref, model.sha256, "repaired")
        name = _derive_model_name(model, path) if name is None else name
        check_model_name(name)
        return ImportResult(store.register_version(name, new_version), model.sha256, "imported")


def _derive_model_name(model: StoredModel, path: Path) -> str:
    name = model.bundle.name or path.stem.partition("@")[0]
    if not MODEL_NAME_PATTERN.fullmatch(name):
        raise SettingError(f"{path} contains no valid model name. Pass --name NAME.")
    return name
