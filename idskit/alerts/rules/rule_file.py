"""Reading a file of rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from idskit.alerts.rules.syntax import Rule, parse_rule
from idskit.contracts.errors import SettingError, format_name_list
from idskit.flows.parsing.timestamps import validate_timezone
from idskit.flows.sources.file import open_source

MAX_RULE_FILE_BYTES = 16 << 20
MAX_FILE_PATTERN_COUNT = 2_000_000
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u201e\u00ab\u00bb\u2018\u2019\u201a", '"' * 5 + "'" * 3)
# Byte order marks, and the zero-width characters that text copied from a page may have.
_INVISIBLE_CHARACTER = re.compile(r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


@dataclass(frozen=True)
class RuleFile:
    """The rules of one file, in their order."""

    path: str
    sha256: str
    rules: list[Rule]


def read_rule_file(
    path: Path,
    option: str,
    examples: str,
    validate_rule: Callable[[Rule], None],
    timezone: str | None,
) -> RuleFile:
    """Return the file given to `option`. `validate_rule` rejects a rule by raising ValueError."""
    if timezone:
        validate_timezone(timezone)
    with open_source(str(path)) as source:
        if len(content := source.read(MAX_RULE_FILE_BYTES + 1)) > MAX_RULE_FILE_BYTES:
            raise SettingError(
                f"{path} exceeds {MAX_RULE_FILE_BYTES >> 20} MiB, the size limit for {option}."
            )
        sha256, _ = source.compute_fingerprint()
    rules, pattern_count = [], 0
    for line_number, line in enumerate(content.splitlines(), 1):
        if not (text := _normalize_line(line.decode(errors="replace"))):
            continue
        if control := re.search(r"[\x00-\x1f]", text):
            raise SettingError(
                f"{path}, line {line_number} has the control character U+{ord(control[0]):04X}. "
                "Save the file as plain UTF-8 text."
            )
        try:
            rules.append(rule := parse_rule(text, line_number, timezone))
            validate_rule(rule)
        except ValueError as error:
            raise SettingError(
                f"{path}, line {line_number}: {error}. Write one rule per line, such as {examples}"
            ) from error
        except SettingError as error:
            problem = str(error).replace("--since", "since").replace("--until", "until")
            raise SettingError(f"{path}, line {line_number}: {problem}") from error
        if (pattern_count := pattern_count + len(rule.patterns)) > MAX_FILE_PATTERN_COUNT:
            raise SettingError(
                f"{path}, line {line_number}: the rules have over {MAX_FILE_PATTERN_COUNT:,} "
                "combinations of alternatives, which is the limit. Use networks and port ranges."
            )
    return RuleFile(str(path), sha256, rules)


def _normalize_line(line: str) -> str:
    """Return `line` without its comment, its padding, and a spreadsheet's quotes around it."""
    visible_text = _INVISIBLE_CHARACTER.sub("", line).translate(_PLAIN_QUOTES)
    text = " ".join(visible_text.partition("#")[0].split()).strip(" ,;")
    if text.startswith(tuple("\"'")):
        text = text.replace('""', '"').removeprefix(text[0]).removesuffix(text[0])
    return text.strip(" ,;")


def format_line_numbers(rules: list[Rule]) -> str:
    """Return the position of `rules`, such as "line 3" or "lines 3, 7"."""
    numbers = format_name_list(str(rule.line_number) for rule in rules)
    return f"line{'s' * (len(rules) > 1)} {numbers}"
