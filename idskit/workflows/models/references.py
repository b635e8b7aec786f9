"""Resolving model references (REF) and validating model names."""

import os
import re

from idskit.contracts.errors import SettingError, create_unknown_name_error, format_name_list
from idskit.contracts.text import escape_surrogates
from idskit_registry import ModelVersion, RegistryReader

MODEL_NAME_PATTERN = re.compile(r"\w[\w.-]{0,63}")
VERSION_NUMBER_PATTERN = re.compile("[0-9]{1,18}")


def is_file_reference(reader: RegistryReader, ref: str) -> bool:
    """Return whether `ref` names a file. A registered version with that name takes precedence."""
    if not _is_file(ref):
        return False
    try:
        find_version(reader, ref)
    except SettingError:
        return True
    return False


def find_version(reader: RegistryReader, ref: str) -> ModelVersion:
    """Return the version for NAME, NAME@3 or NAME@alias. Raise SettingError if there is none.

    NAME is the newest version without data leakage, or the newest of all if each has some.
    """
    name, separator, selector = ref.partition("@")
    if not (newest_version := reader.find_newest_version(escape_surrogates(name))):
        raise _make_unknown_model_error(reader, ref)
    if not separator:
        if not newest_version.summary.get("leaks"):
            return newest_version
        versions = reversed(reader.list_versions(newest_version.name))
        return next((item for item in versions if not item.summary.get("leaks")), newest_version)
    if VERSION_NUMBER_PATTERN.fullmatch(selector):
        if version := reader.find_by_number(name, int(selector)):
            return version
        raise SettingError(
            f"{name} has no version {selector!r}; its newest is {newest_version.ref}. "
            "See idskit models list."
        )
    if version := reader.find_by_alias(name, escape_surrogates(selector)):
        return version
    aliases = sorted(alias for version in reader.list_versions(name) for alias in version.aliases)
    hint = (
        f"Its aliases are: {format_name_list(aliases)}."
        if aliases
        else f"Its newest version is {newest_version.ref}."
    )
    raise SettingError(f"{name} has no version or alias {selector!r}. {hint}")


def check_model_name(name: str) -> None:
    """Raise SettingError unless `name` matches MODEL_NAME_PATTERN."""
    if not MODEL_NAME_PATTERN.fullmatch(name):
        raise SettingError(
            f"{name!r} is not a valid model name. Use up to 64 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit."
        )


def _make_unknown_model_error(reader: RegistryReader, ref: str) -> SettingError:
    name = ref.partition("@")[0]
    if _is_file(ref):
        return SettingError(f"{ref} is a file, not a registered model. See idskit models import.")
    if model_names := [version.name for version in reader.list_versions(newest_only=True)]:
        return create_unknown_name_error("model", name, model_names)
    return SettingError(
        f"Unknown model {name!r}: the registry is empty. Create a model with idskit train."
    )


def _is_file(ref: str) -> bool:
    return os.path.isfile(ref)  # noqa: PTH113  # Path.is_file raises on a name that is too long
