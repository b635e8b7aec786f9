"""Parsing of the end of a label rule: `as CLASS`, and optionally `by ORIGIN`."""

import re
from dataclasses import dataclass

_AS_PATTERN = re.compile(r"(?:^|[ ,;])as(?::|[ ,;]|$)", re.IGNORECASE)
_LABEL_PATTERN = re.compile(
    r"""(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote) | (?P<unquoted>.*?))
    (?:(?:^|\ )by\ (?P<origin>analyzers|(?:analyzer|model)(?:\ \S+)?))?""",
    re.IGNORECASE | re.VERBOSE,
)
# Text that would silently become part of a class name, where it was meant as a condition.
_CONDITION_PATTERN = re.compile(
    r"""(?<!\S)(?:
        as\ \S+
        | (?:since|until|from|to|src|dst|host|net|network|ports?|protocol)\ \S*\d\S*
        | (?:to|domain)\ \S+\.\S+
        | \S*(?:\d{1,3}\.){3}\d\S* | \S*::\S*
        | (?:tcp|udp)[/:]\d\S* | \d+/(?:tcp|udp)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_REMARK_PATTERN = re.compile(r"(?<!\S)(?:by(?!\S)|//|;)", re.IGNORECASE)


@dataclass(frozen=True)
class LabelClause:
    """The class that a rule assigns, and what proposed it."""

    class_name: str | None = None
    origin: str | None = None


def split_label_clause(text: str) -> tuple[str, LabelClause]:
    """Return the conditions of the rule `text` and its label, or raise ValueError."""
    if not (keyword := _AS_PATTERN.search(text)):
        return text, LabelClause()
    clause = text[keyword.end() :].strip(" ,;")
    label = _LABEL_PATTERN.fullmatch(clause)
    assert label  # `unquoted` matches any line
    if unquoted := label["unquoted"]:
        if condition := _CONDITION_PATTERN.search(unquoted):
            raise ValueError(
                f"{condition[0][:60]} follows the class. Put all conditions before as, "
                "or the class in quotes"
            )
        if _REMARK_PATTERN.search(unquoted):
            raise ValueError(
                f"{clause[:60]} is not a class, optionally followed by: by analyzer NAME, "
                "by analyzers, or by model REF. Put a comment after #, or the class in quotes"
            )
    class_name = (label["quoted"] or unquoted or "").strip("\"' ,;")
    return text[: keyword.start()], LabelClause(class_name or None, label["origin"])


def quote_class_name(name: str) -> str:
    """Return `name`, which contains no quotes, in quotes if it would not otherwise be a class."""
    return f'"{name}"' if _CONDITION_PATTERN.search(name) or _REMARK_PATTERN.search(name) else name
