"""Atomic file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from idskit.contracts.errors import IdskitError


@contextmanager
def open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is renamed to `path` if the block exits without an error."""
    temporary_path = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise IdskitError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)
