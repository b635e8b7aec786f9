"""RE2 patterns for the cells that the reader and the encoder treat as one category.

ONNX's only operator that changes letter case, StringNormalizer, needs a locale that may not be
installed, and none strips padding or normalizes Unicode.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from idskit.detector.encoder import canonicalize_category, get_category_key
from idskit.flows.parsing.null_tokens import TEXT_NULL_TOKENS

CODE_POINT_LIMIT = 0x20000  # higher planes have no letter case, and few compatibility forms
# `get_category_key` reads no longer spellings as numbers.
MAX_DIGIT_COUNT, HEXADECIMAL_LIMIT = 40, 16**32
_WHITESPACE = r"[\pZ\t-\r\x1c-\x1f\x85]*"
_QUOTES = r"[ \x00'\x{feff}]*"


def build_null_pattern() -> str:
    """Return the pattern of the cells that are null."""
    return _allow_padding("".join(map(_escape_character, token)) for token in TEXT_NULL_TOKENS)


def build_text_pattern(text: str, kind: str) -> str:
    """Return the pattern of the cells whose canonical form in a column of `kind` is `text`."""
    return _allow_padding(
        "".join(_build_character_class(character, kind) for character in form)
        for form in dict.fromkeys([text, unicodedata.normalize("NFD", text)])
    )


def build_number_pattern(value: float | Decimal, kind: str) -> str:
    """Return the pattern of the spellings of `value`, such as 10, 10.0, 1e1 and 0x0A."""
    is_negative, digit_values, exponent = Decimal(value).as_tuple()
    assert isinstance(exponent, int)
    digits = "".join(map(str, digit_values))
    # The number of digits before the decimal separator, if the exponent is 0.
    point_index = len(digits) + exponent
    if digits := digits.rstrip("0"):
        sign = "-" if is_negative else r"\+?"
        powers = range(min(0, point_index - 1), max(0, point_index) + 1)
        spellings = [
            sign + _build_mantissa_pattern(digits, point_index - power) + _build_power(power)
            for power in powers
            if abs(point_index - power) <= MAX_DIGIT_COUNT
        ]
    else:
        spellings = [r"[-+]?0+(?:[.,]0*)?(?:[eE][-+]?[0-9]{1,3})?"]
    if 0 <= value < HEXADECIMAL_LIMIT and value == int(value):
        spellings.append(f"(?i:0x0*{int(value):x})")
    spellings += [
        "".join(_build_character_class(character, kind) for character in word)
        for word in ("false", "true")
        if get_category_key(word) == value
    ]
    return _allow_padding(spellings)


def _build_mantissa_pattern(digits: str, point_index: int) -> str:
    integer = digits[: max(0, point_index)].ljust(point_index, "0")
    fraction = "0" * -point_index + digits[max(0, point_index) :]
    return f"0*{integer or 0}" + (f"[.,]{fraction}0*" if fraction else "(?:[.,]0*)?")


def _build_power(power: int) -> str:
    if not power:
        return "(?:[eE][-+]?0{1,3})?"
    return f"[eE]-0*{-power}" if power < 0 else rf"[eE]\+?0*{power}"


def _allow_padding(alternatives: Iterable[str]) -> str:
    """Return a pattern for `alternatives` with the padding that `normalize_category` removes."""
    return f"(?:b')?{_WHITESPACE}{_QUOTES}(?:{'|'.join(alternatives)}){_QUOTES}{_WHITESPACE}"


def _build_character_class(character: str, kind: str) -> str:
    variants = _find_character_variants(kind).get(character, "")
    return f"[{''.join(map(_escape_character, character + variants))}]"


@cache
def _find_character_variants(kind: str) -> dict[str, str]:
    """Return the other characters that have each canonical form, such as "K" for "k"."""
    variants: defaultdict[str, str] = defaultdict(str)
    for character in map(chr, range(CODE_POINT_LIMIT)):
        if (canonical := canonicalize_category(character, kind)) != character:
            variants[str(canonical)] += character
    if kind != "cased category":
        variants["\N{GREEK SMALL LETTER FINAL SIGMA}"] += "\N{GREEK CAPITAL LETTER SIGMA}"
    return variants


def _escape_character(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"
