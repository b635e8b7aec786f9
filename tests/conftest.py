import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from idskit.workflows.demo.synthetic_log import write_synthetic_log
from tests.support import DaskClusterProcesses, run_cli

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real data files, which is not part of the repository."""
    directory = Path(
        os.environ.get("IDSKIT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
    )
    if not directory.is_dir():
        pytest.skip(f"no real data at {directory}; set IDSKIT_TEST_DATA")
    return directory


@pytest.fixture(autouse=True)
def idskit_home(tmp_path, monkeypatch):
    """An isolated registry directory for each test."""
    monkeypatch.setenv("IDSKIT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def synthetic_logs(tmp_path_factory):
    """Two days of the demo's synthetic Zeek log."""
    directory = tmp_path_factory.mktemp("logs")
    for seed in (0, 1):
        write_synthetic_log(directory / f"day{seed}.log", seed)
    return directory / "day0.log", directory / "day1.log"


@pytest.fixture(scope="session")
def train_cached_bundle(tmp_path_factory):
    """A function that trains a small model once per argument list and returns its bundle path."""

    @cache
    def train_bundle(*arguments):
        directory = tmp_path_factory.mktemp("model")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("IDSKIT_HOME", str(directory))
            run_cli("train", *arguments, "--name", "m", "--set", "model.rounds=25").assert_success()
            run_cli("models", "export", "m", directory / "m.idskit").assert_success()
        return directory / "m.idskit"

    return train_bundle


@pytest.fixture
def office_bundle(train_cached_bundle, synthetic_logs):
    """The bundle path of a model trained on the first synthetic log."""
    return train_cached_bundle(synthetic_logs[0])


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """A real Dask scheduler on loopback: its `address`, and two `workers` (processes)."""
    with DaskClusterProcesses(tmp_path_factory.mktemp("dask")) as processes:
        yield processes
