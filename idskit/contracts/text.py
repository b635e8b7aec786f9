"""Sanitizing strings that come from the operating system."""


def escape_surrogates(text: str) -> str:
    """Return `text` with its lone surrogates backslash-escaped.

    Paths and arguments may contain non-UTF-8 bytes, which SQLite and Polars cannot store.
    """
    return text.encode(errors="backslashreplace").decode()
