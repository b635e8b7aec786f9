"""Reading the analyst's notes for a report."""

import codecs
from pathlib import Path

from idskit.contracts.errors import InputError

MAX_NOTES_BYTES = 1_000_000


def read_analyst_notes(path: Path) -> str:
    """Return the text of `path`, which is UTF-8, or UTF-16 with a byte order mark."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_NOTES_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the notes {path}: {error.strerror}.") from error
    if len(content) > MAX_NOTES_BYTES:
        raise InputError(f"The notes {path} exceed {MAX_NOTES_BYTES:,} bytes. Shorten them.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    advice = "Save them as plain text in UTF-8."
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"The notes {path} are not valid {error.encoding.upper()} at byte {error.start}. "
            + advice
        ) from error
    if "\0" in text:
        raise InputError(f"The notes {path} are a binary file. {advice}")
    return "\n".join(text.splitlines()).strip("\n")
