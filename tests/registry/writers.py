"""Child processes that use a registry. They are forked from a server with preloaded imports."""

import itertools
import os
import signal
import time
from dataclasses import replace
from multiprocessing import get_context

import alembic.command  # noqa: F401

import idskit_registry.store  # noqa: F401
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit_registry import transactions
from tests.frozen.freeze import FROZEN_DIRECTORY

OLD_REGISTRY_DIRECTORY = FROZEN_DIRECTORY / "registry-0001-bundle-1"
FROZEN_BUNDLE = StoredModel.from_file(OLD_REGISTRY_DIRECTORY / "office.idskit").bundle
PROCESS_CONTEXT = get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload([__name__])


def make_distinct_bundle(seed):
    return replace(FROZEN_BUNDLE, record=FROZEN_BUNDLE.record | {"seed": seed})


def run_concurrently(process_count, job, *arguments):
    """Return the results of `job(*arguments, index)` in processes that start simultaneously."""
    barrier, result_queue = PROCESS_CONTEXT.Barrier(process_count), PROCESS_CONTEXT.SimpleQueue()
    processes = [
        PROCESS_CONTEXT.Process(
            target=_run_after_barrier, args=(barrier, result_queue, job, *arguments, index)
        )
        for index in range(process_count)
    ]
    for process in processes:
        process.start()
    results = [result_queue.get() for _ in processes]
    for process in processes:
        process.join()
    return results


def _run_after_barrier(barrier, result_queue, job, *arguments):
    barrier.wait()
    try:
        result_queue.put(job(*arguments))
    except Exception as error:
        result_queue.put(repr(error))


def register_version(home, seed):
    return ModelRepository(home).register_model("m", make_distinct_bundle(seed))


def list_latest_versions(home, _):
    return ModelRepository(home).list_newest_refs()


def register_until_killed(home, pipe, seed):
    """Send None before each write, and its ref and hash after it commits."""
    repository = ModelRepository(home)
    for bundle_seed in itertools.count(seed * 1000):
        new_version = StoredModel.from_bytes(
            "new", make_distinct_bundle(bundle_seed).to_bytes()
        ).to_new_version()
        pipe.send(None)
        with repository.open_write_transaction() as store:
            ref = store.register_version("m", new_version)
        pipe.send((ref, new_version.sha256))


def crash_during_migration(home):
    upgrade = transactions._upgrade_schema

    def upgrade_schema_then_crash(*arguments):
        upgrade(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    transactions._upgrade_schema = upgrade_schema_then_crash
    ModelRepository(home).list_newest_refs()


def run_writer_or_reader(home, process_index):
    """Odd-indexed processes register ten versions each. The others poll until all exist."""
    if process_index % 2:
        return len([register_version(home, 10 * process_index + offset) for offset in range(10)])
    version_numbers = [0]
    deadline = time.monotonic() + 120
    while version_numbers[-1] < 21 and time.monotonic() < deadline:
        version_numbers.append(int(ModelRepository(home).open_model("m").ref.partition("@")[2]))
        time.sleep(0.005)
    return version_numbers == sorted(version_numbers)
