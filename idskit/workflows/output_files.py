"""Path checks and atomic writes for output files."""

import os
from collections.abc import Iterable
from pathlib import Path

from idskit.contracts.errors import SettingError
from idskit.utils.atomic_file import open_atomic_file

HTML_SUFFIXES = (".html", ".htm")
HTML_GENERATOR_TAG = b'<meta name="generator" content="idskit">'  # in report/templates/base.html
HTML_HEAD_BYTES = 256


def check_output_path(output_path: Path, input_paths: Iterable[str | Path]) -> None:
    """Raise SettingError if writing `output_path` would replace an input or a non-regular file."""
    if not os.path.exists(output_path):  # noqa: PTH110 - pathlib raises on a name that is too long
        return
    if not output_path.is_file():
        raise SettingError(f"{output_path} is a directory or a device. Specify a regular file.")
    for input_path in input_paths:
        path = Path("/dev/stdin" if input_path == "-" else input_path)
        contains_output = path.is_dir() and output_path.resolve().is_relative_to(path.resolve())
        if contains_output or (path.exists() and output_path.samefile(path)):
            raise SettingError(
                f"{output_path} is also an input and would be overwritten. Specify another path."
            )


def check_html_path(html_path: Path, input_paths: Iterable[str | Path]) -> None:
    """Raise SettingError if writing `html_path` would replace an input or another type of file.

    An earlier report is no evidence, so it may be replaced even inside an input directory.
    """
    head = b""
    if os.access(html_path, os.R_OK) and html_path.is_file():
        with html_path.open("rb") as file:
            head = file.read(HTML_HEAD_BYTES)
    if HTML_GENERATOR_TAG in head:
        return
    check_output_path(html_path, input_paths)
    # In `--html *.log`, the shell makes the first log the value of the option.
    if head and html_path.suffix.lower() not in HTML_SUFFIXES:
        raise SettingError(
            f"--html would overwrite {html_path}, which is not a report. "
            "Specify a path that ends with .html."
        )


def filter_bundle_paths(refs: Iterable[str]) -> list[str]:
    """Return the model references in `refs` that are paths of existing files."""
    return [ref for ref in refs if Path(ref).is_file()]


def write_output_file(path: Path, content: bytes, input_paths: Iterable[str | Path]) -> None:
    """Write `content` to `path` atomically, unless that would replace one of `input_paths`."""
    check_output_path(path, input_paths)
    with open_atomic_file(path) as file:
        file.write(content)
