"""The model repository: opens, lists and registers the versions in the registry."""

import hashlib
import math
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from idskit.contracts.errors import IdskitError, ModelError
from idskit.contracts.text import escape_surrogates
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.models.references import check_model_name, find_version, is_file_reference
from idskit_registry import RegistryError, RegistryReader, open_read_transaction

if TYPE_CHECKING:
    from idskit.detector.bundle import Bundle
    from idskit.training.record import TrainingRecord
    from idskit_registry.store import NewVersion, RegistryStore

REGISTRY_FILE_NAME = "registry.sqlite3"
SUMMARY_FIELDS = ("recipe", "task", "format", "features", "leaks")


@dataclass(frozen=True)
class StoredModel:
    """A bundle with its serialized bytes, from the registry or from a file."""

    ref: str  # NAME@N, or a bundle's path
    sha256: str
    bundle_bytes: bytes
    bundle: Bundle
    name: str | None = None  # the registered name; None for a bundle file

    @classmethod
    def from_bytes(cls, ref: str, bundle_bytes: bytes) -> StoredModel:
        """Return the model serialized in `bundle_bytes`. `ref` identifies it in messages."""
        from idskit.detector.bundle import Bundle

        return cls(
            ref,
            hashlib.sha256(bundle_bytes).hexdigest(),
            bundle_bytes,
            Bundle.from_bytes(bundle_bytes, ref),
        )

    @classmethod
    def from_file(cls, path: str | Path) -> StoredModel:
        """Return the model in the bundle file at `path`."""
        from idskit.detector.bundle import MAX_UNPACKED_BYTES

        bundle_path = Path(path).expanduser()
        try:
            if bundle_path.stat().st_size > MAX_UNPACKED_BYTES:
                raise ModelError(
                    f"{path} exceeds the bundle size limit of {MAX_UNPACKED_BYTES >> 30} GiB."
                )
            if not bundle_path.is_file():
                raise ModelError(f"{path} is not a regular file. Check the bundle's path.")
            return cls.from_bytes(str(path), bundle_path.read_bytes())
        except OSError as error:
            raise ModelError(
                f"Cannot open the bundle {path}: {error.strerror}. Check the path."
            ) from error

    def read_record(self) -> TrainingRecord:
        """Return the bundle's training record. Raise ModelError if it is malformed."""
        from idskit.detector.bundle import MALFORMED_BUNDLE_ERRORS, build_malformed_bundle_error
        from idskit.training.record import TrainingRecord

        try:
            return TrainingRecord.from_json(self.bundle.record)
        except MALFORMED_BUNDLE_ERRORS as error:
            raise build_malformed_bundle_error(self.ref, error) from error

    def to_new_version(self) -> NewVersion:
        """Return the bundle, summary, finite metrics and data files to insert in the registry."""
        from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES
        from idskit_registry.store import DataFile, NewVersion

        record = self.read_record()
        files_by_role = {
            "train": record.training_files,
            "test": record.test_files,
            "calibrate": record.calibration_files,
        }
        metrics = {
            key: getattr(record.metrics, key, None) for key in (*PRIMARY_METRIC_NAMES, "roc_auc")
        }
        return NewVersion(
            self.bundle_bytes,
            {key: getattr(record, key) for key in SUMMARY_FIELDS},
            {
                key: value
                for key, value in metrics.items()
                if value is not None and math.isfinite(value)
            },
            [
                DataFile(
                    role, escape_surrogates(file.path), escape_surrogates(file.sha256), file.rows
                )
                for role, files in files_by_role.items()
                for file in files
            ],
        )


@dataclass(frozen=True)
class VersionListing:
    """One entry of `idskit models list`."""

    model: str
    created: datetime
    sha256: str
    aliases: list[str]
    tags: list[str]
    recipe: str
    task: str
    format: str
    features: str
    leaks: list[str]
    metrics: dict[str, float]


class ModelRepository:
    """The registry in `home`, which defaults to $IDSKIT_HOME or the user's data directory."""

    def __init__(self, home: Path | None = None) -> None:
        directory = home or os.environ.get("IDSKIT_HOME") or platformdirs.user_data_dir("idskit")
        self.path = Path(directory).expanduser() / REGISTRY_FILE_NAME

    def open_read_transaction(self) -> AbstractContextManager[RegistryReader]:
        """Return a read transaction that raises registry errors as ModelError."""
        return _translate_registry_errors(open_read_transaction(self.path))

    def open_write_transaction(self) -> AbstractContextManager[RegistryStore]:
        """Return a write transaction that raises registry errors as ModelError."""
        from idskit_registry.store import open_write_transaction

        return _translate_registry_errors(open_write_transaction(self.path))

    def check_can_register(self, name: str) -> None:
        """Raise before training if `name` is invalid or the registry is not writable."""
        check_model_name(name)
        with self.open_write_transaction() as store:
            store.check_writable()

    def register_model(self, name: str, bundle: Bundle) -> str:
        """Register `bundle` as the next version of `name`, and return its NAME@N reference."""
        check_model_name(name)
        bundle_bytes = replace(bundle, name=name).to_bytes()
        # Deserialize the bytes, so that a bundle that cannot be opened is never stored.
        new_version = StoredModel.from_bytes("The new model", bundle_bytes).to_new_version()
        try:
            with self.open_write_transaction() as store:
                return store.register_version(name, new_version)
        except ModelError as error:
            raise ModelError(f"{error} {_save_recovery_bundle(name, bundle_bytes)}") from error

    def list_versions(
        self,
        pattern: str = "*",
        *,
        tags: Sequence[str] = (),
        newest_only: bool = False,
        **summary_filters: str | None,
    ) -> list[VersionListing]:
        """Return the versions whose name matches `pattern`, sorted by name and number.

        A version must have all `tags`, and match each of `summary_filters` (recipe, task or format)
        that is not None.
        """
        with self.open_read_transaction() as reader:
            versions = reader.list_versions(escape_surrogates(pattern), newest_only)
        try:
            return [
                VersionListing(
                    version.ref,
                    version.created,
                    version.sha256,
                    version.aliases,
                    version.tags,
                    **version.summary,
                    metrics=version.metrics,
                )
                for version in versions
                if set(tags) <= set(version.tags)
                and all(
                    expected in (None, version.summary[key])
                    for key, expected in summary_filters.items()
                )
            ]
        except (KeyError, TypeError) as error:
            raise ModelError(f"The registry {self.path} is corrupt. Restore a backup.") from error

    def list_newest_refs(self) -> list[str]:
        """Return the NAME@N reference that each model's bare name refers to."""
        with self.open_read_transaction() as reader:
            newest_versions = reader.list_versions(newest_only=True)
            return [find_version(reader, version.name).ref for version in newest_versions]

    def open_model(self, ref: str) -> StoredModel:
        """Return the model for NAME, NAME@3, NAME@alias or a bundle's path."""
        if Path(ref).name != ref:
            return StoredModel.from_file(ref)
        with self.open_read_transaction() as reader:
            if is_file_reference(reader, ref):
                return StoredModel.from_file(ref)
            version = find_version(reader, ref)
            bundle_bytes = reader.read_bundle(version)
        return replace(StoredModel.from_bytes(version.ref, bundle_bytes), name=version.name)


@contextmanager
def _translate_registry_errors[T](transaction: AbstractContextManager[T]) -> Iterator[T]:
    try:
        with transaction as session:
            yield session
    except RegistryError as error:
        raise ModelError(*error.args) from error


def _save_recovery_bundle(name: str, bundle_bytes: bytes) -> str:
    """Save an unregistered bundle to a temporary directory, and return a message for the user.

    Training may have taken hours, and the temporary directory may have space when the registry's
    disk is full.
    """
    try:
        path = Path(tempfile.mkdtemp(prefix="idskit-")) / f"{name}.idskit"
        with open_atomic_file(path) as file:
            file.write(bundle_bytes)
    except OSError, IdskitError:
        return "Nothing was registered."
    return (
        "The model was saved to a temporary file. "
        f"Register it later with: idskit models import {shlex.quote(str(path))}"
    )
