"""Reading a TOML file of settings, such as a recipe or a plan."""

import re
import tomllib
import unicodedata
from pathlib import Path

from idskit.contracts.errors import SettingError
from idskit.contracts.settings import Settings, validate_settings


def read_settings_file[SettingsT: Settings](
    path: Path, settings_class: type[SettingsT]
) -> SettingsT:
    """Return the validated contents of `path`, or raise a SettingError that names it."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise SettingError(
            f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8."
        ) from error
    except (ValueError, RecursionError) as error:
        hint = _describe_syntax_error(error) if isinstance(error, tomllib.TOMLDecodeError) else ""
        raise SettingError(f"{path} is not valid TOML: {error}.{hint}") from error
    try:
        return validate_settings(settings_class, values, "")
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None


def _describe_syntax_error(error: tomllib.TOMLDecodeError) -> str:
    """Return the probable cause of `error` and its correction, or an empty string."""
    text = error.doc[error.pos : error.pos + 20]
    if text and not text[0].isascii():
        name = unicodedata.name(text[0], "non-ASCII character").lower()
        return f" Replace the {name} there (U+{ord(text[0]):04X}) with its ASCII form."
    if "escape" in error.msg.lower() or "hex value" in error.msg:
        return " Write a path with / instead of \\, or in single quotes."
    if error.msg == "Invalid value" and re.match("[A-Za-z]", text):
        return " Put text in double quotes, and write true and false in lowercase."
    if re.match(r",\d|%", text):
        return " Write a fraction as 0.01, and a list as [1, 2]."
    return " Remove the Markdown code fence." if text.startswith("```") else ""
