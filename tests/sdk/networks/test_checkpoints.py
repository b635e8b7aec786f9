"""Checkpoint files: which ones are restored, and what happens to the others."""

from dataclasses import replace

import numpy as np
import pytest

from idskit.sdk.networks.checkpoints import Checkpoint, CheckpointStore, PhaseProgress
from tests.models.networks import make_job, make_separable_rows

CHECKPOINT = Checkpoint(PhaseProgress(0.1, [0.3], [0.4]), [np.arange(3.0)], [np.ones(2)])


@pytest.fixture
def job(tmp_path):
    """A job with a checkpoint of its first phase."""
    job = make_job(checkpoint_directory=tmp_path / "checkpoints")
    CheckpointStore(job, "network").write_checkpoint(0, CHECKPOINT)
    return job


def test_checkpoint_of_another_job_is_not_restored(job):
    for store in (
        CheckpointStore(job, "another network"),
        CheckpointStore(replace(job, seed=1), "network"),
        CheckpointStore(replace(job, train=make_separable_rows(300, seed=2)), "network"),
        CheckpointStore(replace(job, initial_weights=b"weights"), "network"),
    ):
        assert store.read_checkpoint(0, "classifier") is None
        assert "from epoch 1" in store.notes[0]


def test_corrupt_checkpoint_is_restored_intact_or_not_at_all(job):
    store, (path,) = CheckpointStore(job, "network"), job.checkpoint_directory.iterdir()
    data = path.read_bytes()
    for offset in range(0, len(data), 7):
        for corrupt_data in (data[:offset], data[:offset] + b"\x08" + data[offset + 1 :]):
            path.write_bytes(corrupt_data)
            assert repr(store.read_checkpoint(0, "classifier")) in ("None", repr(CHECKPOINT))
    assert any("is corrupt" in note for note in store.notes)


def test_retraining_a_phase_discards_the_next_checkpoint(job):
    store = CheckpointStore(job, "network")
    store.write_checkpoint(1, CHECKPOINT)
    assert store.read_checkpoint(1, "classifier").progress == CHECKPOINT.progress
    store.write_checkpoint(0, CHECKPOINT)
    assert store.read_checkpoint(1, "classifier") is None


def test_write_failure_is_one_note(tmp_path):
    (tmp_path / "file").touch()
    store = CheckpointStore(make_job(checkpoint_directory=tmp_path / "file"), "network")
    for _ in range(2):
        store.write_checkpoint(0, CHECKPOINT)
    (note,) = store.notes
    assert note.startswith("A checkpoint was not written")
