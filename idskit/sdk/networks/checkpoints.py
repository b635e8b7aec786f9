"""Checkpoints of a network's phases: one NumPy archive each, replaced after every epoch."""

import hashlib
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idskit.contracts.architecture import Job
from idskit.contracts.errors import IdskitError
from idskit.utils.atomic_file import open_atomic_file

HASH_BATCH_ROWS = 16_384  # bounds the copy that makes the rows contiguous
UNREADABLE_ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError),
)

Arrays = list[NDArray[Any]]


@dataclass
class PhaseProgress:
    """A phase's state between epochs, apart from its tensors. The losses determine the best one."""

    learning_rate: float
    train_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    seconds: float = 0
    is_finished: bool = False
    rng_state: dict[str, Any] = field(default_factory=dict)  # of the batch order


@dataclass(frozen=True)
class Checkpoint:
    """Everything that the remaining epochs of a phase depend on."""

    progress: PhaseProgress
    trainer_state: Arrays  # weights, optimizer state, normalization statistics and dropout seeds
    best_values: Arrays  # the model's variables after the epoch with the lowest validation loss


class CheckpointStore:
    """The checkpoints in `job.checkpoint_directory`. If that is None, it stores nothing."""

    def __init__(self, job: Job, network_description: str) -> None:
        self._directory = job.checkpoint_directory
        self._digest = _compute_digest(job, network_description) if self._directory else ""
        self.notes: list[str] = []  # for the training record

    def read_checkpoint(self, phase_index: int, phase_name: str) -> Checkpoint | None:
        """Return the phase's checkpoint, or None if it has none for these rows and settings."""
        if not self._directory or not (path := _get_path(self._directory, phase_index)).exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                if archive.zip.testzip():  # NumPy parses a member before its CRC is checked
                    raise zipfile.BadZipFile
                header = json.loads(archive["header"].item())
                checkpoint = Checkpoint(
                    PhaseProgress(**header["progress"]),
                    *(
                        [archive[f"{group}{index}"] for index in range(header[group])]
                        for group in ("state", "best")
                    ),
                )
            if header["digest"] == self._digest:
                epoch_count = len(checkpoint.progress.train_losses)
                self.notes.append(
                    f"The {phase_name} was restored from a checkpoint after epoch {epoch_count}."
                )
                return checkpoint
            cause = "is for other preprocessed rows or layers"
        except UNREADABLE_ARCHIVE_ERRORS:
            cause = "is corrupt"
        self.notes.append(f"The {phase_name}'s checkpoint {cause}, so it was trained from epoch 1.")
        return None

    def write_checkpoint(self, phase_index: int, checkpoint: Checkpoint) -> None:
        """Replace the phase's checkpoint atomically. A failure is a note, and training goes on."""
        if not self._directory:
            return
        groups = {"state": checkpoint.trainer_state, "best": checkpoint.best_values}
        header = {"digest": self._digest, "progress": asdict(checkpoint.progress)}
        header_json = json.dumps(header | {group: len(arrays) for group, arrays in groups.items()})
        members = {
            f"{group}{index}": array
            for group, arrays in groups.items()
            for index, array in enumerate(arrays)
        }
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            # The next phase's checkpoint depends on the weights that are now being replaced.
            _get_path(self._directory, phase_index + 1).unlink(missing_ok=True)
            with open_atomic_file(_get_path(self._directory, phase_index)) as file:
                np.savez(file, allow_pickle=False, header=header_json, **members)
        except (OSError, IdskitError) as error:
            if (note := f"A checkpoint was not written: {error}") not in self.notes:
                self.notes.append(note)


def _get_path(directory: Path, phase_index: int) -> Path:
    return directory / f"phase-{phase_index}.npz"


def _compute_digest(job: Job, network_description: str) -> str:
    digest = hashlib.sha256(f"{network_description} {job.seed}".encode())
    digest.update(job.initial_weights or b"")
    for rows in (job.train, job.validation):
        for array in (rows.x, rows.y, rows.weight):
            for offset in range(0, len(array), HASH_BATCH_ROWS):
                digest.update(array[offset : offset + HASH_BATCH_ROWS].tobytes())
    return digest.hexdigest()
