"""Expansion of path and DataFrame arguments to a list of files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from idskit.contracts.errors import InputError
from idskit.flows.sources.dataframe import estimate_dataframe_bytes, is_pandas_dataframe
from idskit.flows.sources.file import STDIN_PATH
from idskit.flows.sources.pipes import ReplayablePipe, is_pipe

BROKEN_LINK_REASON = "a link to a file that is missing"


@dataclass(frozen=True)
class DiscoveredInput:
    """A file, a pipe or a DataFrame."""

    name: str
    size_bytes: int
    frame: Any = None
    is_pipe: bool = False
    member_paths: tuple[str, ...] = ()  # if any, only these paths inside the archive are read
    replayable_pipe: ReplayablePipe | None = None  # if the caller needs several passes


def discover_inputs(arguments: Iterable[Any]) -> tuple[list[DiscoveredInput], dict[str, str]]:
    """Return the inputs in order, and the broken links that directories hold, with the reason.

    Directories are expanded, and a file that has several paths is listed once.
    """
    inputs: dict[object, DiscoveredInput] = {}
    broken_links = {}
    frame_count = 0
    for argument in arguments:
        if is_pandas_dataframe(argument):
            frame_count += 1
            inputs[frame_count] = DiscoveredInput(
                f"<frame {frame_count}>", estimate_dataframe_bytes(*argument.shape), argument
            )
            continue
        path, pipe = str(argument), argument if isinstance(argument, ReplayablePipe) else None
        try:
            if pipe or path == STDIN_PATH:
                inputs[path] = DiscoveredInput(path, 0, is_pipe=True, replayable_pipe=pipe)
            elif Path(path).is_dir():
                for file_path in _walk_directory(path):
                    if file_path.is_file():
                        _add_file(inputs, str(file_path))
                    elif file_path.is_symlink() and not file_path.exists():
                        broken_links[str(file_path)] = BROKEN_LINK_REASON
            elif archive_path := next(filter(Path.is_file, Path(path).parents), None):
                _add_file(inputs, str(archive_path), str(Path(path)))
            else:
                _add_file(inputs, path)
        except OSError as error:
            raise InputError(
                f"Cannot open {error.filename}: {error.strerror}. Check the path."
            ) from error
    return list(inputs.values()), broken_links


def _add_file(inputs: dict[object, DiscoveredInput], name: str, *member_paths: str) -> None:
    file_stat = Path(name).stat()
    file_id = (file_stat.st_dev, file_stat.st_ino or name)
    if (known := inputs.get(file_id)) is None:
        inputs[file_id] = DiscoveredInput(
            name, file_stat.st_size, None, is_pipe(name), member_paths
        )
    elif known.member_paths:
        renamed = tuple(known.name + path.removeprefix(name) for path in member_paths)
        inputs[file_id] = replace(known, member_paths=renamed and known.member_paths + renamed)


def _walk_directory(directory: str) -> Iterator[Path]:
    """Yield the paths under `directory`. A directory is entered once, however it is linked."""

    def raise_error(error: OSError) -> None:
        raise error

    root = Path(directory).resolve()
    visited = {root, *root.parents}  # a link to an ancestor would add its other contents
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=raise_error, followlinks=True
    ):
        names, subdirectories[:] = sorted(subdirectories), []
        for name in sorted(names, key=lambda name: Path(parent, name).is_symlink()):
            if not name.startswith(".") and (real := Path(parent, name).resolve()) not in visited:
                visited.add(real)
                subdirectories.append(name)
        subdirectories.sort()
        yield from (Path(parent, name) for name in sorted(file_names) if not name.startswith("."))
