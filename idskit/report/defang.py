"""Defanging: text that no terminal or PDF viewer turns into a link."""

import re

_DOTS = ".\u3002\uff0e\uff61"  # IDNA treats all of these as label separators
# A domain has at most 127 labels. Without that bound, a long run of labels takes quadratic time.
_HOST_NAME_PATTERN = re.compile(
    rf"(?<![\w-])(?:[\w-]++[{_DOTS}]){{1,127}}(?:xn--[\w-]+|[^\W\d_]{{2,}})(?![^\W\d])",
    re.IGNORECASE,
)
_FILE_NAME_PATTERN = re.compile(r"[\w-]+\.(txt|csv|json)")  # none is a top-level domain
# The one character that makes the adjacent text a URL, a web address or a mail address.
_LINK_PATTERN = re.compile(
    r":(?<=\w:)(?=//)|:(?i:(?<=mailto:|magnet:)|(?<=\bfile:|\bnews:))(?=\S)"
    r"|\.(?i:(?<=www\.))(?=\w)|@(?<=\w@)(?=[\w-]+\.[^\W\d])"
)


def defang_links(text: str) -> str:
    """Return `text` with URLs and mail addresses broken, as in `http[:]//`. File names remain."""
    return _LINK_PATTERN.sub(r"[\g<0>]", text)


def defang_names(text: str) -> str:
    """Return `defang_links(text)`, with every dot of a host name written as `[.]`."""
    return defang_links(_HOST_NAME_PATTERN.sub(_defang_name, text))


def _defang_name(match: re.Match[str]) -> str:
    is_file_name = _FILE_NAME_PATTERN.fullmatch(match[0])
    return match[0] if is_file_name else re.sub(f"[{_DOTS}]", "[.]", match[0])


def defang_command(command: str) -> str:
    """Return `command` with its links broken by `''`, which a POSIX shell removes."""
    return _LINK_PATTERN.sub(r"\g<0>''", command).replace("www.''", "www''.")
