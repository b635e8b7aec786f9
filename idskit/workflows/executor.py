"""Executors that run tasks in this process, or on a Dask cluster with shared storage."""

import logging
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from idskit.contracts.errors import ClusterError, SettingError

LOCAL_ADDRESS = "local"
CONNECT_TIMEOUT_SECONDS = 4
WORKER_TIMEOUT_SECONDS = 30  # maximum wait while the cluster has no worker
CORES_PER_TASK = 4
PENDING_TASKS_PER_WORKER = 2


class Executor:
    """An executor that runs tasks sequentially in the calling process."""

    worker_count = 1

    def broadcast_function[Item, Result](
        self, function: Callable[[Item], Result]
    ) -> Callable[[Item], Result]:
        """Return a handle that `map_tasks` can reuse without resending `function`'s data."""
        return function

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in input order, consuming `items` only a few tasks ahead."""
        return map(function, items)

    def submit_task[Item, Result](
        self, function: Callable[[Item], Result], item: Item
    ) -> Callable[[], Result]:
        """Schedule `function(item)`, and return a callable that waits for its result."""
        return partial(function, item)


class _DaskExecutor(Executor):
    """An executor that runs tasks on the workers of a Dask cluster."""

    def __init__(self, client: Any, address: str, min_worker_count: int) -> None:
        self._client, self._address = client, address
        self._wait_for_workers(min_worker_count)

    def broadcast_function[Item, Result](
        self, function: Callable[[Item], Result]
    ) -> Callable[[Item], Result]:
        # A task's result, unlike scattered data, is recomputed when its worker dies.
        handle: Any = _BroadcastFunction(
            self._client.submit(_wrap_in_closure(function), pure=False)
        )
        return cast(Callable[[Item], Result], handle)

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        handle: Any = (
            function
            if isinstance(function, _BroadcastFunction)
            else self.broadcast_function(function)
        )
        pending: deque[Any] = deque()
        for item in items:
            pending.append(
                self._client.submit(_run_task, handle.future, _wrap_in_closure(item), pure=False)
            )
            if len(pending) >= PENDING_TASKS_PER_WORKER * self.worker_count:
                yield self._wait_for_result(pending.popleft())
        while pending:
            yield self._wait_for_result(pending.popleft())

    def submit_task[Item, Result](
        self, function: Callable[[Item], Result], item: Item
    ) -> Callable[[], Result]:
        future = self._client.submit(_run_task, function, _wrap_in_closure(item), pure=False)
        return partial(self._wait_for_result, future)

    def _wait_for_result(self, future: Any) -> Any:
        from distributed import KilledWorker

        while not future.done():
            with suppress(TimeoutError, CancelledError):
                future.exception(timeout=CONNECT_TIMEOUT_SECONDS)
            if not future.done():
                self._wait_for_workers()
        try:
            if (error := future.exception()) is None:
                return future.result()
        except (CancelledError, OSError) as connection_error:
            raise _make_disconnect_error(self._address) from connection_error
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"Several workers of {self._address} died while running the same task. "
                "Increase their memory limit."
            ) from error
        if isinstance(error, ImportError | OSError):
            raise ClusterError(
                f"A worker of {self._address} failed: {error}. "
                "Every worker needs the same idskit version, plugins and shared storage."
            ) from error
        raise error

    def _wait_for_workers(self, min_worker_count: int = 1) -> None:
        try:
            self._client.wait_for_workers(min_worker_count, timeout=WORKER_TIMEOUT_SECONDS)
            self.worker_count = max(1, len(self._client.nthreads()))
        except TimeoutError as error:
            raise ClusterError(
                f"{self._address} has had no worker for {WORKER_TIMEOUT_SECONDS} s. "
                f"Start one with: dask worker {self._address} --nthreads 1"
            ) from error
        except (OSError, RuntimeError) as error:
            raise _make_disconnect_error(self._address) from error


@dataclass(frozen=True)
class _BroadcastFunction:
    """A handle to a function stored on the workers. Only `map_tasks` can call it."""

    future: Any


def _wrap_in_closure(value: Any) -> Callable[[], Any]:
    """Hide `value` from Dask, which would traverse it for tasks and rebuild its containers."""
    return lambda: value


def _run_task[Item, Result](
    function: Callable[[Item], Result], get_item: Callable[[], Item]
) -> Result:
    return function(get_item())


def _make_disconnect_error(address: str) -> ClusterError:
    return ClusterError(
        f"The connection to the scheduler at {address} was lost. "
        "No output was written; run the command again."
    )


@contextmanager
def open_executor(address: str | None) -> Iterator[Executor]:
    """Yield an executor for the Dask scheduler at `address`.

    LOCAL_ADDRESS starts a new cluster on the loopback interface. None runs tasks in this process.
    """
    if address is None:
        yield Executor()
        return
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise SettingError(
            '--cluster needs Dask. Install the extra: pip install ".[cluster]" in a clone.'
        ) from error

    with ExitStack() as exit_stack:
        exit_stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        )
        logger = logging.getLogger("distributed")
        exit_stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        address, worker_count = (
            _start_local_cluster(exit_stack) if address == LOCAL_ADDRESS else (address, 1)
        )
        try:
            _probe_scheduler(address)
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"No Dask scheduler responds at {address}. Pass its address, such as "
                "tcp://HOST:8786, or start a local one with --cluster local."
            ) from error
        yield _DaskExecutor(exit_stack.enter_context(client), address, worker_count)


def _probe_scheduler(address: str) -> None:
    """Raise OSError unless the scheduler at `address` responds.

    A Client that fails to connect hangs and prints a traceback when it is garbage-collected.
    """
    import asyncio

    from distributed import Security, rpc

    async def request_identity() -> None:
        connection_args = Security().get_connection_args("client")
        async with rpc(address, connection_args=connection_args) as scheduler:
            await asyncio.wait_for(scheduler.identity(), CONNECT_TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as thread_pool:  # the calling thread may run an event loop
        thread_pool.submit(asyncio.run, request_identity()).result()


def _start_local_cluster(exit_stack: ExitStack) -> tuple[str, int]:
    """Start a loopback scheduler and workers. Return its address and the worker count.

    Workers run as subprocesses in a new session, so they neither receive Ctrl-C nor import the
    caller's script.
    """
    import polars as pl
    from distributed import LocalCluster

    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    logging_options = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    worker_directory = exit_stack.enter_context(
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    )
    address = exit_stack.enter_context(
        LocalCluster(n_workers=0, **loopback_options, **logging_options)
    ).scheduler_address
    worker_count = max(2, pl.thread_pool_size() // CORES_PER_TASK)
    threads_per_worker = str(max(1, pl.thread_pool_size() // worker_count))
    command = [
        sys.executable,
        "-Pm",
        "dask",
        "worker",
        address,
        "--local-directory",
        worker_directory,
    ]
    command += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--memory-limit=0"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in loopback_options.items()]
    for _ in range(worker_count):
        worker = subprocess.Popen(
            [*command, f"--death-timeout={WORKER_TIMEOUT_SECONDS}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"OMP_NUM_THREADS": threads_per_worker} | dict(os.environ),
            start_new_session=True,
        )
        exit_stack.callback(worker.wait)
        exit_stack.callback(worker.kill)
    return address, worker_count
