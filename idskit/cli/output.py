"""Printing a command's result to standard output."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from idskit.contracts.errors import IdskitError

if TYPE_CHECKING:
    from rich.console import RenderableType


def print_result(
    document: object, render_text: Callable[[], RenderableType], as_json: bool
) -> None:
    """Print `document` as JSON if `as_json` is set, and otherwise the output of `render_text`."""
    from idskit.report.json_output import format_json
    from idskit.report.terminal import render_to_string

    try:
        print(format_json(document) if as_json else render_to_string(render_text()), flush=True)
    except OSError as error:
        # Redirect stdout, or the interpreter's flush at exit raises the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` may close early
            raise IdskitError(f"Cannot write the report: {error.strerror}.") from error
