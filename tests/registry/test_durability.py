"""Concurrency, killed writers and full disks. IDSKIT_TEST_KILLS=200 runs a longer kill test."""

import os
import random
import resource
import shlex
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from idskit.contracts.errors import ModelError
from idskit.workflows.models.repository import ModelRepository
from idskit_registry import database
from tests.frozen.freeze import FROZEN_FLOWS_PATH
from tests.registry import writers
from tests.support import run_cli

KILL_COUNT = int(os.environ.get("IDSKIT_TEST_KILLS", 15))
EXPECTED_ALERT_COUNT = 63  # of the frozen model on the frozen flows


def assert_versions_intact(acknowledged):
    assert run_cli("models", "verify", "--json").parse_json()["checked"] >= len(acknowledged) > 0
    for ref, sha256 in acknowledged:
        report = run_cli("score", FROZEN_FLOWS_PATH, "--model", ref, "--json").parse_json()
        assert (report["model_sha256"], report["alerts"]) == (sha256, EXPECTED_ALERT_COUNT)


def test_eight_concurrent_writers_create_eight_versions(idskit_home):
    refs = writers.run_concurrently(8, writers.register_version, idskit_home)
    assert sorted(refs) == [f"m@{number}" for number in range(1, 9)]
    seeds = [ModelRepository().open_model(ref).read_record().seed for ref in refs]
    assert sorted(seeds) == list(range(8))
    assert [path.name for path in idskit_home.iterdir()] == ["registry.sqlite3"]


def test_killed_writers_lose_no_acknowledged_version(idskit_home):
    rng, acknowledged = random.Random(0), []
    journal = idskit_home / "registry.sqlite3-journal"
    for iteration in range(KILL_COUNT):
        parent_pipe, child_pipe = writers.PROCESS_CONTEXT.Pipe()
        writer = writers.PROCESS_CONTEXT.Process(
            target=writers.register_until_killed, args=(idskit_home, child_pipe, iteration)
        )
        writer.start()
        child_pipe.close()
        messages = [parent_pipe.recv()]
        if iteration % 3:  # wait for the journal, so that the kill is late in a write at any speed
            messages += [parent_pipe.recv(), parent_pipe.recv()]
            while not (journal.exists() or parent_pipe.poll()):
                time.sleep(0)
        time.sleep(rng.expovariate(1 / (0.003 if iteration % 3 else 0.02)))
        writer.kill()
        writer.join()
        with suppress(EOFError):
            while True:
                messages.append(parent_pipe.recv())
        acknowledged += filter(None, messages)
    assert len({ref for ref, _ in acknowledged}) == len(acknowledged)
    assert_versions_intact(acknowledged)


@contextmanager
def limit_file_size(max_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_full_disk_loses_neither_existing_nor_new_versions(idskit_home, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    repository = ModelRepository()
    first = repository.open_model(writers.register_version(idskit_home, 0))
    with (
        limit_file_size(repository.path.stat().st_size + 4096),
        pytest.raises(ModelError) as error_info,
    ):
        writers.register_version(idskit_home, 1)
    assert "space on its disk" in str(error_info.value)
    assert repository.list_newest_refs() == ["m@1"]

    recovery_command = shlex.split(str(error_info.value).partition("later with: idskit ")[2])
    second = run_cli(*recovery_command, "--json").parse_json()
    assert repository.open_model("m@2").read_record().seed == 1
    assert_versions_intact([(first.ref, first.sha256), (second["model"], second["sha256"])])


def test_readers_do_not_wait_for_a_large_write(idskit_home, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0)
    first = ModelRepository().open_model(writers.register_version(idskit_home, 0))
    large = replace(first.to_new_version(), bundle=bytes(8 << 20))  # exceeds the page cache
    with ModelRepository().open_write_transaction() as store:
        store.register_version("m", large)
        assert ModelRepository().list_newest_refs() == ["m@1"]
        assert_versions_intact([("m", first.sha256)])
        run_cli("models", "tag", "m", "late").assert_failure("locked", "Wait")
    assert ModelRepository().list_newest_refs() == ["m@2"]


def test_readers_see_complete_versions_during_concurrent_writes(idskit_home):
    writers.register_version(idskit_home, 0)
    results = writers.run_concurrently(4, writers.run_writer_or_reader, idskit_home)
    assert sorted(map(str, results)) == ["10", "10", "True", "True"]


def test_invalid_bundle_is_not_registered():
    with pytest.raises(ModelError, match="members"):
        ModelRepository().register_model(
            "m", replace(writers.FROZEN_BUNDLE, graphs=writers.FROZEN_BUNDLE.graphs[:1])
        )
    assert ModelRepository().list_newest_refs() == []
