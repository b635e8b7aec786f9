"""Process-wide settings for the command line. The Python API applies none of them."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from idskit.offline import disable_ipv6_probe

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
MAX_HEAP_BLOCK_BYTES = 32 << 20
MAX_FREE_HEAP_BYTES = 64 << 20


def configure_process() -> None:
    """Apply the settings that must precede the libraries' imports."""
    disable_ipv6_probe()
    # OpenBLAS's idle threads would busy-wait for 0.1 s, competing with the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    _configure_allocators()
    # Imports allocate many objects but no garbage, and a collection at exit is wasted time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)


def _configure_allocators() -> None:
    """Make each block reuse the previous one's memory, since new pages cost a fault each."""
    # Polars' allocator would retain freed blocks in per-thread arenas, growing memory use.
    arena_count = max(1, (os.cpu_count() or 1) // 2)
    allocator_config = f"narenas:{arena_count},dirty_decay_ms:500,muzzy_decay_ms:0"
    os.environ.setdefault("_RJEM_MALLOC_CONF", allocator_config)
    if sys.platform == "linux":
        import ctypes

        os.environ.setdefault("POLARS_THP", "1")  # transparent huge pages
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
            set_option(M_MMAP_THRESHOLD, MAX_HEAP_BLOCK_BYTES)
            set_option(M_TRIM_THRESHOLD, MAX_FREE_HEAP_BYTES)
            set_option(M_TOP_PAD, MAX_FREE_HEAP_BYTES)


def make_reads_interruptible(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command that reads input files, so that Ctrl-C ends a blocking read of a pipe.

    Importing Polars installs a SIGINT handler that restarts system calls. The wrapper undoes that
    after the arguments are parsed, so --help does not import Polars.
    """

    @wraps(command)
    def run_command(*args: Any, **kwargs: Any) -> None:
        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
            import_module("polars")
            signal.siginterrupt(signal.SIGINT, True)
        command(*args, **kwargs)

    return run_command
