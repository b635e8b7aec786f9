"""Seeded synthetic Zeek logs for tests and benchmarks. Nothing here opens a socket."""

from .attacks import ATTACKS
from .benign import BENIGN
from .builder import Traffic
from .large_logs import LARGE_LOG_SHAPES, write_large_conn_log
from .scenario import Activity, Context

__all__ = [
    "ATTACKS",
    "BENIGN",
    "LARGE_LOG_SHAPES",
    "Activity",
    "Context",
    "Traffic",
    "write_large_conn_log",
]
