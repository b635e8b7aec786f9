"""Versioned models in one SQLite file.

Reading uses only the standard library, because importing SQLAlchemy would be a large fraction of
the time to score a small file. Writing is in `idskit_registry.store`.
"""

from idskit_registry.database import RegistryError
from idskit_registry.reader import ModelVersion, RegistryReader, VersionNote, open_read_transaction

__all__ = [
    "ModelVersion",
    "RegistryError",
    "RegistryReader",
    "VersionNote",
    "open_read_transaction",
]
